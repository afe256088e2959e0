package consume_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/consume"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/stream"
)

func (n *node) values(name string) []string { return n.Stream(name, stream.Config{}).Values() }

func (n *node) ackWith(c *consume.Cursor, r stream.Range) headwater.Txn {
	return headwater.Txn{Appends: []headwater.Append{{Stream: n.stream("out"), Batch: storetest.BatchOf(r.String())}}, With: []coord.Part{c.Part(r)}}
}

func TestAnAcknowledgementCommitsWithItsAppendOrNotAtAll(t *testing.T) {
	withNode(t, func(n *node) {
		n.add("abcdef")
		c := n.cursor(plain)
		check.Must(n.Commit(n.ctx, n.ackWith(c, storetest.Span(2, 4))))(n)
		check.Equal(n, c.Status().Lag, 4)
		for _, r := range []stream.Range{storetest.Span(2, 3), storetest.Span(0, 3), storetest.Span(3, 6)} {
			check.Refused(n, check.ErrOf(n.Commit(n.ctx, n.ackWith(c, r))), outcome.Conflict)
		}
		check.Refused(n, check.ErrOf(n.Commit(n.ctx, n.ackWith(c, storetest.Span(6, 7)))), outcome.OutOfRange)

		refused := n.ackWith(c, storetest.Span(0, 1))
		refused.Appends[0].Batch.ExpectedEnd = new(stream.Offset(9))
		check.Refused(n, check.ErrOf(n.Commit(n.ctx, refused)), outcome.OffsetConflict)
		check.OK(n, c.Ack(n.ctx, storetest.Span(5, 6)))
		check.Equal(n, n.stored().Lag, 3)

		n.other().cursor(plain)
		check.Refused(n, check.ErrOf(n.Commit(n.ctx, n.ackWith(c, storetest.Span(0, 1)))), outcome.Fenced)
		check.Equal(n, n.values("out"), []string{"[2, 4)"})
	})
}

func TestACursorDoesNotWriteOverACommitThatIsInDoubt(t *testing.T) {
	for _, wait := range []time.Duration{0, time.Minute} { // the commit is stopped, or lands first
		withNode(t, func(n *node) {
			n.add("ab")
			c := n.cursor(plain)
			n.Once(storetest.Writing(storetest.CommitKeys), faults.Fault{Delay: 2 * time.Second})
			_, err := n.Commit(n.World.Within(time.Second), n.ackWith(c, storetest.Span(0, 1)))
			check.Fails(n, err, outcome.Timeout, outcome.MayHaveCommitted)
			time.Sleep(wait)
			check.OK(n, c.Ack(n.ctx, storetest.Span(1, 2)))
			time.Sleep(time.Minute)
			check.Equal(n, len(n.values("out")) == 1, wait > 0)
			check.Equal(n, n.stored().Watermark == 2, wait > 0)
		})
	}
}

// copyTo outputs each entry's key and offset to some streams.
func (n *node) copyTo(names ...string) consume.Handler {
	var outputs []*headwater.Stream
	for _, name := range names {
		outputs = append(outputs, n.stream(name))
	}
	return func(_ context.Context, d consume.Delivery) (err error) {
		for _, to := range outputs {
			err = errors.Join(err, d.Output(to, storetest.Texts(fmt.Sprintf("%s%d", d.Key, d.Offset))...))
		}
		return err
	}
}

var exactlyOnce = consume.Options{ExactlyOnce: true}

func TestManyHandlersOutputsShareACommitAndKeepKeyOrder(t *testing.T) {
	withNode(t, func(n *node) {
		n.add("abababab")
		give := n.copyTo("x", "y")
		n.start(consume.Options{ExactlyOnce: true, Backoff: time.Millisecond}, func(ctx context.Context, d consume.Delivery) error {
			err := give(ctx, d)
			if d.Offset == 2 && d.Attempt == 1 {
				return errors.New("its outputs must not count")
			}
			return err
		})
		n.watermark(8)
		got := n.values("x")
		check.Equal(n, n.values("y"), got)
		slices.SortStableFunc(got, func(a, b string) int { return int(a[0]) - int(b[0]) })
		check.Equal(n, got, []string{"a0", "a2", "a4", "a6", "b1", "b3", "b5", "b7"})
		check.Equal(n, len(n.World.Records(storetest.CommitKeys)), 3) // the input's, and one for each output
	})
}

