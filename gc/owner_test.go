package gc_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/stream"
)

// dumped returns providers with a copy of the metadata, in a place of its own, on the same storage.
func dumped(w *storetest.World) provider.Set {
	copied := w.Set
	copied.Meta = memory.New().Meta
	w.On(copied).Restore(w.Records(""))
	return copied
}

// cloned is dumped for a copy that has the original's identity too.
func cloned(w *storetest.World) provider.Set {
	clone := dumped(w)
	clone.Meta = storetest.WithInfo(clone.Meta, w.Set.Meta.Info())
	return clone
}

// claims counts the owners' claims, among the objects and among the ledgers.
func claims(w *storetest.World) int {
	objects, _, err := w.Set.Objects.List(w.Context(), "headwater.owner/", "", 1<<30)
	check.OK(w, err)
	ledgers := check.Must(w.Set.Ledgers.List(w.Context(), 0, 1<<30))(w)
	return len(objects) + len(ledgers) - len(w.Ledgers())
}

// fill gives the store one live object and one live ledger.
func fill(n *storetest.Node, name string) {
	n.Stream(name+" in an object", storetest.ObjectWAL).MustAppend(stream.Entry{})
	n.Stream(name+" in a ledger", storetest.LedgerOnly).MustAppend(stream.Entry{})
	check.OK(n.World, n.Roll(n.World.Context()))
}

// purge deletes every stream, and collects.
func purge(n *storetest.Node) (gc.Report, error) {
	n.DeleteStreams()
	time.Sleep(time.Minute) // the leases in a copy run out
	return n.CollectNow()
}

// deletesNothing checks that n, with all its streams deleted, is refused with a class and takes no root from w's storage.
func deletesNothing(n *storetest.Node, w *storetest.World, class outcome.Class) {
	n.World.Helper()
	before := roots(w)
	report, err := purge(n)
	check.Class(n.World, err, class, "the pass")
	after := roots(w)
	check.Equal(n.World, after, before, "the roots in storage")
	check.True(n.World, report.Kept[outcome.VetoNotOwner] > 0, "whether the report says why")
}

// deletesAll checks that n is the owner, and deletes both kinds of root.
func deletesAll(n *storetest.Node) {
	n.World.Helper()
	fill(n, "more")
	report, err := purge(n)
	check.OK(n.World, err)
	check.True(n.World, report.Deleted >= 2, "whether an object and a ledger went")
	check.Equal(n.World, n.Findings(diagnosis.NotOwner), []diagnosis.Finding{}, "findings")
}

func TestACopyDeletesNothingUntilItAdopts(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		original := w.Open()
		fill(original, "old")
		copied := dumped(w)
		fill(original, "new") // orphans, to the copy

		drill := w.On(copied).Open(deleteOrphans)
		probe := httptest.NewRecorder()
		drill.Handler().ServeHTTP(probe, httptest.NewRequest("GET", "/health", nil))
		check.True(w, strings.Contains(probe.Body.String(), `"bottleneck":"not_owner"`), "whether the probe says so from the start")
		fill(drill, "its own") // a store that has moved goes on working
		deletesNothing(drill, w, outcome.NotOwner)
		found := drill.Findings(diagnosis.NotOwner)
		check.Equal(w, len(found), 2, "findings, one for each kind of storage")
		check.Equal(w, found[0].Severity, diagnosis.Critical, "severity")
		for x, err := range drill.ExplainAll(w.Context()) {
			check.OK(w, err)
			check.Equal(w, x.Reasons[0].Veto, outcome.VetoNotOwner, "the first reason to keep "+x.Root)
		}
		dry, err := drill.Collect(w.Context(), gc.PassOptions{DryRun: true, NoGrace: true})
		check.Class(w, err, outcome.NotOwner, "a dry run")
		check.Equal(w, dry.Deleted+dry.Inventory.OrphansDeleted, 0, "what it would delete")
		check.Equal(w, original.Findings(diagnosis.NotOwner), []diagnosis.Finding{}, "the original's findings")

		check.OK(w, drill.Adopt(w.Context()))
		fill(original, "late")
		deletesNothing(original, w, outcome.NotOwner)
		check.Equal(w, len(original.Findings(diagnosis.NotOwner)), 2, "the former owner's findings")
		deletesAll(drill)

		check.OK(w, original.Adopt(w.Context())) // and back again
		fill(drill, "late")
		deletesNothing(drill, w, outcome.NotOwner)
		deletesAll(original)
	})
}

