package headwater_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/kafka"
	"github.com/headwater-log/headwater/consume"
	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/limit"
	"github.com/headwater-log/headwater/internal/servertest"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/stream"
)

// traffic appends to and reads a stream for a time, whatever becomes of each call.
func traffic(n *storetest.Node, name string, config stream.Config, d time.Duration) {
	s := n.Stream(name, config)
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(500 * time.Millisecond) {
				res, _ := s.Append(n.World.Within(5*time.Second), storetest.Texts(strings.Repeat("v", 100))...)
				_, _ = s.Read(n.World.Within(5*time.Second), stream.ReadRequest{From: res.Range.Start, MaxEntries: 1})
			}
		})
	}
	wg.Wait()
}

func small(o *headwater.Options) { o.Append.BufferBytes, o.Append.MaxLagBytes = 1500, 50_000 }

// Each has a store that has been running normally, and injects one cause. Many causes have symptoms that must not come first.
var bottleneckCases = []struct {
	want    diagnosis.Finding
	options []storetest.Option
	inject  func(n *storetest.Node)
}{
	{diagnosis.Finding{Bottleneck: diagnosis.SlowWAL, Operation: "ledger.append"}, []storetest.Option{small}, func(n *storetest.Node) {
		n.Always(storetest.Op(provider.LedgerAppend), faults.Fault{Delay: 400 * time.Millisecond})
		traffic(n, "s", stream.Config{}, 20*time.Second)
	}},
	{diagnosis.Finding{Bottleneck: diagnosis.SlowFlush, Severity: diagnosis.Notice}, nil, func(n *storetest.Node) {
		n.Always(storetest.Op(provider.LedgerAppend), faults.Fault{Delay: 60 * time.Millisecond})
		traffic(n, "s", stream.Config{}, 10*time.Second)
	}},
	{diagnosis.Finding{Bottleneck: diagnosis.SlowWAL, Operation: "object.put"}, nil, func(n *storetest.Node) {
		n.Always(storetest.Op(provider.ObjectPut), faults.Fault{Delay: 2 * time.Second})
		traffic(n, "s", storetest.ObjectWAL, 40*time.Second)
	}},
	{diagnosis.Finding{Bottleneck: diagnosis.SlowMetadata, Operation: "meta.commit"}, []storetest.Option{small}, func(n *storetest.Node) {
		n.Always(storetest.Op(provider.MetaCommit), faults.Fault{Delay: 300 * time.Millisecond})
		traffic(n, "s", stream.Config{}, 20*time.Second)
	}},
	{diagnosis.Finding{Bottleneck: diagnosis.SlowMetadata}, nil, func(n *storetest.Node) { // so slow that the survey fails
		n.Always(storetest.Op(provider.MetaGet, provider.MetaScan), faults.Fault{Delay: time.Hour})
	}},
	{diagnosis.Finding{Bottleneck: diagnosis.SlowStorage, Operation: "object.put"}, []storetest.Option{small}, func(n *storetest.Node) {
		n.Always(storetest.Op(provider.ObjectPut), faults.Fault{Delay: time.Hour})
		traffic(n, "s", stream.Config{}, 90*time.Second)
	}},
	{diagnosis.Finding{Bottleneck: diagnosis.ProviderFailing, Operation: "object.put", Class: outcome.Unavailable}, []storetest.Option{small}, func(n *storetest.Node) {
		n.Always(storetest.Op(provider.ObjectPut), faults.Fault{Kind: faults.Fail})
		traffic(n, "s", stream.Config{}, 90*time.Second)
	}},
	{diagnosis.Finding{Bottleneck: diagnosis.ProviderFailing, Operation: "meta.commit"}, nil, func(n *storetest.Node) {
		n.Always(storetest.Writing(storetest.CommitKeys), faults.Fault{Kind: faults.LoseRequest})
		traffic(n, "s", stream.Config{}, 20*time.Second)
	}},
	{diagnosis.Finding{Bottleneck: diagnosis.ProviderFailing, Operation: "meta.commit"}, nil, func(n *storetest.Node) { // every retry succeeds
		var calls atomic.Int64
		n.Always(func(c faults.Call) bool { return storetest.Writing(storetest.CommitKeys)(c) && calls.Add(1)%2 == 1 }, faults.Fault{Kind: faults.Fail})
		for range 20 {
			n.Stream("s", stream.Config{}).Add("a")
		}
	}},
	{diagnosis.Finding{Operation: "ledger.create"}, nil, func(n *storetest.Node) {
		check.OK(n.World, n.Roll(n.World.Context()))
		n.Always(storetest.Op(provider.LedgerCreate), faults.Fault{Delay: time.Hour})
		traffic(n, "s", stream.Config{}, 3*time.Minute)
	}},
	{diagnosis.Finding{Bottleneck: diagnosis.SlowStorage, Operation: "object.read"}, nil, func(n *storetest.Node) { // no reader waits for long
		s := n.Stream("s", storetest.ObjectWAL)
		s.Add("a")
		n.Always(storetest.Op(provider.ObjectRead), faults.Fault{Delay: time.Hour})
		for range 20 {
			_, _ = s.Read(n.World.Within(500*time.Millisecond), stream.ReadRequest{})
		}
	}},
	{diagnosis.Finding{Bottleneck: diagnosis.SlowStorage, Operation: "ledger.read"}, nil, func(n *storetest.Node) {
		n.Always(storetest.Op(provider.LedgerRead), faults.Fault{Delay: time.Second})
		traffic(n, "s", storetest.LedgerOnly, 20*time.Second)
	}},
	{diagnosis.Finding{Bottleneck: diagnosis.SlowWAL}, nil, func(n *storetest.Node) { // beside a failure that only GC meets
		n.Inject(func(c faults.Call) faults.Fault {
			return map[provider.Op]faults.Fault{provider.ObjectDelete: {Kind: faults.Fail}, provider.LedgerAppend: {Delay: 2 * time.Second}}[c.Op]
		})
		traffic(n, "s", stream.Config{}, 3*time.Minute)
	}},
	{diagnosis.Finding{Bottleneck: diagnosis.StorageFull, Class: outcome.NoSpace}, nil, func(n *storetest.Node) {
		n.Always(storetest.Op(provider.ObjectPut), faults.Fault{Kind: faults.Fail, Class: outcome.NoSpace})
		traffic(n, "s", storetest.ObjectWAL, 5*time.Second)
	}},
	{diagnosis.Finding{Bottleneck: diagnosis.ProviderStopped}, nil, func(n *storetest.Node) {
		n.Always(storetest.Op(provider.LedgerAppend), faults.Fault{Kind: faults.Fail, Class: outcome.Stopped})
		traffic(n, "s", stream.Config{}, 5*time.Second)
	}},
	{diagnosis.Finding{Bottleneck: diagnosis.SuspendedLane, Stream: "s"}, nil, func(n *storetest.Node) { // among other streams that commit
		s := n.Stream("s", stream.Config{})
		s.Add("a")
		id := string([]byte{byte(s.ID() >> 56), byte(s.ID() >> 48), byte(s.ID() >> 40), byte(s.ID() >> 32)})
		n.Always(func(c faults.Call) bool {
			return slices.ContainsFunc(c.Txns, func(txn provider.Txn) bool { return storetest.Puts(txn, storetest.HeadKeys+id) })
		}, faults.Fault{Kind: faults.LoseRequest})
		_, _ = s.Append(n.World.Within(5*time.Second), storetest.Texts("b")...)
		busy := n.Stream("busy", stream.Config{})
		for range 20 {
			busy.Add("c")
		}
	}},
	{diagnosis.Finding{Bottleneck: diagnosis.FencedWriter, Stream: "s", Class: outcome.Fenced}, nil, func(n *storetest.Node) {
		n.Stream("s", stream.Config{}).Add("a")
		n.World.Open().Stream("s", stream.Config{}).Add("b")
		traffic(n, "s", stream.Config{}, time.Second)
	}},
	{diagnosis.Finding{Bottleneck: diagnosis.LagGate, Stream: "s"}, []storetest.Option{small, func(o *headwater.Options) { o.Materialize.Manual = true }}, func(n *storetest.Node) {
		traffic(n, "s", stream.Config{}, 90*time.Second)
	}},
	{diagnosis.Finding{Bottleneck: diagnosis.BufferFull, Stream: "s"}, []storetest.Option{small}, func(n *storetest.Node) {
		n.Always(storetest.Op(provider.LedgerAppend), faults.Fault{Delay: time.Millisecond})
		traffic(n, "s", stream.Config{}, 5*time.Second)
	}},
	{diagnosis.Finding{Bottleneck: diagnosis.Damage, Stream: "s"}, nil, func(n *storetest.Node) {
		s := n.Stream("s", storetest.ObjectWAL)
		n.World.Flip(n.World.NewObjects(func() { s.Add("abc") })[0], 3)
		_, _ = s.Read(n.World.Context(), stream.ReadRequest{})
	}},
	{diagnosis.Finding{Bottleneck: diagnosis.Quarantine, Stream: "s"}, nil, func(n *storetest.Node) {
		s := n.Stream("s", stream.Config{})
		n.Retire()
		s.Add("abc")
		n.World.Flip(n.World.NewObjects(func() { n.Retire() })[0], 3)
		_, _ = s.Read(n.World.Context(), stream.ReadRequest{})
		time.Sleep(5 * time.Minute) // nobody has read it since
	}},
	{diagnosis.Finding{Bottleneck: diagnosis.FailedTask, Stream: "s", Class: outcome.Unavailable}, nil, func(n *storetest.Node) {
		n.Retire()
		n.Stream("s", stream.Config{}).Add("abc")
		n.Always(storetest.Op(provider.ObjectPut), faults.Fault{Kind: faults.Corrupt})
		time.Sleep(5 * time.Minute)
	}},
	{diagnosis.Finding{Bottleneck: diagnosis.BlockedRetirement, Stream: "s"}, nil, func(n *storetest.Node) {
		n.Retire()
		n.Stream("s", stream.Config{}).Add("abc")
		n.MustMaterialize()
		n.Always(storetest.Writing(storetest.LayoutKeys), faults.Fault{Kind: faults.Fail, Class: outcome.Conflict})
		time.Sleep(10 * time.Minute)
	}},
	{diagnosis.Finding{Bottleneck: diagnosis.MissingCodec, Stream: "s"}, nil, func(n *storetest.Node) {
		n.Stream("s", stream.Config{Compaction: stream.Compaction{Enabled: true, Codec: "absent"}}).Add("a")
	}},
	{diagnosis.Finding{Bottleneck: diagnosis.MaterializeLag, Stream: "s"}, []storetest.Option{func(o *headwater.Options) { o.Materialize.Manual, o.Materialize.GenerationBytes = true, 1<<20 }}, func(n *storetest.Node) {
		n.Stream("s", stream.Config{}).Add(string(storetest.Noise(1, 2<<20)))
		time.Sleep(10 * time.Minute)
	}},
	{diagnosis.Finding{Bottleneck: diagnosis.TrimHeld, Stream: "s", Hold: "billing"}, nil, func(n *storetest.Node) {
		s := n.Stream("s", stream.Config{Retention: stream.Retention{Age: time.Minute}})
		s.Add("a", "b", "c")
		check.OK(n.World, errors.Join(s.Hold(n.World.Context(), "audit", 2), s.Hold(n.World.Context(), "billing", 1)))
		time.Sleep(5 * time.Minute)
	}},
	{diagnosis.Finding{Bottleneck: diagnosis.TrimHeld, Stream: "s", Hold: "slow"}, nil, func(n *storetest.Node) {
		s := n.Stream("s", stream.Config{})
		s.Add("a")
		check.OK(n.World, s.Hold(n.World.Context(), "slow", 0))
		_, _ = s.Trim(n.World.Context(), 1)
	}},
	{diagnosis.Finding{Bottleneck: diagnosis.GCVeto}, nil, func(n *storetest.Node) { // another process's endless read
		n.Stream("s", storetest.ObjectWAL).Add("a")
		reader := n.World.Open()
		reader.Always(storetest.Op(provider.ObjectRead), faults.Fault{Delay: time.Hour})
		ctx := n.World.Within(time.Hour) // a read with no deadline would be given one
		go func() { _, _ = reader.Stream("s", storetest.ObjectWAL).Read(ctx, stream.ReadRequest{}) }()
		time.Sleep(5 * time.Minute)
	}},
	{diagnosis.Finding{Bottleneck: diagnosis.GCVeto, Class: outcome.Unavailable}, nil, func(n *storetest.Node) { // a bucket that has lost its marker
		n.Stream("s", storetest.ObjectWAL).Add("a")
		check.OK(n.World, n.World.Set.Objects.Delete(n.World.Context(), "headwater.store"))
		time.Sleep(5 * time.Minute)
	}},
	{diagnosis.Finding{Bottleneck: diagnosis.ProviderUpkeep, Evidence: "one; two"}, nil, func(n *storetest.Node) {
		n.World.Set.Meta = storetest.WithInfo(n.World.Set.Meta, provider.Info{Identity: n.World.Set.Meta.Info().Identity, Check: func(context.Context) []*outcome.Error {
			return []*outcome.Error{outcome.New(outcome.Unavailable, "one"), outcome.New(outcome.Unavailable, "two")}
		}})
		check.OK(n.World, n.Close(n.World.Context()))
		n.Store = n.World.Open().Store
	}},
	{diagnosis.Finding{Bottleneck: diagnosis.RolledBack, Stream: "s", Weight: 2}, nil, func(n *storetest.Node) {
		s := n.Stream("s", stream.Config{})
		s.Add("a")
		heads := n.World.Records(storetest.HeadKeys)
		s.Add("b", "c")
		n.World.Put(heads...)
		traffic(n, "s", stream.Config{}, time.Minute)
	}},
	{diagnosis.Finding{Bottleneck: diagnosis.NotOwner}, nil, func(n *storetest.Node) {
		moved := n.World.On(n.World.Set)
		moved.Set.Meta = memory.New().Meta
		moved.Put(n.World.Records("")...)
		check.OK(n.World, moved.Open().Adopt(n.World.Context()))
		time.Sleep(time.Minute)
	}},
	{diagnosis.Finding{Bottleneck: diagnosis.HostPanic}, nil, func(n *storetest.Node) {
		_, _ = n.Collect(n.World.Context(), gc.PassOptions{OnProgress: func(gc.Report) { panic("host") }})
	}},
	{diagnosis.Finding{Bottleneck: diagnosis.WrongTime, Stream: "s"}, nil, func(n *storetest.Node) {
		s := n.Stream("s", stream.Config{Retention: stream.Retention{Age: time.Hour}})
		check.OK(n.World, check.ErrOf(s.Append(n.World.Context(), stream.Entry{Time: time.Now().AddDate(50, 0, 0)})))
	}},
	{diagnosis.Finding{Bottleneck: diagnosis.DeadSpace}, []storetest.Option{func(o *headwater.Options) { o.Materialize.Manual = true }}, func(n *storetest.Node) {
		n.Strand()
	}},
	{diagnosis.Finding{Bottleneck: diagnosis.EraseOverdue, Class: outcome.Held}, []storetest.Option{func(o *headwater.Options) { o.EraseWithin = time.Hour }}, func(n *storetest.Node) {
		n.World.Orphan(n.World.Objects()[0], 1)
		time.Sleep(61 * time.Minute)
	}},
	{diagnosis.Finding{Bottleneck: diagnosis.Unindexed, Stream: "s", Class: outcome.Damaged}, nil, func(n *storetest.Node) {
		s := n.Stream("s", storetest.Indexed)
		n.Always(storetest.Writing("x"), faults.Fault{Kind: faults.Fail, Class: outcome.Damaged})
		s.MustAppend(slices.Repeat([]stream.Entry{{Key: []byte("k")}}, 40_000)...)
		time.Sleep(500 * time.Millisecond)
	}},
	{diagnosis.Finding{Bottleneck: diagnosis.Hazard}, nil, func(n *storetest.Node) {
		check.OK(n.World, n.Roll(n.World.Context()))
		n.Once(storetest.Op(provider.LedgerCreate), faults.Fault{Kind: faults.LandLate})
		n.Stream("s", stream.Config{}).Add("a")
		time.Sleep(5 * time.Minute)
	}},
	{diagnosis.Finding{Bottleneck: diagnosis.Orphans}, nil, func(n *storetest.Node) {
		n.World.Orphan(n.World.Objects()[0], 1)
		time.Sleep(2 * time.Hour)
	}},
	{diagnosis.Finding{Bottleneck: diagnosis.Unopened, Class: outcome.Damaged}, nil, func(n *storetest.Node) { servertest.Kafka(n, kafka.Options{}).Spoil() }},
	{diagnosis.Finding{Bottleneck: diagnosis.ForeignEntry}, nil, func(n *storetest.Node) { servertest.Kafka(n, kafka.Options{}).Intrude() }},
	{diagnosis.Finding{Bottleneck: diagnosis.Unoffered, Stream: "own/a b"}, nil, func(n *storetest.Node) {
		n.Stream("own/a b", stream.Config{})
		servertest.Kafka(n, kafka.Options{OfferPrefixes: []string{"own/"}})
	}},
	{diagnosis.Finding{Bottleneck: diagnosis.OpenTransaction}, nil, func(n *storetest.Node) {
		servertest.Kafka(n, kafka.Options{}).Begin()
		time.Sleep(3 * time.Minute)
	}},
	{diagnosis.Finding{Bottleneck: diagnosis.Inactive, Operation: "kafka"}, nil, func(n *storetest.Node) { // a rival has taken its ID during an outage
		servertest.Kafka(n, kafka.Options{})
		n.Always(storetest.Op(provider.MetaCommit), faults.Fault{Kind: faults.Fail})
		servertest.Kafka(n.World.Open(storetest.Background), kafka.Options{})
		n.Inject(nil)
		time.Sleep(2 * time.Minute)
	}},
	{diagnosis.Finding{Bottleneck: diagnosis.Backlog, Stream: "pulsar/topics/a/b/t", Hold: "s"}, nil, func(n *storetest.Node) {
		const message = "\x00\x00\x00\x08" + "\x0a\x02p1\x10\x00\x18\x00" + "a" // the metadata's size, the metadata, and the payload
		servertest.AppendAsAdapter(n.Stream("pulsar/topics/a/b/t", stream.Config{}), message)
		check.OK(n.World, check.ErrOf(consume.Open(n.World.Context(), n.Stream("pulsar/topics/a/b/t", stream.Config{}).Stream, "s", consume.CursorOptions{})))
		servertest.Pulsar(n)
		time.Sleep(11 * time.Minute)
	}},
	{diagnosis.Finding{Bottleneck: diagnosis.Unsupported, Operation: "non_persistent_topics"}, nil, func(n *storetest.Node) {
		admin, _ := servertest.Pulsar(n)
		admin("PUT", "non-persistent/a/b/t")
	}},
	{diagnosis.Finding{Bottleneck: diagnosis.HotKey, Stream: "s", Hold: "c"}, nil, func(n *storetest.Node) {
		servertest.Consume(n.Stream("s", stream.Config{}), strings.Repeat("sssa", 100), consume.Options{MaxEntries: 20}, servertest.ByKey)
		time.Sleep(90500 * time.Millisecond)
	}},
	{diagnosis.Finding{Bottleneck: diagnosis.StuckWatermark, Stream: "s", Hold: "c"}, nil, func(n *storetest.Node) { // which makes its key hot too
		servertest.Consume(n.Stream("s", stream.Config{}), strings.Repeat("af", 100), consume.Options{MaxEntries: 20}, servertest.ByKey)
		time.Sleep(2 * time.Minute)
	}},
}

