package headwater_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/stream"
	"github.com/headwater-log/headwater/wal"
)

func TestNamesAreJustText(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		for _, name := range []string{"../../etc/passwd", "a/b", "a\x00b", " ", "日本語", "CON", strings.Repeat("n", stream.MaxNameBytes)} {
			n.Stream(name, storetest.ObjectWAL).Add(name)
			n.Stream(name, storetest.ObjectWAL).CheckValues(name)
		}
		before := w.Records("")
		for name, class := range map[string]outcome.Class{"": outcome.Invalid, "\xff": outcome.Invalid, strings.Repeat("n", 513): outcome.TooLarge} {
			check.Refused(w, check.ErrOf(n.Create(w.Context(), name, stream.Config{})), class)
			check.Refused(w, check.ErrOf(n.OpenOrCreate(w.Context(), name, stream.Config{})), class)
		}
		check.Refused(w, check.ErrOf(n.Create(w.Context(), "a/b", stream.Config{})), outcome.Exists)
		check.Refused(w, check.ErrOf(n.Open(w.Context(), "a")), outcome.NotFound)
		check.Refused(w, check.ErrOf(n.Create(w.Context(), "x", stream.Config{Profile: 9})), outcome.Invalid)
		check.Refused(w, check.ErrOf(n.Create(w.Context(), "x", stream.Config{Retention: stream.Retention{Age: -1}})), outcome.Invalid)
		check.Equal(w, w.Records(""), before)
	})
}

func TestListPages(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		var want []string
		for i := range 7 {
			want = append(want, n.Stream(fmt.Sprint("b", i), stream.Config{}).Name())
		}
		n.Stream("a", stream.Config{})
		n.Stream("c", stream.Config{})
		for _, limit := range []int{0, 1, 3, 7} {
			var got []string
			for req, more := (headwater.ListRequest{Prefix: "b", Limit: limit}), true; more; more = req.After != "" {
				page, err := n.List(w.Context(), req)
				check.OK(w, err)
				for _, s := range page.Streams {
					got = append(got, s.Name)
				}
				req.After = page.Next
			}
			check.Equal(w, got, want)
		}
	})
}

func TestRacingCreatorsGetOneStream(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		ids := make([]stream.ID, 6)
		var wg sync.WaitGroup
		for i := range ids {
			wg.Go(func() { ids[i] = w.Open().Stream("s", stream.Config{}).ID() })
		}
		wg.Wait()
		for _, id := range ids {
			check.Equal(w, id, ids[0])
		}
		check.Equal(w, len(w.Records(storetest.HeadKeys)), 1)
	})
}

func TestLateCreationNeverReusesAnID(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		n.Once(storetest.Writing(storetest.HeadKeys), faults.Fault{Kind: faults.LoseReply})
		created, err := n.Create(w.Context(), "lost reply", stream.Config{})
		check.OK(w, err)
		check.Equal(w, n.Stream("lost reply", stream.Config{}).ID(), created.ID())

		n.Once(storetest.Writing(storetest.HeadKeys), faults.Fault{Kind: faults.LandLate})
		s := n.Stream("s", stream.Config{})
		s.Add("a")
		check.OK(w, s.Delete(w.Context()))
		n.MustCollect()
		check.Equal(w, n.Land(w.Context()), 1)
		if again := n.Stream("s", stream.Config{}); again.ID() == s.ID() {
			w.Fatal("a deleted stream's ID came back")
		}
		check.Refused(w, check.ErrOf(s.Status(w.Context())), outcome.NotFound)
	})
}

func TestReconfigureAcrossEveryProfile(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		s, other := w.Open().Stream("s", stream.Config{}), w.Open().Stream("s", stream.Config{})
		check.Equal(w, s.MustStatus().Config.Profile, stream.LedgerAsyncObject)
		var want []string
		for _, profile := range append(storetest.Profiles, stream.LedgerOnly) {
			config := stream.Config{Profile: profile, Retention: stream.Retention{Age: time.Hour}}
			check.OK(w, other.Reconfigure(w.Context(), config))
			want = append(want, profile.String())
			s.Add(profile.String())
			check.Equal(w, s.MustStatus().Config, config)
		}
		other.CheckValues(want...)
		check.Equal(w, s.MustStatus().Epoch, 1)
	})
}

