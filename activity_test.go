package headwater_test

import (
	"fmt"
	"math"
	"sync"
	"testing"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/stream"
)

// load has four writers append five bytes at a time, each to its own stream and out of step, until stop is called.
func load(n *storetest.Node, config stream.Config, pause time.Duration) (stop func()) {
	var wg sync.WaitGroup
	stopped := make(chan struct{})
	for i := range 4 {
		s := n.Stream(fmt.Sprint("load ", i), config)
		wg.Go(func() {
			for wait := time.Duration(i) * pause / 4; ; wait = pause {
				select {
				case <-stopped:
					return
				case <-time.After(wait):
					_, _ = s.Append(n.World.Within(20*time.Second), storetest.Texts("12345")...)
				}
			}
		})
	}
	return func() {
		close(stopped)
		wg.Wait()
	}
}

func near[T ~int64 | ~float64](t testing.TB, got, want T) {
	t.Helper()
	if math.Abs(float64(got-want)) > 0.07*float64(want) {
		t.Errorf("got %v, want about %v", got, want)
	}
}

func TestActivityHasEachStagesRateAndLatency(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", stream.Config{})
		n.Delay(map[provider.Op]time.Duration{
			provider.LedgerAppend: 15 * time.Millisecond, provider.MetaCommit: 5 * time.Millisecond, provider.ObjectPut: 700 * time.Millisecond,
		})
		for range 600 {
			s.Add("12345")
		}
		a := n.Activity()
		near(w, a.Appends.PerSecond, 50)
		near(w, a.Appends.BytesPerSecond, 250)
		near(w, a.Appends.P50, 20*time.Millisecond)
		check.Equal(w, a.Outcomes, diagnosis.Outcomes{Committed: a.Appends.PerSecond})
		for stage, want := range map[diagnosis.Stage]time.Duration{diagnosis.Admit: 0, diagnosis.WAL: 15 * time.Millisecond, diagnosis.Commit: 5 * time.Millisecond} {
			near(w, a.Of(stage).PerSecond, 50)
			near(w, a.Of(stage).P50, want)
			near(w, a.Of(stage).P99, want)
			near(w, a.Of(stage).Share, float64(want)/float64(20*time.Millisecond))
		}
		check.Equal(w, a.Slowest, diagnosis.WAL)
		check.Equal(w, a.Limiting, 0)

		check.OK(w, check.ErrOf(s.Read(w.Context(), stream.ReadRequest{MaxEntries: 100})))
		a = n.Activity()
		near(w, a.Reads.BytesPerSecond*a.Window.Seconds(), 500)

		check.OK(w, check.ErrOf(n.Materialize(w.Context(), materialize.PassOptions{})))
		check.OK(w, check.ErrOf(n.Collect(w.Context(), gc.PassOptions{})))
		a = n.Activity()
		tasks, passes := a.Of(diagnosis.Materialize), a.Of(diagnosis.Collect)
		near(w, tasks.P50, 725*time.Millisecond)
		near(w, tasks.BytesPerSecond/tasks.PerSecond, 3000)
		near(w, passes.PerSecond, tasks.PerSecond)

		time.Sleep(2 * time.Minute)
		a = n.Activity()
		check.Equal(w, a.Appends, diagnosis.Flow{})
		check.Equal(w, a.Slowest, 0)
		for i, stage := range outcome.All[diagnosis.Stage]() {
			check.Equal(w, a.Stages[i], diagnosis.StageActivity{Stage: stage})
		}
	})
}