func TestDiagnoseRanksTheTrueCauseFirst(t *testing.T) {
	untried := outcome.All[diagnosis.Bottleneck]()
	for _, c := range bottleneckCases {
		untried = slices.DeleteFunc(untried, func(b diagnosis.Bottleneck) bool { return b == c.want.Bottleneck })
		t.Run(c.want.Bottleneck.String(), func(t *testing.T) {
			storetest.Run(t, func(w *storetest.World) {
				n := w.Open(append([]storetest.Option{storetest.Background}, c.options...)...)
				for _, config := range []stream.Config{{}, storetest.ObjectWAL} {
					s := n.Stream("bystander "+config.Profile.String(), config)
					for range 20 {
						s.Add("a")
					}
				}
				check.Equal(w, n.Diagnosis().Findings, []diagnosis.Finding{})
				c.inject(n)
				found := n.Diagnosis().Findings
				if len(found) == 0 {
					w.Fatal("there are no findings")
				}
				first, want := reflect.ValueOf(found[0]), reflect.ValueOf(c.want)
				for i := range want.NumField() {
					if !want.Field(i).IsZero() && !want.Field(i).Equal(first.Field(i)) {
						w.Fatalf("want %v first, got %+v", want.Field(i), found)
					}
				}
				check.True(w, found[0].Evidence != "")
				check.True(w, found[0].Advice != "")
			})
		})
	}
	check.Equal(t, untried, []diagnosis.Bottleneck{})
}

