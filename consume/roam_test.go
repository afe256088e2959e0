package consume_test

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/consume"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/stream"
)

// tally is a handler that notes each delivery.
type tally struct {
	mu   sync.Mutex
	seen []string
}

func (t *tally) handle(_ context.Context, d consume.Delivery) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.seen = append(t.seen, d.Stream.Name()+"="+string(d.Value))
	return nil
}

// after returns in order what has been delivered since it was last called, once some time has passed.
func (t *tally) after(d time.Duration) []string {
	time.Sleep(d)
	t.mu.Lock()
	defer t.mu.Unlock()
	seen := slices.Sorted(slices.Values(t.seen))
	t.seen = nil
	return seen
}

func (n *node) follow(handler consume.Handler, opts consume.Options) *consume.Consumer {
	c := check.Must(consume.StartPrefix(n.ctx, "c", n.Store, "p/", handler, opts))(n)
	n.Cleanup(func() { _ = c.Close(context.Background()) })
	return c
}

// fail has every call of a provider fail from now on.
func (n *node) fail() {
	n.Inject(func(faults.Call) faults.Fault { return faults.Fault{Kind: faults.Fail} })
}

func (n *node) put(name, value string) { n.Stream(name, stream.Config{}).Add(value) }

func TestAConsumerFollowsStreamsAsTheyComeAndGo(t *testing.T) {
	withNode(t, func(n *node) {
		n.put("p/a", "old")
		n.put("p/dead", "letter")
		n.put("q", "elsewhere")
		var got tally
		follower := n.other()
		c := follower.follow(got.handle, consume.Options{DeadLetter: follower.stream("p/dead"), Cursor: consume.CursorOptions{Start: consume.Newest()}})
		n.put("p/a", "1")
		n.put("p/b", "first")
		check.Equal(n, got.after(2*time.Second), []string{"p/a=1", "p/b=first"})

		check.OK(n, n.stream("p/a").Delete(n.ctx))
		check.OK(n, n.stream("p/b").Seal(n.ctx))
		time.Sleep(2 * time.Second)
		check.Equal(n, c.Stats().Streams, []string{"p/b"})
		n.put("p/a", "again")
		check.Equal(n, got.after(2*time.Second), []string{"p/a=again"})
		check.OK(n, c.Close(n.ctx))
	})
}

func TestAStreamThatIsDeletedUnderItsHandlersIsDropped(t *testing.T) {
	withNode(t, func(n *node) {
		for _, value := range []string{"fails", "runs", "queued"} {
			check.Must(n.stream("p/a").Append(n.ctx, stream.Entry{Key: []byte{value[0] / 'q'}, Value: []byte(value)}))(n)
		}
		var got tally
		c := n.follow(func(ctx context.Context, d consume.Delivery) error {
			if string(d.Value) == "fails" {
				return context.Canceled
			}
			time.Sleep(10 * time.Second)
			return got.handle(ctx, d)
		}, consume.Options{Backoff: time.Hour})
		time.Sleep(time.Second)
		check.OK(n, n.stream("p/a").Delete(n.ctx))
		check.Equal(n, got.after(time.Minute), []string{"p/a=runs"})
		stats := c.Stats()
		check.Equal(n, len(stats.Streams)+stats.Queued+stats.Running+stats.Retrying, 0)
		check.OK(n, c.Close(n.ctx))
	})
}

func TestIdleStreamsCostNoGoroutines(t *testing.T) {
	withNode(t, func(n *node) {
		for i := range 500 {
			n.put(fmt.Sprint("p/", i), "v")
		}
		before := runtime.NumGoroutine()
		var got tally
		n.follow(got.handle, consume.Options{})
		check.Equal(n, len(got.after(time.Second)), 500)
		check.True(n, runtime.NumGoroutine() < before+50)
	})
}

func TestConsumersShareStreamsAndTakeOverFromOneThatLeavesOrDies(t *testing.T) {
	withNode(t, func(n *node) {
		const streams = 60
		var got tally
		// round appends to every stream, and checks that each entry comes once and who has the streams.
		round := func(within time.Duration, consumers ...*consume.Consumer) {
			n.Helper()
			for i := range streams {
				n.put(fmt.Sprint("p/", i), "v")
			}
			seen := got.after(within)
			check.Equal(n, []int{len(seen), len(slices.Compact(seen))}, []int{streams, streams})
			var held int
			for _, c := range consumers {
				check.True(n, len(c.Stats().Streams) > 0)
				held += len(c.Stats().Streams)
			}
			check.Equal(n, held, streams)
		}
		doomed, sharing := n.other(), consume.Options{Share: true}
		first := doomed.follow(got.handle, sharing)
		round(2*time.Second, first)
		second, third := n.other().follow(got.handle, sharing), n.other().follow(got.handle, sharing)
		round(6*time.Second, first, second, third)
		check.OK(n, second.Close(n.ctx))
		round(6*time.Second, first, third)
		doomed.fail()
		round(17*time.Second, third)

		doomed.Inject(nil) // it was only cut off, and finds that it has been replaced
		time.Sleep(10 * time.Second)
		round(2*time.Second, first, third)
		check.OK(n, first.Close(n.ctx))
		check.OK(n, third.Close(n.ctx))
		check.Equal(n, len(n.World.Records("u")), 0)
	})
}

func TestAStreamThatIsSealedAndThenDeletedIsDropped(t *testing.T) {
	withNode(t, func(n *node) {
		n.put("p/a", "v")
		check.OK(n, n.stream("p/a").Seal(n.ctx))
		c := n.follow(succeed, consume.Options{})
		time.Sleep(time.Second)
		check.OK(n, n.stream("p/a").Delete(n.ctx))
		time.Sleep(5 * time.Second)
		check.Equal(n, len(c.Stats().Streams), 0)
		check.OK(n, c.Close(n.ctx))
	})
}

func TestConsumersOfOneNameAndDifferentListsShareNothing(t *testing.T) {
	withNode(t, func(n *node) {
		const each = 20
		var got tally
		var lists [2][]*headwater.Stream
		for i := range 2 * each {
			lists[i%2] = append(lists[i%2], n.stream(fmt.Sprint(i)))
		}
		for _, list := range lists {
			c := check.Must(consume.Start(n.ctx, "c", list, got.handle, consume.Options{Share: true}))(n)
			defer func() { check.OK(n, c.Close(n.ctx)) }()
		}
		time.Sleep(10 * time.Second)
		for i := range 2 * each {
			n.put(fmt.Sprint(i), "v")
		}
		check.Equal(n, len(got.after(10*time.Second)), 2*each)
	})
}
