package read_test

import (
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

func reversed(entries []stream.Entry) []stream.Entry {
	entries = slices.Clone(entries)
	slices.Reverse(entries)
	return entries
}

// offsetsUntilError returns the offsets that a reverse scan yields, and the error that ends it.
func offsetsUntilError(s *storetest.Handle, from stream.Offset) (offsets []stream.Offset, _ error) {
	for entry, err := range s.Scan(s.World.Context(), stream.ScanRequest{From: from, Reverse: true}) {
		if err != nil {
			return offsets, err
		}
		offsets = append(offsets, entry.Offset)
	}
	return offsets, nil
}

func TestAReverseScanYieldsWhatAForwardOneDoes(t *testing.T) {
	storetest.EachWAL(t, func(w *storetest.World, config stream.Config) {
		rng := rand.New(rand.NewPCG(1, uint64(config.Profile)))
		config.Compaction.Enabled = true
		n := w.Open(func(o *headwater.Options) { o.Read.ScanBytes = 1 }) // so that windows do not fit
		s := n.Stream("s", config)
		for round := range 4 {
			for range 40 {
				s.MustAppend(storetest.RandomBatch(rng)...)
			}
			status := s.MustStatus()
			for i := range 16 {
				req := stream.ScanRequest{From: stream.Oldest, View: stream.View(1 + i%2)}
				if i >= 2 {
					req.From = status.Trim + stream.Offset(rng.Int64N(int64(status.End-status.Trim)))
					req.Until = req.From + 1 + stream.Offset(rng.IntN(300))
				}
				want := reversed(w.Collect(s.Scan(w.Context(), req)))
				req.Reverse = true
				storetest.CheckEntries(w, w.Collect(s.Scan(w.Context(), req)), want)
			}
			n.Retire()
			s.MustTrim(stream.Offset(31 * round))
		}
	})
}

func TestAReverseScanTakesFewReads(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", stream.Config{})
		s.MustAppend(storetest.Kibibytes(1, 4000)...)
		s.MustAppend(stream.Entry{Span: stream.MaxSpan})
		before := n.Calls(provider.MetaGet)
		check.Equal(w, len(w.Collect(s.Scan(w.Context(), stream.ScanRequest{Reverse: true}))), 4001)
		check.True(w, n.Calls(provider.MetaGet)-before < 30)
	})
}

func TestAReverseScanYieldsWhatIsLeftAndThenSaysWhatIsTrimmed(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		s := w.Open().Stream("s", stream.Config{})
		s.Add("a", "b", "c", "d", "e")
		s.MustTrim(3)
		offsets, err := offsetsUntilError(s, 0)
		check.Equal(w, offsets, []stream.Offset{4, 3})
		check.Refused(w, err, outcome.Trimmed)
		offsets, err = offsetsUntilError(s, stream.Oldest)
		check.Equal(w, offsets, []stream.Offset{4, 3})
		check.OK(w, err)
		check.Refused(w, check.ErrOf(offsetsUntilError(s, 6)), outcome.OutOfRange)

		s.Add("f", "g", "h")
		var seen []stream.Offset
		for entry, err := range s.Scan(w.Context(), stream.ScanRequest{From: stream.Oldest, Reverse: true}) {
			check.OK(w, err)
			seen = append(seen, entry.Offset)
			s.MustTrim(6)
		}
		check.Equal(w, seen, []stream.Offset{7, 6}, "a trim during the scan")
	})
}

func TestAReverseScanYieldsAllThatLiesAfterDamage(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		s := w.Open().Stream("s", storetest.ObjectWAL)
		s.Add("a", "b")
		w.Flip(w.NewObjects(func() { s.Add("c") })[0], 1)
		s.Add("d", "e", "f", "g", "h")
		offsets, err := offsetsUntilError(s, 0)
		check.Equal(w, offsets, []stream.Offset{7, 6, 5, 4, 3})
		check.Equal(w, check.Refused(w, err, outcome.Damaged).Damage.Start, 2)
	})
}

func TestAReverseScanStepsOverALoss(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		s := w.Open().Stream("s", stream.Config{})
		s.Add("a", "b")
		storetest.Lose(w, w.Set, s.Stream, func() { s.Add("c", "d", "e") })
		s.Add("f")
		check.Equal(w, check.Must(offsetsUntilError(s, 0))(w), []stream.Offset{5, 1, 0})
	})
}

func TestLast(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		s := w.Open().Stream("s", stream.Config{})
		last := func() stream.Offset {
			entry, found, err := s.Last(w.Context())
			check.OK(w, err)
			check.Equal(w, found, entry.Offset >= 0)
			return entry.Offset
		}
		check.Equal(w, last(), stream.NoEntry)
		s.MustAppend(stream.Entry{}, stream.Entry{Span: 5})
		check.Equal(w, last(), 1)
		s.MustTrim(3)
		check.Equal(w, last(), 1, "a trim inside its span")
		s.MustTrim(6)
		check.Equal(w, last(), stream.NoEntry)
		for _, err := range s.Scan(w.Context(), stream.ScanRequest{Reverse: true, Follow: true}) {
			check.Refused(w, err, outcome.Invalid)
		}
	})
}

// A scan remembers its place in a commit that is in memory, and a reverse scan's next read lies before that place.
func TestAReverseScanOfAWatchedStreamSkipsNothing(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s, watch := n.Stream("s", stream.Config{}), n.Watch()
		defer watch.Close()
		check.OK(w, watch.Add(w.Context(), s.ID(), 0))
		s.Add("a", "b", "c", "d", "e", "f", "g", "h")
		synctest.Wait() // the commit is told after the append has returned
		check.Equal(w, check.Must(offsetsUntilError(s, 0))(w), []stream.Offset{7, 6, 5, 4, 3, 2, 1, 0})
	})
}
