package wal_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/stream"
	"github.com/headwater-log/headwater/wal"
)

var walWrite = storetest.Op(provider.LedgerAppend, provider.ObjectPut)

func TestConcurrentAppendsShareGroups(t *testing.T) {
	storetest.EachWAL(t, func(w *storetest.World, config stream.Config) {
		const writers, each = 32, 20
		n := w.Open()
		n.Always(walWrite, faults.Fault{Delay: time.Millisecond})
		var acked sync.Map
		var wg sync.WaitGroup
		for i := range writers {
			s := n.Stream(fmt.Sprint("s", i%4), config)
			wg.Go(func() {
				buffer := make([]byte, 0, 16) // reused, as callers may
				for j := range each {
					buffer = fmt.Append(buffer[:0], i, j)
					res, err := s.Append(w.Context(), stream.Entry{Value: buffer})
					if err != nil {
						w.Error(err)
					}
					acked.Store(fmt.Sprint(s.Name(), res.Range), string(buffer))
				}
			})
		}
		wg.Wait()
		for i := range 4 {
			s := n.Stream(fmt.Sprint("s", i), config)
			entries := s.All(stream.Committed)
			check.Equal(w, len(entries), writers*each/4)
			for _, e := range entries {
				want, _ := acked.Load(fmt.Sprint(s.Name(), storetest.Span(e.Offset, e.End())))
				check.Equal[any](w, string(e.Value), want)
			}
		}
		if groups := n.Calls(provider.LedgerAppend) + n.Calls(provider.ObjectPut); groups > 3*each {
			w.Fatalf("%d appends took %d writes", writers*each, groups)
		}
	})
}

func TestALoneAppendWaitsOnNoTimer(t *testing.T) {
	storetest.EachWAL(t, func(w *storetest.World, config stream.Config) {
		s, start := w.Open().Stream("s", config), time.Now()
		s.Add("a")
		check.Equal(w, time.Since(start), 0)
	})
}

func TestBadBatchesChangeNothing(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		owner := w.Open().Stream("s", storetest.LedgerOnly)
		owner.Add("a")
		n := w.Open(func(o *headwater.Options) { o.Append.MaxBatchBytes = 20 << 20 })
		s, big := n.Stream("s", storetest.LedgerOnly), make([]byte, 16<<20)
		one := func(e stream.Entry) stream.Batch { return stream.Batch{Entries: []stream.Entry{{}, e}} }
		for _, c := range []struct {
			batch       stream.Batch
			class       outcome.Class
			size, limit int64
		}{
			{stream.Batch{}, outcome.Invalid, 0, 0},
			{one(stream.Entry{Key: []byte("k"), Value: big}), outcome.TooLarge, 16<<20 + 1, 16 << 20},
			{stream.Batch{Entries: []stream.Entry{{Value: big}, {Value: big}}}, outcome.TooLarge, 32 << 20, 20 << 20},
			{stream.Batch{Entries: storetest.Texts("a"), State: big[:5000]}, outcome.TooLarge, 5000, stream.MaxStateBytes},
			{stream.Batch{Entries: storetest.Texts("a"), ExpectedEnd: new(stream.Offset(-1))}, outcome.OutOfRange, 0, 0},
			{one(stream.Entry{Span: -1}), outcome.Invalid, 0, 0},
			{one(stream.Entry{Span: 1 << 31}), outcome.TooLarge, 1 << 31, stream.MaxSpan},
			{one(stream.Entry{Time: time.Date(3000, 1, 1, 0, 0, 0, 0, time.UTC)}), outcome.Invalid, 0, 0},
		} {
			err := check.Refused(w, check.ErrOf(s.AppendBatch(w.Context(), c.batch)), c.class)
			check.Equal(w, err.Size, c.size)
			check.Equal(w, err.Limit, c.limit)
			check.Equal(w, err.Stream, "s")
			check.False(w, outcome.Retryable(&err))
		}
		check.Equal(w, n.Calls(provider.MetaCommit), 0)
		check.OK(w, check.ErrOf(owner.Append(w.Context(), stream.Entry{Value: big})))
	})
}

func TestExpectedEndAndState(t *testing.T) {
	storetest.EachWAL(t, func(w *storetest.World, config stream.Config) {
		s := w.Open().Stream("s", config)
		at := func(end stream.Offset, state string) error {
			return check.ErrOf(s.AppendBatch(w.Context(), stream.Batch{Entries: storetest.Texts(state), ExpectedEnd: &end, State: []byte(state)}))
		}
		check.OK(w, at(0, "one"))
		check.Refused(w, at(0, "stale"), outcome.OffsetConflict)
		check.Refused(w, at(2, "early"), outcome.OffsetConflict)
		s.Add("no state")
		other := w.Open().Stream("s", config)
		check.Equal(w, string(other.MustStatus().State), "one")
		check.OK(w, at(2, ""))
		check.Equal(w, len(other.MustStatus().State), 0)
		other.CheckValues("one", "no state", "")
	})
}

