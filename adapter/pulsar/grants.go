package pulsar

import (
	"net/http"
	"slices"

	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/outcome"
)

// A grant on a topic is rules for that name, and one on a namespace is rules for that prefix. A role is a user.

// actions has the operations of each of Pulsar's that this server has. As in Pulsar, either creates a topic by using it.
var actions = map[string][]access.Operation{"produce": {access.Write, access.Create}, "consume": {access.Read, access.Create}}

// unservedActions are accepted, and allow nothing, because there are no such things here.
var unservedActions = []string{"functions", "sources", "sinks", "packages"}

func (s *Server) routeGrants(mux *routes) {
	for _, path := range []string{topicPath, namespacePath} {
		route(s, mux, "GET"+path+"/permissions", (*request).listGrants)
		route(s, mux, "POST"+path+"/permissions/{role}", (*request).grant)
		route(s, mux, "DELETE"+path+"/permissions/{role}", func(r *request) (nothing, error) { return nil, r.setGrant(nil) })
	}
}

func (r *request) checkRules() error {
	if !r.front.Gate.Enforces() || r.opts.Access.Authorize != nil {
		return &report{Status: http.StatusNotImplemented, Reason: "permissions are off, or the host decides them"}
	}
	return nil
}

// ruleFor returns the one that allows a user an operation on the request's topic or namespace.
func (r *request) ruleFor(user string, op access.Operation) access.Rule {
	return access.Rule{User: user, Operation: op, Kind: access.PulsarTopic, Name: r.resource(), Prefix: r.PathValue("topic") == ""}
}

// listGrants gives a topic those of its namespace too.
func (r *request) listGrants() (map[string][]string, error) {
	if err := r.checkRules(); err != nil {
		return nil, err
	}
	policy, err := access.Load(r.ctx, r.store)
	grants := map[string][]string{}
	for _, rule := range policy.Rules {
		inherited := access.Rule{User: rule.User, Operation: rule.Operation, Kind: access.PulsarTopic, Name: r.scope(), Prefix: true}
		for action, ops := range actions {
			if (rule == r.ruleFor(rule.User, ops[0]) || (rule == inherited && rule.Operation == ops[0])) && !slices.Contains(grants[rule.User], action) {
				grants[rule.User] = append(grants[rule.User], action)
			}
		}
	}
	return grants, err
}

func (r *request) grant() (nothing, error) {
	var asked []string
	if err := decode(r, &asked); err != nil {
		return nil, err
	}
	var ops []access.Operation
	for _, action := range asked {
		if actions[action] == nil && !slices.Contains(unservedActions, action) {
			return nil, outcome.New(outcome.Invalid, "%.100q is not an action: give produce or consume", action)
		}
		ops = append(ops, actions[action]...)
	}
	return nil, r.setGrant(ops)
}

// setGrant replaces all that allows the role something on this very name. Rules that deny stay.
func (r *request) setGrant(ops []access.Operation) error {
	if err := r.checkRules(); err != nil {
		return err
	}
	role := r.PathValue("role")
	return r.front.Gate.Update(r.ctx, func(p *access.Policy) error {
		// It is tried again after each change that comes first, and one of those may have revoked the right.
		if err := r.permit(); err != nil {
			return err
		}
		p.Rules = slices.DeleteFunc(p.Rules, func(rule access.Rule) bool {
			rule.Host = ""
			return rule == r.ruleFor(role, rule.Operation)
		})
		for _, op := range ops {
			p.Rules = append(p.Rules, r.ruleFor(role, op))
		}
		return nil
	})
}
