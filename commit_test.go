package headwater_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/consume"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/nest"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/stream"
	"github.com/headwater-log/headwater/wal"
	"github.com/headwater-log/headwater/wrap"
)

// toEach is a commit of one value to some streams.
func toEach(value string, streams ...*storetest.Handle) (txn headwater.Txn) {
	for _, s := range streams {
		txn.Appends = append(txn.Appends, headwater.Append{Stream: s.Stream, Batch: storetest.BatchOf(value)})
	}
	return txn
}

func putting(n *storetest.Node, old coord.Record, value string) []coord.Part {
	return []coord.Part{n.Namespace("n").Part(coord.Txn{Changes: []coord.Change{{Old: old, Value: []byte(value)}}})}
}

func recordOf(n *storetest.Node) coord.Record {
	return check.Must(n.Namespace("n").Get(n.World.Context(), "k"))(n.World)
}

func TestOneCommitSpansStreamsOfEveryProfileAndARecord(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		profiles := outcome.All[stream.Profile]()
		var streams []*storetest.Handle
		for i := range stream.MaxJointStreams {
			streams = append(streams, n.Stream(fmt.Sprint(i), stream.Config{Profile: profiles[i%len(profiles)]}))
		}
		streams[3].Add("before")
		txn := toEach("v", streams...)
		txn.With = putting(n, recordOf(n), "set")
		res := check.Must(n.Commit(w.Context(), txn))(w)
		check.Equal(w, res.Ranges[2:4], []stream.Range{storetest.Span(0, 1), storetest.Span(1, 2)})

		other := w.Open()
		check.OK(w, check.ErrOf(other.Settle(w.Context(), res.Attempt)))
		check.Equal(w, string(recordOf(other).Value), "set")
		for _, s := range streams {
			status := s.MustStatus()
			check.True(w, status.Config.Profile != stream.LedgerSyncObject || status.Materialized == status.End)
		}
		other.Retire()
		other.MustCollect()
		other.MustVerify()
		other.Stream("15", stream.Config{}).CheckValues("v")
		other.Stream("3", stream.Config{}).CheckValues("before", "v")
	})
}

func TestAFailedConditionOfAnyPartLeavesNothing(t *testing.T) {
	for want, spoil := range map[outcome.Class]func(n *storetest.Node, b *storetest.Handle, txn *headwater.Txn){
		outcome.OffsetConflict: func(_ *storetest.Node, _ *storetest.Handle, txn *headwater.Txn) {
			txn.Appends[1].Batch.ExpectedEnd = new(stream.Offset(7))
		},
		outcome.Conflict: func(n *storetest.Node, _ *storetest.Handle, _ *headwater.Txn) {
			check.Must(n.World.Open().Namespace("n").Commit(n.World.Context(), coord.Txn{Changes: []coord.Change{{Old: coord.Record{Key: "k"}}}}))(n.World)
		},
		outcome.Fenced: func(n *storetest.Node, _ *storetest.Handle, _ *headwater.Txn) {
			n.World.Open().Stream("b", stream.Config{}).Writer(0)
		},
		outcome.Sealed: func(n *storetest.Node, _ *storetest.Handle, _ *headwater.Txn) {
			check.OK(n.World, n.World.Open().Stream("b", stream.Config{}).Seal(n.World.Context()))
		},
		outcome.NotFound: func(n *storetest.Node, _ *storetest.Handle, _ *headwater.Txn) {
			check.OK(n.World, n.World.Open().Stream("b", stream.Config{}).Delete(n.World.Context()))
		},
		outcome.Invalid: func(_ *storetest.Node, _ *storetest.Handle, txn *headwater.Txn) { txn.Appends[1] = txn.Appends[0] },
		outcome.TooLarge: func(n *storetest.Node, _ *storetest.Handle, txn *headwater.Txn) {
			for i := range stream.MaxJointStreams - 1 {
				txn.Appends = append(txn.Appends, toEach("v", n.Stream(fmt.Sprint(i), stream.Config{})).Appends...)
			}
		},
	} {
		t.Run(want.String(), func(t *testing.T) {
			storetest.EachWAL(t, func(w *storetest.World, config stream.Config) {
				n := w.Open()
				a, b := n.Stream("a", config), n.Stream("b", config)
				b.Add("first")
				txn := toEach("joint", a, b)
				txn.With = putting(n, recordOf(n), "joint")
				spoil(n, b, &txn)
				res, err := n.Commit(w.Context(), txn)
				refusal := check.Refused(w, err, want)
				check.Equal(w, res, stream.JointResult{})
				if want == outcome.OffsetConflict {
					check.Equal(w, fmt.Sprint(refusal.Stream, refusal.End), "b1")
				}
				a.Add("plain")
				a.CheckValues("plain")
				check.Equal(w, len(recordOf(n).Value), 0)
			})
		})
	}
}