func TestAFormerOwnerStopsInTheMiddleOfAPass(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		original := w.Open()
		s := original.Stream("s", storetest.ObjectWAL)
		for range 200 {
			s.MustAppend(stream.Entry{})
		}
		moved := w.On(dumped(w)).Open()
		check.OK(w, s.Delete(w.Context()))
		adopt := sync.OnceFunc(func() { check.OK(w, moved.Adopt(w.Context())) })
		original.Inject(func(c faults.Call) (f faults.Fault) {
			if c.Op == provider.ObjectDelete {
				adopt()
				f.Delay = time.Second
			}
			return f
		})
		time.Sleep(time.Second)
		report, err := original.CollectNow()
		check.Class(w, err, outcome.NotOwner, "the pass")
		check.True(w, report.Deleted <= 16, "the deletes, which were under way")
	})
}

func TestACopyOfBothMetadataAndBucketLeavesSharedLedgersAlone(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		original := w.Open()
		fill(original, "s")
		copied := dumped(w)
		copied.Objects = memory.New().Objects
		objects, _, err := w.Set.Objects.List(w.Context(), "", "", 100)
		check.OK(w, err)
		for _, o := range objects {
			data := make([]byte, o.Size)
			check.OK(w, w.Set.Objects.Read(w.Context(), o.Key, 0, data))
			check.OK(w, copied.Objects.Put(w.Context(), o.Key, provider.Body(data)))
		}
		drill := w.On(copied).Open()
		deletesNothing(drill, w, outcome.NotOwner)

		check.OK(w, drill.Adopt(w.Context()))
		found := original.Findings(diagnosis.NotOwner)
		check.Equal(w, len(found), 1)
		check.Equal(w, found[0].Operation, "ledger.delete")
	})
}

func TestACloneOrAnOldSnapshotSoonLosesItsClaim(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		original := w.Open(storetest.Background)
		fill(original, "s")
		clone, snapshot := cloned(w), w.Records("")
		time.Sleep(3 * catalog.RenewClaimEvery)
		deletesNothing(w.On(clone).Open(), w, outcome.NotOwner)

		time.Sleep(24 * time.Hour)
		check.Equal(w, claims(w), 4, "claims after a day, two in each storage")
		check.Equal(w, original.Findings(diagnosis.NotOwner), []diagnosis.Finding{}, "the original's findings")

		original.MustClose()
		w.Restore(snapshot)
		deletesNothing(w.Open(), w, outcome.NotOwner)
	})
}

func TestOfTwoLiveClonesOneStops(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		w.Open().MustClose()
		clone := cloned(w)
		twins := []*storetest.Node{w.Open(storetest.Background), w.On(clone).Open(storetest.Background)}
		time.Sleep(time.Hour)
		var lost []string
		for _, twin := range twins {
			for _, f := range twin.Findings(diagnosis.NotOwner) {
				lost = append(lost, f.Operation)
			}
		}
		slices.Sort(lost)
		check.Equal(w, lost, []string{"ledger.delete", "object.delete"}, "what one or the other may not do")
	})
}

