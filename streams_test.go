package headwater_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/gc"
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
	bubble(t, func(w *world) {
		n := w.open()
		for _, name := range []string{"../../etc/passwd", "a/b", "a\x00b", " ", "日本語", "CON", strings.Repeat("n", stream.MaxNameBytes)} {
			n.stream(name, objectWAL).add(name)
			n.stream(name, objectWAL).holds(name)
		}
		before := w.records("")
		for name, class := range map[string]outcome.Class{"": outcome.Invalid, "\xff": outcome.Invalid, strings.Repeat("n", 513): outcome.TooLarge} {
			refused(w, second(n.Create(w.Context(), name, stream.Config{})), class)
			refused(w, second(n.OpenOrCreate(w.Context(), name, stream.Config{})), class)
		}
		refused(w, second(n.Create(w.Context(), "a/b", stream.Config{})), outcome.Exists)
		refused(w, second(n.Open(w.Context(), "a")), outcome.NotFound)
		refused(w, second(n.Create(w.Context(), "x", stream.Config{Profile: 9})), outcome.Invalid)
		refused(w, second(n.Create(w.Context(), "x", stream.Config{Retention: stream.Retention{Age: -1}})), outcome.Invalid)
		equal(w, w.records(""), before)
	})
}

func TestListPages(t *testing.T) {
	bubble(t, func(w *world) {
		n := w.open()
		var want []string
		for i := range 7 {
			want = append(want, n.stream(fmt.Sprint("b", i), stream.Config{}).Name())
		}
		n.stream("a", stream.Config{})
		n.stream("c", stream.Config{})
		for _, limit := range []int{0, 1, 3, 7} {
			var got []string
			for req, more := (headwater.ListRequest{Prefix: "b", Limit: limit}), true; more; more = req.After != "" {
				page, err := n.List(w.Context(), req)
				ok(w, err)
				for _, s := range page.Streams {
					got = append(got, s.Name)
				}
				req.After = page.Next
			}
			equal(w, got, want)
		}
	})
}

func TestRacingCreatorsGetOneStream(t *testing.T) {
	bubble(t, func(w *world) {
		ids := make([]stream.ID, 6)
		var wg sync.WaitGroup
		for i := range ids {
			wg.Go(func() { ids[i] = w.open().stream("s", stream.Config{}).ID() })
		}
		wg.Wait()
		for _, id := range ids {
			equal(w, id, ids[0])
		}
		equal(w, len(w.records(headKeys)), 1)
	})
}

func TestLateCreationNeverReusesAnID(t *testing.T) {
	bubble(t, func(w *world) {
		n := w.open()
		n.once(writing(headKeys), faults.Fault{Kind: faults.LoseReply})
		created, err := n.Create(w.Context(), "lost reply", stream.Config{})
		ok(w, err)
		equal(w, n.stream("lost reply", stream.Config{}).ID(), created.ID())

		n.once(writing(headKeys), faults.Fault{Kind: faults.LandLate})
		s := n.stream("s", stream.Config{})
		s.add("a")
		ok(w, s.Delete(w.Context()))
		n.collect()
		equal(w, n.Land(w.Context()), 1)
		if again := n.stream("s", stream.Config{}); again.ID() == s.ID() {
			w.Fatal("a deleted stream's ID came back")
		}
		refused(w, second(s.Status(w.Context())), outcome.NotFound)
	})
}

func TestReconfigureAcrossEveryProfile(t *testing.T) {
	bubble(t, func(w *world) {
		s, other := w.open().stream("s", stream.Config{}), w.open().stream("s", stream.Config{})
		equal(w, s.status().Config.Profile, stream.LedgerAsyncObject)
		var want []string
		for _, profile := range append(profiles, stream.LedgerOnly) {
			config := stream.Config{Profile: profile, Retention: stream.Retention{Age: time.Hour}}
			ok(w, other.Reconfigure(w.Context(), config))
			want = append(want, profile.String())
			s.add(profile.String())
			equal(w, s.status().Config, config)
		}
		other.holds(want...)
		equal(w, s.status().Epoch, 1)
	})
}

func TestSeal(t *testing.T) {
	bubble(t, func(w *world) {
		s, other := w.open().stream("s", ledgerOnly), w.open().stream("s", ledgerOnly)
		s.add("a")
		ok(w, other.Seal(w.Context()))
		ok(w, other.Seal(w.Context()))
		refused(w, second(s.Append(w.Context(), texts("b")...)), outcome.Sealed)
		refused(w, second(other.Append(w.Context(), texts("b")...)), outcome.Sealed)
		equal(w, s.status().Sealed, true)
		s.holds("a")
	})
}

func TestWithoutLedgers(t *testing.T) {
	bubble(t, func(w *world) {
		ledgers := w.set.Ledgers
		w.set.Ledgers = nil
		n := w.open()
		s := n.stream("s", stream.Config{})
		s.add("a")
		equal(w, s.status().Config.Profile, stream.ObjectAsync)
		refused(w, second(n.Create(w.Context(), "t", ledgerOnly)), outcome.Unsupported)
		n.collect()

		w.set.Ledgers = ledgers
		w.open().stream("t", ledgerOnly).add("b")
	})
}

