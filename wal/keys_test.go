package wal_test

import (
	"errors"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/stream"
	"github.com/headwater-log/headwater/wal"
)

func TestAConditionHoldsOnlyForTheLatestEntry(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		s := w.Open().Stream("s", storetest.Indexed)
		try := func(key string, offset stream.Offset) error {
			return check.ErrOf(s.AppendBatch(w.Context(), storetest.SetIf(key, offset)))
		}
		check.OK(w, try("a", stream.NoEntry))
		w.CheckConflict(try("a", stream.NoEntry), "a", 0)
		w.CheckConflict(try("b", 0), "b", stream.NoEntry)
		check.OK(w, try("a", 0))
		w.CheckConflict(try("a", 0), "a", 1)
		s.Set("a", "b")
		w.CheckConflict(try("a", 1), "a", stream.NoEntry)
		check.OK(w, try("a", stream.NoEntry), "a tombstone is absence")
		check.OK(w, try("b", 3), "and has an offset")
		s.MustTrim(5)
		w.CheckConflict(try("a", 4), "a", stream.NoEntry)
		check.OK(w, try("a", stream.NoEntry), "so is a trimmed entry")
		check.Equal(w, s.MustStatus().End, 7)
	})
}

func TestConditionsThatMakeNoSenseAreRefused(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", storetest.Indexed)
		with := func(expected ...stream.KeyOffset) error {
			return check.ErrOf(s.AppendBatch(w.Context(), stream.Batch{Entries: storetest.Texts("v"), ExpectedKeys: expected}))
		}
		check.Refused(w, with(stream.KeyOffset{}), outcome.Invalid)
		check.Refused(w, with(stream.KeyOffset{Key: []byte{}, Offset: -2}), outcome.OutOfRange)
		check.Refused(w, with(make([]stream.KeyOffset, stream.MaxExpectedKeys+1)...), outcome.TooLarge)
		plain := n.Stream("plain", stream.Config{})
		for range 2 { // without a writer, and with one
			check.Refused(w, check.ErrOf(plain.AppendBatch(w.Context(), storetest.SetIf("a", stream.NoEntry))), outcome.Unsupported)
			plain.Add("v")
		}
	})
}

func TestConcurrentConditionsLoseNoUpdate(t *testing.T) {
	storetest.EachWAL(t, func(w *storetest.World, config stream.Config) {
		config.IndexKeys = true
		n := w.Open()
		n.Delay(map[provider.Op]time.Duration{provider.MetaCommit: time.Millisecond, provider.MetaGet: 700 * time.Microsecond})
		s := n.Stream("s", config)
		const writers, each = 12, 10
		var wg sync.WaitGroup
		for i := range writers {
			wg.Go(func() {
				key := fmt.Append(nil, "counter", i%3)
				for done := 0; done < each; {
					latest, _, err := s.Get(w.Context(), key)
					check.OK(w, err)
					count, _ := strconv.Atoi(string(latest.Value))
					batch := storetest.SetIf(string(key), latest.Offset)
					batch.Entries[0].Value = fmt.Append(nil, count+1)
					if i%2 == 0 {
						_, err = s.AppendBatch(w.Context(), batch)
					} else {
						_, err = n.Commit(w.Context(), headwater.Txn{Appends: []headwater.Append{{Stream: s.Stream, Batch: batch}}})
					}
					if conflict, refused := errors.AsType[*outcome.Error](err); refused {
						check.Class(w, err, outcome.KeyConflict)
						real := check.Must(s.Read(w.Context(), stream.ReadRequest{From: stream.Offset(conflict.Offset), MaxEntries: 1}))(w).Entries[0]
						check.True(w, string(real.Key) == string(key) && real.Offset > latest.Offset, "the conflict names a later entry of the key")
						continue
					}
					done++
				}
			})
		}
		wg.Wait()
		for i := range 3 {
			latest, _, _ := s.Get(w.Context(), fmt.Append(nil, "counter", i))
			check.Equal(w, string(latest.Value), strconv.Itoa(writers/3*each))
		}
	})
}