func TestACommitThatIsBoundToBeRefusedFencesNobody(t *testing.T) {
	// Each case spoils a commit to the streams a and b. Until then its store has no writer of either.
	elsewhere := func(n *storetest.Node) *storetest.Handle { return n.World.Open().Stream("b", stream.Config{}) }
	for name, c := range map[string]struct {
		want  outcome.Class
		spoil func(n *storetest.Node, b *storetest.Handle, txn *headwater.Txn)
	}{
		"a stale record": {outcome.Conflict, func(n *storetest.Node, _ *storetest.Handle, txn *headwater.Txn) {
			txn.With = putting(n, recordOf(n), "joint")
			check.Must(n.Commit(n.World.Context(), headwater.Txn{With: txn.With}))(n.World)
		}},
		"a fenced cursor": {outcome.Fenced, func(n *storetest.Node, _ *storetest.Handle, txn *headwater.Txn) {
			in := n.Stream("in", stream.Config{})
			request := in.Add("request")
			former := check.Must(consume.Open(n.World.Context(), in.Stream, "c", consume.CursorOptions{}))(n.World)
			n.World.Cleanup(former.Close)
			check.Must(consume.Open(n.World.Context(), in.Stream, "c", consume.CursorOptions{}))(n.World).Close()
			txn.With = []coord.Part{former.Part(request)}
		}},
		"a sealed stream": {outcome.Sealed, func(n *storetest.Node, _ *storetest.Handle, _ *headwater.Txn) {
			check.OK(n.World, elsewhere(n).Seal(n.World.Context()))
		}},
		"a deleted stream": {outcome.NotFound, func(n *storetest.Node, _ *storetest.Handle, _ *headwater.Txn) {
			check.OK(n.World, elsewhere(n).Delete(n.World.Context()))
		}},
		"a higher term": {outcome.Fenced, func(n *storetest.Node, _ *storetest.Handle, _ *headwater.Txn) {
			elsewhere(n).Writer(1)
		}},
		"a fenced writer": {outcome.Fenced, func(n *storetest.Node, b *storetest.Handle, _ *headwater.Txn) {
			b.Add("first")
			elsewhere(n).Writer(0)
			check.Refused(n.World, check.ErrOf(b.AppendBatch(n.World.Context(), storetest.BatchOf("second"))), outcome.Fenced)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			storetest.Run(t, func(w *storetest.World) {
				n, owner := w.Open(), w.Open().Stream("a", stream.Config{})
				owner.Add("before")
				a, b := n.Stream("a", stream.Config{}), n.Stream("b", stream.Config{})
				txn := toEach("joint", a, b)
				c.spoil(n, b, &txn)
				check.Refused(w, check.ErrOf(n.Commit(w.Context(), txn)), c.want)
				owner.Add("after")
				a.CheckValues("before", "after")
			})
		})
	}
}

func TestACommitThatHasAStreamAndItsWriterLeavesThatWriterTheStream(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", stream.Config{})
		writer, txn := s.Writer(0), toEach("joint", s)
		txn.Appends = append(txn.Appends, headwater.Append{Writer: writer, Batch: storetest.BatchOf("joint")})
		check.Refused(w, check.ErrOf(n.Commit(w.Context(), txn)), outcome.Invalid)
		check.Must(writer.AppendBatch(w.Context(), storetest.BatchOf("plain")))(w)
	})
}

func TestACommitFindsOutWhatBecameOfALostReplyOrRequest(t *testing.T) {
	for _, kind := range []faults.Kind{faults.Fail, faults.LoseRequest, faults.LoseReply, faults.LandLate} {
		storetest.EachWAL(t, func(w *storetest.World, config stream.Config) {
			n := w.Open()
			a, b := n.Stream("a", config), n.Stream("b", config)
			n.Once(storetest.Writing(storetest.CommitKeys), faults.Fault{Kind: kind})
			res := check.Must(n.Commit(w.Context(), toEach("v", a, b)))(w)
			n.Land(w.Context())
			a.Add("w")
			a.CheckValues("v", "w")
			b.CheckValues("v")
			check.OK(w, check.ErrOf(w.Open().Settle(w.Context(), res.Attempt)))
		})
	}
}