func TestOutputsAreNotRepeatedByACrashAtAnyCall(t *testing.T) {
	for _, kind := range []faults.Kind{faults.LoseRequest, faults.LoseReply, faults.LandLate} {
		for at, reached := 1, true; reached; at++ {
			withNode(t, func(n *node) {
				n.add("abc")
				doomed, calls := n.other(), make(chan struct{}, 1000)
				c := doomed.start(exactlyOnce, doomed.copyTo("x", "y"))
				doomed.Inject(func(c faults.Call) faults.Fault {
					if c.Op == provider.MetaCommit && len(calls) < cap(calls) {
						calls <- struct{}{}
					}
					switch {
					case len(calls) == at && c.Op == provider.MetaCommit:
						return faults.Fault{Kind: kind}
					case len(calls) >= at:
						return faults.Fault{Kind: faults.Fail, Class: outcome.Stopped}
					}
					return faults.Fault{}
				})
				time.Sleep(time.Second)
				reached = len(calls) >= at
				n.start(exactlyOnce, n.copyTo("x", "y"))
				doomed.Land(n.ctx)
				time.Sleep(time.Minute)
				_ = c.Close(n.ctx)
				for _, name := range []string{"x", "y"} {
					check.Equal(n, slices.Sorted(slices.Values(n.values(name))), []string{"a0", "b1", "c2"})
				}
			})
		}
	}
}

func TestOutputsToMoreStreamsThanACommitTakesAreSplit(t *testing.T) {
	withNode(t, func(n *node) {
		const streams = 2*stream.MaxJointStreams + 1
		var handlers []consume.Handler
		var names []string
		for i := range streams {
			n.add("a")
			names = append(names, fmt.Sprint("out", i))
			handlers = append(handlers, n.copyTo(names[i]))
		}
		c := n.start(exactlyOnce, func(ctx context.Context, d consume.Delivery) error { return handlers[d.Offset](ctx, d) })
		n.watermark(streams)
		check.Equal(n, n.values("out32"), []string{"a32"})
		check.OK(n, c.Close(n.ctx))

		n.add("a")
		d, _ := n.desk(exactlyOnce)
		call := d.got(streams)[0]
		check.Class(n, n.copyTo(names...)(n.ctx, call.Delivery), outcome.TooLarge)
		check.Class(n, call.Output(n.s, stream.Entry{Span: -1}), outcome.Invalid)
		check.Class(n, call.Output(n.other().s, stream.Entry{}), outcome.Invalid)
		finish(call)
		check.Class(n, call.Output(n.s, stream.Entry{}), outcome.Closed)
	})
}

func TestAnOutputStreamIsTakenBackButOneThatIsSealedEndsTheConsumer(t *testing.T) {
	withNode(t, func(n *node) {
		n.add("a")
		c := n.start(exactlyOnce, n.copyTo("x"))
		n.watermark(1)
		n.other().Stream("x", stream.Config{}).Add("other")
		n.add("b")
		n.watermark(2)
		check.OK(n, n.stream("x").Seal(n.ctx))
		n.add("c")
		check.Equal(n, check.Refused(n, c.Wait(n.ctx), outcome.Sealed).Stream, "x")
		n.watermark(2)
		check.Equal(n, n.values("x"), []string{"a0", "other", "b1"})
	})
}

