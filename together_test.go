package headwater_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/backup"
	"github.com/headwater-log/headwater/consume"
	"github.com/headwater-log/headwater/erase"
	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/bucketlog"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/salvage"
	"github.com/headwater-log/headwater/stream"
)

// These tests are of the places where features meet. Each store in them encrypts its keys and values.

// ground is empty storage of one kind. bucket is all of its objects, with the log if it has one there.
type ground struct {
	*storetest.World
	bucket provider.Objects
	inLog  bool
}

func onEachGround(t *testing.T, test func(ground)) {
	for name, inLog := range map[string]bool{"memory": false, "bucketlog": true} {
		t.Run(name, func(t *testing.T) {
			storetest.Run(t, func(w *storetest.World) { test(ground{World: w, inLog: inLog}.another()) })
		})
	}
}

func (g ground) another() ground {
	set := memory.New()
	g.bucket = set.Objects
	if g.inLog {
		log := check.Must(bucketlog.Open(g.Context(), g.bucket, bucketlog.Options{}))(g)
		g.Cleanup(func() { log.Close(context.Background()) })
		set = log.Set()
	}
	g.World = g.On(set)
	return g
}

func (g ground) open(options ...storetest.Option) *storetest.Node {
	return g.Open(append(options, storetest.Encrypted)...)
}

func (g ground) restored(place provider.Objects) *storetest.Node {
	to := g.another()
	check.Must(backup.Restore(g.Context(), place, to.Set, backup.RestoreOptions{}))(g)
	return to.open()
}

// salvaged returns what can be made of the bucket alone.
func (g ground) salvaged() *storetest.Node {
	to := g.another()
	check.Must(salvage.Into(g.Context(), salvage.Source{Objects: g.bucket}, to.Set, salvage.Options{}))(g)
	return to.open()
}

// remains returns the objects and ledgers that hold a marker.
func (g ground) remains(marker string) []string {
	set := g.Set
	if g.inLog {
		set = provider.Set{Objects: g.bucket}
	}
	return g.On(set).RemainsInStorage(marker)
}

// runs returns the roots of the runs of a stream's key index.
func (g ground) runs(s *storetest.Handle) (roots []string) {
	cat := check.Must(catalog.Open(g.Context(), g.Set))(g)
	for run, err := range cat.KeyRunsOf(g.Context(), s.ID(), s.ID()) {
		check.OK(g, err)
		roots = append(roots, run.Root().String())
	}
	return roots
}

// transfers is two indexed streams, a cursor and a record, which only joint commits change.
type transfers struct {
	n       *storetest.Node
	streams []*storetest.Handle
	cursor  *consume.Cursor
}

const transferKeys = 3

func openTransfers(n *storetest.Node) transfers {
	w, compacted := n.World, storetest.Compacting
	compacted.IndexKeys = true
	x := transfers{n: n, streams: []*storetest.Handle{n.Stream("debits", storetest.Indexed), n.Stream("credits", compacted)}}
	requests := n.Stream("requests", stream.Config{})
	if requests.MustStatus().End == 0 {
		requests.Add(make([]string, 500)...)
	}
	x.cursor = check.Must(consume.Open(w.Context(), requests.Stream, "teller", consume.CursorOptions{Start: consume.Oldest()}))(w)
	w.Cleanup(x.cursor.Close)
	return x
}

func transferAt(i stream.Offset) stream.Entry {
	return stream.Entry{Key: fmt.Append(nil, "account ", int64(i%transferKeys)), Value: fmt.Append(nil, "transfer ", int64(i))}
}

// commit makes transfer i, on condition that each index has the one before it of the same key.
func (x transfers) commit(i stream.Offset) error {
	ctx, e, previous := x.n.World.Context(), transferAt(i), stream.NoEntry
	if i >= transferKeys {
		previous = i - transferKeys
	}
	record, err := x.n.Namespace("n").Get(ctx, "k")
	if err != nil {
		return err
	}
	txn := headwater.Txn{With: append(putting(x.n, record, string(e.Value)), x.cursor.Part(storetest.Span(i, i+1)))}
	for _, s := range x.streams {
		batch := stream.Batch{Entries: []stream.Entry{e}, ExpectedKeys: []stream.KeyOffset{{Key: e.Key, Offset: previous}}}
		txn.Appends = append(txn.Appends, headwater.Append{Stream: s.Stream, Batch: batch})
	}
	return check.ErrOf(x.n.Commit(ctx, txn))
}