func TestSeal(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		s, other := w.Open().Stream("s", storetest.LedgerOnly), w.Open().Stream("s", storetest.LedgerOnly)
		s.Add("a")
		check.OK(w, other.Seal(w.Context()))
		check.OK(w, other.Seal(w.Context()))
		check.Refused(w, check.ErrOf(s.Append(w.Context(), storetest.Texts("b")...)), outcome.Sealed)
		check.Refused(w, check.ErrOf(other.Append(w.Context(), storetest.Texts("b")...)), outcome.Sealed)
		check.True(w, s.MustStatus().Sealed)
		s.CheckValues("a")
	})
}

func TestWithoutLedgers(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		ledgers := w.Set.Ledgers
		w.Set.Ledgers = nil
		n := w.Open()
		s := n.Stream("s", stream.Config{})
		s.Add("a")
		check.Equal(w, s.MustStatus().Config.Profile, stream.ObjectAsync)
		check.Refused(w, check.ErrOf(n.Create(w.Context(), "t", storetest.LedgerOnly)), outcome.Unsupported)
		n.MustCollect()

		w.Set.Ledgers = ledgers
		w.Open().Stream("t", storetest.LedgerOnly).Add("b")
	})
}

type sharedMeta struct{ provider.Meta }

func (sharedMeta) Info() provider.Info { return provider.Info{Shared: true} }

func TestBadSetUpsAreRefusedBeforeAnyWrite(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		w.Open().Stream("s", storetest.ObjectWAL).Add("a")
		ours, empty, foreign, junk := w.Set, memory.New(), memory.New(), memory.New()
		w.On(foreign).Open()
		w.On(junk).Put(provider.KV{Key: "somebody else's", Value: []byte("x")})
		for name, c := range map[string]struct {
			set   provider.Set
			class outcome.Class
		}{
			"empty metadata over a bucket in use":   {provider.Set{Meta: empty.Meta, Objects: ours.Objects}, outcome.WrongStore},
			"empty metadata over ledgers in use":    {provider.Set{Meta: empty.Meta, Objects: empty.Objects, Ledgers: ours.Ledgers}, outcome.WrongStore},
			"foreign metadata over a bucket in use": {provider.Set{Meta: foreign.Meta, Objects: ours.Objects, Ledgers: foreign.Ledgers}, outcome.WrongStore},
			"foreign ledgers":                       {provider.Set{Meta: ours.Meta, Objects: ours.Objects, Ledgers: foreign.Ledgers}, outcome.WrongStore},
			"a missing bucket":                      {provider.Set{Meta: ours.Meta, Objects: empty.Objects, Ledgers: ours.Ledgers}, outcome.WrongStore},
			"no ledgers any more":                   {provider.Set{Meta: ours.Meta, Objects: ours.Objects}, outcome.WrongStore},
			"metadata of something else":            {junk, outcome.WrongStore},
			"shared metadata over local data":       {provider.Set{Meta: sharedMeta{empty.Meta}, Objects: empty.Objects}, outcome.Invalid},
		} {
			w.Log(name)
			faulty := faults.Wrap(c.set)
			check.Refused(w, check.ErrOf(headwater.New(w.Context(), faulty.Set, headwater.Options{})), c.class)
			for _, write := range []provider.Op{provider.MetaCommit, provider.MetaSweep, provider.ObjectPut, provider.ObjectDelete, provider.LedgerSetMarker, provider.LedgerDelete} {
				if calls, _ := faulty.Count(write); calls > 0 {
					w.Fatalf("%s was called", write)
				}
			}
		}
		check.Refused(w, check.ErrOf(headwater.New(w.Context(), provider.Set{}, headwater.Options{})), outcome.Invalid)
		check.Refused(w, check.ErrOf(headwater.New(w.Context(), ours, headwater.Options{Append: wal.Options{Linger: -1}})), outcome.Invalid)
	})
}

