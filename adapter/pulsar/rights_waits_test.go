package pulsar_test

import (
	"net"
	"testing"
	"time"

	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/adapter/pulsar/internal/wire"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/kafkatest"
)

// These tests are of the places where a client can make its request wait while its user loses a right.

// unhurried is a connection of ann's, which reads only when it is told to.
type unhurried struct{ net.Conn }

// unhurried reads one answer to each of some commands.
func (s guarded) unhurried(commands ...[]byte) unhurried {
	ann := check.Must(s.listener.Dial(s.Context()))(s)
	for _, frame := range append([][]byte{logInAs("ann")}, commands...) {
		check.Must(ann.Write(frame))(s)
		check.Must(kafkatest.Read(ann))(s)
	}
	return unhurried{ann}
}

func (u unhurried) tell(frame []byte) {
	_, _ = u.Write(frame) // the server may have hung up
	time.Sleep(time.Second)
}

func TestAnUnsubscribeThatWaitsBehindAnotherDoesNotOutlastTheRight(t *testing.T) {
	guardedBubble(t, func(s guarded) {
		s.furnish()
		s.setRules(may(access.Read, "a/b/t"))
		shared := wire.Frame(wire.TypeSubscribe, &wire.Subscribe{Topic: "a/b/t", Subscription: "s", ID: 1, Type: 1}, 0)
		check.Equal(s, s.as("root").exchangeSlowly(shared), succeeded)
		ann := s.unhurried(shared)
		ann.tell(wire.Frame(wire.TypeUnsubscribe, &wire.Unsubscribe{Consumer: 1}, 0)) // which fails, because of root's consumer
		ann.tell(wire.Frame(wire.TypeFlow, &wire.Flow{Consumer: 1, Permits: 9}, 0))
		ann.tell(wire.Frame(wire.TypeUnsubscribe, &wire.Unsubscribe{Consumer: 1, Force: true}, 0))
		ann.tell(wire.Frame(wire.TypeCloseConsumer, &wire.Of{ID: 1}, 0))
		s.setRules()
		_, _ = kafkatest.Read(ann) // the server may have hung up
		time.Sleep(2 * time.Second)
		check.Equal(s, s.must("root", "GET"+inAB+"t/subscriptions", ""), `["s"]`)
	})
}

func TestAClientThatDoesNotReadKeepsNobodyOutAfterARevocation(t *testing.T) {
	exclusive := wire.Frame(wire.TypeProducer, &wire.Producer{Topic: "a/b/t", ID: 1, Access: 1}, 0)
	for name, c := range map[string]struct {
		attach, letGo []byte
		passed        []reply
	}{
		"consumer": {subscribe("a/b/t"), wire.Frame(wire.TypeCloseConsumer, &wire.Of{ID: 1}, 0), succeeded},
		"producer": {exclusive, producer("a/b/other"), producing},
	} {
		t.Run(name, func(t *testing.T) {
			guardedBubble(t, func(s guarded) {
				s.furnish()
				s.setRules(may(access.All, "a/b/t"))
				ann := s.unhurried()
				ann.tell(c.attach)
				ann.tell(c.letGo)
				s.setRules()
				check.Equal(s, s.as("root").exchangeSlowly(c.attach), c.passed)
			})
		})
	}
}