// count checks that every part has the same transfers, by offset and by key, and returns their number.
func (x transfers) count() stream.Offset {
	w, end := x.n.World, x.cursor.Pending(0)
	check.Equal(w, string(recordOf(x.n).Value), string(transferAt(end-1).Value))
	for _, s := range x.streams {
		var all []string
		var byKey [transferKeys][]string
		for i := range end {
			value := string(transferAt(i).Value)
			all, byKey[i%transferKeys] = append(all, value), append(byKey[i%transferKeys], value)
		}
		s.CheckValues(all...)
		for i := end - transferKeys; i < end; i++ {
			key := transferAt(i).Key
			check.Equal(w, s.OffsetOf(string(key)), i)
			var got []string
			for _, e := range w.Collect(s.ScanKey(w.Context(), key, stream.ScanRequest{From: stream.Oldest})) {
				got = append(got, string(e.Value))
			}
			check.Equal(w, got, byKey[i%transferKeys])
		}
	}
	return end
}

func TestABackupAmidJointCommitsOnIndexedStreamsHasEachWholeOrNotAtAll(t *testing.T) {
	onEachGround(t, func(g ground) {
		n, taker := g.open(), g.open()
		x, place := openTransfers(n), memory.New().Objects
		var end stream.Offset
		for ; end < 2*transferKeys; end++ {
			check.OK(g, x.commit(end))
		}
		n.Retire()
		check.Equal(g, len(g.runs(x.streams[0])), 1)

		// Each call of a commit takes time, so the backups' moments fall at different steps of one.
		n.Inject(func(faults.Call) faults.Fault { return faults.Fault{Delay: 7 * time.Millisecond} })
		taker.Inject(func(faults.Call) faults.Fault { return faults.Fault{Delay: 11 * time.Millisecond} })
		for round := 0; round < 8; round += check.Stride {
			before, errs := end, make([]error, 2)
			var wg sync.WaitGroup
			wg.Go(func() {
				for ; end < before+6 && errs[0] == nil; end++ {
					errs[0] = x.commit(end)
				}
			})
			wg.Go(func() {
				time.Sleep(time.Duration(round) * 23 * time.Millisecond)
				_, errs[1] = taker.BackupTo(g.Context(), place, backup.Options{Keep: 1})
			})
			n.Retire() // which replaces runs and generations, and compacts
			n.MustCollect()
			wg.Wait()
			check.OK(g, errors.Join(errs...))

			restored := openTransfers(g.restored(place))
			count := restored.count()
			check.True(g, before <= count && count <= end, fmt.Sprint(before, count, end))
			check.OK(g, restored.commit(count))
			restored.n.Retire()
			check.Equal(g, restored.count(), count+1)
			restored.n.MustVerify()
		}
		check.Equal(g, x.count(), end)
		for _, plain := range []string{"account 1", "transfer 0"} { // the record, which is plain, has only later ones
			check.Equal(g, g.On(provider.Set{Objects: place}).RemainsInStorage(plain), nil)
		}
	})
}