func TestAConflictIsNotReportedAgainstAnAppendThatFails(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", storetest.ObjectWAL)
		s.Add("a")
		n.Once(storetest.Writing(storetest.CommitKeys), faults.Fault{Delay: 150 * time.Millisecond, Kind: faults.Fail, Class: outcome.Invalid})
		batch := stream.Batch{Entries: storetest.Texts("b"), ExpectedEnd: new(stream.Offset(1))}
		first, err := s.AppendBatch(w.Within(60*time.Millisecond), batch)
		check.Fails(w, err, outcome.Timeout, outcome.MayHaveCommitted)
		check.OK(w, check.ErrOf(s.AppendBatch(w.Context(), batch)))
		check.Refused(w, check.ErrOf(n.Settle(w.Context(), first.Attempt)), outcome.Aborted)
		s.CheckValues("a", "b")
	})
}

func TestAPipelineCommitsInOrderAndBreaksAsOne(t *testing.T) {
	storetest.EachWAL(t, func(w *storetest.World, config stream.Config) {
		n := w.Open()
		n.Always(walWrite, faults.Fault{Delay: time.Millisecond})
		s := n.Stream("s", config)
		writer := s.Writer(0)
		synctest.Wait()
		a, b := w.Submit(writer, storetest.BatchOf("a")), w.Submit(writer, storetest.BatchOf("b1", "b2"))
		bad := w.Submit(writer, stream.Batch{Entries: storetest.Texts("bad"), ExpectedEnd: new(stream.Offset(9))})
		behind := w.Submit(writer, storetest.BatchOf("behind"))
		check.Refused(w, check.ErrOf(behind.Wait(w.Context())), outcome.PipelineBroken)
		check.Refused(w, check.ErrOf(bad.Wait(w.Context())), outcome.OffsetConflict)
		for future, want := range map[*wal.Future]stream.Range{a: storetest.Span(0, 1), b: storetest.Span(1, 3)} {
			<-future.Done()
			res, err := future.Wait(w.Context())
			check.OK(w, err)
			check.Equal(w, res.Range, want)
		}
		check.Refused(w, check.ErrOf(writer.Submit(w.Context(), storetest.BatchOf("later"))), outcome.PipelineBroken)
		check.Refused(w, check.ErrOf(writer.Append(w.Context(), storetest.Texts("later")...)), outcome.PipelineBroken)
		writer.Resume()
		w.Submit(writer, storetest.BatchOf("c"))
		check.OK(w, writer.Close(w.Context()))
		check.Refused(w, check.ErrOf(writer.Append(w.Context(), storetest.Texts("closed")...)), outcome.Closed)
		s.CheckValues("a", "b1", "b2", "c")
	})
}

func TestAnAppendWithNoOffsetsIsWithdrawnAtItsDeadline(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", storetest.LedgerOnly)
		s.Add("a")
		n.Once(walWrite, faults.Fault{Delay: time.Second})
		slow, err := s.Append(w.Within(time.Millisecond), storetest.Texts("slow")...)
		check.Fails(w, err, outcome.Timeout, outcome.MayHaveCommitted)
		check.Equal(w, slow.Range, stream.Range{})
		check.Equal(w, slow.Attempt.Range, storetest.Span(1, 2))
		check.False(w, outcome.Retryable(err))
		_, err = s.Append(w.Within(time.Millisecond), storetest.Texts("queued")...)
		check.True(w, errors.Is(check.Refused(w, err, outcome.Timeout).Err, context.DeadlineExceeded))
		s.Add("b")
		s.CheckValues("a", "slow", "b")
	})
}

func TestObjectPutsOverlapAndAreBoundedByTheLinger(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open(func(o *headwater.Options) { o.Append.Linger, o.Append.HedgeAfter = 20*time.Millisecond, time.Minute })
		s := n.Stream("s", storetest.ObjectWAL)
		writer, puts, start := s.Writer(0), n.Calls(provider.ObjectPut), time.Now()
		var turn atomic.Int64
		n.Inject(func(c faults.Call) faults.Fault {
			if c.Op != provider.ObjectPut {
				return faults.Fault{}
			}
			// Later PUTs often finish first.
			return faults.Fault{Delay: time.Duration(100-turn.Add(1)%3*35) * time.Millisecond}
		})
		var want []string
		for i := range 1000 {
			want = append(want, fmt.Sprint(i))
			w.Submit(writer, storetest.BatchOf(want[i]))
			time.Sleep(time.Millisecond)
		}
		check.OK(w, writer.Close(w.Context()))
		if puts, took := n.Calls(provider.ObjectPut)-puts, time.Since(start); puts < 45 || puts > 52 || took > 1150*time.Millisecond {
			w.Fatalf("%d PUTs in %v", puts, took)
		}
		s.CheckValues(want...)
	})
}

