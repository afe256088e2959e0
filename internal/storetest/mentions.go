package storetest

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/remains"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// Mentions returns each place where a store still has a marker as live data: the catalog's
// keys and values, and the entries that can be read in either view of any stream.
func (w *World) Mentions(store *headwater.Store, marker string) (places []string) {
	w.Helper()
	has := func(b []byte) bool { return bytes.Contains(b, []byte(marker)) }
	inHeader := func(h stream.Header) bool { return strings.Contains(h.Name, marker) || has(h.Value) }
	for _, record := range w.Records("") {
		if has([]byte(record.Key)) || has(record.Value) {
			places = append(places, fmt.Sprintf("record %q", record.Key))
		}
	}
	page := check.Must(store.List(w.Context(), headwater.ListRequest{}))(w)
	check.Equal(w, page.Next, "")
	for _, status := range page.Streams {
		s := check.Must(store.Open(w.Context(), status.Name))(w)
		for _, view := range []stream.View{stream.Committed, stream.Compacted} {
			for e, err := range s.Scan(w.Context(), stream.ScanRequest{From: stream.Oldest, View: view}) {
				check.OK(w, err)
				if has(e.Key) || has(e.Value) || slices.ContainsFunc(e.Headers, inHeader) {
					places = append(places, fmt.Sprintf("%s at %d in the %v view", status.Name, e.Offset, view))
				}
			}
		}
	}
	return places
}

// Remains returns each record, object and ledger that holds a marker, whether it is live or not.
func (w *World) Remains(marker string) (places []string) {
	w.Helper()
	for _, record := range w.Records("") {
		if strings.Contains(record.Key+string(record.Value), marker) {
			places = append(places, fmt.Sprintf("record %q", record.Key))
		}
	}
	return append(places, w.RemainsInStorage(marker)...)
}

// RemainsInStorage is [World.Remains] without the records.
func (w *World) RemainsInStorage(marker string) (places []string) {
	w.Helper()
	search := func(name string, data []byte, err error) {
		if outcome.ClassOf(err) == outcome.NotFound { // a store has just deleted it
			return
		}
		check.OK(w, err)
		if remains.InBytes(w, data, marker) {
			places = append(places, name)
		}
	}
	objects, _, err := w.Set.Objects.List(w.Context(), "", "", 1000)
	check.OK(w, err)
	check.True(w, len(objects) < 1000)
	for _, object := range objects {
		data := make([]byte, object.Size)
		search(RootOf(object.Key), data, w.Set.Objects.Read(w.Context(), object.Key, 0, data))
	}
	if w.Set.Ledgers == nil {
		return places
	}
	for _, ledger := range w.Ledgers() {
		data := make([]byte, ledger.Size)
		search(catalog.RootID(ledger.ID).String(), data, w.Set.Ledgers.Read(w.Context(), ledger.ID, 0, data))
	}
	return places
}
