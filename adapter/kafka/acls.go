package kafka

import (
	"cmp"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/outcome"
)

// Kafka's ACLs are the policy's rules. Those for Pulsar's topics and for streams have no ACL, and are left alone.

// These are indexed by the protocol's numbers. An empty one is not a rule's.
var (
	aclKinds      = []access.Kind{2: access.Topic, access.Group, access.Cluster, access.Transaction}
	aclOperations = []access.Operation{
		2: access.All, access.Read, access.Write, access.Create, access.Delete, access.Alter, access.Describe,
		access.ClusterAction, access.DescribeConfigs, access.AlterConfigs, access.IdempotentWrite,
	}
)

const userPrincipal = "User:"

// acl is a rule as the protocol has it.
type acl = kmsg.CreateACLsRequestCreation

func aclOf(r access.Rule) (a acl, exists bool) {
	a = acl{
		ResourceType: kmsg.ACLResourceType(slices.Index(aclKinds, r.Kind)), ResourceName: r.Name, ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
		Principal: userPrincipal + r.User, Host: cmp.Or(r.Host, access.Any),
		Operation: kmsg.ACLOperation(slices.Index(aclOperations, r.Operation)), PermissionType: kmsg.ACLPermissionTypeAllow,
	}
	if r.Prefix {
		a.ResourcePatternType = kmsg.ACLResourcePatternTypePrefixed
	}
	if r.Deny {
		a.PermissionType = kmsg.ACLPermissionTypeDeny
	}
	return a, a.ResourceType > 0
}

func ruleOf(a *acl) (access.Rule, *refusal) {
	user, isUser := strings.CutPrefix(a.Principal, userPrincipal)
	r := access.Rule{
		User: user, Name: a.ResourceName, Host: a.Host,
		Prefix: a.ResourcePatternType == kmsg.ACLResourcePatternTypePrefixed, Deny: a.PermissionType == kmsg.ACLPermissionTypeDeny,
	}
	switch {
	case !isUser:
		return r, refuse(invalidRequest, "a principal is %sNAME", userPrincipal)
	case a.ResourceType < kmsg.ACLResourceTypeTopic || int(a.ResourceType) >= len(aclKinds):
		return r, refuse(invalidRequest, "an ACL is on a topic, a group, a transactional ID or the cluster")
	case a.Operation < kmsg.ACLOperationAll || int(a.Operation) >= len(aclOperations):
		return r, refuse(invalidRequest, "an ACL cannot have the operation %v", a.Operation)
	case !r.Prefix && a.ResourcePatternType != kmsg.ACLResourcePatternTypeLiteral, !r.Deny && a.PermissionType != kmsg.ACLPermissionTypeAllow, a.Host == "":
		return r, refuse(invalidRequest, "an ACL is literal or prefixed, allows or denies, and has a host")
	}
	r.Kind, r.Operation = aclKinds[a.ResourceType], aclOperations[a.Operation]
	if r.Host == access.Any {
		r.Host = ""
	}
	if err := r.Check(); err != nil {
		return r, refuse(invalidRequest, "%v", err)
	}
	return r, nil
}

type aclFilter kmsg.DeleteACLsRequestFilter

func (f *aclFilter) check() *refusal {
	if min(int8(f.ResourceType), int8(f.ResourcePatternType), int8(f.Operation), int8(f.PermissionType)) <= 0 {
		return refuse(invalidRequest, "the filter has a part that is not known")
	}
	return nil
}

func (f *aclFilter) matches(a *acl) bool {
	is := func(wanted *string, got string) bool { return wanted == nil || *wanted == got }
	named := is(f.ResourceName, a.ResourceName)
	switch prefixed := a.ResourcePatternType == kmsg.ACLResourcePatternTypePrefixed; f.ResourcePatternType {
	case kmsg.ACLResourcePatternTypeAny:
	case kmsg.ACLResourcePatternTypeMatch: // every ACL that bears on the name
		named = named || (prefixed && strings.HasPrefix(*f.ResourceName, a.ResourceName)) || a.ResourceName == access.Any
	default:
		named = named && f.ResourcePatternType == a.ResourcePatternType
	}
	return named && is(f.Principal, a.Principal) && is(f.Host, a.Host) &&
		(f.ResourceType == kmsg.ACLResourceTypeAny || f.ResourceType == a.ResourceType) &&
		(f.Operation == kmsg.ACLOperationAny || f.Operation == a.Operation) &&
		(f.PermissionType == kmsg.ACLPermissionTypeAny || f.PermissionType == a.PermissionType)
}

// noACLs returns the answer of a Kafka that has no authorizer, unless the rules are in force.
func (c *call) noACLs() *refusal {
	switch {
	case c.opts.Access.Authorize != nil:
		return refuse(securityDisabled, "there are no ACLs: the host decides what each user may do")
	case !c.front.Gate.Enforces():
		return refuse(securityDisabled, "there are no ACLs: each user may do everything")
	}
	return nil
}

