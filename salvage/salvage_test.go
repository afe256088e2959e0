package salvage_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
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
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/salvage"
	"github.com/headwater-log/headwater/stream"
)

func setRecord(n *storetest.Node, change coord.Change, key string) {
	w := n.World
	w.Helper()
	change.Old = check.Must(n.Namespace("app").Get(w.Context(), key))(w)
	check.OK(w, check.ErrOf(n.Namespace("app").Commit(w.Context(), coord.Txn{Changes: []coord.Change{change}})))
}

func record(n *storetest.Node, key string) coord.Record {
	n.World.Helper()
	return check.Must(n.Namespace("app").Get(n.World.Context(), key))(n.World)
}

func acknowledge(s *storetest.Handle, ranges ...stream.Range) {
	w := s.World
	cursor := check.Must(consume.Open(w.Context(), s.Stream, "reader", consume.CursorOptions{Start: consume.Oldest()}))(w)
	check.OK(w, cursor.Ack(w.Context(), ranges...))
	cursor.Close()
}

func cursor(s *storetest.Handle) consume.Status {
	return check.Must(consume.List(s.World.Context(), s.Stream))(s.World)[0]
}

// flipIn flips a bit of some bytes, in each file that has them.
func flipIn(t *testing.T, dir string, part []byte) {
	var flipped bool
	for _, name := range files(t, dir) {
		if at := bytes.Index(check.Must(os.ReadFile(filepath.Join(dir, name)))(t), part); at >= 0 {
			harm{name, "flipped", at}.apply(t, dir)
			flipped = true
		}
	}
	check.True(t, flipped)
}

func TestAllComesBackWithoutTheMetadataAfterAClose(t *testing.T) {
	t.Parallel()
	dir, ctx := t.TempDir(), t.Context()
	n := storetest.OpenDir(t, dir, small)
	var all []string
	for i, profile := range storetest.Profiles {
		s := n.Stream(profile.String(), stream.Config{Profile: profile, Retention: stream.Retention{Bytes: 1 << 40}})
		s.MustAppend(stream.Entry{Key: []byte("k"), Span: 4, Time: time.Unix(100, 0), Headers: []stream.Header{{Name: "h"}}})
		s.MustAppend(storetest.Kibibytes(byte(i), 200)...)
		s.Add("a", "b")
		s.MustTrim(stream.Offset(i)) // inside the first entry
		all = append(all, s.Name())
	}
	compacted := n.Stream("compacted", storetest.Compacting)
	compacted.Set("a=1", "b=1", "a=2", "c=1", "b")
	n.Stream("deleted", stream.Config{}).Add("gone")
	n.Retire()
	check.OK(t, check.ErrOf(compacted.TrimCommitted(ctx, 4)))
	compacted.Set("c=2")
	check.OK(t, n.Stream("deleted", stream.Config{}).Delete(ctx))
	n.MustCollect()
	for _, name := range all {
		open(n, name).MustAppend(storetest.Kibibytes(9, 20)...)
	}
	first := open(n, all[0])
	acknowledge(first, span(0, 10), span(20, 30))
	check.OK(t, first.Hold(ctx, "audit", 5))
	sealed := n.Stream("sealed", stream.Config{})
	writer := sealed.Writer(7)
	attempt := check.Must(n.World.Submit(writer, stream.Batch{Entries: storetest.Texts("last"), State: []byte("state")}).Wait(ctx))(t).Attempt
	check.OK(t, sealed.Seal(ctx))
	n.Stream("empty", stream.Config{})
	setRecord(n, coord.Change{Value: []byte("value"), Blob: storetest.Noise(1, 100_000)}, "kept")
	setRecord(n, coord.Change{Value: []byte("value")}, "dropped")
	setRecord(n, coord.Change{Delete: true}, "dropped")
	all = append(all, "compacted", "empty", "sealed")
	slices.Sort(all)
	describe := func(n *storetest.Node) (lines []string) {
		for _, name := range all {
			s := open(n, name)
			status := s.MustStatus()
			status.Epoch, status.Term, status.Materialized, status.Checkpoint = 0, 0, 0, 0
			at, err := s.OffsetAt(ctx, time.Unix(101, 0))
			lines = append(lines, fmt.Sprint(status, s.All(stream.Committed), s.All(stream.Compacted), check.Must(s.Holds(ctx))(t), at, err))
		}
		return append(lines, fmt.Sprint(cursor(open(n, first.Name())), string(record(n, "kept").Value), record(n, "dropped").Exists()),
			string(check.Must(n.Namespace("app").Blob(ctx, record(n, "kept")))(t)))
	}
	want := describe(n)
	n.MustClose()
	remove(t, dir, "meta")

	n, report := rescueDir(t, dir)
	check.True(t, report.Whole() && report.Closed && !report.Current, fmt.Sprint(report))
	check.Equal(t, names(report), all)
	for i, line := range describe(n) {
		check.True(t, line == want[i], fmt.Sprintf("%.400s\nis not\n%.400s", line, want[i]))
	}
	check.Class(t, check.ErrOf(n.Settle(ctx, attempt)), outcome.Expired)
	open(n, "compacted").Set("a=3")
	n.Retire()
	open(n, "compacted").CheckCompacted("4:b", "5:c=2", "6:a=3")
	check.Equal(t, n.MustCollect().Inventory.Orphans, 0)
	n.MustVerify()
}

