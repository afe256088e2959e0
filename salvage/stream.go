package salvage

import (
	"bytes"
	"math"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/stream"
)

const noLimit = stream.Offset(math.MaxInt64)

// history is what is known of one stream.
type history struct {
	// head and layout are the latest that were found, or nil. headAt and layoutAt are the last moments at which one was.
	head             *catalog.Head
	layout           *catalog.Layout
	headAt, layoutAt moment
	// These are the last moments at which one was found that cannot be decoded.
	headDamagedAt, layoutDamagedAt moment
	// name is empty if it is not known. namedAt is the last sequence at which the stream is known to have had it.
	name    string
	namedAt uint64
	unnamed bool

	// seen says where its head or its layout was found. existed is the first sequence at which it is known to have been there.
	seen    [origins]bool
	existed uint64
	// inOlderObject says that it is in an object that its writer had released before the snapshot,
	// and inNewerObject that it is in one that the catalog did not have then.
	inOlderObject, inNewerObject bool
	deleted                      bool
	// pastSnapshot says that its head or its layout was found in a later version than the snapshot's.
	pastSnapshot bool

	// end is the highest offset that is known to have been committed.
	end       stream.Offset
	epochs    map[uint64]epoch
	hasPieces bool
	// latest is the highest time of a compacted generation, which may be later than the head.
	latest int64
	// holds counts those that have been carried over. outdatedHolds counts those of them that may since have been released or lowered.
	holds, outdatedHolds uint64
}

// epoch is what is known of one epoch of a stream.
type epoch struct {
	// beganBy is an offset that it began at or before. If exact, it began there.
	beganBy stream.Offset
	exact   bool
	// reached is an offset up to which its appends have committed.
	reached stream.Offset
}

func newHistory() *history {
	return &history{existed: math.MaxUint64, epochs: map[uint64]epoch{}, latest: math.MinInt64}
}

// epochAt returns an epoch, having noted that it was at some offset.
func (h *history) epochAt(number uint64, at stream.Offset) epoch {
	e, known := h.epochs[number]
	if !known || at < e.beganBy {
		e.beganBy = at
	}
	return e
}

func (h *history) learnHead(head *catalog.Head, at moment) {
	h.seen[at.origin] = true
	h.deleted = h.deleted || head.Gone()
	if h.deleted {
		return
	}
	e := h.epochAt(head.Epoch, head.End)
	e.reached = max(e.reached, head.End)
	h.epochs[head.Epoch], h.end = e, max(h.end, head.End)
	if h.head == nil || head.Counter > h.head.Counter {
		head.Stored, head.State = catalog.Stored{}, bytes.Clone(head.State)
		h.head = head
	}
	h.pastSnapshot = h.pastSnapshot || (at.origin == fromSnapshot && head.Counter < h.head.Counter)
	h.headAt.raise(at)
}

func (h *history) learnLayout(layout *catalog.Layout, at moment) {
	h.seen[at.origin] = true
	h.deleted = h.deleted || layout.Gone()
	if h.deleted {
		return
	}
	h.learnName(layout.Name, at)
	h.end = max(h.end, layout.Trim, layout.Materialized, layout.Coverage, layout.Ceiling)
	if h.layout == nil || layout.Counter > h.layout.Counter {
		layout.Stored = catalog.Stored{}
		h.layout = layout
	}
	h.pastSnapshot = h.pastSnapshot || (at.origin == fromSnapshot && layout.Counter < h.layout.Counter)
	h.layoutAt.raise(at)
}

func (h *history) learnName(name string, at moment) {
	h.name, h.namedAt = name, max(h.namedAt, at.sequence)
}

func (h *history) learnEpoch(number uint64, start stream.Offset) {
	e := h.epochAt(number, start)
	e.exact = true
	h.epochs[number], h.end = e, max(h.end, start)
}

// verdict says that an epoch's appends up to sure have committed, and that those past limit have not.
type verdict struct{ sure, limit stream.Offset }

// judge applies the rule of settling: an append has committed exactly if it ends at or before the start of the next epoch.
func (h *history) judge(number uint64) verdict {
	if next := h.epochs[number+1]; next.exact {
		return verdict{next.beganBy, next.beganBy}
	}
	v := verdict{h.epochs[number].reached, noLimit}
	for later, e := range h.epochs {
		if later > number {
			v.limit = min(v.limit, e.beganBy)
		}
	}
	return v
}

// lastEpoch returns the highest that is known.
func (h *history) lastEpoch() (last uint64) {
	for number := range h.epochs {
		last = max(last, number)
	}
	return last
}
