package peers

import (
	"errors"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/headwater-log/headwater/internal/check"
)

// natsEvents is one stream with a subject for each key. A version is the sequence of a subject's last message.
type natsEvents struct {
	*natsLog
	inbox *nats.Subscription
}

func openNATSEvents(t testing.TB, dir string, syncAlways bool) *natsEvents {
	l := startNATS(t, dir, syncAlways)
	check.OK(t, check.ErrOf(l.js.CreateOrUpdateStream(l.ctx, jetstream.StreamConfig{Name: "events", Subjects: []string{"e.*"}, AllowDirect: true})))
	return &natsEvents{l, check.Must(l.conn.SubscribeSync(nats.NewInbox()))(t)}
}

func fillNATSEvents(t testing.TB, dir string, h history) []version {
	s := openNATSEvents(t, dir, false)
	var sent int
	for key, event := range h.events() {
		sent++
		if sent%1000 != 0 && sent != h.keys*h.rounds {
			check.OK(t, s.conn.Publish("e."+keyName(key), event))
			continue
		}
		// Waiting for one keeps the server's queue short, and its sequence shows that none was dropped.
		check.Equal(t, check.Must(s.js.Publish(s.ctx, "e."+keyName(key), event))(t).Sequence, uint64(sent))
	}
	check.OK(t, s.close())
	return h.lastPositions()
}

func (s *natsEvents) append(key string, expected version, event []byte) (version, error) {
	ack, err := s.js.Publish(s.ctx, "e."+key, event, jetstream.WithExpectLastSequencePerSubject(uint64(expected)))
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok && refusal.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequence {
		return 0, errConflict
	}
	if err != nil {
		return 0, err
	}
	return version(ack.Sequence), nil
}

// load is one batched direct get, which spares it a consumer. It reads up to 1,000 events.
func (s *natsEvents) load(key string, visit func([]byte)) (version, error) {
	request := fmt.Appendf(nil, `{"seq":1,"next_by_subj":"e.%s","batch":1000}`, key)
	if err := s.conn.PublishRequest("$JS.API.DIRECT.GET.events", s.inbox.Subject, request); err != nil {
		return 0, err
	}
	for last := "0"; ; {
		msg, err := s.inbox.NextMsg(time.Minute)
		if err != nil {
			return 0, err
		}
		switch status := msg.Header.Get("Status"); status {
		case "":
			visit(msg.Data)
			last = msg.Header.Get(jetstream.SequenceHeader)
		case "204", "404": // the end of the batch, or a subject with no messages
			at, err := strconv.ParseInt(last, 10, 64)
			return version(at), err
		default:
			return 0, fmt.Errorf("a direct get has status %s: %s", status, msg.Header.Get("Description"))
		}
	}
}
