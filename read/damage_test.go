package read_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/stream"
)

func TestDamageIsReportedWithItsStreamAndRange(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", storetest.ObjectWAL)
		s.Add("a")
		object := w.NewObjects(func() { s.Add("b", "c") })[0]
		s.Add("d")
		damaged := func(root string) {
			w.Helper()
			fresh := w.Open()
			s := fresh.Stream("s", storetest.ObjectWAL)
			res, err := s.Read(w.Context(), stream.ReadRequest{})
			check.OK(w, err)
			check.Equal(w, len(res.Entries), 1)
			check.Equal(w, res.Next, 1)
			found := check.Refused(w, check.ErrOf(s.Read(w.Context(), stream.ReadRequest{From: 1})), outcome.Damaged)
			check.Equal(w, found.Stream, "s")
			check.Equal(w, *found.Damage, outcome.Damage{Start: 1, End: 3, Root: root})
			check.OK(w, check.ErrOf(s.Read(w.Context(), stream.ReadRequest{From: 3})))
			var verified []outcome.Damage
			_, err = fresh.Verify(w.Context(), read.VerifyOptions{OnDamage: func(e *outcome.Error) { verified = append(verified, *e.Damage) }})
			check.Refused(w, err, outcome.Damaged)
			check.Equal(w, verified, []outcome.Damage{*found.Damage})
		}
		w.Flip(object, 10)
		damaged(object[17:])
		check.OK(w, w.Set.Objects.Delete(w.Context(), object))
		damaged(object[17:])
		w.Put(provider.KV{Key: w.Records(storetest.CommitKeys)[1].Key})
		damaged("the catalog")
	})
}

func TestWhatOnlyLooksLikeDamage(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		n.Stream("s", storetest.ObjectWAL).Add("a")
		n.Retire()
		fresh := w.Open()
		s := fresh.Stream("s", storetest.ObjectWAL)
		fresh.Always(storetest.Op(provider.ObjectRead), faults.Fault{Kind: faults.Vanish}) // the marker is not found either
		refusal := check.Refused(w, check.ErrOf(s.Read(w.Context(), stream.ReadRequest{})), outcome.Unavailable)
		check.True(w, outcome.Retryable(&refusal))
		fresh.Once(storetest.Op(provider.ObjectRead), faults.Fault{Kind: faults.Corrupt}) // a bad transfer
		s.CheckValues("a")
		check.Equal(w, fresh.Calls(provider.MetaCommit), 0)
	})
}

func TestIndexPagesAreDerived(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		s := w.Open().Stream("s", storetest.ObjectWAL)
		var want []string
		for i := range 200 {
			want = append(want, fmt.Sprint(i))
			s.Add(want[i])
		}
		time.Sleep(time.Minute)
		pages := w.Records(storetest.PageKeys)
		check.Equal(w, len(pages), 3)
		reader := w.Open()
		reader.Stream("s", storetest.ObjectWAL).CheckValues(want...)
		synctest.Wait()
		check.Equal(w, reader.Calls(provider.MetaCommit), 0)

		for _, spoil := range []func(){func() { w.Wipe(storetest.PageKeys) }, func() { w.Put(provider.KV{Key: pages[1].Key, Value: []byte("junk")}) }} {
			spoil()
			reader.Always(storetest.Writing(storetest.PageKeys), faults.Fault{Delay: time.Second}) // repair is off the read's path
			start := time.Now()
			reader.Stream("s", storetest.ObjectWAL).CheckValues(want...)
			check.Equal(w, time.Since(start), 0)
			time.Sleep(time.Minute)
			check.Equal(w, w.Records(storetest.PageKeys)[:3], pages)
		}
		reader.MustVerify()
	})
}

