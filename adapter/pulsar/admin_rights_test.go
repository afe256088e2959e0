package pulsar_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/adapter/pulsar"
	"github.com/headwater-log/headwater/adapter/pulsar/internal/wire"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/provider/memory"
)

const (
	domainRoute    = " /admin/v2/{domain}/{tenant}/{namespace}"
	topicRoute     = domainRoute + "/{topic}"
	tenantRoute    = " /admin/v2/tenants/{tenant}"
	namespaceRoute = " /admin/v2/namespaces/{tenant}/{namespace}"
	schemaRoute    = " /admin/v2/schemas/{tenant}/{namespace}/{topic}/schema"
)

// guardedRoute is a request about what furnish makes, and the operation that it needs.
type guardedRoute struct {
	pattern string
	op      access.Operation
	// name is the resource, as a rule has it.
	name, body string
}

var guardedRoutes = []guardedRoute{
	{"PUT" + topicRoute, access.Create, "a/b/new", ""},
	{"DELETE" + topicRoute, access.Delete, "a/b/t", ""},
	{"GET" + topicRoute + "/partitions", access.Describe, "a/b/p", ""},
	{"PUT" + topicRoute + "/partitions", access.Create, "a/b/new", "2"},
	{"POST" + topicRoute + "/partitions", access.Alter, "a/b/p", "3"},
	{"DELETE" + topicRoute + "/partitions", access.Delete, "a/b/p", ""},
	{"GET" + topicRoute + "/stats", access.Describe, "a/b/t", ""},
	{"GET" + topicRoute + "/partitioned-stats", access.Describe, "a/b/p", ""},
	{"GET" + topicRoute + "/subscriptions", access.Describe, "a/b/t", ""},
	{"PUT" + topicRoute + "/subscription/{subscription}", access.Read, "a/b/p", ""},
	{"DELETE" + topicRoute + "/subscription/{subscription}", access.Read, "a/b/t", ""},
	{"GET" + topicRoute + "/ledger/{ledger}/entry/{entry}", access.Read, "a/b/t", ""},
	{"PUT" + topicRoute + "/compaction", access.Alter, "a/b/t", ""},
	{"GET" + topicRoute + "/compaction", access.Describe, "a/b/t", ""},
	{"PUT" + topicRoute + "/unload", access.Alter, "a/b/t", ""},
	{"POST" + topicRoute + "/terminate", access.Alter, "a/b/t", ""},
	{"POST" + topicRoute + "/terminate/partitions", access.Alter, "a/b/p", ""},
	{"GET /lookup/v2/topic/{domain}/{tenant}/{namespace}/{topic}", access.Describe, "a/b/t", ""},

	{"GET" + schemaRoute, access.Describe, "a/b/t", ""},
	{"GET" + schemaRoute + "/{version}", access.Describe, "a/b/t", ""},
	{"DELETE" + schemaRoute, access.Alter, "a/b/t", ""},

	{"PUT" + tenantRoute, access.Alter, "new/", ""},
	{"DELETE" + tenantRoute, access.Alter, "idle/", ""},
	{"PUT" + namespaceRoute, access.Alter, "a/new/", ""},
	{"DELETE" + namespaceRoute, access.Alter, "a/empty/", ""},

	{"GET" + topicRoute + "/deduplicationEnabled", access.DescribeConfigs, "a/b/t", ""},
	{"POST" + topicRoute + "/deduplicationEnabled", access.AlterConfigs, "a/b/t", "false"},
	{"DELETE" + topicRoute + "/deduplicationEnabled", access.AlterConfigs, "a/b/t", ""},
	{"GET" + namespaceRoute + "/deduplication", access.DescribeConfigs, "a/b/", ""},
	{"POST" + namespaceRoute + "/deduplication", access.AlterConfigs, "a/b/", "false"},
	{"DELETE" + namespaceRoute + "/deduplication", access.AlterConfigs, "a/b/", ""},

	{"GET" + topicRoute + "/permissions", access.Describe, "a/b/t", ""},
	{"POST" + topicRoute + "/permissions/{role}", access.Alter, "a/b/t", `["produce"]`},
	{"DELETE" + topicRoute + "/permissions/{role}", access.Alter, "a/b/t", ""},
	{"GET" + namespaceRoute + "/permissions", access.Describe, "a/b/", ""},
	{"POST" + namespaceRoute + "/permissions/{role}", access.Alter, "a/b/", `["produce"]`},
	{"DELETE" + namespaceRoute + "/permissions/{role}", access.Alter, "a/b/", ""},
}

