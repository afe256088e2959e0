package storetest

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/internal/check"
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