type sharedMeta struct{ provider.Meta }

func (sharedMeta) Info() provider.Info { return provider.Info{Shared: true} }

func TestBadSetUpsAreRefusedBeforeAnyWrite(t *testing.T) {
	bubble(t, func(w *world) {
		w.open().stream("s", objectWAL).add("a")
		ours, empty, foreign, junk := w.set, memory.New(), memory.New(), memory.New()
		(&world{w.T, foreign}).open()
		(&world{w.T, junk}).put(provider.KV{Key: "somebody else's", Value: []byte("x")})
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
			refused(w, second(headwater.New(w.Context(), faulty.Set, headwater.Options{})), c.class)
			for _, write := range []provider.Op{provider.MetaCommit, provider.MetaSweep, provider.ObjectPut, provider.ObjectDelete, provider.LedgerSetMarker, provider.LedgerDelete} {
				if calls, _ := faulty.Count(write); calls > 0 {
					w.Fatalf("%s was called", write)
				}
			}
		}
		refused(w, second(headwater.New(w.Context(), provider.Set{}, headwater.Options{})), outcome.Invalid)
		refused(w, second(headwater.New(w.Context(), ours, headwater.Options{Append: wal.Options{Linger: -1}})), outcome.Invalid)
	})
}

func TestCreatingAStoreSurvivesAFaultAtEachCall(t *testing.T) {
	for _, kind := range []faults.Kind{faults.Fail, faults.LoseReply, faults.LandLate} {
		for at := range 12 {
			bubble(t, func(w *world) {
				faulty, calls := faults.Wrap(w.set), 0
				faulty.Inject(func(faults.Call) faults.Fault {
					if calls++; calls == at+1 {
						return faults.Fault{Kind: kind}
					} else if calls > at {
						return faults.Fault{Kind: faults.Fail}
					}
					return faults.Fault{}
				})
				refused := second(headwater.New(w.Context(), faulty.Set, headwater.Options{}))
				equal(w, outcome.ClassOf(refused), outcome.Unavailable)
				s := w.open().stream("s", stream.Config{})
				faulty.Land(w.Context())
				s.add("a")
				w.open().stream("s", stream.Config{}).holds("a")
			})
		}
	}
}

func TestEverythingIsClosedAfterClose(t *testing.T) {
	bubble(t, func(w *world) {
		n, ctx := w.open(background), w.Context()
		s := n.stream("s", stream.Config{})
		res, err := s.Append(ctx, texts("a")...)
		ok(w, err)
		writer, watch := n.stream("t", stream.Config{}).writer(0), n.Watch()
		ok(w, n.Close(ctx))
		ok(w, n.Close(ctx))
		for _, err := range []error{
			second(s.Append(ctx, texts("b")...)), second(writer.Submit(ctx, batchOf("b"))), second(s.NewWriter(ctx, wal.WriterOptions{})),
			second(s.Read(ctx, stream.ReadRequest{})), second(s.Status(ctx)), second(s.OffsetAt(ctx, time.Now())), second(watch.Next(ctx)),
			second(n.Create(ctx, "u", stream.Config{})), second(n.List(ctx, headwater.ListRequest{})), s.Seal(ctx), s.Delete(ctx),
			second(s.Trim(ctx, 0)), s.Hold(ctx, "h", 0), second(n.Materialize(ctx, materialize.PassOptions{})),
			second(n.Collect(ctx, gc.PassOptions{NoGrace: true})), second(n.Verify(ctx, read.VerifyOptions{})),
		} {
			refused(w, err, outcome.Closed)
		}
		is(w, second(n.Settle(ctx, res.Attempt)), outcome.Closed, outcome.MayHaveCommitted)
		<-writer.Fenced()
	})
}

func TestEnginesRunAlone(t *testing.T) {
	bubble(t, func(w *world) {
		n, ctx := w.open(), w.Context()
		id := n.stream("s", stream.Config{}).ID()
		appender, err := wal.New(ctx, w.set, wal.Options{})
		ok(w, err)
		writer, err := appender.NewWriter(ctx, id, wal.WriterOptions{})
		ok(w, err)
		ok(w, second(writer.Append(ctx, texts("a")...)))
		ok(w, appender.Close(ctx))

		resolver, err := read.New(ctx, w.set, read.Options{})
		ok(w, err)
		materializer, err := materialize.New(ctx, w.set, materialize.Options{Source: resolver})
		ok(w, err)
		collector, err := gc.New(ctx, w.set, gc.Options{})
		ok(w, err)
		time.Sleep(5 * time.Minute)
		equal(w, w.ledgers(), nil)
		res, err := resolver.Read(ctx, id, stream.ReadRequest{})
		ok(w, err)
		equal(w, string(res.Entries[0].Value), "a")
		ok(w, collector.Close(ctx))
		ok(w, materializer.Close(ctx))
		ok(w, resolver.Close(ctx))
	})
}
