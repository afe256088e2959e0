package topic

import (
	"context"
	"slices"
	"time"

	"github.com/headwater-log/headwater/adapter/pulsar/internal/wire"
	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// An ack takes effect in memory at once, and is stored later: after flushAfter, or when a client asks for a receipt.
// A crash in between delivers the entry again, which Pulsar allows. No receipt is sent for an ack that is not durable.
//
// The dispatcher forgets an entry only when all of its messages are acknowledged. Until then the
// acknowledged ones are noted in its item, and in the cursor as parts of that entry.

// Ack names an entry. If only some of its messages are acknowledged, Unacked has a bit set for each of the others.
type Ack struct {
	ID
	Unacked []uint64
}

// ack takes acknowledgements in, in memory. It refuses them all if one is past the topic's end.
// An ID of another ledger is refused alone, because a client that outlives its topic groups old IDs with new ones.
// by is the consumer that sent them, or nil.
func (s *subscription) ack(ctx context.Context, by *Consumer, cumulative bool, acks []Ack) error {
	counts := make([]int32, len(acks))
	if err := s.countBatches(ctx, acks, counts); err != nil {
		return err
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if by != nil && by.ctx.Err() != nil { // the subscription may have been moved by a seek since
		return context.Cause(by.ctx)
	}
	if cumulative && !s.kind.single() {
		return refuse(wire.NotAllowedError, "a %v subscription takes no cumulative ack", s.kind)
	}
	var stale error // the last refusal of a single ack
	for i, a := range acks {
		if _, err := s.t.offsetOf(a.ID); err != nil {
			stale = err
			continue
		}
		// The entry -1 is the place before the first entry, and gives an empty range.
		whole := stream.Range{Start: max(stream.Offset(a.Entry), 0), End: stream.Offset(a.Entry + 1)}
		partial := counts[i] > 0
		if partial && by != nil && by.opts.Pack && !s.acknowledged(whole.Start) {
			it, _ := s.items.Get(whole.Start)
			unacked, current := it.unpack(a.Unacked)
			if !current {
				stale = refuse(wire.NotAllowedError, "batch %d:%d may have been compacted since it was received: acknowledge all of it when it comes again", a.Ledger, a.Entry)
				continue
			}
			a.Unacked = unacked
		}
		if partial {
			all, err := s.ackParts(ctx, whole.Start, counts[i], a.Unacked)
			if err != nil {
				return err
			}
			if !all {
				whole.End = whole.Start
			}
		}
		if cumulative {
			whole.Start = 0
		}
		if err := s.acknowledge(ctx, whole); err != nil {
			return err
		}
	}
	s.wake()
	return stale
}

// countBatches checks that no ack is past the topic's end. For each ack of part of a batch, it sets the same index
// of counts to the batch's number of messages. That may take a read, so the caller must not hold mu.
func (s *subscription) countBatches(ctx context.Context, acks []Ack, counts []int32) error {
	end, _ := s.t.tail()
	for i, a := range acks {
		at, err := s.t.offsetOf(a.ID)
		if err != nil { // ack refuses it
			continue
		}
		if at >= end || at < -1 {
			return refuse(wire.NotAllowedError, "there is no message %d:%d", a.Ledger, a.Entry)
		}
		if at >= 0 && slices.ContainsFunc(a.Unacked, func(word uint64) bool { return word != 0 }) {
			counts[i], err = s.count(ctx, at)
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// count returns the number of messages in an entry, or 0 if it is gone.
func (s *subscription) count(ctx context.Context, at stream.Offset) (int32, error) {
	s.mu.Lock()
	it, _ := s.items.Get(at)
	s.mu.Unlock()
	if it != nil {
		return it.count, nil
	}
	res, err := s.t.s.Read(ctx, stream.ReadRequest{From: at, Until: at + 1})
	if outcome.ClassOf(err) == outcome.Trimmed { // compaction may have kept it
		res, err = s.t.s.Read(ctx, stream.ReadRequest{From: at, Until: at + 1, View: stream.Compacted})
	}
	if outcome.ClassOf(err) == outcome.Trimmed || (err == nil && len(res.Entries) == 0) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	e, _ := parseEntry(res.Entries[0].Value)
	return min(max(e.count(), 1), MaxBatchMessages), nil
}

// ackParts acknowledges the messages of a batch that are not in unacked.
// It reports whether all of the batch is now acknowledged. The caller holds mu.
func (s *subscription) ackParts(ctx context.Context, at stream.Offset, count int32, unacked bits) (all bool, err error) {
	parts := unacked.lacking(count)
	if it, _ := s.items.Get(at); it != nil {
		if it.unacked == nil {
			it.unacked = allBits(count)
		}
		for _, part := range parts {
			it.unacked.clear(int32(part))
		}
		parts = it.unacked.lacking(count)
	}
	if len(parts) == int(count) || len(parts) == 0 || s.cursor == nil {
		return len(parts) == int(count), nil
	}
	err = s.cursor.MarkParts(ctx, at, uint32(count), parts...)
	s.flushSoon()
	return s.cursor.Pending(at) > at, err
}

// acknowledge has a range of whole entries count as acknowledged. The caller holds mu.
func (s *subscription) acknowledge(ctx context.Context, r stream.Range) error {
	if r.Start >= r.End {
		return nil
	}
	if s.cursor != nil {
		if err := s.cursor.Mark(ctx, r); err != nil {
			return s.t.endIfFatal(err)
		}
		s.flushSoon()
	}
	s.forget(r)
	s.announceEnd()
	return nil
}

// acknowledged reports whether all of an entry is known to be. The caller holds mu.
func (s *subscription) acknowledged(at stream.Offset) bool {
	if s.cursor != nil {
		return s.cursor.Pending(at) > at
	}
	return at < s.firstUnacked()
}

// flushSoon has the acks stored after flushAfter, unless a timer is set for that already. The caller holds mu.
func (s *subscription) flushSoon() {
	if !s.flushing {
		s.flushing = true
		time.AfterFunc(flushAfter, s.flushInBackground)
	}
}

// flushInBackground stores the acks. If that fails in a way that may pass, it sets the timer again.
func (s *subscription) flushInBackground() {
	ctx, cancel := context.WithTimeout(s.t.ctx, callTimeout)
	defer cancel()
	s.mu.Lock()
	s.flushing = false
	s.mu.Unlock()
	if ctx.Err() != nil {
		return
	}
	err := s.flush(ctx)
	class := outcome.ClassOf(err)
	if class == outcome.Damaged {
		s.t.rec.Note(diagnosis.Finding{Bottleneck: diagnosis.Damage, Stream: s.t.s.Name(), Hold: s.name}, err)
	}
	// Damage may be to one transfer alone, and credentials may be renewed.
	if class.Transient() || class == outcome.Damaged || class == outcome.Denied {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.flushSoon()
	}
}

// flush returns once the acks so far are durable.
func (s *subscription) flush(ctx context.Context) error {
	s.mu.Lock()
	cursor := s.cursor
	s.mu.Unlock()
	if cursor == nil {
		return nil
	}
	return s.t.endIfFatal(cursor.Ack(ctx))
}