func TestActivityNamesTheStageThatHoldsAppendsUp(t *testing.T) {
	delay := func(d time.Duration) faults.Fault { return faults.Fault{Delay: d} }
	objectsAtOnce := func(o *headwater.Options) { o.Append.Linger = 10 * time.Millisecond }
	for name, c := range map[string]struct {
		config            stream.Config
		options           []storetest.Option
		op                provider.Op
		fault             faults.Fault
		slowest, limiting diagnosis.Stage
	}{
		"a disk that takes 60 ms": {op: provider.LedgerAppend, fault: delay(60 * time.Millisecond), slowest: diagnosis.WAL},
		"a slow disk":             {op: provider.LedgerAppend, fault: delay(150 * time.Millisecond), slowest: diagnosis.WAL, limiting: diagnosis.WAL},
		"a disk that hangs":       {op: provider.LedgerAppend, fault: delay(time.Hour), slowest: diagnosis.WAL, limiting: diagnosis.WAL},
		"slow metadata":           {op: provider.MetaCommit, fault: delay(150 * time.Millisecond), slowest: diagnosis.Commit, limiting: diagnosis.Commit},
		"metadata that hangs":     {op: provider.MetaCommit, fault: delay(time.Hour), slowest: diagnosis.Commit, limiting: diagnosis.Commit},
		"lost replies":            {op: provider.MetaCommit, fault: faults.Fault{Kind: faults.LoseReply}, limiting: diagnosis.Commit},
		"lost requests":           {op: provider.MetaCommit, fault: faults.Fault{Kind: faults.LoseRequest}, slowest: diagnosis.Commit, limiting: diagnosis.Commit},
		"a full disk":             {op: provider.LedgerAppend, fault: faults.Fault{Kind: faults.Fail, Class: outcome.NoSpace}, limiting: diagnosis.WAL},
		"a full buffer behind a slow disk": {
			options: []storetest.Option{func(o *headwater.Options) { o.Append.BufferBytes = 300 }},
			op:      provider.LedgerAppend, fault: delay(150 * time.Millisecond), slowest: diagnosis.WAL, limiting: diagnosis.WAL,
		},
		"a long linger": {
			config: storetest.ObjectWAL, options: []storetest.Option{func(o *headwater.Options) { o.Append.Linger = time.Second }},
			op: provider.ObjectPut, fault: delay(10 * time.Millisecond), slowest: diagnosis.Admit,
		},
		"a slow bucket": {
			config: storetest.ObjectWAL, options: []storetest.Option{objectsAtOnce},
			op: provider.ObjectPut, fault: delay(150 * time.Millisecond), slowest: diagnosis.WAL,
		},
		"a full bucket": {
			config: storetest.ObjectWAL, op: provider.ObjectPut, fault: faults.Fault{Kind: faults.Fail, Class: outcome.NoSpace}, limiting: diagnosis.WAL,
		},
		"a sync profile": {
			config: stream.Config{Profile: stream.LedgerSyncObject}, op: provider.ObjectPut, fault: delay(300 * time.Millisecond), slowest: diagnosis.Materialize,
		},
	} {
		t.Run(name, func(t *testing.T) {
			storetest.Run(t, func(w *storetest.World) {
				n := w.Open(c.options...)
				defer load(n, c.config, 100*time.Millisecond)()
				time.Sleep(time.Second)
				n.Always(storetest.Op(c.op), c.fault)
				time.Sleep(8 * time.Second)
				a := n.Activity()
				check.Equal(w, a.Limiting, c.limiting)
				check.Equal(w, n.Health().Activity.Limiting, c.limiting)
				if c.slowest != 0 && (a.Slowest != c.slowest || a.Of(c.slowest).Share < 0.9) {
					w.Errorf("%+v", a)
				}
				if c.fault.Delay == time.Hour {
					near(w, a.Of(c.slowest).P99, 8*time.Second)
					near(w, a.Appends.P99, 8*time.Second)
				}
				if c.fault.Class == outcome.NoSpace {
					check.True(w, a.Outcomes.NotCommitted > 0)
					check.True(w, a.Of(diagnosis.WAL).FailedPerSecond > 0)
				}
				n.Inject(nil)
			})
		})
	}
}

func TestActivityCountsEachOutcomeOnce(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", stream.Config{})
		s.Add("a")
		for range 2 {
			check.Refused(w, check.ErrOf(s.Append(w.Context())), outcome.Invalid)
		}
		n.Delay(map[provider.Op]time.Duration{provider.MetaCommit: time.Second})
		for range 3 {
			_, err := s.Append(w.Within(time.Millisecond), storetest.Texts("b")...)
			check.Equal(w, outcome.Of(err), outcome.MayHaveCommitted)
			time.Sleep(2 * time.Second)
		}
		a := n.Activity()
		seconds := a.Window.Seconds()
		check.Equal(w, a.Outcomes, diagnosis.Outcomes{Committed: 1 / seconds, NotCommitted: 2 / seconds, MayHaveCommitted: 3 / seconds})
		check.Equal(w, a.Appends.PerSecond, 4/seconds)
		check.Equal(w, a.Appends.P99 < 1100*time.Millisecond, true) // none is still thought to be under way
	})
}

func TestADirectoryCommitsInItsFlush(t *testing.T) {
	store, err := headwater.Open(t.Context(), t.TempDir(), headwater.Options{})
	check.OK(t, err)
	defer func() { check.OK(t, store.Close(t.Context())) }()
	s, err := store.Create(t.Context(), "s", stream.Config{})
	check.OK(t, err)
	check.OK(t, check.ErrOf(s.Append(t.Context(), stream.Entry{Value: []byte("a")})))
	a := store.Activity()
	wal, commit := a.Of(diagnosis.WAL), a.Of(diagnosis.Commit)
	check.True(t, wal.P50 > 0 && wal.Share > 0 && !wal.Fused)
	check.True(t, commit.Fused && commit.Share == 0 && commit.PerSecond == wal.PerSecond)
}