func TestAHealthyStoreHasNoFindingsAtAnyMoment(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open(storetest.Background)
		n.Delay(map[provider.Op]time.Duration{
			provider.MetaCommit: 3 * time.Millisecond, provider.LedgerAppend: 5 * time.Millisecond, provider.ObjectPut: 90 * time.Millisecond, provider.ObjectRead: 40 * time.Millisecond,
		})
		var wg sync.WaitGroup
		for i, profile := range storetest.Profiles {
			config := stream.Config{Profile: profile, Retention: stream.Retention{Age: time.Minute}, Compaction: stream.Compaction{Enabled: i%2 == 0}}
			wg.Go(func() { traffic(n, fmt.Sprint(i), config, 4*time.Minute/min(check.Stride, 3)) })
		}
		for i := range 300 / min(check.Stride, 3) {
			time.Sleep(time.Second + time.Duration(i*i)*time.Millisecond/2)
			if i == 50 {
				check.OK(w, n.Stream("1", stream.Config{}).Reconfigure(w.Context(), storetest.ObjectWAL))
			}
			report, err := n.Diagnose(w.Context())
			check.OK(w, err)
			check.Equal(w, report.Findings, []diagnosis.Finding{})
			check.Equal(w, report.Health, diagnosis.Healthy)
		}
		wg.Wait()
	})
}