func TestCreatingAStoreSurvivesAFaultAtEachCall(t *testing.T) {
	for _, kind := range []faults.Kind{faults.Fail, faults.LoseReply, faults.LandLate} {
		for at, opened := 0, false; !opened; at++ {
			storetest.Run(t, func(w *storetest.World) {
				faulty, calls := faults.Wrap(w.Set), 0
				faulty.Inject(func(faults.Call) faults.Fault {
					calls++
					if calls == at+1 {
						return faults.Fault{Kind: kind}
					}
					if calls > at {
						return faults.Fault{Kind: faults.Fail}
					}
					return faults.Fault{}
				})
				store, err := headwater.New(w.Context(), faulty.Set, headwater.Options{})
				opened = err == nil
				if opened {
					check.True(w, at >= 8) // the store's record is written twice, and each marker is read and written
					faulty.Inject(nil)
					check.OK(w, store.Close(w.Context()))
				} else {
					check.Class(w, err, outcome.Unavailable)
				}
				s := w.Open().Stream("s", stream.Config{})
				faulty.Land(w.Context())
				s.Add("a")
				w.Open().Stream("s", stream.Config{}).CheckValues("a")
			})
		}
	}
}

func TestOpeningChecksTheProvidersOnceForAllItsEngines(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		w.Open().MustClose()
		faulty, markerReads := faults.Wrap(w.Set), 0
		faulty.Inject(func(c faults.Call) faults.Fault {
			if c.Op == provider.ObjectRead && c.Key == "headwater.store" {
				markerReads++
			}
			return faults.Fault{}
		})
		w.On(faulty.Set).Open()
		check.Equal(w, markerReads, 1)
	})
}

func TestEverythingIsClosedAfterClose(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n, ctx := w.Open(storetest.Background), w.Context()
		s := n.Stream("s", stream.Config{})
		res, err := s.Append(ctx, storetest.Texts("a")...)
		check.OK(w, err)
		writer, watch := n.Stream("t", stream.Config{}).Writer(0), n.Watch()
		check.OK(w, n.Close(ctx))
		check.OK(w, n.Close(ctx))
		for _, err := range []error{
			check.ErrOf(s.Append(ctx, storetest.Texts("b")...)), check.ErrOf(writer.Submit(ctx, storetest.BatchOf("b"))), check.ErrOf(s.NewWriter(ctx, wal.WriterOptions{})),
			check.ErrOf(s.Read(ctx, stream.ReadRequest{})), check.ErrOf(s.Status(ctx)), check.ErrOf(s.OffsetAt(ctx, time.Now())), check.ErrOf(watch.Next(ctx)),
			check.ErrOf(n.Create(ctx, "u", stream.Config{})), check.ErrOf(n.List(ctx, headwater.ListRequest{})), s.Seal(ctx), s.Delete(ctx),
			check.ErrOf(s.Trim(ctx, 0)), s.Hold(ctx, "h", 0), check.ErrOf(n.Materialize(ctx, materialize.PassOptions{})),
			check.ErrOf(n.Collect(ctx, gc.PassOptions{NoGrace: true})), check.ErrOf(n.Verify(ctx, read.VerifyOptions{})),
		} {
			check.Refused(w, err, outcome.Closed)
		}
		check.Fails(w, check.ErrOf(n.Settle(ctx, res.Attempt)), outcome.Closed, outcome.MayHaveCommitted)
		<-writer.Fenced()
	})
}

func TestEnginesRunAlone(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n, ctx := w.Open(), w.Context()
		id := n.Stream("s", stream.Config{}).ID()
		appender, err := wal.New(ctx, w.Set, wal.Options{})
		check.OK(w, err)
		writer, err := appender.NewWriter(ctx, id, wal.WriterOptions{})
		check.OK(w, err)
		check.OK(w, check.ErrOf(writer.Append(ctx, storetest.Texts("a")...)))
		check.OK(w, appender.Close(ctx))

		resolver, err := read.New(ctx, w.Set, read.Options{})
		check.OK(w, err)
		materializer, err := materialize.New(ctx, w.Set, materialize.Options{Source: resolver})
		check.OK(w, err)
		collector, err := gc.New(ctx, w.Set, gc.Options{})
		check.OK(w, err)
		time.Sleep(5 * time.Minute)
		check.Equal(w, w.Ledgers(), nil)
		res, err := resolver.Read(ctx, id, stream.ReadRequest{})
		check.OK(w, err)
		check.Equal(w, string(res.Entries[0].Value), "a")
		check.OK(w, collector.Close(ctx))
		check.OK(w, materializer.Close(ctx))
		check.OK(w, resolver.Close(ctx))
	})
}
