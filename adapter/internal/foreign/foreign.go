// Package foreign tells which entries of an adapter's stream were appended by somebody else, so that they can be stepped over.
// A store refuses such appends, but the first release did not.
//
// An entry that does not decode may also be the adapter's own, written through a wrapper that this process lacks. To step
// over that would hide data. So a leader lists the foreign entries that it replays, before its snapshot passes them. Then:
//
//   - An entry with a key is foreign, because an adapter's have none, and no wrapper can add one.
//   - Below the snapshot, only the listed entries are.
//   - From the snapshot on, any that does not decode is, unless the adapter's last entry below the snapshot does not decode either.
package foreign

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// Bookmark holds the list, as JSON. It holds nothing back.
const Bookmark = "headwater-foreign-entries"

// Entries knows those of one stream. It is safe for concurrent use.
type Entries struct {
	s *headwater.Stream
	// snapshot names the bookmark of the adapter's snapshot.
	snapshot string
	decodes  func(*stream.Entry) bool

	mu sync.Mutex
	// known are in order, and apart. found counts those that Confirm has added, of which the stored list has the first saved.
	known        []stream.Range
	found, saved int
}

// New returns one that knows of none yet. decodes reports whether an entry is in the adapter's format.
func New(s *headwater.Stream, snapshot string, decodes func(*stream.Entry) bool) *Entries {
	return &Entries{s: s, snapshot: snapshot, decodes: decodes}
}

// Load reads the stored list. A damaged one counts as empty, so that it keeps only its own entries from being read.
func (f *Entries) Load(ctx context.Context) error {
	place, err := f.s.Bookmarks().Load(ctx, Bookmark)
	if class := outcome.ClassOf(err); class != 0 && class != outcome.NotFound && class != outcome.Damaged {
		return err
	}
	var listed []stream.Range
	_ = json.Unmarshal(place.State, &listed)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.add(listed...)
	return nil
}

// add needs the lock.
func (f *Entries) add(ranges ...stream.Range) {
	all := slices.Concat(f.known, ranges)
	slices.SortFunc(all, func(a, b stream.Range) int { return cmp.Compare(a.Start, b.Start) })
	f.known = all[:0]
	for _, r := range all {
		if n := len(f.known) - 1; n >= 0 && r.Start <= f.known[n].End {
			f.known[n].End = max(f.known[n].End, r.End)
		} else {
			f.known = append(f.known, r)
		}
	}
}

// Knows reports whether an entry is known to be foreign. It does no I/O.
func (f *Entries) Knows(e *stream.Entry) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return e.Key != nil || slices.ContainsFunc(f.known, func(r stream.Range) bool { return r.Contains(e.Offset) })
}

// Confirm returns nil if an entry that does not decode is foreign, and class Damaged if it is the adapter's own.
func (f *Entries) Confirm(ctx context.Context, e *stream.Entry) error {
	if !f.Knows(e) {
		if err := f.examine(ctx, e); err != nil {
			return err
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if r := (stream.Range{Start: e.Offset, End: e.End()}); !slices.ContainsFunc(f.known, func(known stream.Range) bool { return known.Covers(r) }) {
		f.add(r)
		f.found++
	}
	return nil
}

func (f *Entries) examine(ctx context.Context, e *stream.Entry) error {
	// The snapshot is read first, because the list is stored before it.
	snapshot, err := f.s.Bookmarks().Load(ctx, f.snapshot)
	if class := outcome.ClassOf(err); class != 0 && class != outcome.NotFound && class != outcome.Damaged {
		return err
	}
	if err := f.Load(ctx); err != nil || f.Knows(e) || len(snapshot.State) == 0 || snapshot.Offset == 0 {
		return err
	}
	if e.Offset < snapshot.Offset {
		return errUndecoded(e)
	}
	for before, err := range f.s.Scan(ctx, stream.ScanRequest{From: stream.Oldest, Until: snapshot.Offset, View: stream.Compacted, Reverse: true}) {
		switch {
		case err != nil || f.decodes(&before):
			return err
		case !f.Knows(&before):
			return errUndecoded(&before)
		}
	}
	return nil
}

func errUndecoded(e *stream.Entry) error {
	return outcome.New(outcome.Damaged, "the entry at offset %d is not in the protocol's format, though a server has written it: this process may lack a wrapper that it was written through", e.Offset)
}

// Save stores the list, if it has grown. A leader calls it after a replay, before it stores a snapshot.
func (f *Entries) Save(ctx context.Context, term uint64) error {
	f.mu.Lock()
	found, unsaved := f.found, f.found > f.saved
	state, _ := json.Marshal(f.known) // these types always encode
	f.mu.Unlock()
	if !unsaved {
		return nil
	}
	status, err := f.s.Status(ctx)
	if err != nil {
		return err
	}
	bookmark, err := f.s.Bookmarks().Take(ctx, Bookmark, coord.TakeOptions{Term: term, Create: &status.End, Loose: true})
	if err != nil {
		return err
	}
	if err := bookmark.Save(ctx, coord.Place{Offset: status.End, Loose: true, State: state}); err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.saved = max(f.saved, found)
	return nil
}

// Findings reports those that are not below a stream's start. It does no I/O.
func (f *Entries) Findings(start stream.Offset) []diagnosis.Finding {
	f.mu.Lock()
	defer f.mu.Unlock()
	first := slices.IndexFunc(f.known, func(r stream.Range) bool { return r.End > start })
	if first < 0 {
		return nil
	}
	evidence := fmt.Sprintf("offsets %v are not in the protocol's format, and are stepped over", f.known[first])
	if more := len(f.known) - first - 1; more > 0 {
		evidence += fmt.Sprintf(", as are %d more ranges", more)
	}
	return []diagnosis.Finding{{Bottleneck: diagnosis.ForeignEntry, Stream: f.s.Name(), Weight: int64(len(f.known) - first), Evidence: evidence}}
}