func TestAnErasureReachesSnapshotsAndKeyIndexesAndNoSalvageUndoesIt(t *testing.T) {
	onEachGround(t, func(g ground) {
		const secret = storetest.Secret
		n := g.open(storetest.Background, func(o *headwater.Options) { o.EraseWithin = 10 * time.Minute })
		config := stream.Config{IndexKeys: true, Compaction: stream.Compaction{Enabled: true, TombstoneAge: time.Second}}
		trimmed, compacted, deleted := n.Stream("trimmed", storetest.Indexed), n.Stream("compacted", config), n.Stream(secret, storetest.Indexed)
		var txn headwater.Txn
		markers := []string{secret}
		for _, s := range []*storetest.Handle{trimmed, compacted, deleted} {
			txn.Appends = append(txn.Appends, headwater.Append{Stream: s.Stream, Batch: stream.Batch{Entries: []stream.Entry{
				{Key: []byte("ann"), Value: []byte("her address"), Headers: []stream.Header{{Name: secret}}},
				{Key: []byte("bob"), Value: []byte("his address")},
			}}})
			markers = append(markers, string(storetest.Sealed(s.ID(), []byte("ann"))), string(storetest.Sealed(s.ID(), []byte("her address"))))
		}
		check.Must(n.Commit(g.Context(), txn))(g)
		n.MustMaterialize()
		time.Sleep(time.Minute)
		for _, marker := range markers {
			check.True(g, len(g.remains(marker)) > 0)
		}
		snapshots, _, err := g.Set.Objects.List(g.Context(), "headwater.catalog/", "", 10)
		check.OK(g, err)
		check.True(g, len(snapshots) == 1 && slices.Contains(g.remains(secret), storetest.RootOf(snapshots[0].Key)), "the snapshot has the name")
		runs := slices.Concat(g.runs(trimmed), g.runs(compacted), g.runs(deleted))
		check.Equal(g, len(runs), 3)

		trimmed.MustTrim(1)
		check.OK(g, deleted.Delete(g.Context()))
		compacted.Set("ann")
		n.MustMaterialize()
		time.Sleep(2 * time.Second)
		compacted.Set("cy=his address")
		n.MustMaterialize()
		check.Must(compacted.TrimCommitted(g.Context(), 4))(g)
		time.Sleep(10 * time.Minute)

		for i, marker := range markers {
			check.Equal(g, g.remains(marker), nil, fmt.Sprint("marker ", i))
		}
		for _, key := range g.Objects() {
			check.False(g, slices.Contains(runs, storetest.RootOf(key)), "a run with the key's hash is left")
		}
		place := memory.New().Objects
		check.Must(n.BackupTo(g.Context(), place, backup.Options{}))(g)
		check.Equal(g, g.On(provider.Set{Objects: place}).RemainsInStorage(secret), nil)
		check.True(g, check.Must(n.Erase(g.Context(), erase.PassOptions{}))(g).Complete)
		n.Crash()
		for _, after := range []*storetest.Node{g.salvaged(), g.restored(place), g.open()} {
			check.Equal(g, after.World.Mentions(after.Store, secret), nil)
			for _, name := range []string{"trimmed", "compacted"} {
				s := after.Stream(name, stream.Config{})
				check.Equal(g, []stream.Offset{s.OffsetOf("ann"), s.OffsetOf("bob")}, []stream.Offset{stream.NoEntry, 1}, name)
			}
			after.MustVerify()
		}
	})
}

// workJobs starts a consumer that copies each job to the stream "done", with the minutes since a start.
// It puts off the job "retried" for half an hour at its first attempt.
func workJobs(n *storetest.Node, start time.Time) (stop func()) {
	w, done := n.World, n.Stream("done", stream.Config{})
	jobs := []*headwater.Stream{n.Stream("jobs", stream.Config{}).Stream}
	c := check.Must(consume.Start(w.Context(), "worker", jobs, func(_ context.Context, d consume.Delivery) error {
		if string(d.Value) == "retried" && d.Attempt == 1 {
			return consume.RetryAfter(30*time.Minute, errors.New("not yet"))
		}
		return d.Output(done.Stream, stream.Entry{Value: fmt.Appendf(nil, "%s at %d", d.Value, time.Since(start)/time.Minute)})
	}, consume.Options{ExactlyOnce: true}))(w)
	return func() { check.OK(w, c.Close(w.Context())) }
}