func TestAKilledStoreComesBackFromItsLogs(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	n := storetest.OpenDir(t, dir, small)
	n.Stream("again", stream.Config{}).Add("of the first")
	n.Stream("trimmed", stream.Config{}).Add("a", "b", "c", "d")
	setRecord(n, coord.Change{Value: []byte("old")}, "changed")
	setRecord(n, coord.Change{Value: []byte("old")}, "dropped")
	n.MustClose()
	n = storetest.OpenDir(t, dir, small)
	check.OK(t, open(n, "again").Delete(t.Context()))
	n.Stream("again", storetest.ObjectWAL).Add("of the second")
	open(n, "trimmed").MustTrim(1)
	acknowledge(open(n, "trimmed"), span(1, 2), span(3, 4))
	setRecord(n, coord.Change{Value: []byte("new")}, "changed")
	setRecord(n, coord.Change{Delete: true}, "dropped")
	dir = crashed(t, dir)
	remove(t, dir, "meta", "HEADWATER")

	n, report := rescueDir(t, dir)
	check.True(t, !report.Whole() && !report.Closed && !report.Current && !report.AsOf.IsZero(), fmt.Sprint(report))
	check.Equal(t, report.Deleted, 1)
	open(n, "again").CheckValues("of the second")
	open(n, "trimmed").CheckValues("b", "c", "d")
	check.Equal(t, cursor(open(n, "trimmed")), consume.Status{Name: "reader", Watermark: 2, End: 4, Lag: 2}) // offset 3 is delivered again
	check.Equal(t, string(record(n, "changed").Value), "new")
	check.False(t, record(n, "dropped").Exists())
}

func TestABucketAloneGivesBackAllThatHadReachedIt(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open(storetest.Background)
		orders, gone := n.Stream("orders", stream.Config{}), n.Stream("gone", stream.Config{})
		orders.Add("a", "b")
		gone.Add("deleted") // it shares an object with orders
		time.Sleep(2 * time.Minute)
		check.OK(w, gone.Delete(w.Context()))
		time.Sleep(30 * time.Minute)
		orders.Add("c")
		n.Stream("young", stream.Config{}).Add("d")
		time.Sleep(45 * time.Second)
		n.Stream("young", stream.Config{}).Add("only in a ledger")
		n.Stream("direct", storetest.ObjectWAL).Add("only in a WAL object")
		n.Crash()

		for _, include := range []bool{false, true} {
			to := memory.New()
			report := check.Must(salvage.Into(w.Context(), salvage.Source{Objects: w.Set.Objects}, to, salvage.Options{IncludeUnproved: include}))(w)
			check.False(w, report.Current || report.Closed || report.Whole())
			check.Equal(w, report.Deleted, 1)
			direct := report.Streams[1]
			check.Equal(w, names(report), []string{"orders", "salvaged/" + direct.ID.String(), "young"})
			check.True(w, direct.Unnamed && len(direct.Certain) == 0)
			check.Equal(w, ranges(direct.Unproved), []stream.Range{span(0, 1)})
			salvaged := w.On(to).Open()
			open(salvaged, "orders").CheckValues("a", "b", "c")
			open(salvaged, "young").CheckValues("d")
			check.Equal(w, len(open(salvaged, direct.Name).Values()) == 1, include)
			salvaged.MustVerify()
		}
	})
}