// listings has the routes that anybody may take, and what each shows in the namespace a/b to a user who sees only a/b/p.
var listings = map[string]string{
	"GET" + domainRoute:                  `["persistent://a/b/p-partition-0","persistent://a/b/p-partition-1"]`,
	"GET" + namespaceRoute + "/topics":   `["persistent://a/b/p-partition-0","persistent://a/b/p-partition-1"]`,
	"GET" + domainRoute + "/partitioned": `["persistent://a/b/p"]`,
	"GET /admin/v2/tenants":              `["a"]`,
	"GET /admin/v2/namespaces/{tenant}":  `["a/b"]`,
}

func (r guardedRoute) need() access.Rule {
	if strings.Contains(r.pattern, "/permissions") {
		return mayOnCluster(r.op)
	}
	return may(r.op, r.name)
}

// requestFor fills in a pattern, with the parts of a resource's name and of a message's ID.
func requestFor(pattern, name string, id wire.MessageID) string {
	parts := strings.Split(name+"/", "/")
	return strings.NewReplacer(
		"{domain}", "persistent", "{tenant}", parts[0], "{namespace}", parts[1], "{topic}", parts[2], "{subscription}", "s",
		"{ledger}", fmt.Sprint(id.Ledger), "{entry}", fmt.Sprint(id.Entry), "{version}", "0", "{role}", "ann",
	).Replace(pattern)
}

func TestEveryRouteIsRefusedWithoutItsRightAndChangesNothing(t *testing.T) {
	for _, r := range guardedRoutes {
		t.Run(r.pattern, func(t *testing.T) {
			guardedBubble(t, func(s guarded) {
				request := requestFor(r.pattern, r.name, s.furnish())
				for _, rules := range [][]access.Rule{nil, allBut(r.need())} {
					s.setRules(rules...)
					before := s.state()
					status, answer := s.rest("ann", request, r.body)
					check.Equal(s, status, http.StatusForbidden, answer)
					check.Equal(s, s.state(), before)
				}
				s.setRules(r.need())
				s.must("ann", request, r.body)
			})
		})
	}
	guardedBubble(t, func(s guarded) {
		for _, pattern := range pulsar.Patterns(s.routes) {
			if listings[pattern] == "" && !slices.ContainsFunc(guardedRoutes, func(r guardedRoute) bool { return r.pattern == pattern }) {
				s.Errorf("%s is served, and not covered", pattern)
			}
		}
	})
}

func TestARouteThatHasNoRuleIsDeniedEvenToASuperUser(t *testing.T) {
	guardedBubble(t, func(s guarded) {
		s.AddRoute(s.routes, "GET /new")
		status, _ := s.rest("root", "GET /new", "")
		check.Equal(s, status, http.StatusForbidden)
	})
}

func TestListingsLeaveOutWhatAUserMayNotSee(t *testing.T) {
	guardedBubble(t, func(s guarded) {
		id := s.furnish()
		s.must("root", "PUT"+inAB+"hidden/partitions", "1")
		ann := s.as("ann")
		topics := func() []string {
			ann.write(wire.Frame(wire.TypeTopics, &wire.Topics{Namespace: "a/b"}, 0))
			return next[wire.TopicsResponse](ann, wire.TypeTopicsResponse).Topics
		}
		for pattern := range listings {
			check.Equal(s, s.must("ann", requestFor(pattern, "a/b/", id), ""), "[]", pattern)
		}
		check.Equal(s, len(topics()), 0)

		s.setRules(may(access.Read, "a/b/p"))
		for pattern, want := range listings {
			check.Equal(s, s.must("ann", requestFor(pattern, "a/b/", id), ""), want, pattern)
		}
		check.Equal(s, topics(), []string{"persistent://a/b/p-partition-0", "persistent://a/b/p-partition-1"})
	})
}

func TestNoRouteCreatesATopicForAUserWhoMayNot(t *testing.T) {
	guardedBubble(t, func(s guarded) {
		s.setRules(allBut(may(access.Create, access.Any))...)
		for _, r := range guardedRoutes {
			if strings.Contains(r.pattern, "{topic}") {
				status, answer := s.rest("ann", requestFor(r.pattern, "a/b/new", wire.MessageID{}), r.body)
				about := fmt.Sprintln(r.pattern, status, answer)
				check.Equal(s, s.streams(), "", about)
				check.Equal(s, s.must("root", "GET"+inAB+"partitioned", ""), "[]", about)
			}
		}
		s.setRules(may(access.Read, "a/b/new"), may(access.Create, "a/b/new"))
		s.must("ann", "PUT"+inAB+"new/subscription/s", "")
	})
}