// changePolicy returns the refusal of a change that has not been stored, or may not have been.
func (c *call) changePolicy(change func(*access.Policy)) *refusal {
	var denied error
	err := c.front.Gate.Update(c.ctx, func(p *access.Policy) error {
		// It is tried again after each change that comes first, and one of those may have revoked the right.
		denied = c.login.session.Check(access.Alter, access.Cluster, access.ClusterName)
		if denied == nil {
			change(p)
		}
		return denied
	})
	if denied != nil {
		return refuse(clusterForbidden, "%v", denied)
	}
	if outcome.ClassOf(err) == outcome.TooLarge {
		return refuse(policyViolation, "%v", err)
	}
	return c.trouble(err)
}

func (c *call) describeACLs(req *kmsg.DescribeACLsRequest, res *kmsg.DescribeACLsResponse) {
	filter := aclFilter{
		ResourceType: req.ResourceType, ResourceName: req.ResourceName, ResourcePatternType: req.ResourcePatternType,
		Principal: req.Principal, Host: req.Host, Operation: req.Operation, PermissionType: req.PermissionType,
	}
	var policy access.Policy
	no := cmp.Or(c.noACLs(), filter.check())
	if no == nil {
		var err error
		policy, err = access.Load(c.ctx, c.store)
		no = c.trouble(err)
	}
	res.ErrorCode, res.ErrorMessage = c.refused(no)
	places := map[access.Rule]int{} // of each resource in the answer
	for _, r := range policy.Rules {
		a, exists := aclOf(r)
		if !exists || !filter.matches(&a) {
			continue
		}
		resource := access.Rule{Kind: r.Kind, Name: r.Name, Prefix: r.Prefix}
		if _, placed := places[resource]; !placed {
			places[resource] = len(res.Resources)
			res.Resources = append(res.Resources, kmsg.DescribeACLsResponseResource{ResourceType: a.ResourceType, ResourceName: a.ResourceName, ResourcePatternType: a.ResourcePatternType})
		}
		list := &res.Resources[places[resource]].ACLs
		*list = append(*list, kmsg.DescribeACLsResponseResourceACL{Principal: a.Principal, Host: a.Host, Operation: a.Operation, PermissionType: a.PermissionType})
	}
}

func (c *call) createACLs(req *kmsg.CreateACLsRequest, res *kmsg.CreateACLsResponse) {
	var rules []access.Rule
	invalid := make([]*refusal, len(req.Creations))
	for i := range req.Creations {
		var r access.Rule
		r, invalid[i] = ruleOf(&req.Creations[i])
		if invalid[i] == nil {
			rules = append(rules, r)
		}
	}
	off := c.noACLs()
	var unstored *refusal
	if off == nil && len(rules) > 0 {
		unstored = c.changePolicy(func(p *access.Policy) { p.Rules = append(p.Rules, rules...) })
	}
	for _, no := range invalid {
		var out kmsg.CreateACLsResponseResult
		out.ErrorCode, out.ErrorMessage = c.refused(cmp.Or(off, no, unstored))
		res.Results = append(res.Results, out)
	}
}

// maxACLFilters bounds the work of one request, because each filter is tried on every rule.
const maxACLFilters = 1000

// A deleted ACL is listed under every filter that matches it. After maxRepeatedACLs such repeats in one answer, it is listed only under the first.
const maxRepeatedACLs = 10_000

func (c *call) deleteACLs(req *kmsg.DeleteACLsRequest, res *kmsg.DeleteACLsResponse) {
	deleted := make([][]kmsg.DeleteACLsResponseResultMatchingACL, len(req.Filters))
	no := c.noACLs()
	if no == nil && len(req.Filters) > maxACLFilters {
		no = refuse(policyViolation, "a request takes at most %d filters", maxACLFilters)
	}
	if no == nil {
		no = c.changePolicy(func(p *access.Policy) {
			clear(deleted)
			repeats := 0
			p.Rules = slices.DeleteFunc(p.Rules, func(r access.Rule) (matched bool) {
				a, exists := aclOf(r)
				for i := range req.Filters {
					if f := (*aclFilter)(&req.Filters[i]); !exists || f.check() != nil || !f.matches(&a) {
						continue
					}
					if matched {
						if repeats == maxRepeatedACLs {
							break
						}
						repeats++
					}
					matched = true
					deleted[i] = append(deleted[i], kmsg.DeleteACLsResponseResultMatchingACL{
						ResourceType: a.ResourceType, ResourceName: a.ResourceName, ResourcePatternType: a.ResourcePatternType,
						Principal: a.Principal, Host: a.Host, Operation: a.Operation, PermissionType: a.PermissionType,
					})
				}
				return matched
			})
		})
	}
	for i := range req.Filters {
		var out kmsg.DeleteACLsResponseResult
		out.ErrorCode, out.ErrorMessage = c.refused(cmp.Or(no, (*aclFilter)(&req.Filters[i]).check()))
		if no == nil {
			out.MatchingACLs = deleted[i]
		}
		res.Results = append(res.Results, out)
	}
}