func TestWhatWasOnlyInLedgersIsOnRecordAsLost(t *testing.T) {
	t.Parallel()
	bucket := memory.New().Objects
	n := storetest.OpenDir(t, t.TempDir(), small, func(o *headwater.Options) { o.Objects = bucket })
	s := n.Stream("s", stream.Config{})
	s.Add("a", "b")
	n.Retire()
	s.Add("c")
	n.MustClose()

	n, report := rescue(t, salvage.Source{Objects: bucket}, salvage.Options{})
	check.Equal(t, report.Streams[0].Certain, []stream.Range{span(0, 2)})
	check.Equal(t, ranges(report.Streams[0].Lost), []stream.Range{span(2, 3)})
	check.Equal(t, check.Must(open(n, "s").Losses(t.Context(), 0, 0))(t)[0].Range, span(2, 3))
	check.Equal(t, open(n, "s").Add("d").Start, 3)
	open(n, "s").CheckValues("a", "b", "d")
}

func TestADamagedBlockCostsOnlyItselfAndOnlyIfThereIsNoOtherCopy(t *testing.T) {
	t.Parallel()
	dir, entries := t.TempDir(), storetest.Kibibytes(1, 300)
	n := storetest.OpenDir(t, dir, small)
	n.Stream("s", stream.Config{}).MustAppend(entries...)
	n.Retire()
	withLedger := crashed(t, dir)
	n.MustCollect()
	n.MustClose()

	flipIn(t, filepath.Join(withLedger, "objects"), entries[100].Value)
	n, report := rescueDir(t, withLedger)
	check.True(t, report.Whole() && report.Current, fmt.Sprint(report))
	check.Equal(t, len(open(n, "s").Values()), 300)

	flipIn(t, dir, entries[100].Value)
	n, report = rescueDir(t, dir)
	check.Equal(t, report.Streams[0].Certain, []stream.Range{span(0, 96), span(104, 300)})
	check.Equal(t, ranges(report.Streams[0].Lost), []stream.Range{span(96, 104)})
	check.True(t, strings.HasPrefix(report.Streams[0].Lost[0].Why, "object-"), report.Streams[0].Lost[0].Why)
	check.Equal(t, len(open(n, "s").Values()), 292)
}

func TestADamagedCompactedViewIsMadeAgainOrReported(t *testing.T) {
	t.Parallel()
	for _, trimmed := range []bool{false, true} {
		dir, entries := t.TempDir(), storetest.Kibibytes(1, 200)
		for i := range entries {
			entries[i].Key = fmt.Append(nil, i)
		}
		n := storetest.OpenDir(t, dir, small)
		s := n.Stream("s", stream.Config{})
		s.MustAppend(entries...)
		n.Retire()
		n.MustCollect()
		committed := files(t, dir)
		check.OK(t, s.Reconfigure(t.Context(), storetest.Compacting))
		n.Retire()
		if trimmed {
			check.OK(t, check.ErrOf(s.TrimCommitted(t.Context(), 200)))
		}
		n.MustClose()
		for _, name := range files(t, dir) {
			if strings.Contains(name, "object-") && !slices.Contains(committed, name) {
				harm{name, "flipped", 100}.apply(t, dir)
			}
		}

		n, report := rescueDir(t, dir)
		check.Equal(t, report.Whole(), !trimmed)
		n.Retire()
		if trimmed {
			check.Equal(t, ranges(report.Streams[0].LostCompacted), []stream.Range{span(0, 64)})
			entries = entries[64:]
		}
		check.Equal(t, len(open(n, "s").All(stream.Compacted)), len(entries))
	}
}

func TestWithoutASnapshotStreamsComeBackByTheirIDs(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	n := storetest.OpenDir(t, dir, small, func(o *headwater.Options) { o.SnapshotInterval = -1 })
	s := n.Stream("s", stream.Config{})
	s.Add("a", "b")
	n.Retire()
	n.MustCollect()
	n.MustClose()
	remove(t, dir, "meta")

	n, report := rescueDir(t, dir)
	check.True(t, report.AsOf.IsZero() && report.Streams[0].Unnamed && !report.Whole())
	open(n, "salvaged/"+s.ID().String()).CheckValues("a", "b")
}