func TestADamagedHeadHarmsOnlyItsStream(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		bad := n.Stream("bad", storetest.LedgerOnly)
		bad.Add("a")
		head := w.Records(storetest.HeadKeys)[0]
		good := n.Stream("good", stream.Config{})
		fenced, badValues, goodValues := good.Writer(0).Fenced(), follow(w.Context(), bad), follow(w.Context(), good)
		check.Equal(w, <-badValues, "a")
		w.Spoil(head)

		w.Open().Stream("good", storetest.LedgerOnly).Add("b")
		check.Equal(w, <-goodValues, "b")
		check.Equal(w, <-badValues, "damaged")
		<-fenced
		check.Refused(w, check.ErrOf(bad.Append(w.Context(), storetest.Texts("x")...)), outcome.Damaged)
		page, err := n.List(w.Context(), headwater.ListRequest{})
		check.Equal(w, check.Refused(w, err, outcome.Damaged).Stream, "bad")
		check.Equal(w, len(page.Streams), 1)
		report, err := n.Materialize(w.Context(), materialize.PassOptions{})
		check.Equal(w, report.Generations, 1)
		check.Class(w, err, outcome.Damaged)
	})
}

func TestAFollowerLearnsThatItsProviderHasStopped(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		values := follow(w.Context(), n.Stream("s", storetest.LedgerOnly))
		synctest.Wait()
		n.Always(storetest.Op(provider.MetaGet), faults.Fault{Kind: faults.Fail, Class: outcome.Stopped})
		check.Equal(w, <-values, "stopped")
	})
}

func TestVerifyWhileAStreamChanges(t *testing.T) {
	scanOfGenerations := func(c faults.Call) bool {
		return c.Op == provider.MetaScan && strings.HasPrefix(c.Key, storetest.GenerationKeys)
	}
	storetest.Run(t, func(w *storetest.World) {
		n, other := w.Open(), w.Open()
		s := other.Stream("s", stream.Config{})
		s.Add("a")
		other.Retire()
		lost := w.Records(storetest.GenerationKeys)[0]
		w.Put(provider.KV{Key: lost.Key})
		n.Before(scanOfGenerations, func() {
			s.Add("b")
			other.MustMaterialize()
		})
		check.Refused(w, check.ErrOf(n.Verify(w.Context(), read.VerifyOptions{})), outcome.Damaged)

		w.Put(lost)
		n.Before(scanOfGenerations, func() {
			check.OK(w, s.Delete(w.Context()))
			check.OK(w, check.ErrOf(other.Collect(w.Context(), gc.PassOptions{})))
		})
		n.MustVerify()
	})
}

func TestVerifyFindsARootThatGCWouldTake(t *testing.T) {
	for _, kind := range []string{storetest.RefKeys, storetest.RootKeys} {
		storetest.Run(t, func(w *storetest.World) {
			n := w.Open()
			n.Stream("s", storetest.LedgerOnly).Add("a")
			w.Wipe(kind)
			var found atomic.Value
			_, err := n.Verify(w.Context(), read.VerifyOptions{OnDamage: func(e *outcome.Error) { found.Store(fmt.Sprint(e.Stream, e.Damage.End)) }})
			check.Class(w, err, outcome.Damaged)
			check.Equal(w, found.Load(), "s1")
		})
	}
}

func TestADeniedReadIsNotDamage(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		writer := w.Open()
		writer.Stream("s", storetest.ObjectWAL).Add("a")
		writer.MustMaterialize()
		n := w.Open()
		s := n.Stream("s", storetest.ObjectWAL)
		n.Always(storetest.Op(provider.ObjectRead), storetest.Denial)
		check.Refused(w, check.ErrOf(s.Read(w.Context(), stream.ReadRequest{})), outcome.Denied)
		n.CheckReportsDenial(provider.ObjectRead)
		check.Refused(w, check.ErrOf(n.Verify(w.Context(), read.VerifyOptions{OnDamage: func(err *outcome.Error) { w.Error(err) }})), outcome.Denied)
		n.Inject(nil)
		s.CheckValues("a")
	})
}