func TestASalvageKeepsPermissionsAndDueTimes(t *testing.T) {
	test := func(g ground, end func(*storetest.Node)) {
		ctx, start, n := g.Context(), time.Now(), g.open(storetest.Background)
		reads := func(user string) access.Rule {
			return access.Rule{User: user, Operation: access.Read, Kind: access.Stream, Name: "jobs"}
		}
		check.OK(g, access.Update(ctx, n.Store, func(p *access.Policy) error {
			p.On, p.Rules = true, []access.Rule{reads("ann"), reads("bob")}
			return p.SetPassword("ann", "ann's secret")
		}))
		job := func(name string) stream.Entry { return stream.Entry{Key: []byte(name), Value: []byte(name)} }
		n.Stream("jobs", storetest.Indexed).MustAppend(
			consume.DueAt(start.Add(20*time.Minute), job("later")), job("retried"), job("plain"), consume.DueAt(start.Add(time.Minute), job("soon")))
		stop := workJobs(n, start)
		time.Sleep(2 * time.Minute)
		check.OK(g, access.Update(ctx, n.Store, func(p *access.Policy) error {
			p.Rules = p.Rules[:1]
			return nil
		}))
		time.Sleep(6 * time.Minute) // for a snapshot
		stop()
		end(n)

		n = g.salvaged()
		gate := access.NewGate(n.Store, "test", map[string]string{"bob": "bob's secret"}, access.Options{})
		check.OK(g, gate.Ready(ctx))
		check.True(g, gate.Enforces() && gate.Admit(access.Client{}) == nil)
		check.True(g, check.ErrOf(gate.LogIn(ctx, access.Credentials{User: "ann", Password: "a guess"})) != nil)
		ann := check.Must(gate.LogIn(ctx, access.Credentials{User: "ann", Password: "ann's secret"}))(g)
		bob := check.Must(gate.LogIn(ctx, access.Credentials{User: "bob", Password: "bob's secret"}))(g)
		check.True(g, ann.May(access.Read, access.Stream, "jobs"))
		check.False(g, ann.May(access.Write, access.Stream, "jobs") || ann.May(access.Read, access.Stream, "done"))
		check.False(g, bob.May(access.Read, access.Stream, "jobs"), "his right was revoked")
		gate.Close()

		check.Equal(g, n.Stream("jobs", stream.Config{}).OffsetOf("retried"), 1)
		stop = workJobs(n, start)
		time.Sleep(25 * time.Minute)
		stop()
		n.Stream("done", stream.Config{}).CheckValues("plain at 0", "soon at 1", "later at 20", "retried at 30")
	}
	t.Run("after a close", func(t *testing.T) { onEachGround(t, func(g ground) { test(g, (*storetest.Node).MustClose) }) })
	t.Run("after a crash", func(t *testing.T) { onEachGround(t, func(g ground) { test(g, (*storetest.Node).Crash) }) })
}

func TestARestoreDoesWithoutARunThatHasRottedInTheBackup(t *testing.T) {
	onEachGround(t, func(g ground) {
		n := g.open()
		x, place := openTransfers(n), g.On(memory.New())
		for i := range stream.Offset(10) {
			check.OK(g, x.commit(i))
		}
		n.Retire()
		check.Must(n.BackupTo(g.Context(), place.Set.Objects, backup.Options{}))(g)
		copyOfRun := func(s *storetest.Handle) string {
			copies, _, err := place.Set.Objects.List(g.Context(), "", "", 1000)
			check.OK(g, err)
			root := g.runs(s)[0]
			return copies[slices.IndexFunc(copies, func(o provider.Object) bool { return strings.Contains(o.Key, root[len(root)-16:]) })].Key
		}
		place.Flip(copyOfRun(x.streams[0]), 3)
		check.OK(g, place.Set.Objects.Delete(g.Context(), copyOfRun(x.streams[1])))

		restored := openTransfers(g.restored(place.Set.Objects))
		check.Equal(g, restored.count(), 10)
		restored.n.MustVerify()
		restored.n.Retire()
		check.Equal(g, len(restored.n.World.Records("x")), 2, "both are built again")
		check.Equal(g, restored.count(), 10)
	})
}

func TestARunWhoseRecordIsLostStaysOutOfBackupsAndGoesWithItsStream(t *testing.T) {
	onEachGround(t, func(g ground) {
		n, place := g.open(), memory.New().Objects
		s := n.Stream("s", storetest.Indexed)
		s.Set("a=1")
		n.Retire()
		run := g.runs(s)[0]
		isRun := func(key string) bool { return storetest.RootOf(key) == run }
		g.Wipe("x")
		check.Must(n.BackupTo(g.Context(), place, backup.Options{}))(g)
		restored := g.restored(place)
		check.Equal(g, restored.Stream("s", stream.Config{}).OffsetOf("a"), 0)
		check.False(g, slices.ContainsFunc(restored.World.Objects(), isRun))

		check.OK(g, s.Delete(g.Context()))
		check.Must(n.Erase(g.Context(), erase.PassOptions{}))(g)
		check.False(g, slices.ContainsFunc(g.Objects(), isRun))
	})
}