func TestABadBlockOfTheMetadataCostsOnlyItsOwnRecords(t *testing.T) {
	t.Parallel()
	const streams = 400
	dir := t.TempDir()
	n := storetest.OpenDir(t, dir, small)
	for i := range streams {
		n.Stream(fmt.Sprintf("stream %03d", i), stream.Config{}).Add("a")
	}
	n.Retire()
	n.MustCollect()
	n.MustClose()
	// In a small table, the one block also says how far the metadata has come.
	size := func(path string) int { return int(check.Must(os.Stat(path))(t).Size()) }
	largest := slices.MaxFunc(check.Must(filepath.Glob(filepath.Join(dir, "meta", "*.sst")))(t), func(a, b string) int { return size(a) - size(b) })
	harm{filepath.Base(largest), "flipped", size(largest) * 6 / 10}.apply(t, filepath.Dir(largest))
	_, report := rescueDir(t, dir)
	check.True(t, report.Whole() && report.Current && len(report.Notes) == 1, fmt.Sprint(report.Notes))

	remove(t, dir, snapshots)
	_, report = rescueDir(t, dir)
	check.Equal(t, len(report.Streams), streams)
	var spoilt int
	for _, s := range report.Streams {
		check.Equal(t, s.Certain, []stream.Range{span(0, 1)})
		if !s.Whole() {
			spoilt++
		}
	}
	check.True(t, !report.Current && spoilt < streams/2, fmt.Sprint(spoilt))
}

func TestALostBlobIsReported(t *testing.T) {
	t.Parallel()
	dir, blob := t.TempDir(), storetest.Noise(1, 1000)
	n := storetest.OpenDir(t, dir, small)
	setRecord(n, coord.Change{Blob: blob}, "key")
	n.MustClose()
	flipIn(t, dir, blob)

	n, report := rescueDir(t, dir)
	check.True(t, !report.Whole() && strings.Contains(report.LostRecords[0], `"key"`))
	check.False(t, record(n, "key").Exists())
}

func TestWhatACopyOfTheStoreWroteIsNotCertain(t *testing.T) {
	t.Parallel()
	dir, bucket := t.TempDir(), memory.New().Objects
	inBucket := func(o *headwater.Options) { o.Objects = bucket }
	n := storetest.OpenDir(t, dir, small, inBucket)
	n.Stream("s", stream.Config{}).Add("shared")
	n.MustClose()
	n = storetest.OpenDir(t, crashed(t, dir), small, inBucket)
	open(n, "s").Add("the copy's")
	n.Retire()
	n.MustClose()

	n, report := rescue(t, salvage.Source{Dir: dir, Objects: bucket}, salvage.Options{})
	check.Equal(t, ranges(report.Streams[0].Unproved), []stream.Range{span(1, 2)})
	open(n, "s").CheckValues("shared")
}

func TestAnInterruptedSalvageIsResumed(t *testing.T) {
	t.Parallel()
	dir, ctx := t.TempDir(), t.Context()
	n := storetest.OpenDir(t, dir)
	s := n.Stream("s", storetest.LedgerOnly)
	for range 20 {
		s.MustAppend(storetest.Kibibytes(1, 1024)...)
	}
	n.MustClose()
	w := &storetest.World{TB: t, Set: memory.New()}
	to, from := faults.Wrap(w.Set), salvage.Source{Dir: dir}
	stopped, stop := context.WithCancel(ctx)
	defer stop()
	_, err := salvage.Into(stopped, from, to.Set, salvage.Options{OnProgress: func(p salvage.Progress) {
		if p.Copied > 0 {
			stop()
		}
	}})
	check.Class(t, err, outcome.Canceled)
	check.Class(t, check.ErrOf(headwater.New(ctx, w.Set, headwater.Options{})), outcome.WrongStore)
	kept := w.Objects()
	w.Orphan(kept[0], 1)

	node := &storetest.Node{Faulty: to}
	before := node.Calls(provider.ObjectPut)
	report := check.Must(salvage.Into(ctx, from, to.Set, salvage.Options{}))(t)
	check.True(t, report.Whole())
	check.Equal(t, node.Calls(provider.ObjectPut)-before, int64(2+len(w.Objects())-len(kept))) // and the store marker and the snapshot
	n = w.Open()
	check.Equal(t, len(open(n, "s").Values()), 20*1024)
	check.Equal(t, n.MustCollect().Inventory.Orphans, 0)
}

