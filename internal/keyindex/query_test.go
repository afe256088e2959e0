package keyindex_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/keyindex"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

var compacting = stream.Config{IndexKeys: true, Compaction: storetest.Compacting.Compaction}

// addKeys appends one batch with n entries, whose keys repeat after so many.
func addKeys(s *storetest.Handle, n, keys int) {
	entries := make([]stream.Entry, n)
	for i := range entries {
		entries[i] = stream.Entry{Key: fmt.Append(nil, "key", i%keys), Value: []byte("v")}
	}
	s.MustAppend(entries...)
}

// checkKey compares the reads by a key with a plain scan.
func checkKey(s *storetest.Handle, key string, req stream.ScanRequest) {
	w := s.World
	w.Helper()
	want := slices.DeleteFunc(w.Collect(s.Scan(w.Context(), req)), func(e stream.Entry) bool { return e.Key == nil || string(e.Key) != key })
	storetest.CheckEntries(w, w.Collect(s.ScanKey(w.Context(), []byte(key), req)), want)
	slices.Reverse(want)
	req.Reverse = true
	storetest.CheckEntries(w, w.Collect(s.ScanKey(w.Context(), []byte(key), req)), want)
	if req.From != stream.Oldest || req.Until != 0 {
		return
	}
	latest, found, err := s.GetIn(w.Context(), req.View, []byte(key))
	check.OK(w, err)
	check.Equal(w, found, len(want) > 0 && want[0].Value != nil, key)
	if found {
		storetest.CheckEntries(w, []stream.Entry{latest}, want[:1])
	}
}

func checkWhole(s *storetest.Handle, keys ...string) {
	s.World.Helper()
	for _, key := range keys {
		checkKey(s, key, stream.ScanRequest{From: stream.Oldest, View: stream.Committed})
		checkKey(s, key, stream.ScanRequest{From: stream.Oldest, View: stream.Compacted})
	}
}

func TestReadsByKeyAgreeWithAScanWhateverHappensToTheStream(t *testing.T) {
	for seed := range uint64(12) {
		storetest.Run(t, func(w *storetest.World) {
			rng := rand.New(rand.NewPCG(seed, 0))
			config := compacting
			config.Profile, config.IndexKeys = storetest.Profiles[seed%5], seed%3 > 0
			if seed%2 == 0 {
				w.Near()
			}
			n := w.Open()
			writer := n.Stream("s", config)
			tiny := func(o *headwater.Options) { o.IndexBytes = 6000 }
			readers := []*storetest.Handle{writer, w.Open().Stream("s", config), w.Open(tiny).Stream("s", config)}
			for round := range 25 {
				for range rng.IntN(1 + 40/(1+round)) {
					batch := storetest.RandomBatch(rng)
					batch[0].Key = []byte(keyindex.Twins[rng.IntN(2)])
					writer.MustAppend(batch...)
				}
				status := writer.MustStatus()
				switch rng.IntN(7) {
				case 0:
					writer.MustTrim(status.Trim + stream.Offset(rng.Int64N(1+int64(status.End-status.Trim)/3)))
				case 1:
					check.Must(writer.TrimCommitted(w.Context(), status.Compacted.End))(w)
				case 2:
					time.Sleep(2 * time.Hour)
					n.MustCollect()
				case 3, 4:
					n.Retire()
				}
				if round == 2 {
					check.OK(w, writer.Reconfigure(w.Context(), compacting))
				}
				if round < 2 && !config.IndexKeys {
					continue
				}
				s := readers[rng.IntN(len(readers))]
				checkWhole(s, "", keyindex.Twins[rng.IntN(2)], fmt.Sprint("key", rng.IntN(41)))
				status = writer.MustStatus()
				from := status.Trim + stream.Offset(rng.Int64N(1+int64(status.End-status.Trim)))
				checkKey(s, keyindex.Twins[0], stream.ScanRequest{From: from, Until: from + 1 + stream.Offset(rng.IntN(60)), View: stream.View(1 + round%2)})
			}
			n.MustVerify()
		})
	}
}

func TestAKeyWithManyEntriesSpansPagesAndSegments(t *testing.T) {
	for _, near := range []bool{false, true} {
		storetest.Run(t, func(w *storetest.World) {
			if near {
				w.Near()
			}
			n := w.Open()
			s := n.Stream("s", storetest.Indexed)
			addKeys(s, 18_000, 3)
			n.Retire()
			addKeys(s, 1000, 3)
			checkKey(s, "key1", stream.ScanRequest{From: stream.Oldest})
			checkKey(s, "key2", stream.ScanRequest{From: 7001, Until: 18_500})
		})
	}
}

func TestKeysWhoseHashesCollideStayApartInConditions(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		n.Stream("s", storetest.Indexed).Set(keyindex.Twins[0] + "=v")
		n.Retire()
		s := w.Open().Stream("s", storetest.Indexed)
		w.CheckConflict(check.ErrOf(s.AppendBatch(w.Context(), storetest.SetIf(keyindex.Twins[1], 0))), keyindex.Twins[1], stream.NoEntry)
		check.Must(s.AppendBatch(w.Context(), storetest.SetIf(keyindex.Twins[1], stream.NoEntry)))(w)
		check.Must(s.AppendBatch(w.Context(), storetest.SetIf(keyindex.Twins[0], 0)))(w)
	})
}

