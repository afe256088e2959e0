package pulsar

import (
	"net/http"

	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/adapter/pulsar/topic"
	"github.com/headwater-log/headwater/outcome"
)

// need returns why a user may not take a route.
type need func(*request) error

// The parts that the routes' patterns begin with.
const (
	domainPath    = " /admin/v2/{domain}/{tenant}/{namespace}"
	topicPath     = domainPath + "/{topic}"
	tenantPath    = " /admin/v2/tenants/{tenant}"
	namespacePath = " /admin/v2/namespaces/{tenant}/{namespace}"
	schemaPath    = " /admin/v2/schemas/{tenant}/{namespace}/{topic}/schema"
)

// needs has what each route needs. While permissions are on, one that is not here is denied.
var needs = map[string]need{
	"GET" + domainPath:                  listing,
	"GET" + domainPath + "/partitioned": listing,
	"GET" + namespacePath + "/topics":   listing,
	"GET /admin/v2/tenants":             listing,
	"GET /admin/v2/namespaces/{tenant}": listing,

	"PUT" + topicPath:                        to(access.Create),
	"DELETE" + topicPath:                     to(access.Delete),
	"GET" + topicPath + "/partitions":        to(access.Describe),
	"PUT" + topicPath + "/partitions":        to(access.Create),
	"POST" + topicPath + "/partitions":       to(access.Alter),
	"DELETE" + topicPath + "/partitions":     to(access.Delete),
	"GET" + topicPath + "/stats":             to(access.Describe),
	"GET" + topicPath + "/partitioned-stats": to(access.Describe),

	"GET" + topicPath + "/subscriptions":                  to(access.Describe),
	"PUT" + topicPath + "/subscription/{subscription}":    toSubscribe,
	"DELETE" + topicPath + "/subscription/{subscription}": to(access.Read),
	"GET" + topicPath + "/ledger/{ledger}/entry/{entry}":  to(access.Read),

	"PUT" + topicPath + "/compaction":            to(access.Alter),
	"GET" + topicPath + "/compaction":            to(access.Describe),
	"PUT" + topicPath + "/unload":                to(access.Alter),
	"POST" + topicPath + "/terminate":            to(access.Alter),
	"POST" + topicPath + "/terminate/partitions": to(access.Alter),

	"GET /lookup/v2/topic/{domain}/{tenant}/{namespace}/{topic}": to(access.Describe),

	"GET" + schemaPath:                to(access.Describe),
	"GET" + schemaPath + "/{version}": to(access.Describe),
	"DELETE" + schemaPath:             to(access.Alter),

	"PUT" + tenantPath:       to(access.Alter),
	"DELETE" + tenantPath:    to(access.Alter),
	"PUT" + namespacePath:    to(access.Alter),
	"DELETE" + namespacePath: to(access.Alter),

	"GET" + topicPath + "/deduplicationEnabled":    to(access.DescribeConfigs),
	"POST" + topicPath + "/deduplicationEnabled":   to(access.AlterConfigs),
	"DELETE" + topicPath + "/deduplicationEnabled": to(access.AlterConfigs),
	"GET" + namespacePath + "/deduplication":       to(access.DescribeConfigs),
	"POST" + namespacePath + "/deduplication":      to(access.AlterConfigs),
	"DELETE" + namespacePath + "/deduplication":    to(access.AlterConfigs),

	"GET" + topicPath + "/permissions":               onCluster(access.Describe),
	"POST" + topicPath + "/permissions/{role}":       onCluster(access.Alter),
	"DELETE" + topicPath + "/permissions/{role}":     onCluster(access.Alter),
	"GET" + namespacePath + "/permissions":           onCluster(access.Describe),
	"POST" + namespacePath + "/permissions/{role}":   onCluster(access.Alter),
	"DELETE" + namespacePath + "/permissions/{role}": onCluster(access.Alter),
}

// listing is the need of a route that anybody may take, because it leaves out what they may not see.
func listing(*request) error { return nil }

// to needs a right on the topic that the path names, or else on its namespace, or else on its tenant.
func to(op access.Operation) need {
	return func(r *request) error { return denial(r.session.Check(op, access.PulsarTopic, r.resource())) }
}

func (r *request) resource() string {
	if r.PathValue("topic") == "" {
		return r.scope()
	}
	return resourceOf(r.name)
}

func onCluster(op access.Operation) need {
	return func(r *request) error { return denial(r.session.Check(op, access.Cluster, access.ClusterName)) }
}

// toSubscribe also needs the right to create a topic or a partition that the subscription would create.
func toSubscribe(r *request) error {
	if err := to(access.Read)(r); err != nil || r.session.May(access.Create, access.PulsarTopic, r.resource()) {
		return err
	}
	open := func(_ int, name topic.Name) error {
		_, err := r.store.Open(r.ctx, name.Stream())
		return err
	}
	partitions, _, err := r.partitions(r.ctx, r.name)
	if err == nil && partitions == 0 {
		err = open(0, r.name)
	} else if err == nil {
		err = eachPartition(r.name, partitions, open)
	}
	if outcome.ClassOf(err) == outcome.NotFound {
		return to(access.Create)(r)
	}
	return err
}

// logIn gives the request its session.
func (r *request) logIn() (err error) {
	r.session, err = r.front.Gate.LogInHTTP(r.Request)
	if outcome.ClassOf(err) == outcome.Refused {
		return &report{Status: http.StatusUnauthorized, Reason: "give a user's password, or name:password, as a bearer token"}
	}
	return err
}

// permit returns why the user may not take the route now.
func (r *request) permit() error {
	if err := r.checkOpen(); err != nil { // it may have closed during the login, or the body
		return err
	}
	switch need := needs[r.pattern]; {
	case !r.front.Gate.Enforces() && r.session.Valid():
		return nil
	case need == nil:
		return &report{Status: http.StatusForbidden, Reason: "the route has no rule for who may take it"}
	default:
		return need(r)
	}
}
