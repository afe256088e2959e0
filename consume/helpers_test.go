package consume_test

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/consume"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/stream"
)

func ok(t testing.TB, err error) {
	if err != nil {
		t.Helper()
		t.Fatal(err)
	}
}

func equal[T any](t testing.TB, got, want T) {
	if !reflect.DeepEqual(got, want) {
		t.Helper()
		t.Fatalf("got %+v\nwant %+v", got, want)
	}
}

func refused(t testing.TB, err error, class outcome.Class) {
	if _, typed := errors.AsType[*outcome.Error](err); !typed || outcome.ClassOf(err) != class || outcome.Of(err) != outcome.KnownNotCommitted {
		t.Helper()
		t.Fatalf("got %v, want a refusal of class %v", err, class)
	}
}

func second[T any](_ T, err error) error { return err }

func span(start, end stream.Offset) stream.Range { return stream.Range{Start: start, End: end} }

// node is a store with faults of its own, and its handle on the stream "s".
type node struct {
	*testing.T
	*headwater.Store
	*faults.Faulty
	set provider.Set
	s   *headwater.Stream
	ctx context.Context
}

// bubble runs a test on fake time. It fails if a goroutine outlives it.
func bubble(t *testing.T, test func(n *node)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test((&node{T: t, set: memory.New()}).other()) })
}

// other opens another store on the same providers.
func (n *node) other() *node {
	o := &node{T: n.T, Faulty: faults.Wrap(n.set), set: n.set, ctx: n.Context()}
	var err error
	o.Store, err = headwater.New(o.ctx, o.Set, headwater.Options{Materialize: materialize.Options{Manual: true}, GC: gc.Options{Manual: true}})
	ok(n, err)
	n.Cleanup(func() { _ = o.Close(context.Background()) })
	o.s = o.stream("s")
	return o
}

func (n *node) stream(name string) *headwater.Stream {
	s, err := n.OpenOrCreate(n.ctx, name, stream.Config{})
	ok(n, err)
	return s
}

// add appends an entry for each letter, which is its key. A space has no key.
func (n *node) add(keys string) {
	n.Helper()
	var entries []stream.Entry
	for _, key := range []byte(keys) {
		if entries = append(entries, stream.Entry{Key: []byte{key}, Value: []byte("value")}); key == ' ' {
			entries[len(entries)-1].Key = nil
		}
	}
	ok(n, second(n.s.Append(n.ctx, entries...)))
}

func (n *node) cursor(opts consume.CursorOptions) *consume.Cursor {
	n.Helper()
	c, err := consume.Open(n.ctx, n.s, "c", opts)
	ok(n, err)
	n.Cleanup(c.Close)
	return c
}

// stored returns the cursor as a reader of the catalog sees it.
func (n *node) stored() consume.Status {
	n.Helper()
	list, err := consume.List(n.ctx, n.s)
	ok(n, err)
	return list[0]
}

// watermark waits for a commit, and checks the stored one.
func (n *node) watermark(want stream.Offset) {
	n.Helper()
	time.Sleep(time.Second)
	equal(n, n.stored().Watermark, want)
}

// onCommit gives the next commit a fault, after act.
func (n *node) onCommit(kind faults.Kind, act func()) {
	var once sync.Once
	n.Inject(func(c faults.Call) (f faults.Fault) {
		if c.Op == provider.MetaCommit {
			once.Do(func() { act(); f.Kind = kind })
		}
		return f
	})
}

func (n *node) start(opts consume.Options, handler consume.Handler) *consume.Consumer {
	n.Helper()
	c, err := consume.Start(n.ctx, "c", []*headwater.Stream{n.s}, handler, opts)
	ok(n, err)
	n.Cleanup(func() { _ = c.Close(context.Background()) })
	return c
}

// desk is a handler whose calls wait until the test answers them, whatever their contexts say.
type desk struct {
	*node
	mu    sync.Mutex
	calls []*call
	seen  int
}

type call struct {
	consume.Delivery
	ctx    context.Context
	answer chan error
}

func (n *node) desk(opts consume.Options) (*desk, *consume.Consumer) {
	d := &desk{node: n}
	return d, n.start(opts, func(ctx context.Context, e consume.Delivery) error {
		c := &call{e, ctx, make(chan error, 1)}
		d.mu.Lock()
		d.calls = append(d.calls, c)
		d.mu.Unlock()
		select {
		case err := <-c.answer:
			return err
		case <-n.ctx.Done():
			return n.ctx.Err()
		}
	})
}

// got checks the offsets that have been delivered since it was last called, and returns those calls.
func (d *desk) got(want ...stream.Offset) []*call {
	d.Helper()
	synctest.Wait()
	d.mu.Lock()
	defer d.mu.Unlock()
	calls := slices.SortedFunc(slices.Values(d.calls[d.seen:]), func(a, b *call) int { return int(a.Offset - b.Offset) })
	d.seen = len(d.calls)
	var offsets []stream.Offset
	for _, c := range calls {
		offsets = append(offsets, c.Offset)
	}
	equal(d, offsets, want)
	return calls
}

func finish(calls ...*call) {
	for _, c := range calls {
		c.answer <- nil
	}
	synctest.Wait()
}