func TestABusyCloneNeverDisplacesARunningOwner(t *testing.T) {
	for phase := 10 * time.Second; phase < catalog.RenewClaimEvery; phase += check.Stride * time.Minute {
		storetest.Run(t, func(w *storetest.World) {
			original := w.Open(storetest.Background)
			time.Sleep(10*time.Minute + phase)
			clone := w.On(cloned(w)).Open(storetest.Background)
			check.OK(w, original.Stream("s", stream.Config{}).Delete(w.Context())) // which shifts its passes
			for range 120 {
				s := clone.Stream("s", storetest.ObjectWAL)
				s.MustAppend(stream.Entry{})
				check.OK(w, s.Delete(w.Context()))
				time.Sleep(10 * time.Second)
			}
			check.Equal(w, original.Findings(diagnosis.NotOwner), []diagnosis.Finding{}, fmt.Sprint("the original's findings at phase ", phase))
			check.Equal(w, len(clone.Findings(diagnosis.NotOwner)), 2, "the clone's findings")
		})
	}
}

func TestCollectorsWhoseClocksDifferDoNotRenewInTurn(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		right, wrong := w.Open(), w.OpenSkewed(24*time.Hour)
		standby := w.Records("")
		for range 3 {
			wrong.MustCollect()
			right.MustCollect()
		}
		w.Restore(standby)
		deletesAll(right)
	})
}

func TestAFailoverThatLosesARenewalNeedsNoAdoption(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		standby := w.Records("")
		time.Sleep(catalog.RenewClaimEvery)
		_, err := n.CollectNow()
		check.OK(w, err)
		check.False(w, slices.EqualFunc(standby, w.Records(""), func(a, b provider.KV) bool { return string(a.Value) == string(b.Value) }), "whether the pass renewed")
		w.Restore(standby)
		deletesAll(n)
	})
}

// unbind leaves a store as the first release would have.
func unbind(w *storetest.World) {
	check.OK(w, w.Set.Meta.Sweep(w.Context(), "B", "C"))
	objects, _, err := w.Set.Objects.List(w.Context(), "headwater.owner/", "", 100)
	check.OK(w, err)
	for _, o := range objects {
		check.OK(w, w.Set.Objects.Delete(w.Context(), o.Key))
	}
	ledgers, err := w.Set.Ledgers.List(w.Context(), 0, 100)
	check.OK(w, err)
	for _, l := range ledgers {
		if catalog.IsClaim(l.ID) {
			check.OK(w, w.Set.Ledgers.Delete(w.Context(), l.ID))
		}
	}
}

func TestAnExistingStoreIsBoundByItsFirstOpen(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		fill(n, "s")
		n.MustClose()
		unbind(w)
		olderDump := dumped(w)
		n = w.Open()
		deletesNothing(w.On(olderDump).Open(), w, outcome.NotOwner)
		deletesAll(n)
	})
}

func TestAProviderMayGainAnIdentity(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		plain := w.Set
		plain.Meta = storetest.WithInfo(w.Set.Meta, provider.Info{Name: "memory"})
		w.On(plain).Open().MustClose()
		time.Sleep(2 * time.Hour)
		n := w.Open()
		deletesAll(n)
		fill(n, "s")
		deletesNothing(w.On(dumped(w)).Open(), w, outcome.NotOwner)
	})
}