func TestGetSeesWhatOnlyTheCompactedViewHas(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", compacting)
		s.Set("a=1", "a=2", "b=1")
		n.Retire()
		check.Must(s.TrimCommitted(w.Context(), 3))(w)
		check.Equal(w, s.OffsetOf("a"), 1)
		_, found, err := s.GetIn(w.Context(), stream.Committed, []byte("a"))
		check.True(w, err == nil && !found)
		check.Must(s.AppendBatch(w.Context(), storetest.SetIf("a", 1)))(w)
	})
}

func TestAGetThatACompactionOvertakesFindsTheKey(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n, reader := w.Open(), w.Open()
		s := n.Stream("s", compacting)
		s.Set("a=1")
		n.Retire()
		stale := reader.Stream("s", compacting)
		overtaken := reader.Before(storetest.Op(provider.ObjectRead), func() {
			s.Set("a=" + strings.Repeat("2", 100))
			n.Retire()
		})
		check.Equal(w, stale.OffsetOf("a"), 1)
		check.True(w, overtaken.Load())
	})
}

func TestAKeysScanSaysWhatIsTrimmed(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		s := w.Open().Stream("s", storetest.Indexed)
		s.Set("a=0", "a=1", "b=2", "a=3")
		s.MustTrim(1)
		scan := func(req stream.ScanRequest) (got string) {
			for e, err := range s.ScanKey(w.Context(), []byte("a"), req) {
				got += string(e.Value) + strings.TrimPrefix(outcome.ClassOf(err).String(), "unset")
			}
			return got
		}
		check.Equal(w, scan(stream.ScanRequest{}), "trimmed")
		check.Equal(w, scan(stream.ScanRequest{Reverse: true}), "31trimmed")
		check.Equal(w, scan(stream.ScanRequest{From: stream.Oldest}), "13")
		check.Equal(w, scan(stream.ScanRequest{From: 5}), "out_of_range")
		check.Equal(w, scan(stream.ScanRequest{Reverse: true, Follow: true}), "invalid")
		check.Equal(w, scan(stream.ScanRequest{From: 3, Until: 2}), "invalid")
	})
}

func TestAFollowerOfAKeySeesAnotherProcesssAppendsUntilTheSeal(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s, other := n.Stream("s", storetest.Indexed), w.Open().Stream("s", storetest.Indexed)
		followed := make(chan []stream.Entry)
		go func() {
			followed <- w.Collect(other.ScanKey(w.Context(), []byte("a"), stream.ScanRequest{Follow: true}))
		}()
		for _, pair := range []string{"a=1", "b=1", "a", "a=2"} {
			s.Set(pair)
			n.Retire()
			time.Sleep(time.Second)
			synctest.Wait()
		}
		check.OK(w, s.Seal(w.Context()))
		all := s.All(stream.Committed)
		storetest.CheckEntries(w, <-followed, slices.Delete(all, 1, 2))
	})
}

func TestAnEntryThatIsDeclaredLostIsSteppedOver(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		s := w.Open().Stream("s", storetest.Indexed)
		s.Set("a=1")
		check.Equal(w, s.OffsetOf("a"), 0)
		storetest.Lose(w, w.Set, s.Stream, func() { s.Set("a=2") })
		check.Equal(w, s.OffsetOf("a"), 0)
		check.Must(s.AppendBatch(w.Context(), storetest.SetIf("a", 0)))(w)
	})
}

func TestReadsByKeyThatCannotBeMade(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		get := func(ctx context.Context, s *storetest.Handle, key []byte) error {
			_, _, err := s.Get(ctx, key)
			return err
		}
		s := n.Stream("s", storetest.Indexed)
		check.Equal(w, check.Refused(w, get(w.Context(), n.Stream("plain", stream.Config{}), []byte("a")), outcome.Unsupported).Stream, "plain")
		check.Refused(w, get(w.Context(), s, nil), outcome.Invalid)
		check.Refused(w, get(w.Within(0), s, []byte("a")), outcome.Timeout)
		check.Refused(w, s.Reconfigure(w.Context(), stream.Config{IndexKeys: true, Compaction: stream.Compaction{Codec: "c"}}), outcome.Invalid)
		check.OK(w, s.Delete(w.Context()))
		check.Refused(w, get(w.Context(), s, []byte("a")), outcome.NotFound)
		n.MustClose()
		check.Refused(w, get(w.Context(), s, []byte("a")), outcome.Closed)
	})
}

func TestAColdGetTakesAtMostFourRequests(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open(storetest.Background)
		s := n.Stream("s", stream.Config{IndexKeys: true, Profile: stream.ObjectAsync})
		for _, size := range []int{100_000, 5000, 300} {
			entries := make([]stream.Entry, size)
			for i := range entries {
				entries[i] = stream.Entry{Key: fmt.Append(nil, size, "/", i), Value: []byte("a value of some bytes")}
			}
			s.MustAppend(entries...)
			time.Sleep(5 * time.Minute)
		}
		n.MustClose()
		for _, key := range []string{"100000/7", "5000/4999", "300/0", "absent"} {
			cold := w.Open()
			s := cold.Stream("s", stream.Config{})
			before := cold.Calls(provider.ObjectRead)
			check.Equal(w, s.OffsetOf(key) == stream.NoEntry, key == "absent")
			check.True(w, cold.Calls(provider.ObjectRead)-before <= 4, key)
		}
	})
}