func TestAPipelineIsJudgedByWhatIsAheadInIt(t *testing.T) {
	for _, filler := range []int{0, 5000} { // the lane notes the keys of the first batch, but not of the second
		storetest.EachWAL(t, func(w *storetest.World, config stream.Config) {
			config.IndexKeys = true
			n := w.Open()
			writer := n.Stream("s", config).Writer(0)
			n.Delay(map[provider.Op]time.Duration{provider.MetaCommit: time.Second})
			first := storetest.SetIf("a", stream.NoEntry)
			first.Entries = append(first.Entries, make([]stream.Entry, filler)...)
			second := stream.Offset(1 + filler)
			futures := []*wal.Future{
				w.Submit(writer, first), w.Submit(writer, storetest.SetIf("a", 0)),
				w.Submit(writer, storetest.SetIf("a", 0)), w.Submit(writer, storetest.BatchOf("behind")),
			}
			check.Must(futures[0].Wait(w.Context()))(w)
			check.Equal(w, check.Must(futures[1].Wait(w.Context()))(w).Range.Start, second)
			w.CheckConflict(check.ErrOf(futures[2].Wait(w.Context())), "a", second)
			check.Refused(w, check.ErrOf(futures[3].Wait(w.Context())), outcome.PipelineBroken)
		})
	}
}

func TestAnEntryThatNeverCommitsCausesNoConflict(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", storetest.Indexed)
		s.Set("other=v")
		n.Once(storetest.Writing("h"), faults.Fault{Kind: faults.Fail, Class: outcome.NoSpace, Delay: time.Second})
		var wg sync.WaitGroup
		wg.Go(func() {
			check.Refused(w, check.ErrOf(s.AppendBatch(w.Context(), storetest.SetIf("a", stream.NoEntry))), outcome.NoSpace)
		})
		synctest.Wait()
		wg.Go(func() { check.Must(s.AppendBatch(w.Context(), storetest.SetIf("a", stream.NoEntry)))(w) })
		wg.Wait()
		check.Equal(w, s.OffsetOf("a"), 1)
	})
}

func TestAConditionThatIsBoundToFailHoldsNobodyUp(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", storetest.Indexed)
		s.Set("other=v")
		n.Delay(map[provider.Op]time.Duration{provider.LedgerAppend: time.Second})
		var wg sync.WaitGroup
		for _, key := range []string{"first", "a", "a", "b"} {
			wg.Go(func() { _, _ = s.AppendBatch(w.Context(), storetest.SetIf(key, stream.NoEntry)) })
			synctest.Wait()
		}
		began := time.Now()
		wg.Wait()
		check.Equal(w, []stream.Offset{s.OffsetOf("a"), s.OffsetOf("b")}, []stream.Offset{2, 3})
		check.True(w, time.Since(began) < 2500*time.Millisecond, "two writes, not three")
	})
}

func TestConditionsAfterATakeover(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		old, other := w.Open().Stream("s", storetest.Indexed), w.Open().Stream("s", storetest.Indexed)
		check.Must(old.AppendBatch(w.Context(), storetest.SetIf("a", stream.NoEntry)))(w)
		w.CheckConflict(check.ErrOf(other.AppendBatch(w.Context(), storetest.SetIf("a", stream.NoEntry))), "a", 0)
		check.Must(old.AppendBatch(w.Context(), storetest.SetIf("a", 0)))(w) // that refusal has fenced nobody
		check.Must(other.AppendBatch(w.Context(), storetest.SetIf("a", 1)))(w)
		check.Refused(w, check.ErrOf(old.AppendBatch(w.Context(), storetest.SetIf("a", 1))), outcome.Fenced)
		check.OK(w, old.Reclaim(w.Context()))
		w.CheckConflict(check.ErrOf(old.AppendBatch(w.Context(), storetest.SetIf("a", 1))), "a", 2)
		check.Must(old.AppendBatch(w.Context(), storetest.SetIf("a", 2)))(w)
	})
}

func TestOneConflictRefusesAWholeJointCommit(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		a, b := n.Stream("a", storetest.Indexed), n.Stream("b", storetest.Indexed)
		commit := func(inA, inB stream.Offset) error {
			return check.ErrOf(n.Commit(w.Context(), headwater.Txn{Appends: []headwater.Append{
				{Stream: a.Stream, Batch: storetest.SetIf("k", inA)}, {Stream: b.Stream, Batch: storetest.SetIf("k", inB)},
			}}))
		}
		check.OK(w, commit(stream.NoEntry, stream.NoEntry))
		err := commit(0, stream.NoEntry)
		w.CheckConflict(err, "k", 0)
		check.Equal(w, check.Refused(w, err, outcome.KeyConflict).Stream, "b")
		check.OK(w, commit(0, 0))
		check.Equal(w, []stream.Offset{a.MustStatus().End, b.MustStatus().End}, []stream.Offset{2, 2})
		state := stream.Batch{State: []byte("state"), ExpectedKeys: storetest.SetIf("k", 0).ExpectedKeys}
		w.CheckConflict(check.ErrOf(a.AppendBatch(w.Context(), state)), "k", 1)
	})
}