func TestAnyProcessSettlesACommitWhoseStreamsAreGone(t *testing.T) {
	for _, settleFirst := range []bool{false, true} {
		storetest.Run(t, func(w *storetest.World) {
			n, other := w.Open(), w.Open()
			a, b := n.Stream("a", stream.Config{}), n.Stream("b", stream.Config{})
			n.Once(storetest.Writing(storetest.CommitKeys), faults.Fault{Delay: 2 * time.Second})
			res, err := n.Commit(w.Within(time.Second), toEach("v", a, b))
			check.Fails(w, err, outcome.Timeout, outcome.MayHaveCommitted)
			var attempt stream.Attempt
			check.OK(w, attempt.UnmarshalText(check.Must(res.Attempt.MarshalText())(w)))
			var want outcome.Class
			if settleFirst {
				want = outcome.Aborted
				check.Refused(w, check.ErrOf(other.Settle(w.Context(), attempt)), want)
			}
			time.Sleep(5 * time.Second)
			check.Equal(w, len(a.Values()) == 0, settleFirst)
			check.Must(n.Commit(w.Context(), toEach("later", a, b)))(w)
			other.DeleteStreams()
			other.MustCollect()
			check.Class(w, check.ErrOf(other.Settle(w.Context(), attempt)), want)

			time.Sleep(8 * 24 * time.Hour)
			other.MustCollect()
			check.Fails(w, check.ErrOf(other.Settle(w.Context(), attempt)), outcome.Expired, outcome.MayHaveCommitted)
			check.Equal(w, len(w.Records("j")), 0)
			check.Must(n.Commit(w.Context(), toEach("v", n.Stream("c", stream.Config{}))))(w) // though its receipt is gone
		})
	}
}

func TestReceiptsThatHaveLongBeenUnusedFailNoCommit(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", stream.Config{})
		s.Add("first")
		n.Always(storetest.Writing(storetest.CommitKeys), faults.Fault{Delay: time.Millisecond})
		var wg sync.WaitGroup
		for range 30 {
			wg.Go(func() { check.Must(n.Commit(w.Context(), toEach("v", s)))(w) })
		}
		wg.Wait()
		n.Inject(nil)
		w.OpenSkewed(8 * 24 * time.Hour).MustCollect()
		check.Equal(w, len(w.Records("j")), 0)
		check.Must(n.Commit(w.Context(), toEach("v", s)))(w)
	})
}

func TestACommitIsSettledThoughItsSenderWasIdleForAWeek(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.OpenSkewed(0)
		s := n.Stream("s", stream.Config{})
		check.Must(n.Commit(w.Context(), toEach("v", s)))(w)
		n.Skew.Store(int64(7*24*time.Hour - time.Minute))
		n.Once(storetest.Writing(storetest.CommitKeys), faults.Fault{Kind: faults.LoseRequest, Delay: 2 * time.Second})
		res, err := n.Commit(w.Within(time.Second), toEach("w", s))
		check.Fails(w, err, outcome.Timeout, outcome.MayHaveCommitted)
		time.Sleep(5 * time.Second)
		later := w.OpenSkewed(8 * 24 * time.Hour)
		later.MustCollect()
		check.Refused(w, check.ErrOf(later.Settle(w.Context(), res.Attempt)), outcome.Aborted)
	})
}

func TestACommitDoesNotWaitOutAnotherStreamsBacklog(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open(func(o *headwater.Options) { o.Append.ObjectBytes = 1 << 10 })
		config := stream.Config{Profile: stream.ObjectAsync}
		a, busy := n.Stream("a", config), n.Stream("busy", config)
		check.Must(n.Commit(w.Context(), toEach("v", a)))(w)
		writer := busy.Writer(0)
		n.Always(storetest.Writing(storetest.CommitKeys), faults.Fault{Delay: 100 * time.Millisecond})
		for range 100 {
			w.Submit(writer, stream.Batch{Entries: storetest.Kibibytes(1, 1)})
		}
		check.Must(n.Commit(w.Within(3*time.Second), toEach("w", a)))(w)
		check.OK(w, writer.Close(w.Context()))
		a.CheckValues("v", "w")
		check.Equal(w, busy.MustStatus().End, 100)
		n.MustVerify()
	})
}