func TestFindingsEndWithTheirCause(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open(storetest.Background, small)
		n.Always(storetest.Op(provider.ObjectPut), faults.Fault{Kind: faults.Fail})
		traffic(n, "s", stream.Config{}, 2*time.Minute)
		check.Equal(w, n.Diagnosis().Health, diagnosis.Degraded)
		n.Inject(nil)
		traffic(n, "s", stream.Config{}, 5*time.Minute)
		time.Sleep(2 * time.Minute)
		check.Equal(w, n.Diagnosis().Findings, []diagnosis.Finding{})

		s := n.Stream("s", stream.Config{})
		w.Open().Stream("s", stream.Config{}).Add("b")
		check.Refused(w, check.ErrOf(s.Append(w.Context(), storetest.Texts("c")...)), outcome.Fenced)
		check.OK(w, s.Reclaim(w.Context()))
		check.Equal(w, n.Diagnosis().Findings, []diagnosis.Finding{})

		for _, config := range []stream.Config{storetest.ObjectWAL, {Profile: stream.ObjectAsync, Compaction: storetest.Compacting.Compaction}} {
			lost := n.Stream(fmt.Sprint(config), config)
			w.Flip(w.NewObjects(func() { lost.Add("abc") })[0], 3)
			time.Sleep(3 * time.Minute)
			check.OK(w, check.ErrOf(lost.Trim(w.Context(), 1)))
			time.Sleep(2 * time.Minute)
			check.Equal(w, n.Diagnosis().Findings, []diagnosis.Finding{})
			time.Sleep(10 * time.Minute)
			check.Equal(w, w.Records(storetest.TaskKeys), nil)
		}
	})
}

