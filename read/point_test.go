package read_test

import (
	"testing"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

// firstOf takes one entry from a scan, as a loop that breaks does.
func firstOf(s *storetest.Handle, at stream.Offset) (entry stream.Entry, err error) {
	for entry, err := range s.Entries(s.World.Context(), at) {
		return entry, err
	}
	return entry, outcome.New(outcome.EndOfStream, "the scan has no entry")
}

func TestAScanFromThePageCacheFetchesOneBlockForItsFirstEntry(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		w.Near()
		meters, entries := storetest.NewMeters(), storetest.Kibibytes(1, 4000)
		s := w.Open(meters.Option).Stream("s", storetest.LedgerOnly)
		s.MustAppend(entries...)
		check.Equal(w, check.Must(firstOf(s, 1000))(w).Value, entries[1000].Value)
		fetched := meters.Total(w, "read.fetched")
		check.True(w, fetched > 1<<10 && fetched < 10<<10)
		check.Equal(w, len(s.Values()), len(entries))
	})
}

func TestPointReadsRememberAGenerationOnlyWhileTheLayoutStands(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		w.Near()
		n := w.Open()
		s := n.Stream("s", stream.Config{})
		s.Add("a", "b")
		n.Retire()
		check.Equal(w, string(check.Must(firstOf(s, 0))(w).Value), "a")
		scans := n.Calls(provider.MetaScan)
		check.Equal(w, string(check.Must(firstOf(s, 1))(w).Value), "b")
		check.Equal(w, n.Calls(provider.MetaScan), scans)

		s.Add("c")
		n.Retire() // it merges the two generations
		n.MustCollect()
		check.Equal(w, len(w.Objects()), 1)
		reads := n.Calls(provider.ObjectRead)
		check.Equal(w, string(check.Must(firstOf(s, 1))(w).Value), "b")
		check.Equal(w, n.Calls(provider.ObjectRead)-reads, 1) // and none of the object that is gone
		s.MustTrim(2)
		check.Refused(w, check.ErrOf(firstOf(s, 1)), outcome.Trimmed)
	})
}