func TestAWaitingCommitFollowsItsStreamToAnObjectProfile(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s, busy := n.Stream("s", storetest.LedgerOnly), n.Stream("busy", storetest.LedgerOnly)
		check.Must(n.Commit(w.Context(), toEach("before", s, busy)))(w)
		n.Once(storetest.Op(provider.LedgerAppend), faults.Fault{Delay: 10 * time.Second})
		w.Submit(busy.Writer(0), storetest.BatchOf("slow"))
		time.Sleep(time.Second)
		written := w.NewObjects(func() {
			var wg sync.WaitGroup
			wg.Go(func() { check.Must(n.Commit(w.Context(), toEach("joint", s)))(w) })
			time.Sleep(time.Second)
			check.OK(w, s.Reconfigure(w.Context(), stream.Config{Profile: stream.ObjectAsync}))
			wg.Wait()
		})
		check.Equal(w, len(written), 1)
		s.CheckValues("before", "joint")
	})
}

func TestStateCommitsWithoutEntries(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", stream.Config{})
		s.Add("a")
		res := check.Must(s.AppendBatch(w.Context(), stream.Batch{State: []byte("x"), ExpectedEnd: new(stream.Offset(1))}))(w)
		check.Equal(w, res.Range, storetest.Span(1, 1))
		check.OK(w, check.ErrOf(w.Open().Settle(w.Context(), res.Attempt)))
		check.Equal(w, string(s.MustStatus().State), "x")
		refusal := check.Refused(w, check.ErrOf(s.AppendBatch(w.Context(), stream.Batch{State: []byte("y"), ExpectedEnd: new(stream.Offset(0))})), outcome.OffsetConflict)
		check.Equal(w, refusal.End, 1)
		s.Add("b")
		s.CheckValues("a", "b")

		check.Must(n.Commit(w.Context(), headwater.Txn{With: putting(n, recordOf(n), "alone")}))(w)
		check.Refused(w, check.ErrOf(n.Commit(w.Context(), headwater.Txn{})), outcome.Invalid)
		check.Refused(w, check.ErrOf(n.Commit(w.Context(), headwater.Txn{With: make([]coord.Part, 1)})), outcome.Invalid)
	})
}

func TestACommitKeepsItsPlaceInAPipelineAndCanBeWithdrawn(t *testing.T) {
	storetest.EachWAL(t, func(w *storetest.World, config stream.Config) {
		n := w.Open()
		a, b := n.Stream("a", config), n.Stream("b", config)
		writer := a.Writer(3)
		joint := func(value string) headwater.Txn {
			return headwater.Txn{Appends: append(toEach(value, b).Appends, headwater.Append{Writer: writer, Batch: storetest.BatchOf(value)})}
		}
		check.Must(n.Commit(w.Context(), joint("0")))(w)
		n.Once(storetest.Writing(storetest.CommitKeys), faults.Fault{Delay: time.Minute / 4})
		w.Submit(writer, storetest.BatchOf("1"))
		check.Refused(w, check.ErrOf(n.Commit(w.Within(time.Second), joint("withdrawn"))), outcome.Timeout)
		b.Add("free")
		var wg sync.WaitGroup
		wg.Go(func() { check.Must(n.Commit(w.Context(), joint("2")))(w) })
		synctest.Wait()
		check.Must(w.Submit(writer, storetest.BatchOf("3")).Wait(w.Context()))(w)
		wg.Wait()
		a.CheckValues("0", "1", "2", "3")
		b.CheckValues("0", "free", "2")
	})
}

func TestWrappersSeeEachBatchOfACommitOnceAndCanRefuseIt(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		tag := wrap.Wrapper{Append: func(ctx context.Context, s wrap.Stream, batch stream.Batch, next wal.BatchAppender) (stream.Result, error) {
			if s.Name == "closed" {
				return stream.Result{}, errors.New("over quota")
			}
			batch.Entries[0].Value = append([]byte(s.Name+":"), batch.Entries[0].Value...)
			return next.AppendBatch(ctx, batch)
		}}
		n := w.Open(func(o *headwater.Options) { o.Wrappers = []wrap.Wrapper{tag} })
		a, b := n.Stream("a", stream.Config{}), n.Stream("b", stream.Config{})
		txn := toEach("v", a)
		txn.Appends = append(txn.Appends, headwater.Append{Writer: b.Writer(0), Batch: storetest.BatchOf("v")})
		check.Must(n.Commit(w.Context(), txn))(w)
		check.Equal(w, string(txn.Appends[0].Batch.Entries[0].Value), "v")
		check.Refused(w, check.ErrOf(n.Commit(w.Context(), toEach("w", a, n.Stream("closed", stream.Config{})))), outcome.Refused)
		a.CheckValues("a:v")
		b.CheckValues("b:v")
	})
}

