package integration

import (
	"reflect"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/headwater-log/headwater/internal/check"
)

// knownAccessDifferences is knownDifferences for the scripts that run with permissions on.
var knownAccessDifferences = map[string]struct{ ours, why string }{
	"ACLs: another type of principal":     {"Results[INVALID_REQUEST]", "it could never apply"},
	"ACLs: a host that is not an address": {"Results[INVALID_REQUEST]", "it could never apply"},
	"ACLs: on a delegation token":         {"Results[INVALID_REQUEST]", "it could never apply"},
	"ACLs: the wildcard as a prefix":      {"Results[INVALID_REQUEST]", "it would not cover every name, as it seems to"},
	"users: a name with a colon":          {"Results[UNACCEPTABLE_CREDENTIAL]", "a token and a basic login end the name at a colon"},
}

// accessProbe is a probe that has logged in as the super user, and has a second connection for the guest.
type accessProbe struct {
	*probe
	other wire
}

func (w *wire) logIn(t *testing.T, user string) {
	for _, req := range []kmsg.Request{
		&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"},
		&kmsg.SASLAuthenticateRequest{Version: 2, SASLAuthBytes: []byte("\x00" + user + "\x00" + kafkaPassword)},
	} {
		check.Equal(t, new(probe).show(check.Must(w.exchange(req))(t)), "ok")
	}
}

// asGuest makes some steps on the guest's connection.
func (p *accessProbe) asGuest(steps func()) {
	p.wire, p.other = p.other, p.wire
	defer func() { p.wire, p.other = p.other, p.wire }()
	if p.wire.conn == nil {
		p.wire.logIn(p.t, kafkaGuest)
	}
	steps()
}

// settle repeats a request until its answer shows that the server has applied a change. That is not a step.
func (p *accessProbe) settle(req kmsg.Request, applied func(text string) bool) {
	eventually(p.t, "the change is applied", func() bool {
		return applied(p.show(check.Must(p.try(req, applied))(p.t)))
	})
}

// awaitACLs waits until there are so many. Apache Kafka describes the ACLs that its authorizer has applied.
func (p *accessProbe) awaitACLs(n int) {
	p.settle(describeACLs(anyACL), func(text string) bool { return strings.Count(text, "Principal=") == n })
}

// setACLs replaces all the ACLs.
func (p *accessProbe) setACLs(acls ...acl) {
	check.Must(p.send(deleteACLs(anyACL)))(p.t)
	p.awaitACLs(0)
	if len(acls) > 0 {
		check.Equal(p.t, p.show(check.Must(p.send(createACLs(acls...)))(p.t)), "ok")
		p.awaitACLs(len(acls))
	}
}

// askFor is a step that compares other fields than those in compared.
func (p *accessProbe) askFor(step string, req kmsg.Request, fields ...string) {
	p.note(step, req, p.showStruct(reflect.ValueOf(check.Must(p.send(req))(p.t)).Elem(), fields))
}

func runAccessScripts(t *testing.T, server *daemon) []answer {
	p := &accessProbe{&probe{t: t, wire: wire{address: server.address}, aliases: map[string]string{}}, wire{address: server.address}}
	defer p.wire.close()
	defer p.other.close()
	p.wire.logIn(t, kafkaUser)
	for _, script := range []struct {
		name string
		run  func(*accessProbe)
	}{{"ACLs", scriptACLs}, {"users", scriptUsers}, {"rules", scriptRules}, {"rights", scriptRights}} {
		p.script = script.name
		script.run(p)
	}
	return p.answers
}

func TestKafkaAnswersAsApacheKafkaDoesWithItsAuthorizer(t *testing.T) {
	t.Parallel()
	opts := kafkaOptions{sasl: true, permissions: true}
	apache := startApache(t, opts)
	want := runAccessScripts(t, apache)
	apache.kill()
	compareAnswers(t, runAccessScripts(t, startKafka(t, opts)), want, knownAccessDifferences)
}