func TestASubscriptionBringsBackNoDeletedPartitionForAUserWhoMayNotCreate(t *testing.T) {
	guardedBubble(t, func(s guarded) {
		s.furnish()
		s.must("root", "DELETE"+inAB+"p-partition-1", "")
		s.setRules(may(access.Read, "a/b/p"))
		before := s.streams()
		status, answer := s.rest("ann", "PUT"+inAB+"p/subscription/s", "")
		check.Equal(s, status, http.StatusForbidden, answer)
		check.Equal(s, s.streams(), before)
	})
}

// A closed server no longer follows the policy, and its host may still have its routes mounted.
func TestTheRoutesOfAClosedServerServeNobody(t *testing.T) {
	guardedBubble(t, func(s guarded) {
		id := s.furnish()
		s.setRules(may(access.All, access.Any), mayOnCluster(access.All))
		check.OK(s, s.Close(s.Context()))
		s.setRules()
		for _, r := range guardedRoutes {
			if status, _ := s.rest("ann", requestFor(r.pattern, r.name, id), r.body); status != http.StatusServiceUnavailable {
				s.Errorf("%s: status %d", r.pattern, status)
			}
		}
		check.Equal(s, len(check.Must(access.Load(s.Context(), s.store))(s).Rules), 0)
	})
}

// restSlowly is rest for ann, whose body arrives only after something else has happened.
func (s guarded) restSlowly(request, body string, meanwhile func()) int {
	method, path, _ := strings.Cut(request, " ")
	from, to := io.Pipe()
	req, res := httptest.NewRequest(method, path, from), httptest.NewRecorder()
	req.Header.Set("Authorization", "Bearer ann:ann's")
	go func() {
		synctest.Wait()
		meanwhile()
		_, _ = io.WriteString(to, body) // it fails if the route has not waited for it
		_ = to.Close()
	}()
	defer func() { _ = from.Close() }()
	s.routes.ServeHTTP(res, req)
	return res.Code
}

func TestASlowBodyOutlastsNeitherItsRightNorItsServer(t *testing.T) {
	for _, r := range guardedRoutes {
		if r.body == "" && r.pattern != "PUT"+topicRoute+"/subscription/{subscription}" {
			continue
		}
		t.Run(r.pattern, func(t *testing.T) {
			guardedBubble(t, func(s guarded) {
				request := requestFor(r.pattern, r.name, s.furnish())
				s.setRules(r.need())
				check.Equal(s, s.restSlowly(request, r.body, func() { s.setRules() }), http.StatusForbidden)
				s.setRules(r.need())
				check.Equal(s, s.restSlowly(request, r.body, func() { check.OK(s, s.Close(s.Context())) }), http.StatusServiceUnavailable)
			})
		})
	}
}

func TestAGrantThatLosesARaceToItsUsersRevocationIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		set := memory.New()
		slow := faults.Wrap(set)
		s, other := startGuarded(t, slow.Set, 0), startGuarded(t, set, 1)
		other.setRules(mayOnCluster(access.Alter))
		slow.Inject(func(c faults.Call) (f faults.Fault) {
			if c.Op == provider.MetaCommit && strings.Contains(fmt.Sprintf("%+v", c.Txns), "policy") {
				f.Delay = 5 * time.Second
			}
			return f
		})
		answered := make(chan int)
		go func() {
			status, _ := s.rest("ann", "POST"+topicGrants+"/ann", `["consume"]`)
			answered <- status
		}()
		time.Sleep(time.Second)
		other.setRules()
		check.Equal(t, <-answered, http.StatusForbidden)
		check.Equal(t, len(check.Must(access.Load(t.Context(), other.store))(t).Rules), 0)
	})
}

// A closed gate hides every topic, which must not look like an empty namespace.
func TestAListingThatCloseOvertakesIsNotAnswered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slow := faults.Wrap(memory.New())
		s := startGuarded(t, slow.Set, 0)
		s.furnish()
		slow.Inject(func(c faults.Call) (f faults.Fault) {
			if c.Op == provider.MetaScan {
				f.Delay = time.Second
			}
			return f
		})
		answered := make(chan string)
		go func() { answered <- fmt.Sprint(s.rest("root", "GET /admin/v2/namespaces/a/b/topics", "")) }()
		synctest.Wait()
		slow.Inject(nil)
		check.OK(t, s.Close(t.Context()))
		check.Equal(t, <-answered, `503{"reason":"the server is closed"}`)
	})
}
