package coord_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/read"
)

// process is a store with faults of its own, and one of its namespaces.
type process struct {
	*coord.Namespace
	*storetest.Node
}

func in(namespace string, n *storetest.Node) process { return process{n.Namespace(namespace), n} }

// withTwo is [storetest.Run] with two processes in one namespace. The second's clock is an hour ahead, since no clocks need agree.
func withTwo(t *testing.T, test func(t testing.TB, a, b process)) {
	t.Helper()
	storetest.Run(t, func(w *storetest.World) {
		test(w, in("ns", w.Open()), in("ns", w.OpenSkewed(time.Hour)))
	})
}

func (p process) try(changes ...coord.Change) error {
	_, err := p.Commit(p.World.Context(), coord.Txn{Changes: changes})
	return err
}

func (p process) get(key string) coord.Record {
	p.World.Helper()
	r, err := p.Get(p.World.Context(), key)
	check.OK(p.World, err)
	return r
}

func (p process) set(key, value string) {
	p.World.Helper()
	check.OK(p.World, p.try(coord.Change{Old: p.get(key), Value: []byte(value)}))
}

func (p process) objects() int {
	_ = p.Roll(p.World.Context())
	time.Sleep(time.Second)
	_, err := p.Collect(p.World.Context(), gc.PassOptions{NoGrace: true})
	check.OK(p.World, err)
	return len(p.World.Objects())
}

func describe(records []coord.Record) (texts []string) {
	for _, r := range records {
		texts = append(texts, fmt.Sprintf("%s=%s %v", r.Key, r.Value, r.Exists()))
	}
	return texts
}

func TestRecordsChangeOnlyFromWhatWasRead(t *testing.T) {
	withTwo(t, func(t testing.TB, a, b process) {
		made, err := a.Commit(t.Context(), coord.Txn{Changes: []coord.Change{{Old: coord.Record{Key: "x"}, Value: []byte("1")}, {Old: coord.Record{Key: "empty"}}}})
		check.OK(t, err)
		check.Equal(t, describe([]coord.Record{b.get("x"), b.get("empty"), b.get("no")}), []string{"x=1 true", "empty= true", "no= false"})
		check.Class(t, b.try(coord.Change{Old: coord.Record{Key: "x"}}), outcome.Conflict)

		b.set("x", "1") // the same value is still a change
		check.Class(t, a.try(coord.Change{Old: made[1], Delete: true}, coord.Change{Old: made[0]}), outcome.Conflict)
		_, err = a.Commit(t.Context(), coord.Txn{Changes: []coord.Change{{Old: made[1], Delete: true}}, Unchanged: made[:1]})
		check.Class(t, err, outcome.Conflict)
		check.OK(t, a.try(coord.Change{Old: made[1], Delete: true}))
		check.False(t, b.get("empty").Exists())

		old := a.get("x")
		a.Once(storetest.Op(provider.MetaCommit), faults.Fault{Kind: faults.LoseReply})
		check.OK(t, a.try(coord.Change{Old: old, Value: []byte("2")}))
		old = a.get("x")
		a.Once(storetest.Op(provider.MetaCommit), faults.Fault{Kind: faults.LandLate})
		check.Equal(t, outcome.Of(a.try(coord.Change{Old: old, Value: []byte("late")})), outcome.MayHaveCommitted)
		b.set("x", "3")
		check.Equal(t, a.Land(t.Context()), 0)
	})
}

func TestKeysAndNamespacesAreJustBytes(t *testing.T) {
	withTwo(t, func(t testing.TB, a, _ process) {
		for _, key := range []string{"s", "\xff\xff", "a/../b", "a\x00", "a\xff", "a", "b"} {
			a.set(key, "v")
		}
		other := in("n", a.Node)
		other.set("ss", "elsewhere")
		scan := func(p process, prefix string) (keys []string) {
			for r, err := range p.Scan(t.Context(), prefix) {
				check.OK(t, err)
				keys = append(keys, r.Key)
			}
			return keys
		}
		check.Equal(t, scan(a, "a"), []string{"a", "a\x00", "a/../b", "a\xff"})
		check.Equal(t, scan(a, "\xff"), []string{"\xff\xff"})
		check.Equal(t, scan(other, ""), []string{"ss"})

		k, large := coord.Record{Key: "k"}, make([]byte, coord.MaxValueBytes+1)
		var many []coord.Change
		for i := range 51 {
			many = append(many, coord.Change{Old: coord.Record{Key: fmt.Sprint(i)}})
		}
		for class, all := range map[outcome.Class][][]coord.Change{
			outcome.Invalid:  {nil, {{}}, {{Old: k}, {Old: k}}, {{Old: other.get("ss")}}, {{Old: k, Delete: true, Value: large[:1]}}},
			outcome.TooLarge: {{{Old: k, Value: large}}, {{Old: coord.Record{Key: strings.Repeat("k", 513)}}}, many},
		} {
			for _, changes := range all {
				check.Class(t, a.try(changes...), class)
			}
		}
		check.OK(t, a.try(many[:50]...))
		_, err := a.Store.Namespace("").Get(t.Context(), "k")
		check.Class(t, err, outcome.Invalid)
	})
}

