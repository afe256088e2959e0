package pulsar_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/adapter/pulsar"
	"github.com/headwater-log/headwater/adapter/pulsar/internal/wire"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/memory"
)

// guarded is a server with permissions on. Its users are root, who is a super user, and ann. Each has the password "NAME's".
type guarded struct {
	*server
	set    provider.Set
	routes http.Handler
}

func startGuarded(t *testing.T, set provider.Set, node int32) guarded {
	s := start(t, set, node, map[string]string{"root": "root's", "ann": "ann's"}, func(o *pulsar.Options) {
		o.Access = access.Options{Enforce: true, SuperUsers: []string{"root"}}
	})
	return guarded{s, set, s.Admin()}
}

func guardedBubble(t *testing.T, test func(guarded)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(startGuarded(t, memory.New(), 0)) })
}

func logInAs(user string) []byte {
	return wire.Frame(wire.TypeConnect, &wire.Connect{ProtocolVersion: 20, AuthMethod: "token", AuthData: []byte(user + ":" + user + "'s")}, 0)
}

func (s guarded) as(user string) *client {
	s.Helper()
	c := s.dial()
	c.write(logInAs(user))
	next[wire.Connected](c, wire.TypeConnected)
	return c
}

// rest sends a request such as "GET /admin/v2/tenants".
func (s guarded) rest(user, request, body string) (int, string) {
	method, path, _ := strings.Cut(request, " ")
	req, res := httptest.NewRequest(method, path, strings.NewReader(body)), httptest.NewRecorder()
	req.Header.Set("Authorization", "Bearer "+user+":"+user+"'s")
	s.routes.ServeHTTP(res, req)
	return res.Code, res.Body.String()
}

// must is rest for a request that is to succeed.
func (s guarded) must(user, request, body string) string {
	s.Helper()
	status, answer := s.rest(user, request, body)
	if status >= http.StatusMultipleChoices {
		s.Fatalf("%s as %s: %d %s", request, user, status, answer)
	}
	return answer
}

// update changes the policy as another process would, and gives the servers time to follow.
func (s guarded) update(change func(*access.Policy) error) {
	s.Helper()
	check.OK(s, access.Update(s.Context(), s.store, change))
	time.Sleep(2 * time.Second)
}

func (s guarded) setRules(rules ...access.Rule) {
	s.Helper()
	s.update(func(p *access.Policy) error {
		p.Rules = rules
		return nil
	})
}

func may(op access.Operation, name string) access.Rule {
	return access.Rule{User: "ann", Operation: op, Kind: access.PulsarTopic, Name: name}
}

func mayOnCluster(op access.Operation) access.Rule {
	return access.Rule{User: "ann", Operation: op, Kind: access.Cluster, Name: access.ClusterName}
}

// allBut allows ann everything except what one rule would.
func allBut(lacking access.Rule) []access.Rule {
	lacking.Deny = true
	return []access.Rule{may(access.All, access.Any), mayOnCluster(access.All), lacking}
}

// inAB begins the paths of the topics in the namespace a/b.
const inAB = " /admin/v2/persistent/a/b/"

var stringSchema = wire.Schema{Type: 1}

// furnish makes the topic a/b/t, with a schema, a message and the subscription s, the topic a/b/p with two
// partitions, the empty namespace a/empty and the empty tenant idle. It returns the ID of the message.
func (s guarded) furnish() wire.MessageID {
	s.Helper()
	for _, request := range []string{"PUT" + inAB + "t/subscription/s", "PUT /admin/v2/namespaces/a/empty", "PUT /admin/v2/tenants/idle"} {
		s.must("root", request, "")
	}
	s.must("root", "PUT"+inAB+"p/partitions", "2")
	c := s.as("root")
	c.write(wire.Frame(wire.TypeProducer, &wire.Producer{Topic: "a/b/t", ID: 1, Schema: &stringSchema}, 0))
	next[wire.ProducerSuccess](c, wire.TypeProducerSuccess)
	c.write(send(0))
	id := next[wire.SendReceipt](c, wire.TypeSendReceipt).ID
	check.OK(s, c.Close())
	return id
}

func (s guarded) streams() (text string) {
	for _, status := range check.Must(s.store.List(s.Context(), headwater.ListRequest{}))(s).Streams {
		text += fmt.Sprintln(status.Name, status.Trim, status.End)
	}
	return text
}

// state has all that a request could change: what a/b/t holds in memory, the streams, and every record of the metadata.
// Leases are among those, so two states are equal only if no time has passed between them.
func (s guarded) state() string {
	synctest.Wait()
	text := s.must("root", "GET"+inAB+"t/stats", "") + "\n" + s.streams()
	for _, kv := range check.Must(s.set.Meta.Scan(s.Context(), "\x00", "\xff", 1<<20))(s) {
		text += fmt.Sprintf("%q %q\n", kv.Key, kv.Value)
	}
	return text
}

// reply is a command from the server. Its code is 0 unless it tells of an error.
type reply struct {
	kind wire.Type
	code wire.Code
}

// exchange sends a command, and returns what the server says before any time has passed.
func (c *client) exchange(frame []byte) (replies []reply) {
	c.Helper()
	c.write(frame)
	for synctest.Wait(); len(c.frames) > 0; {
		kind, data, _, err := wire.Split(<-c.frames)
		check.OK(c, err)
		replies = append(replies, reply{kind, codeIn(c, kind, data)})
	}
	return replies
}

func decoded[T any](t testing.TB, data []byte) (command T) {
	check.OK(t, wire.Decode(data, &command))
	return command
}

func codeIn(t testing.TB, kind wire.Type, data []byte) wire.Code {
	var code *wire.Code
	switch {
	case kind == wire.TypePartitionedMetadataResponse:
		code = decoded[wire.PartitionedMetadataResponse](t, data).Code
	case kind == wire.TypeLookupResponse:
		code = decoded[wire.LookupResponse](t, data).Code
	case kind == wire.TypeAckResponse:
		code = decoded[wire.AckResponse](t, data).Code
	case kind > wire.TypeNewTransaction && kind < wire.TypeCoordinatorConnect:
		return decoded[wire.TransactionFailure](t, data).Code
	case kind == wire.TypeError, kind == wire.TypeGetSchemaResponse, kind == wire.TypeAddSchemaResponse,
		kind == wire.TypeConsumerStatsResponse, kind == wire.TypeCoordinatorConnect+1:
		return decoded[wire.Failure](t, data).Code
	}
	if code == nil {
		return 0
	}
	return *code
}

var (
	forbidden  = []reply{{wire.TypeError, wire.AuthorizationError}}
	producing  = []reply{{kind: wire.TypeProducerSuccess}}
	succeeded  = []reply{{kind: wire.TypeSuccess}}
	ping, pong = wire.Frame(wire.TypePing, &wire.Empty{}, 0), []reply{{kind: wire.TypePong}}
)
