package storetest

import (
	"fmt"
	"iter"
	"strings"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
	"github.com/headwater-log/headwater/wal"
)

// Profiles is every profile.
var Profiles = []stream.Profile{stream.LedgerAsyncObject, stream.LedgerSyncObject, stream.LedgerOnly, stream.ObjectAsync, stream.ObjectSync}

// The configurations that many tests use.
var (
	LedgerOnly = stream.Config{Profile: stream.LedgerOnly}
	ObjectWAL  = stream.Config{Profile: stream.ObjectAsync}
	Indexed    = stream.Config{IndexKeys: true}
	Compacting = stream.Config{Compaction: stream.Compaction{Enabled: true, TombstoneAge: time.Hour}}
)

// Handle is a stream as one [Node] has it open.
type Handle struct {
	*headwater.Stream
	World *World
}

// MustAppend appends entries as one batch, and returns their offsets.
func (h *Handle) MustAppend(entries ...stream.Entry) stream.Range {
	h.World.Helper()
	return check.Must(h.Append(h.World.Context(), entries...))(h.World).Range
}

// Add appends one batch with an entry for each value, and returns their offsets.
func (h *Handle) Add(values ...string) stream.Range {
	h.World.Helper()
	return h.MustAppend(Texts(values...)...)
}

// Set appends a batch for each "key=value". A bare "key" is a tombstone.
func (h *Handle) Set(pairs ...string) {
	h.World.Helper()
	for _, pair := range pairs {
		key, value, live := strings.Cut(pair, "=")
		entry := stream.Entry{Key: []byte(key)}
		if live {
			entry.Value = []byte(value)
		}
		h.MustAppend(entry)
	}
}

// Writer takes the stream over at a term.
func (h *Handle) Writer(term uint64) *wal.Writer {
	h.World.Helper()
	return check.Must(h.NewWriter(h.World.Context(), wal.WriterOptions{Term: term}))(h.World)
}

// Submit adds a batch to a writer's pipeline.
func (w *World) Submit(writer *wal.Writer, batch stream.Batch) *wal.Future {
	w.Helper()
	return check.Must(writer.Submit(w.Context(), batch))(w)
}

// MustTrim trims the stream, and returns where it then starts.
func (h *Handle) MustTrim(before stream.Offset) stream.Offset {
	h.World.Helper()
	return check.Must(h.Trim(h.World.Context(), before))(h.World)
}

// MustStatus returns the stream's status.
func (h *Handle) MustStatus() stream.Status {
	h.World.Helper()
	return check.Must(h.Status(h.World.Context()))(h.World)
}

// All returns every entry of a view.
func (h *Handle) All(view stream.View) (entries []stream.Entry) {
	h.World.Helper()
	return h.World.Collect(h.Scan(h.World.Context(), stream.ScanRequest{From: stream.Oldest, View: view}))
}

// Values returns the value of every entry of the committed view.
func (h *Handle) Values() (values []string) {
	h.World.Helper()
	for _, entry := range h.All(stream.Committed) {
		values = append(values, string(entry.Value))
	}
	return values
}

// CheckValues checks the value of every entry of the committed view.
func (h *Handle) CheckValues(want ...string) {
	h.World.Helper()
	check.Equal(h.World, h.Values(), want)
}

// CheckCompacted checks every entry of the compacted view, as "offset:key=value", or "offset:key" for a tombstone.
func (h *Handle) CheckCompacted(want ...string) {
	h.World.Helper()
	var compacted []string
	for _, entry := range h.All(stream.Compacted) {
		text := fmt.Sprintf("%d:%s", entry.Offset, entry.Key)
		if entry.Value != nil {
			text += "=" + string(entry.Value)
		}
		compacted = append(compacted, text)
	}
	check.Equal(h.World, compacted, want)
}

// Collect returns what a scan yields, which must not be an error.
func (w *World) Collect(scan iter.Seq2[stream.Entry, error]) (entries []stream.Entry) {
	w.Helper()
	for entry, err := range scan {
		check.OK(w, err)
		entries = append(entries, entry)
	}
	return entries
}

// OffsetOf returns where Get finds a key's latest entry.
func (h *Handle) OffsetOf(key string) stream.Offset {
	h.World.Helper()
	entry, found, err := h.Get(h.World.Context(), []byte(key))
	check.OK(h.World, err)
	check.Equal(h.World, found, entry.Offset != stream.NoEntry, "whether it was found")
	return entry.Offset
}

// SetIf returns a batch that sets a key, on condition that its latest entry is at an offset.
func SetIf(key string, offset stream.Offset) stream.Batch {
	return stream.Batch{
		Entries:      []stream.Entry{{Key: []byte(key), Value: []byte("v")}},
		ExpectedKeys: []stream.KeyOffset{{Key: []byte(key), Offset: offset}},
	}
}

// CheckConflict checks that an append was refused, because a key's latest entry is at an offset.
func (w *World) CheckConflict(err error, key string, offset stream.Offset) {
	w.Helper()
	conflict := check.Refused(w, err, outcome.KeyConflict)
	check.Equal(w, fmt.Sprint(conflict.Key, "@", conflict.Offset), fmt.Sprint(key, "@", int64(offset)))
}