func TestABlobLivesAsLongAsItsRecordHasIt(t *testing.T) {
	withTwo(t, func(t testing.TB, a, b process) {
		blob := bytes.Repeat([]byte("blob"), 1<<18)
		check.OK(t, a.try(coord.Change{Old: a.get("k"), Blob: blob}))
		check.OK(t, a.try(coord.Change{Old: a.get("k"), Value: []byte("v"), KeepBlob: true}))
		check.Class(t, a.try(coord.Change{Old: coord.Record{Key: "k"}, Blob: blob}), outcome.Conflict)
		a.Once(storetest.Op(provider.ObjectPut), faults.Fault{Kind: faults.Corrupt})
		check.True(t, outcome.Retryable(a.try(coord.Change{Old: a.get("k"), Blob: blob})))
		check.Equal(t, b.objects(), 1)
		old := b.get("k")
		got, err := b.Blob(t.Context(), old)
		check.OK(t, err)
		check.True(t, bytes.Equal(got, blob))

		// GC takes a blob whose writer seems gone, between its upload and its commit.
		a.Inject(func(c faults.Call) faults.Fault {
			if len(c.Txns) > 0 && strings.HasPrefix(c.Txns[0].Then[0].Key, "u") {
				check.Equal(t, b.objects(), 1)
			}
			return faults.Fault{}
		})
		check.Class(t, a.try(coord.Change{Old: old, Blob: []byte("taken")}), outcome.Conflict)
		a.Inject(nil)

		check.OK(t, a.try(coord.Change{Old: old, Blob: []byte("new")}))
		check.Equal(t, b.objects(), 1)
		_, err = b.Blob(t.Context(), old)
		check.Class(t, err, outcome.Conflict)

		b.Inject(func(c faults.Call) (f faults.Fault) {
			if c.Op == provider.ObjectRead {
				f.Kind = faults.Corrupt
			}
			return f
		})
		_, err = b.Blob(t.Context(), b.get("k"))
		_, verifyErr := b.Verify(t.Context(), read.VerifyOptions{})
		check.Class(t, err, outcome.Damaged)
		check.Class(t, verifyErr, outcome.Damaged)
		check.OK(t, a.try(coord.Change{Old: a.get("k"), Delete: true}))
		check.Equal(t, a.objects(), 0)
	})
}

func TestAWatchGivesTheRecordsAndThenTheirChanges(t *testing.T) {
	withTwo(t, func(t testing.TB, a, b process) {
		next, stop := iter.Pull2(a.Watch(t.Context(), "k"))
		defer stop()
		sees := func(within time.Duration, want ...string) {
			t.Helper()
			start := time.Now()
			records, err, _ := next()
			check.OK(t, err)
			check.Equal(t, describe(records), want)
			check.True(t, time.Since(start) <= within)
		}
		sees(0)
		a.set("k1", "a")
		a.set("other", "a")
		sees(0, "k1=a true")
		b.set("k2", "x")
		b.set("k2", "y")
		check.OK(t, b.try(coord.Change{Old: b.get("k1"), Delete: true}))
		a.Once(storetest.Op(provider.MetaScan), faults.Fault{Kind: faults.Fail})
		sees(2*time.Second, "k1= false", "k2=y true")
		check.OK(t, a.Close(t.Context()))
		_, err, _ := next()
		check.Class(t, err, outcome.Closed)
	})
}

func (p process) acquire(value string) (*coord.Lease, time.Duration) {
	p.World.Helper()
	start := time.Now()
	l, err := p.Acquire(p.World.Context(), "leader", coord.LeaseOptions{TTL: 3 * time.Second, Value: []byte(value)})
	check.OK(p.World, err)
	return l, time.Since(start)
}