func TestASlowPutIsHedged(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s, start := n.Stream("s", storetest.ObjectWAL), time.Now()
		n.Once(storetest.Op(provider.ObjectPut), faults.Fault{Delay: 20 * time.Second})
		s.Add("a")
		check.Equal(w, time.Since(start), 200*time.Millisecond)
		n.Once(storetest.Op(provider.ObjectPut), faults.Fault{Kind: faults.LandLate})
		s.Add("b")
		check.Equal(w, n.Land(w.Context()), 1)
		n.MustCollect()
		s.CheckValues("a", "b")
		check.Equal(w, len(w.Objects()), 2)
	})
}

func TestFullMetadataRefusesEveryAppendAtOnce(t *testing.T) {
	storetest.EachWAL(t, func(w *storetest.World, config stream.Config) {
		n := w.Open()
		s := n.Stream("s", config)
		s.Add("a")
		n.Always(storetest.Op(provider.MetaCommit), faults.Fault{Kind: faults.Fail, Class: outcome.NoSpace})
		for range 3 {
			check.Refused(w, check.ErrOf(s.Append(w.Within(time.Second), storetest.Texts("x")...)), outcome.NoSpace)
		}
		n.Inject(nil)
		time.Sleep(2 * time.Second)
		s.Add("b")
		s.CheckValues("a", "b")
	})
}

func TestAnOldFailureToPrepareALedgerRefusesNothing(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s, claims := n.Stream("s", storetest.LedgerOnly), n.Calls(provider.LedgerCreate)
		s.Add("a")
		time.Sleep(time.Minute)
		n.Once(storetest.Op(provider.LedgerCreate), faults.Fault{Kind: faults.Fail, Class: outcome.NoSpace})
		s.Add(string(storetest.Noise(1, 600<<10)))
		time.Sleep(time.Minute)
		s.Add(string(storetest.Noise(2, 600<<10))) // which needs the next ledger, and has a spare made for that
		time.Sleep(time.Second)
		check.Equal(w, n.Calls(provider.LedgerCreate)-claims, 4)
	})
}

func TestAPanicOfTheHostsChangesNoOutcome(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		s := w.Open().Stream("s", stream.Config{Profile: stream.LedgerSyncObject})
		recorder, err := metrics.New(metrics.Sinks{}, metrics.Options{})
		check.OK(w, err)
		engine, err := wal.New(w.Context(), w.Set, wal.Options{
			Recorder: recorder,
			OnCommit: func(stream.Commit) { panic("host") },
			OnDelete: func(stream.ID) { panic("host") },
			Complete: func(context.Context, stream.ID, stream.Profile, stream.Range) error { panic("host") },
		})
		check.OK(w, err)
		defer func() { check.OK(w, engine.Close(w.Context())) }()
		writer, err := engine.NewWriter(w.Context(), s.ID(), wal.WriterOptions{})
		check.OK(w, err)
		for offset := range stream.Offset(2) {
			result, err := writer.Append(w.Context(), stream.Entry{})
			check.Fails(w, err, outcome.Panicked, outcome.KnownCommitted, "an append")
			check.Equal(w, result.Range.Start, offset, "its offset")
		}
		check.OK(w, s.Delete(w.Context()))
		_, err = writer.Append(w.Context(), stream.Entry{})
		check.Refused(w, err, outcome.NotFound, "an append after the deletion")
		check.Equal(w, recorder.Diagnose()[0].Bottleneck, diagnosis.HostPanic, "the finding")
	})
}

func TestAppendsResumeAfterADenial(t *testing.T) {
	for _, refusedOp := range []provider.Op{provider.ObjectPut, provider.MetaCommit} {
		t.Run(refusedOp.String(), func(t *testing.T) {
			storetest.Run(t, func(w *storetest.World) {
				n := w.Open()
				s := n.Stream("s", storetest.ObjectWAL)
				s.Add("a")
				n.Always(storetest.Op(refusedOp), storetest.Denial)
				for range 3 {
					refusal := check.Refused(w, check.ErrOf(s.Append(w.Within(time.Minute), storetest.Texts("refused")...)), outcome.Denied)
					check.False(w, outcome.Retryable(&refusal))
				}
				n.CheckReportsDenial(refusedOp)
				n.Inject(nil)
				time.Sleep(10 * time.Second)
				s.Add("b")
				s.CheckValues("a", "b")
			})
		})
	}
}
