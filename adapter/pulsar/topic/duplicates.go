package topic

import (
	"context"
	"slices"
	"time"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// An entry is dropped only if the log is seen to hold it already. That is decided in two steps.
//
//  1. The sequence IDs that are stored under the producer's name rule out nearly every entry, at no cost.
//     They prove nothing, because clients and applications reuse IDs. An entry that they do not rule out is a suspect.
//  2. A suspect is compared with the producer's own entries, which are read from the log, the latest first.
//     Their digests stay in memory for the next suspect.
//
// So the comparison needs nothing from a producer snapshot, and is the same for any owner. An entry whose
// original is trimmed, damaged, refused by a wrapper or beyond the bounds below is in doubt, and is stored.
//
// There are two kinds of duplicate.
//
//   - A resend is an entry that a client sends again after it has attached again, byte for byte.
//     Each entry that was stored before the attachment accounts for one resend.
//   - A repeat is an entry whose messages are all stored, each with the same sequence ID and content.
//     Only a producer that its application has named has repeats.
//
// A chunk can only be a resend, since a message that begins like a stored one may end differently. A resent
// chunk is dropped even with deduplication off, because some consumers discard a message that has a chunk twice.
const (
	// A client has at most about this much waiting for receipts. A search covers at least that much of a producer's
	// entries, and goes further only to reach the latest use of the suspect's sequence IDs.
	resendEntries, resendBytes = 4096, 128 << 20
	// One attachment's searches together read this much of the log at most, and for this long.
	maxSearchBytes, maxSearchTime = 1 << 30, 10 * time.Second
	// A producer may always keep ownDigests. It may keep more while its topic has fewer than topicDigests.
	ownDigests, topicDigests = resendEntries, 1 << 20
	// A search reads the log in steps of about stepBytes.
	stepBytes, maxStepEntries = 4 << 20, 4096
)

// detector finds the duplicates of one attachment of a producer. The producer's sending lock guards it.
type detector struct {
	t    *Topic
	name string
	// named says that the application chose the name.
	named bool

	// started is set at the attachment's first send. began is the end of the log then, and prior is where the name's entries were.
	started bool
	began   stream.Offset
	prior   stream.Range
	// stored counts the entries that the attachment has added. If the latest chunk among them was not a message's last, chunking is its UUID.
	stored   int
	chunking *string
	// search is nil until there is a suspect.
	search *search
}

// search is the search of the log for a producer's entries. It goes back from the end, and each suspect resumes it.
type search struct {
	// repeats says that entries other than chunks are known by their content.
	repeats   bool
	originals map[digest]original
	// unread is what is left to search. Its end moves back, by step entries at a time.
	unread stream.Range
	step   stream.Offset

	// These describe the producer's entries that have been read. earliest is the sequence ID of the first in the log.
	sequences      sequences
	entries, bytes int
	earliest       int64

	readBytes int
	readTime  time.Duration
	// missed says that a suspect was no duplicate, and idle counts the entries stored since the last suspect.
	missed bool
	idle   int
}

// original is where a digest is stored, and for how many more resends it accounts.
type original struct {
	offset  stream.Offset
	resends int
}

// suspect is an entry that may be a duplicate.
type suspect struct {
	*entry
	sent sequences
	// known says that its sequence IDs are stored. If they are not, it is a chunk of a message that may be incomplete.
	known bool
}

func (e *entry) isChunk() bool { return e.Chunks > 1 }

// completes is false for each chunk of a message but the last. They all share one sequence ID.
func (e *entry) completes() bool { return !e.isChunk() || e.Chunk >= e.Chunks-1 }

// screen returns nil for an entry that is no duplicate. The caller holds the topic's mu.
// At the first send, no earlier producer of this name may still be submitting.
func (d *detector) screen(e *entry, sent sequences, enabled bool) *suspect {
	h := d.t.state.stored[d.name]
	if !d.started {
		d.started = true
		d.began = d.t.state.end
		if h != nil {
			d.prior = h.extent(d.t.loaded)
		}
	}
	repeats := enabled && d.named
	if d.search != nil && d.search.repeats != repeats {
		d.forget()
	}
	if h == nil {
		return nil
	}
	known := h.covers(sent)
	mayResend := d.prior.End > d.prior.Start && d.stored < resendEntries
	var suspected bool
	if e.isChunk() {
		// Once one chunk of a message has been stored, those after it must follow it.
		continues := d.chunking != nil && *d.chunking == e.UUID
		suspected = mayResend && !continues
	} else {
		suspected = known && (repeats || (enabled && mayResend))
	}
	if !suspected {
		return nil
	}
	if d.search == nil {
		d.search = &search{repeats: repeats, originals: map[digest]original{}, unread: d.prior, step: 2}
		if repeats {
			d.search.unread = h.extent(d.t.loaded)
		}
	}
	d.search.idle = 0
	return &suspect{e, sent, known}
}

// find returns the offset of a suspect's original. Every entry that it may read must have committed.
func (d *detector) find(ctx context.Context, s *suspect) (offset stream.Offset, found bool, err error) {
	r := d.search
	wanted := r.digests(s.entry)
	first := wanted[0]
	for {
		wanted = slices.DeleteFunc(wanted, func(want digest) bool { return r.originals[want].resends > 0 })
		if len(wanted) == 0 {
			break
		}
		if !d.mayReadFor(s) {
			r.missed = r.missed || s.known
			return 0, false, nil
		}
		if err := d.readBack(ctx); err != nil {
			return 0, false, err
		}
	}
	match := r.originals[first]
	if !r.byContent(s.entry) {
		match.resends--
		r.originals[first] = match
	}
	return match.offset, true, nil
}

// byContent reports whether an entry is compared by its messages' content, and not byte for byte.
func (r *search) byContent(e *entry) bool { return r.repeats && !e.isChunk() }

func (r *search) digests(e *entry) []digest {
	if r.byContent(e) {
		return e.contentDigests()
	}
	return []digest{e.exactDigest()}
}

// mayReadFor reports whether earlier entries could hold a suspect's original, within the bounds.
func (d *detector) mayReadFor(s *suspect) bool {
	r := d.search
	switch {
	case r.unread.End <= r.unread.Start || r.spent() || d.full():
		return false
	case r.entries < resendEntries && r.bytes < resendBytes:
		return true
	case s.isChunk() && r.earliest == s.Sequence: // its message begins further back
		return true
	default:
		return s.known && !r.sequences.covers(s.sent)
	}
}

// spent reports whether the searches have used up their bytes or their time.
func (r *search) spent() bool { return r.readBytes >= maxSearchBytes || r.readTime >= maxSearchTime }

// full reports whether there is no room for another digest.
func (d *detector) full() bool {
	return len(d.search.originals) >= ownDigests && d.t.digests.Load() >= topicDigests
}

// readBack takes one step back through the log.
func (d *detector) readBack(ctx context.Context) error {
	r := d.search
	began := time.Now()
	defer func() { r.readTime += time.Since(began) }()
	err := d.readStep(ctx)
	switch outcome.ClassOf(err) {
	case outcome.Trimmed:
		var status stream.Status
		status, err = d.t.s.Status(ctx)
		r.unread.Start = max(r.unread.Start+1, status.Trim)
	case outcome.Damaged, outcome.Refused: // another try would fail too, and this must not stop the producer
		r.unread.End = r.unread.Start
		err = nil
	}
	return d.t.endIfFatal(err)
}

// readStep reads the last step of what is unread, and then adapts the length of a step so that one is about stepBytes.
func (d *detector) readStep(ctx context.Context) error {
	r := d.search
	from := max(r.unread.Start, r.unread.End-r.step)
	bytesBefore, entriesBefore := r.readBytes, r.entries
	for at := from; at < r.unread.End && !r.spent(); {
		res, err := d.t.s.Read(ctx, stream.ReadRequest{From: at, Until: r.unread.End})
		if err != nil {
			return err
		}
		if res.Next <= at {
			return outcome.New(outcome.Unavailable, "offset %d has committed, but cannot be read yet", at)
		}
		at = res.Next
		for _, stored := range res.Entries {
			r.readBytes += len(stored.Value)
			if !hasSender(&stored) || string(stored.Headers[0].Value) != d.name {
				continue
			}
			e, ok := parseEntry(stored.Value)
			if !ok {
				continue
			}
			if r.entries == entriesBefore {
				r.earliest = e.Sequence
			}
			completed, _ := decodeSequences(stored.Headers[1].Value) // the store has verified it
			r.sequences.merge(completed)
			r.entries++
			r.bytes += len(stored.Value)
			d.remember(&e, stored.Offset)
		}
	}
	r.unread.End = from
	if r.readBytes-bytesBefore < stepBytes {
		r.step = min(2*r.step, maxStepEntries)
	} else {
		r.step = max(r.step/2, 1)
	}
	return nil
}

// remember keeps the digests of one of the producer's entries, as far as there is room.
func (d *detector) remember(e *entry, offset stream.Offset) {
	r := d.search
	if offset >= d.began && !r.byContent(e) { // a client resends only what an earlier attachment sent
		return
	}
	for _, key := range r.digests(e) {
		old, exists := r.originals[key]
		if !exists {
			if d.full() {
				return
			}
			d.t.digests.Add(1)
		}
		r.originals[key] = original{max(offset, old.offset), old.resends + 1}
	}
}

// added notes an entry that the attachment has appended.
func (d *detector) added(e *entry, offset stream.Offset) {
	d.stored++
	if !e.completes() {
		d.chunking = new(e.UUID)
	} else if e.isChunk() {
		d.chunking = nil
	}
	r := d.search
	if r == nil {
		return
	}
	r.idle++
	// A named producer that reuses its IDs keeps its digests, or each reuse would search the log again.
	if r.idle >= resendEntries && (!r.repeats || !r.missed) {
		d.forget()
		return
	}
	if r.repeats && d.full() { // the latest entries are the likeliest to be repeated
		d.t.digests.Add(-int64(len(r.originals)))
		r.originals = map[digest]original{}
		r.unread = stream.Range{}
	}
	d.remember(e, offset)
}

// forget gives the digests' room back to the topic.
func (d *detector) forget() {
	if d.search != nil {
		d.t.digests.Add(-int64(len(d.search.originals)))
		d.search = nil
	}
}
