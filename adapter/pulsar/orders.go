package pulsar

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/headwater-log/headwater/adapter/pulsar/internal/wire"
	"github.com/headwater-log/headwater/adapter/pulsar/topic"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/outcome"
)

// order is an administrator's request of one topic, which only its owner can carry out.
type order struct {
	Verb         verb       `json:"verb"`
	Topic        topic.Name `json:"topic"`
	Subscription string     `json:"subscription,omitempty"`
	Start        topic.ID   `json:"start,omitzero"`
	Force        bool       `json:"force,omitempty"`
	Partitions   int        `json:"partitions,omitempty"`
}

type verb string

const (
	getStats           verb = "stats"
	deleteTopic        verb = "delete"
	compact            verb = "compact"
	createSubscription verb = "subscribe"
	deleteSubscription verb = "unsubscribe"
	createTopic        verb = "create"
	unload             verb = "unload"
	terminate          verb = "terminate"
)

// report is the answer to an order. Its status is an HTTP one, and 0 for success.
type report struct {
	Status int         `json:"status,omitempty"`
	Reason string      `json:"reason,omitempty"`
	Stats  topic.Stats `json:"stats,omitzero"`
}

func (r *report) Error() string { return r.Reason }

func reportOf(err error) *report {
	if given, ok := errors.AsType[*report](err); ok {
		return given
	}
	f, status := failure(0, err), http.StatusServiceUnavailable
	switch class := outcome.ClassOf(err); {
	case f.Code == wire.TopicNotFound || f.Code == wire.SubscriptionNotFound:
		status = http.StatusNotFound
	case f.Code == wire.AuthorizationError:
		status = http.StatusForbidden
	case class == outcome.Exists || class == outcome.Conflict:
		status = http.StatusConflict
	case class == outcome.Unsupported:
		status = http.StatusMethodNotAllowed
	case class == outcome.Invalid || class == outcome.TooLarge:
		status = http.StatusPreconditionFailed
	}
	return &report{Status: status, Reason: f.Message}
}

// give has a topic's owner carry out an order.
func (s *Server) give(ctx context.Context, o order) (topic.Stats, error) {
	view := s.node.View()
	owner := view.Owner(o.Topic.Stream()).ID
	if owner == s.opts.Node {
		return s.carryOut(ctx, o)
	}
	var r report
	text, _ := json.Marshal(o) // these types always encode
	text, err := s.node.Call(ctx, view, owner, text)
	if err == nil {
		err = json.Unmarshal(text, &r)
	}
	if err == nil && r.Status != 0 {
		err = &r
	}
	return r.Stats, err
}

// answer serves another server's call.
func (s *Server) answer(ctx context.Context, text []byte) []byte {
	var o order
	r, err := new(report), json.Unmarshal(text, &o)
	if err == nil {
		r.Stats, err = s.carryOut(ctx, o)
	}
	text, _ = json.Marshal(r)
	if len(text) > coord.MaxValueBytes {
		dropClients(&r.Stats)
		text, _ = json.Marshal(r)
	}
	if err == nil && len(text) > coord.MaxValueBytes {
		err = outcome.New(outcome.TooLarge, "the topic has too many clients to tell of from here: ask node %d, which owns it", s.opts.Node)
	}
	if err != nil {
		text, _ = json.Marshal(reportOf(err))
	}
	return text
}

func (s *Server) carryOut(ctx context.Context, o order) (topic.Stats, error) {
	if o.Verb == createTopic {
		return topic.Stats{}, s.createHere(ctx, o.Topic, o.Partitions)
	}
	t, err := s.own(ctx, o.Topic, o.Verb == createSubscription)
	if o.Verb == deleteTopic && outcome.ClassOf(err) == outcome.NotFound {
		err = cmp.Or(topic.ForgetTermination(ctx, s.store, o.Topic), err)
	}
	if err != nil {
		return topic.Stats{}, err
	}
	switch o.Verb {
	case getStats:
		return t.Stats(), nil
	case deleteTopic:
		err = t.Delete(ctx, o.Force)
		if err == nil {
			s.count("unbound")
			s.topics.Forget(o.Topic.Stream())
		}
	case unload:
		err = t.Unload(ctx)
		s.topics.Forget(o.Topic.Stream())
	case terminate:
		err = t.Terminate(ctx)
		return t.Stats(), err
	case compact:
		err = t.Compact(ctx)
		if err == nil {
			s.compactNow()
		}
	case createSubscription:
		err = t.CreateSubscription(ctx, o.Subscription, topic.Position{ID: o.Start})
	case deleteSubscription:
		err = t.DeleteSubscription(ctx, o.Subscription, o.Force)
	default:
		err = outcome.New(outcome.Unsupported, "node %d, which owns the topic, is of a version that cannot %.40q", s.opts.Node, o.Verb)
	}
	return topic.Stats{}, err
}

func (s *Server) compactNow() {
	select {
	case s.compactions <- struct{}{}:
	default:
	}
}

// keepCompacting runs a pass when one is asked for. The background would wait for enough to be new.
func (s *Server) keepCompacting() {
	for {
		select {
		case <-s.compactions:
			if _, err := s.store.Materialize(s.ctx, materialize.PassOptions{}); err != nil && s.ctx.Err() == nil {
				s.rec.Log().Warn("a compaction that was asked for failed", "error", err)
			}
		case <-s.ctx.Done():
			return
		}
	}
}