func TestSizeAndAbsenceAreNotFindings(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		for i := range 3000 / check.Stride {
			s := n.Stream(fmt.Sprint(i), stream.Config{Retention: stream.Retention{Age: time.Minute}})
			check.OK(w, s.Hold(w.Context(), "cursor", s.Add("a").End))
		}
		time.Sleep(time.Hour)
		n.Delay(map[provider.Op]time.Duration{provider.MetaGet: 4 * time.Millisecond, provider.MetaScan: 4 * time.Millisecond})
		report, err := n.Diagnose(w.Within(10 * time.Second))
		check.OK(w, err)
		check.Equal(w, report.Findings, []diagnosis.Finding{})

		report, err = n.Diagnose(w.Within(time.Millisecond))
		check.Refused(w, err, outcome.Timeout)
		check.Equal(w, report.Findings, []diagnosis.Finding{})
		check.True(w, report.Incomplete != "")

		// Its materializer has not had a turn yet.
		check.Equal(w, w.Open(storetest.Background, func(o *headwater.Options) { o.Materialize.GenerationBytes = 1 }).Diagnosis().Findings, []diagnosis.Finding{})
	})
}

func TestManyStreamsDoNotBuryAFinding(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open(func(o *headwater.Options) { o.Append.MaxLagBytes = 1 })
		for i := range 200 {
			s := n.Stream(fmt.Sprint(i), stream.Config{})
			s.Add("a")
			_, _ = s.Append(w.Context(), storetest.Texts("b")...)
		}
		n.Retire()
		w.Orphan(w.Objects()[0], 1)
		_, _ = n.Collect(n.World.Context(), gc.PassOptions{DryRun: true})
		report := n.Diagnosis()
		check.Equal(w, len(report.Findings), 11)
		check.Equal(w, report.Findings[10].Bottleneck, diagnosis.Orphans)
		check.Equal(w, report.Omitted, 54)
	})
}