// Each call of binding, renewing and adopting gets each fault in turn, and then a crash or not.
func TestNoFaultCostsTheOwnerItsClaimOrLeavesTwoOwners(t *testing.T) {
	for _, kind := range []faults.Kind{faults.Fail, faults.LoseReply, faults.LandLate} {
		for _, crash := range []bool{false, true} {
			for at, reached := int64(1), true; reached && !t.Failed(); at += check.Stride {
				storetest.Run(t, func(w *storetest.World) {
					defer func() {
						if w.Failed() {
							w.Logf("fault %d at call %d, crash %v", kind, at, crash)
						}
					}()
					var calls atomic.Int64
					var processes []*storetest.Node
					suffer := func(providers provider.Set, do func(*storetest.Node)) {
						n := w.On(providers).Open()
						var hit atomic.Bool
						n.Inject(func(faults.Call) (f faults.Fault) {
							if calls.Add(1) == at {
								hit.Store(true)
								f.Kind = kind
							} else if crash && hit.Load() {
								f.Kind = faults.Fail
							}
							return f
						})
						do(n)
						n.Crash()
						processes = append(processes, n)
					}
					pass := func(n *storetest.Node) { _, _ = n.Collect(w.Context(), gc.PassOptions{}) }
					suffer(w.Set, func(n *storetest.Node) { unbind(w); pass(n) })
					time.Sleep(2 * time.Hour)
					suffer(w.Set, pass)
					owner := w.Open()
					deletesAll(owner)

					moved := dumped(w)
					var err error
					suffer(moved, func(n *storetest.Node) { err = n.Adopt(w.Context()) })
					adopter := w.On(moved).Open()
					if err != nil {
						check.OK(w, adopter.Adopt(w.Context()))
					}
					for _, n := range processes {
						n.Land(w.Context())
					}
					check.Equal(w, len(owner.Findings(diagnosis.NotOwner)), 2, "the former owner's findings")
					deletesAll(adopter)
					reached = calls.Load() >= at
				})
			}
		}
	}
}

func TestProcessesOnOneMetadataNeverTakeEachOtherForRivals(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		var wg sync.WaitGroup
		for i := range 4 {
			n := w.Open()
			n.Inject(func(c faults.Call) faults.Fault {
				return faults.Fault{Delay: time.Duration((int(c.Op)*7+i*13)%11) * time.Millisecond}
			})
			wg.Go(func() {
				for range 30 {
					time.Sleep(time.Until(time.Now().Truncate(6 * time.Minute).Add(6 * time.Minute)))
					if _, err := n.Collect(w.Context(), gc.PassOptions{}); err != nil {
						w.Error(err)
					}
				}
			})
		}
		unbind(w)
		wg.Wait()
	})
}

func TestFullStorageIsStillEmptied(t *testing.T) {
	for _, bound := range []bool{true, false} {
		storetest.Run(t, func(w *storetest.World) {
			n := w.Open()
			fill(n, "s")
			n.MustClose()
			time.Sleep(2 * time.Hour)
			if !bound {
				unbind(w)
			}
			full := faults.Wrap(w.Set)
			full.Inject(func(c faults.Call) (f faults.Fault) {
				if c.Op == provider.ObjectPut || c.Op == provider.LedgerCreate {
					f = faults.Fault{Kind: faults.Fail, Class: outcome.NoSpace}
				}
				return f
			})
			report, err := purge(w.On(full.Set).Open())
			check.OK(w, err)
			check.Equal(w, report.Deleted, 2, fmt.Sprint("roots deleted, when bound is ", bound))
		})
	}
}

func TestADirectoryOwnsItsBucketWhereverItIsMoved(t *testing.T) {
	for _, bucket := range []provider.Objects{nil, memory.New().Objects} {
		t.Run(fmt.Sprint("with a bucket ", bucket != nil), func(t *testing.T) {
			dir := t.TempDir()
			// collects rewrites one entry, and reports which of its first two homes GC then deleted.
			collects := func(name string) (kinds []string, err error) {
				n := storetest.OpenDir(t, filepath.Join(dir, name), func(o *headwater.Options) { o.Objects = bucket })
				defer n.MustClose()
				s := n.Stream("s", stream.Config{})
				s.MustAppend(stream.Entry{})
				n.Retire()
				check.OK(t, s.Delete(t.Context()))
				check.OK(t, n.Roll(t.Context()))
				_, err = n.Collect(t.Context(), gc.PassOptions{NoGrace: true, OnItem: func(item gc.Item) {
					if item.Deleted {
						kinds = append(kinds, item.Root[:6])
					}
				}})
				return slices.Compact(slices.Sorted(slices.Values(kinds))), err
			}
			both := []string{"ledger", "object"}
			_, err := collects("first")
			check.OK(t, err)
			check.OK(t, os.CopyFS(filepath.Join(dir, "copy"), os.DirFS(filepath.Join(dir, "first"))))
			check.OK(t, os.Rename(filepath.Join(dir, "first"), filepath.Join(dir, "moved")))

			kinds, err := collects("moved")
			check.OK(t, err)
			check.Equal(t, kinds, both, "what the moved one deleted")
			kinds, err = collects("copy")
			if bucket == nil {
				check.OK(t, err)
				check.Equal(t, kinds, both, "what the copy deleted")
			} else {
				check.Class(t, err, outcome.NotOwner, "the copy's pass")
				check.Equal(t, kinds, []string{"ledger"}, "what the copy deleted")
			}
		})
	}
}