func TestAWritersOwnWrapCannotRepeatACommitOrOutliveIt(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		a, b := n.Stream("a", stream.Config{}), n.Stream("b", stream.Config{})
		commit := func(value string, call func(next func() error) error) error {
			writer := check.Must(b.NewWriter(w.Context(), wal.WriterOptions{Wrap: func(next wal.BatchAppender) wal.BatchAppender {
				return nest.Append(func(ctx context.Context, batch stream.Batch) (stream.Result, error) {
					return stream.Result{}, call(func() error { return check.ErrOf(next.AppendBatch(ctx, batch)) })
				})
			}}))(w)
			txn := toEach(value, a)
			txn.Appends = append(txn.Appends, headwater.Append{Writer: writer, Batch: storetest.BatchOf(value)})
			defer time.Sleep(time.Minute)
			return check.ErrOf(n.Commit(w.Context(), txn))
		}
		check.Fails(w, commit("twice", func(next func() error) error { return cmp.Or(next(), next()) }), outcome.Invalid, outcome.KnownCommitted)
		check.Refused(w, commit("after", func(next func() error) error {
			time.AfterFunc(time.Second, func() { _ = next() })
			return nil
		}), outcome.Invalid)
		n.Once(storetest.Writing(storetest.CommitKeys), faults.Fault{Delay: 2 * time.Second})
		check.OK(w, commit("during", func(next func() error) error {
			go func() { _ = next() }()
			time.Sleep(time.Second)
			return nil
		}))
		a.CheckValues("twice", "during")
	})
}

func TestCloseGivesEveryCommitATrueOutcome(t *testing.T) {
	storetest.EachWAL(t, func(w *storetest.World, config stream.Config) {
		n := w.Open()
		a, b := n.Stream("a", config), n.Stream("b", config)
		check.Must(n.Commit(w.Context(), toEach("0", a, b)))(w)
		n.Always(storetest.Writing(storetest.CommitKeys), faults.Fault{Delay: 20 * time.Second})
		var wg sync.WaitGroup
		for _, told := range []outcome.Outcome{outcome.MayHaveCommitted, outcome.KnownNotCommitted} {
			wg.Go(func() { check.Equal(w, outcome.Of(check.ErrOf(n.Commit(w.Context(), toEach("1", a, b)))), told) })
			time.Sleep(time.Second)
		}
		check.True(w, n.Close(w.Within(time.Second)) != nil)
		wg.Wait()
	})
}

func TestConcurrentTransfersInADirectoryKeepTheTotal(t *testing.T) {
	const accounts, tellers, transfers = 6, 8, 40
	dir := t.TempDir()
	n := storetest.OpenDir(t, dir, func(o *headwater.Options) { o.Append.BufferBytes = 2000 })
	var wg sync.WaitGroup
	for teller := range uint64(tellers) {
		wg.Go(func() {
			rng := rand.New(rand.NewPCG(1, teller))
			for range transfers {
				pair := rng.Perm(accounts)
				from, to := n.Stream(fmt.Sprint(pair[0]), stream.Config{}), n.Stream(fmt.Sprint(pair[1]), stream.Config{})
				txn := toEach("-1", from)
				txn.Appends = append(txn.Appends, toEach("1", to).Appends...)
				for err := error(outcome.Conflict); outcome.ClassOf(err) == outcome.Conflict; {
					old := recordOf(n)
					count, _ := strconv.Atoi(string(old.Value))
					txn.With = putting(n, old, fmt.Sprint(count+1))
					_, err = n.Commit(t.Context(), txn)
					check.True(t, err == nil || outcome.ClassOf(err) == outcome.Conflict, fmt.Sprint(err))
				}
				from.Add("0")
			}
		})
	}
	wg.Wait()
	n.MustClose()
	n = storetest.OpenDir(t, dir)
	var total, entries int
	for i := range accounts {
		for _, value := range n.Stream(fmt.Sprint(i), stream.Config{}).Values() {
			total, entries = total+check.Must(strconv.Atoi(value))(t), entries+1
		}
	}
	check.Equal(t, []int{total, entries}, []int{0, 3 * tellers * transfers})
	check.Equal(t, string(recordOf(n).Value), fmt.Sprint(tellers*transfers))
	n.MustVerify()
}