func TestTheHandlerServesReportsAndHealth(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open(func(o *headwater.Options) { o.Append.BufferBytes = 12345 })
		handler := n.Handler()
		get := func(method, path string, status int) (report diagnosis.Report) {
			w.Helper()
			response := httptest.NewRecorder()
			handler.ServeHTTP(response, httptest.NewRequest(method, path, nil))
			check.Equal(w, response.Code, status)
			if method == http.MethodGet {
				check.OK(w, json.Unmarshal(response.Body.Bytes(), &report))
			}
			return report
		}
		report := get(http.MethodGet, "/debug/headwater/", http.StatusOK)
		check.Equal(w, report, n.Diagnosis())
		check.True(w, slices.Contains(report.Limits, limit.Bytes("Append.BufferBytes", 12345)))
		check.True(w, strings.HasPrefix(report.Build.Go, "go1."))
		get(http.MethodPost, "/", http.StatusMethodNotAllowed)

		scans := n.Calls(provider.MetaScan)
		get(http.MethodGet, "/", http.StatusOK) // too soon for another survey
		time.Sleep(time.Minute)
		get(http.MethodGet, "/health", http.StatusOK)
		check.Equal(w, n.Calls(provider.MetaScan), scans)

		n.Always(storetest.Op(provider.LedgerAppend), faults.Fault{Kind: faults.Fail, Class: outcome.Stopped})
		traffic(n, "s", stream.Config{}, time.Second)
		check.Equal(w, get(http.MethodGet, "/x/health", http.StatusServiceUnavailable).Findings[0].Bottleneck, diagnosis.ProviderStopped)
		check.Equal(w, get(http.MethodGet, "/", http.StatusOK).Health, diagnosis.Down)

		closed := w.Open()
		closed.MustClose()
		handler = closed.Handler()
		get(http.MethodGet, "/health", http.StatusServiceUnavailable)
		check.Refused(w, check.ErrOf(closed.Diagnose(w.Context())), outcome.Closed)
	})
}

func TestEveryLimitInForceIsReported(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		var want, got []string
		for section := range reflect.TypeFor[headwater.Options]().Fields() {
			if section.Type.Kind() == reflect.Struct {
				for f := range section.Type.Fields() {
					if kind := f.Type.Kind(); kind == reflect.Int || kind == reflect.Int64 {
						want = append(want, section.Name+"."+f.Name)
					}
				}
			}
		}
		for _, limit := range w.Open().Diagnosis().Limits {
			check.True(w, limit.Value > 0)
			got = append(got, limit.Name)
		}
		check.Equal(w, slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want)))
	})
}