func TestALeasePassesOnReleaseAtOnceAndOnDeathAfterItsTTL(t *testing.T) {
	withTwo(t, func(t testing.TB, a, b process) {
		first, waited := a.acquire("a")
		check.Equal(t, first.Term(), 1)
		check.Equal(t, waited, 0)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		_, err := b.Acquire(ctx, "leader", coord.LeaseOptions{})
		check.Class(t, err, outcome.Timeout)
		holder, _ := a.Holder(t.Context(), "leader")
		check.Equal(t, holder, coord.Holder{Term: 1, Value: []byte("a"), Live: true})

		check.OK(t, errors.Join(first.Release(t.Context()), first.Release(t.Context())))
		second, waited := b.acquire("b")
		check.Equal(t, second.Term(), 2)
		check.Equal(t, waited, 0)

		b.Inject(func(faults.Call) faults.Fault { return faults.Fault{Kind: faults.LandLate} })
		third, waited := a.acquire("a")
		check.Equal(t, third.Term(), 3)
		check.Equal(t, waited, 3*time.Second)
		select {
		case <-second.Lost():
		default:
			t.Fatal("two hold the lease")
		}
		b.Inject(nil)
		check.Equal(t, b.Land(t.Context()), 0)
		for lease, want := range map[*coord.Lease]outcome.Class{first: outcome.Fenced, second: outcome.Fenced, third: 0} {
			_, err := b.Commit(t.Context(), coord.Txn{Changes: []coord.Change{{Old: b.get("k")}}, Lease: lease})
			check.Class(t, err, want)
		}

		check.OK(t, a.Close(t.Context()))
		_, waited = b.acquire("b")
		check.Equal(t, waited, 0)
	})
}

func TestNoTwoHoldALeaseAtOnceUnderFaults(t *testing.T) {
	withTwo(t, func(t testing.TB, a, b process) {
		var mu sync.Mutex
		var last *coord.Lease
		var wg sync.WaitGroup
		for i, p := range []process{a, b, a, b} {
			var calls atomic.Int64
			p.Inject(func(faults.Call) faults.Fault {
				n := calls.Add(1)
				return faults.Fault{Kind: []faults.Kind{0, faults.LoseReply, 0, faults.LandLate, faults.Fail, 0, 0}[n%7], Delay: time.Duration(n*n%23) * 47 * time.Millisecond}
			})
			wg.Go(func() {
				for j := range 30 {
					l, _ := p.acquire("")
					mu.Lock()
					if last != nil {
						select {
						case <-last.Lost():
						default:
							t.Errorf("terms %d and %d overlap", last.Term(), l.Term())
						}
						if l.Term() <= last.Term() {
							t.Errorf("term %d came after %d", l.Term(), last.Term())
						}
					}
					last = l
					mu.Unlock()
					time.Sleep(time.Duration(i+j) * 400 * time.Millisecond)
					p.Land(t.Context())
					_ = l.Release(t.Context())
				}
			})
		}
		wg.Wait()
	})
}

func TestAnEmbeddedStoreKeepsRecordsBlobsAndTerms(t *testing.T) {
	dir := t.TempDir()
	for term := range uint64(3) {
		store := storetest.OpenDir(t, dir, storetest.Background)
		p := in("ns", store)
		lease, _ := p.acquire("")
		old := p.get("k")
		blob, err := p.Blob(t.Context(), old)
		check.OK(t, err)
		check.Equal(t, lease.Term(), term+1)
		check.Equal(t, uint64(len(blob)), term)
		check.OK(t, p.try(coord.Change{Old: old, Blob: append(blob, 'x')}))
		_, err = store.Collect(t.Context(), gc.PassOptions{NoGrace: true})
		check.OK(t, errors.Join(err, store.Close(t.Context())))
	}
}

func TestNothingIsSentAfterClose(t *testing.T) {
	withTwo(t, func(t testing.TB, a, b process) {
		b.acquire("b")
		a.Once(storetest.Op(provider.ObjectPut), faults.Fault{Delay: time.Hour})
		errs := make(chan error, 2)
		go func() { errs <- a.try(coord.Change{Old: coord.Record{Key: "k"}, Blob: []byte("b")}) }()
		go func() { _, err := a.Acquire(t.Context(), "leader", coord.LeaseOptions{}); errs <- err }()
		synctest.Wait()
		check.OK(t, a.Close(t.Context()))
		a.Inject(func(c faults.Call) faults.Fault { t.Error(c.Op); return faults.Fault{} })
		for range 2 {
			check.Equal(t, outcome.Of(<-errs), outcome.KnownNotCommitted)
		}
	})
}

func TestAPreemptedHolderIsFencedAtOnce(t *testing.T) {
	withTwo(t, func(t testing.TB, a, b process) {
		first, _ := a.acquire("a")
		began := time.Now()
		second := check.Must(b.Acquire(t.Context(), "leader", coord.LeaseOptions{Preempt: true}))(t)
		check.True(t, time.Since(began) == 0 && second.Term() > first.Term())
		_, err := a.Commit(t.Context(), coord.Txn{Changes: []coord.Change{{Old: a.get("k")}}, Lease: first})
		check.Class(t, err, outcome.Fenced)
		<-first.Lost()
		check.Equal(t, time.Since(began), time.Second)
	})
}