// BenchmarkJointCommit gives a lone append and a lone commit to two streams many short turns in one store.
func BenchmarkJointCommit(b *testing.B) {
	const turns, calls = 200, 50
	n := storetest.OpenDir(b, b.TempDir(), storetest.Background)
	from, to := n.Stream("from", stream.Config{}), n.Stream("to", stream.Config{})
	value := string(storetest.Noise(1, 1<<10))
	txn, ctx := toEach(value, from, to), context.Background()
	var took [2]time.Duration
	for range turns * b.N {
		for i, call := range []func() error{
			func() error { return check.ErrOf(from.Append(ctx, txn.Appends[0].Batch.Entries...)) },
			func() error { return check.ErrOf(n.Commit(ctx, txn)) },
		} {
			start := time.Now()
			for range calls {
				check.OK(b, call())
			}
			took[i] += time.Since(start)
		}
	}
	b.ReportMetric(float64(turns*calls*b.N)/took[1].Seconds(), "commits/s")
	b.ReportMetric(float64(took[0])/float64(took[1]), "ratio")
}

// The store's wrapper of one batch catches the panic of another batch's Wrap.
func TestAWrapThatPanicsAfterACommitDoesNotDenyIt(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		passing := wrap.Wrapper{Append: func(ctx context.Context, _ wrap.Stream, batch stream.Batch, next wal.BatchAppender) (stream.Result, error) {
			return next.AppendBatch(ctx, batch)
		}}
		n := w.Open(func(o *headwater.Options) { o.Wrappers = []wrap.Wrapper{passing} })
		a, b := n.Stream("a", stream.Config{}), n.Stream("b", stream.Config{})
		writer := check.Must(b.NewWriter(w.Context(), wal.WriterOptions{Wrap: func(next wal.BatchAppender) wal.BatchAppender {
			return nest.Append(func(ctx context.Context, batch stream.Batch) (stream.Result, error) {
				check.Must(next.AppendBatch(ctx, batch))(w)
				panic("a bug of the host's")
			})
		}}))(w)
		txn := toEach("v", a)
		txn.Appends = append(txn.Appends, headwater.Append{Writer: writer, Batch: storetest.BatchOf("v")})
		err := check.ErrOf(n.Commit(w.Context(), txn))
		a.CheckValues("v")
		b.CheckValues("v")
		check.Fails(w, err, outcome.Panicked, outcome.MayHaveCommitted)
	})
}

// A wrapper's NewWriter gets hold of shared writers, so those send through the wrappers whatever has not passed them yet.
func TestEachBatchOfACommitIsWrappedOnceThoughWritersAreLent(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		lent := map[string]*wal.Writer{}
		tag := wrap.Wrapper{
			NewWriter: func(ctx context.Context, s wrap.Stream, opts wal.WriterOptions, next wal.Appender) (_ *wal.Writer, err error) {
				lent[s.Name], err = next.NewWriter(ctx, s.ID, opts)
				return lent[s.Name], err
			},
			Append: func(ctx context.Context, s wrap.Stream, batch stream.Batch, next wal.BatchAppender) (stream.Result, error) {
				if s.Name == "detached" {
					ctx = w.Context()
				}
				batch.Entries[0].Value = append([]byte("t:"), batch.Entries[0].Value...)
				return next.AppendBatch(ctx, batch)
			},
		}
		n := w.Open(func(o *headwater.Options) { o.Wrappers = []wrap.Wrapper{tag} })
		a, b, detached := n.Stream("a", stream.Config{}), n.Stream("b", stream.Config{}), n.Stream("detached", stream.Config{})
		b.Add("u")
		for _, first := range []*wal.Writer{lent["b"], detached.Writer(0)} {
			check.Must(n.Commit(w.Context(), headwater.Txn{Appends: []headwater.Append{
				{Writer: first, Batch: storetest.BatchOf("v")}, {Stream: a.Stream, Batch: storetest.BatchOf("v")},
			}}))(w)
		}
		check.Equal(w, [][]string{a.Values(), b.Values(), detached.Values()}, [][]string{{"t:v", "t:v"}, {"t:u", "t:v"}, {"t:v"}})
	})
}