func TestAfterARollbackNoProcessDeletesUntilItIsAccepted(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		writer := w.Open()
		s := writer.Stream("s", storetest.ObjectWAL)
		s.MustAppend(stream.Entry{})
		standby := w.Records("")
		s.MustAppend(stream.Entry{}, stream.Entry{}) // into a root that the standby has as reserved, with no ref
		w.Restore(standby)
		_, err := s.Append(w.Context(), stream.Entry{})
		check.Class(w, err, outcome.RolledBack, "the next append")
		check.Class(w, writer.Adopt(w.Context()), outcome.RolledBack, "adopting in the process that saw it")
		writer.MustClose()

		restarted := w.Open()
		deletesNothing(restarted, w, outcome.RolledBack)
		found := restarted.Findings(diagnosis.RolledBack)
		check.Equal(w, len(found), 1, "findings")
		check.Equal(w, found[0].Stream, "s", "the stream named")
		check.True(w, strings.Contains(found[0].Evidence, "[1, 3)"), "whether it names the range: "+found[0].Evidence)

		check.OK(w, restarted.Adopt(w.Context()))
		check.Equal(w, restarted.Findings(diagnosis.RolledBack), []diagnosis.Finding{}, "findings after adopting")
		deletesAll(restarted)
	})
}

func TestACollectorThatSeesALayoutGoBackStops(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		writer, collector := w.Open(), w.Open()
		s := writer.Stream("s", stream.Config{})
		s.MustAppend(stream.Entry{})
		standby := w.Records("")
		writer.Retire()
		writer.MustClose()
		_, err := collector.Collect(w.Context(), gc.PassOptions{DryRun: true})
		check.OK(w, err)
		w.Restore(standby)
		before := roots(w)
		time.Sleep(time.Minute)
		for range 2 {
			_, err = collector.CollectNow()
			check.Class(w, err, outcome.RolledBack, "the pass")
		}
		after := roots(w)
		check.Equal(w, after, before, "the roots in storage")
		check.Equal(w, len(collector.Findings(diagnosis.RolledBack)), 1, "findings")
	})
}

// cancelsAtList has its caller give up during a listing.
type cancelsAtList struct {
	provider.Objects
	cancel context.CancelFunc
}

func (o cancelsAtList) List(ctx context.Context, prefix, token string, limit int) ([]provider.Object, string, error) {
	o.cancel()
	return o.Objects.List(ctx, prefix, token, limit)
}

func TestAStartThatIsCancelledWarnsOfNoRefusal(t *testing.T) {
	var logged strings.Builder
	recorder := check.Must(metrics.New(metrics.Sinks{Logger: slog.New(slog.NewTextHandler(&logged, nil))}, metrics.Options{}))(t)
	defer func() { _ = recorder.Close() }()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	set := memory.New()
	check.Must(catalog.Open(ctx, set))(t)
	set.Objects = cancelsAtList{set.Objects, cancel}
	e := check.Must(gc.New(ctx, set, gc.Options{Manual: true, Recorder: recorder}))(t)
	check.OK(t, e.Close(t.Context()))
	check.True(t, ctx.Err() != nil, "the start was cancelled")
	check.Equal(t, logged.String(), "")
}