func TestOutputsThatCannotCommitStopTheReads(t *testing.T) {
	withNode(t, func(n *node) {
		out := n.stream("x")
		for range 100 {
			n.add("a")
		}
		n.Always(storetest.Writing(storetest.CommitKeys), faults.Fault{Kind: faults.Fail})
		handled := make(chan struct{}, 100)
		n.start(consume.Options{ExactlyOnce: true, MaxBytes: 10 << 10, MaxEntries: 4}, func(_ context.Context, d consume.Delivery) error {
			handled <- struct{}{}
			return d.Output(out, storetest.Kibibytes(1, 1)...)
		})
		time.Sleep(10 * time.Second)
		check.True(n, len(handled) < 15)
		n.Inject(nil)
		time.Sleep(10 * time.Second)
		n.watermark(100)
		check.Equal(n, len(n.values("x")), 100)
	})
}

// withSmallBatches is withNode for a store whose entries and batches are limited to 4 KiB.
func withSmallBatches(t *testing.T, test func(n *node)) {
	t.Helper()
	storetest.Run(t, func(w *storetest.World) {
		n := &node{TB: w, ctx: w.Context()}
		n.Node = w.Open(func(o *headwater.Options) { o.Append.MaxEntryBytes, o.Append.MaxBatchBytes = 4<<10, 4<<10 })
		n.s = n.stream("s")
		test(n)
	})
}

func TestOutputsThatNoCommitCouldHoldFailOnlyTheirDelivery(t *testing.T) {
	withSmallBatches(t, func(n *node) {
		n.add("ab")
		x, y := n.stream("x"), n.stream("y")
		c := n.start(consume.Options{ExactlyOnce: true, DeadLetter: n.stream("dead"), MaxAttempts: 1}, func(_ context.Context, d consume.Delivery) error {
			entry := stream.Entry{Value: make([]byte, 3<<10>>d.Offset)}
			return errors.Join(d.Output(x, entry), d.Output(y, entry))
		})
		n.watermark(2)
		check.OK(n, c.Close(n.ctx))
		check.Equal(n, []int{len(n.values("x")), len(n.values("y")), len(n.values("dead"))}, []int{1, 1, 1})
	})
}

func TestStreamsWithOneOutputTakeItBackOnce(t *testing.T) {
	withNode(t, func(n *node) {
		const streams = 40
		n.put("x", "own")
		for i := range streams {
			n.put(fmt.Sprint("p/", i), "v")
		}
		n.other().put("x", "other")
		out := n.Stream("x", stream.Config{})
		before := out.MustStatus().Epoch
		var calls atomic.Int64
		n.Inject(func(faults.Call) faults.Fault {
			if calls.Add(1)%7 == 0 { // so that some hear of the fence only after another has taken the stream back
				return faults.Fault{Delay: 50 * time.Millisecond}
			}
			return faults.Fault{Delay: time.Millisecond}
		})
		n.follow(n.copyTo("x"), exactlyOnce)
		time.Sleep(5 * time.Second)
		check.Equal(n, len(out.Values()), 2+streams)
		check.Equal(n, out.MustStatus().Epoch, before+1)
	})
}

func TestConsumersInTwoProcessesTakeTurnsWithTheirOutputStreams(t *testing.T) {
	withNode(t, func(n *node) {
		const rounds = 300
		names := []string{"one", "two"}
		n.add("a") // so that each takes the outputs in the middle of the other's commit
		for _, name := range names {
			o := n.other()
			o.Always(storetest.Writing(storetest.CommitKeys), faults.Fault{Delay: 300 * time.Millisecond})
			c := check.Must(consume.Start(n.ctx, name, []*headwater.Stream{o.s}, o.copyTo("x", "y"), exactlyOnce))(n)
			n.Cleanup(func() { _ = c.Close(context.Background()) })
			time.Sleep(150 * time.Millisecond)
		}
		for range rounds {
			n.add("a")
			time.Sleep(100 * time.Millisecond)
		}
		for _, status := range check.Must(consume.List(n.ctx, n.s))(n) {
			check.True(n, status.Lag < rounds/3, fmt.Sprint(status))
		}
		time.Sleep(20 * time.Second)
		check.Equal(n, len(n.values("x")), len(names)*(1+rounds))
	})
}
