package topic

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/pulsar/internal/wire"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/outcome"
)

const terminatedNamespace = "pulsar/terminated"

// termination returns the record that says whether the topic is terminated. Its stream is
// not sealed, because an owner proves its term by taking the stream's writer.
func (t *Topic) termination(ctx context.Context) (_ *coord.Namespace, _ coord.Record, terminated bool, err error) {
	records := t.s.Store().Namespace(terminatedNamespace)
	record, err := records.Get(ctx, strings.TrimPrefix(t.s.Name(), StreamPrefix))
	return records, record, string(record.Value) == t.streamID(), err
}

// streamID is the record's value, so that one which outlives its topic means nothing to the next of that name.
func (t *Topic) streamID() string { return fmt.Sprint(uint64(t.s.ID())) }

// ForgetTermination removes the record that a topic was terminated, if no topic has that name now.
// [Topic.Delete] ends with it. Call it to finish a deletion that failed after the topic had gone.
func ForgetTermination(ctx context.Context, store *headwater.Store, name Name) error {
	records := store.Namespace(terminatedNamespace)
	record, err := records.Get(ctx, string(name))
	if err != nil || !record.Exists() {
		return err
	}
	// The record was read first, so it is not that of a topic which is created after this look.
	_, err = store.Open(ctx, name.Stream())
	if outcome.ClassOf(err) != outcome.NotFound {
		return err
	}
	_, err = records.Commit(ctx, coord.Txn{Changes: []coord.Change{{Old: record, Delete: true}}})
	if outcome.ClassOf(err) == outcome.Conflict {
		return nil
	}
	return err
}

func (t *Topic) loadTermination(ctx context.Context) error {
	_, _, terminated, err := t.termination(ctx)
	t.terminated = terminated
	t.finished.Store(terminated)
	return err
}

func errTerminated() error { return refuse(wire.TopicTerminated, "the topic has been terminated") }

// Terminate ends the topic's producers and refuses new ones, for good. It returns once the last entry has committed. It may be repeated.
func (t *Topic) Terminate(ctx context.Context) error {
	records, record, terminated, err := t.termination(ctx)
	if err != nil {
		return err
	}
	if !terminated {
		_, err = records.Commit(ctx, coord.Txn{Changes: []coord.Change{{Old: record, Value: []byte(t.streamID())}}})
	}
	if err == nil {
		err = t.stopProducers(ctx)
	}
	if err != nil { // the next owner reads whether it is terminated
		t.fail(err)
		return err
	}
	t.finished.Store(true)
	for _, s := range t.subscriptions() {
		s.mu.Lock()
		s.announceEnd()
		s.mu.Unlock()
	}
	_, err = t.confirmOwnership(ctx) // a later owner may have opened the topic before the record was there
	return err
}

// stopProducers ends every producer and refuses new ones. It returns once the last append has committed.
func (t *Topic) stopProducers(ctx context.Context) error {
	if err := acquire(ctx, t.submitting); err != nil {
		return err
	}
	defer t.submitting.Release(1)
	t.mu.Lock()
	t.terminated = true
	for _, p := range slices.Clone(t.waiting) {
		p.end(errTerminated())
	}
	for _, p := range t.producers {
		p.end(errTerminated())
	}
	last := t.last
	t.mu.Unlock()
	if last == nil {
		return nil
	}
	_, err := last.Wait(ctx)
	return err
}

// exhausted reports whether the topic is terminated, and all of it is acknowledged. The caller holds mu.
func (s *subscription) exhausted() bool {
	if !s.t.finished.Load() {
		return false
	}
	end, _ := s.t.tail()
	return s.firstUnacked() >= end
}

// announceEnd wakes the consumers if the subscription is exhausted, so that each is told. The caller holds mu.
func (s *subscription) announceEnd() {
	if s.exhausted() {
		for _, c := range s.consumers {
			signal(c.woken)
		}
	}
}