func TestMistakesAreRefusedAndChangeNothing(t *testing.T) {
	t.Parallel()
	root, ctx := t.TempDir(), t.Context()
	at := func(name string) string { return filepath.Join(root, name) }
	buckets := map[string]provider.Objects{"store": memory.New().Objects, "other": memory.New().Objects}
	for name, bucket := range buckets {
		n := storetest.OpenDir(t, at(name), small, func(o *headwater.Options) { o.Objects = bucket })
		n.Stream("s", storetest.ObjectWAL).Add("a")
		n.MustClose()
	}
	check.OK(t, buckets["store"].Delete(ctx, "headwater.store"))
	check.OK(t, os.Mkdir(at("empty"), 0o700))
	check.OK(t, os.Symlink(at("store"), at("link")))
	check.OK(t, os.Rename(at("store/logs"), at("elsewhere")))
	check.OK(t, os.Symlink(at("elsewhere"), at("store/logs")))
	whole := salvage.Source{Dir: at("store"), Objects: buckets["store"]}
	before := check.Must(hashTree(root))(t)
	for name, c := range map[string]struct {
		from  salvage.Source
		dest  string
		opts  salvage.Options
		class outcome.Class
	}{
		"no source":                 {dest: "new", class: outcome.Invalid},
		"a missing source":          {from: salvage.Source{Dir: at("missing")}, dest: "new", class: outcome.NotFound},
		"an empty source":           {from: salvage.Source{Dir: at("empty")}, dest: "new", class: outcome.NotFound},
		"an empty bucket":           {from: salvage.Source{Dir: at("store"), Objects: memory.New().Objects}, dest: "new", class: outcome.NotFound},
		"another store's bucket":    {from: salvage.Source{Dir: at("store"), Objects: buckets["other"]}, dest: "new", class: outcome.WrongStore},
		"into the source":           {from: whole, dest: "link/new", class: outcome.Invalid},
		"into its linked logs":      {from: whole, dest: "store/logs/new", class: outcome.Invalid},
		"sorting in the source":     {from: whole, dest: "new", opts: salvage.Options{TempDir: at("link/tmp")}, class: outcome.Invalid},
		"onto a store":              {from: whole, dest: "other", class: outcome.Exists},
		"onto other files":          {from: whole, dest: ".", class: outcome.WrongStore},
		"into the source's bucket":  {from: whole, dest: "new", opts: salvage.Options{Objects: buckets["store"]}, class: outcome.Exists},
		"into another store's, too": {from: whole, dest: "new", opts: salvage.Options{Objects: buckets["other"]}, class: outcome.Exists},
	} {
		check.Refused(t, check.ErrOf(salvage.IntoDir(ctx, c.from, at(c.dest), c.opts)), c.class, name)
		check.Equal(t, check.Must(hashTree(root))(t), before, name)
	}

	storetest.OpenDir(t, at("open"))
	check.Refused(t, check.ErrOf(salvage.IntoDir(ctx, salvage.Source{Dir: at("open")}, at("new"), salvage.Options{})), outcome.Locked)
}

func TestASalvageWhoseLastWriteIsInDoubtSaysSoAndKeepsItsReport(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		n.Stream("s", storetest.ObjectWAL).Add("a")
		n.MustClose()
		made := w.On(memory.New())
		to, sent := faults.Wrap(made.Set), false
		to.Inject(func(call faults.Call) faults.Fault {
			switch {
			case sent:
				return faults.Fault{Kind: faults.Fail}
			case call.Op == provider.MetaCommit && storetest.Puts(call.Txns[0], "S"):
				sent = true
				return faults.Fault{Kind: faults.LoseReply}
			}
			return faults.Fault{}
		})
		report, err := salvage.Into(w.Context(), salvage.Source{Objects: w.Set.Objects}, to.Set, salvage.Options{})
		check.Equal(w, outcome.Of(err), outcome.MayHaveCommitted)
		check.Equal(w, names(report), []string{"s"})
		open(made.Open(), "s").CheckValues("a")
	})
}
