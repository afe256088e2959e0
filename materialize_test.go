package headwater_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/stream"
)

func blockers(report materialize.Report) (found []outcome.Blocker) {
	for _, b := range report.Blocked {
		found = append(found, b.Blocker)
	}
	return found
}

func TestOneWorkloadReadsTheSameUnderEveryProfile(t *testing.T) {
	for _, profile := range profiles {
		t.Run(profile.String(), func(t *testing.T) {
			bubble(t, func(w *world) {
				rng := rand.New(rand.NewPCG(3, 4))
				n := w.open(func(o *headwater.Options) { o.Materialize.GenerationBytes = 1 << 20 })
				config := stream.Config{Profile: profile, Compaction: stream.Compaction{Enabled: true}}
				want := map[string][]stream.Entry{}
				reader := w.open(func(o *headwater.Options) { o.Read.CacheBytes = 1 })
				check := func() {
					for name, entries := range want {
						sameEntries(w, reader.stream(name, config).entries(stream.Committed), entries)
					}
				}
				for round := range 4 {
					for range 70 {
						name, batch := fmt.Sprint("s", rng.IntN(2)*rng.IntN(3)), randomBatch(rng)
						res, err := n.stream(name, config).Append(w.Context(), batch...)
						ok(w, err)
						want[name] = append(want[name], placed(batch, res.Range.Start)...)
					}
					check()
					w.wipe(pageKeys)
					check()
					// Before each write of the pass: every state that a reader can meet.
					n.Inject(func(c faults.Call) faults.Fault {
						if writing(layoutKeys)(c) || c.Op == provider.MetaSweep {
							check()
						}
						return faults.Fault{}
					})
					if n.materialize(); round%2 == 1 {
						n.retire()
						n.collect()
					}
					n.Inject(nil)
					check()
					for name, entries := range want {
						sameEntries(w, reader.stream(name, config).entries(stream.Compacted), compacted(entries, 0))
					}
					n.verify()
				}
				if left := len(w.records(commitKeys)) + len(w.records(pageKeys)); (left == 0) == (profile == stream.LedgerOnly) {
					w.Fatalf("%d commits and pages are left", left)
				}
				if generations := len(w.records(generationKeys)); generations > 30 {
					w.Fatalf("%d generations are left of 280 appends", generations)
				}
			})
		})
	}
}

// A pass is struck at each of its provider calls in turn. It either goes on with
// that one fault, or its process dies there.
func TestAFaultAtEachStepOfATask(t *testing.T) {
	for _, kind := range []faults.Kind{faults.Fail, faults.LoseReply, faults.LandLate, faults.Corrupt} {
		for _, dies := range []bool{false, true} {
			for at, struck := int64(1), true; struck; at++ {
				bubble(t, func(w *world) {
					writer := w.open()
					s := writer.stream("s", objectWAL)
					s.add("a", "b")
					s.add("c")
					ok(w, writer.Close(w.Context()))

					worker := w.open()
					var calls atomic.Int64
					worker.Inject(func(faults.Call) faults.Fault {
						if n := calls.Add(1); n == at {
							return faults.Fault{Kind: kind}
						} else if n > at && dies {
							return faults.Fault{Kind: faults.Fail, Class: outcome.Stopped}
						}
						return faults.Fault{}
					})
					_, _ = worker.Materialize(w.Context(), materialize.PassOptions{NoGrace: true})
					struck = calls.Load() >= at
					worker.crash()

					heir := w.open(background)
					s = heir.stream("s", objectWAL)
					s.holds("a", "b", "c")
					time.Sleep(15 * time.Minute)
					worker.Land(w.Context())
					time.Sleep(2 * time.Minute)
					s.holds("a", "b", "c")
					heir.verify()
					equal(w, []any{kind, dies, at, len(w.records(generationKeys)), len(w.records(taskKeys)), s.status().Checkpoint},
						[]any{kind, dies, at, 1, 0, stream.Offset(3)})
					ok(w, heir.Close(w.Context()))
					// A PUT that lands a quarter of an hour late has outlived its record.
					w.drainsToEmpty(func(o *headwater.Options) { o.GC.DeleteOrphans = kind == faults.LandLate })
				})
			}
		}
	}
}

func TestAVerifiedOutputIsPublishedByWhoeverTakesOver(t *testing.T) {
	bubble(t, func(w *world) {
		worker, heir := w.open(), w.open()
		worker.stream("s", stream.Config{}).add("a")
		paused, resume := worker.pauseAt(writing(generationKeys))
		go func() { _, _ = worker.Materialize(w.Context(), materialize.PassOptions{}) }()
		<-paused
		equal(w, blockers(heir.materialize()), []outcome.Blocker{outcome.BlockedByTask})
		time.Sleep(time.Minute)
		equal(w, heir.materialize().Generations, 1)
		equal(w, heir.calls(provider.ObjectPut), 0)
		resume()
		time.Sleep(time.Minute)
		equal(w, []int{len(w.records(generationKeys)), len(w.records(taskKeys))}, []int{1, 0})
	})
}

func TestTwoWorkersRacingPublishOnce(t *testing.T) {
	for name, at := range map[string]func(faults.Call) bool{"plan": writing(taskKeys), "put": op(provider.ObjectPut), "publish": writing(generationKeys)} {
		for work, prepare := range map[string]func(n *node, s *handle){
			"build": func(_ *node, s *handle) { s.add("a", "b") },
			"compact": func(n *node, s *handle) {
				s.add("a", "b")
				n.retire()
				ok(s.w, s.Reconfigure(s.w.Context(), stream.Config{Compaction: stream.Compaction{Enabled: true}}))
			},
			"merge": func(_ *node, s *handle) {
				ok(s.w, s.Reconfigure(s.w.Context(), stream.Config{Profile: stream.LedgerSyncObject}))
				s.add("a")
				s.add("b")
			},
		} {
			t.Run(work+"/"+name, func(t *testing.T) {
				bubble(t, func(w *world) {
					slow, fast := w.open(), w.open()
					s := fast.stream("s", stream.Config{})
					prepare(fast, s)
					before := len(w.records(refKeys))
					raced := slow.before(at, func() {
						w.wipe(taskKeys) // as if each had planned before seeing the other's task
						equal(w, fast.materialize().Generations, 1)
					})
					equal(w, slow.materialize().Generations, 0)
					equal(w, []any{raced.Load(), len(w.records(refKeys)) - before}, []any{true, 1})
					s.holds("a", "b")
				})
			})
		}
	}
}

func TestAnOutputThatReadsBackWrongIsNeverPublished(t *testing.T) {
	bubble(t, func(w *world) {
		n := w.open()
		s := n.stream("s", stream.Config{})
		s.add("a")
		n.always(op(provider.ObjectPut), faults.Fault{Kind: faults.Corrupt})
		refused(w, second(n.Materialize(w.Context(), materialize.PassOptions{NoGrace: true})), outcome.Unavailable)
		equal(w, []any{len(w.records(generationKeys)), s.status().Checkpoint}, []any{0, stream.Offset(0)})
		n.Inject(nil)
		equal(w, n.retire().Generations, 1)
	})
}

func TestADamagedGenerationIsQuarantinedServedFromItsFallbackAndRebuilt(t *testing.T) {
	for name, harm := range map[string]func(w *world, key string){
		"flipped": func(w *world, key string) { w.flip(key, 3) },
		"missing": func(w *world, key string) { ok(w, w.set.Objects.Delete(w.Context(), key)) },
	} {
		for _, merged := range []bool{false, true} {
			t.Run(fmt.Sprint(name, " merged=", merged), func(t *testing.T) {
				bubble(t, func(w *world) {
					n := w.open()
					s := n.stream("s", stream.Config{})
					if merged { // its fallback is then the smaller generations, and not commits
						ok(w, s.Reconfigure(w.Context(), stream.Config{Profile: stream.LedgerSyncObject}))
					}
					s.add("a")
					s.add("b")
					time.Sleep(time.Minute)
					var report materialize.Report
					object := w.newObjects(func() { report = n.materialize() })[0]
					equal(w, blockers(report), []outcome.Blocker{outcome.BlockedByWindow})
					harm(w, object)

					reader := w.open()
					reader.stream("s", stream.Config{}).holds("a", "b")
					equal(w, reader.calls(provider.MetaCommit), 1)
					reader.always(func(c faults.Call) bool { return c.Key == object }, faults.Fault{Delay: time.Hour}) // it is now tried last
					start := time.Now()
					reader.stream("s", stream.Config{}).holds("a", "b")
					equal(w, time.Since(start), 0)

					// While it cannot be rebuilt, its sources stay, however long that is.
					time.Sleep(time.Hour)
					n.always(op(provider.ObjectPut), faults.Fault{Kind: faults.Fail})
					report, err := n.Materialize(w.Context(), materialize.PassOptions{NoGrace: true})
					equal(w, []any{outcome.ClassOf(err), blockers(report)}, []any{outcome.Unavailable, []outcome.Blocker{outcome.BlockedByQuarantine}})
					n.Inject(nil)
					n.collect()
					w.open().stream("s", stream.Config{}).holds("a", "b")

					equal(w, n.retire().Generations, 1)
					n.collect()
					equal(w, []any{len(w.records(generationKeys)), len(w.objects()), slices.Contains(w.objects(), object)}, []any{1, 1, false})
					w.open().stream("s", stream.Config{}).holds("a", "b")
					n.verify()
				})
			})
		}
	}
}

func TestQuarantineWithoutAFallbackIsLiftedOnceSound(t *testing.T) {
	for name, lift := range map[string]func(n *node){"verify": (*node).verify, "materialize": func(n *node) { n.materialize() }} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(w *world) {
				n := w.open()
				s := n.stream("s", stream.Config{})
				s.add("a")
				n.retire()
				healthy, object := w.records(generationKeys), w.objects()[0]
				w.flip(object, 3)
				refused(w, second(s.Read(w.Context(), stream.ReadRequest{})), outcome.Damaged)
				equal(w, blockers(n.retire()), []outcome.Blocker{outcome.BlockedByNoFallback})
				n.collect()
				w.flip(object, 3)
				s.holds("a")
				lift(n)
				equal(w, w.records(generationKeys), healthy)
			})
		})
	}
}

func TestOneDamagedStreamHoldsUpNoOther(t *testing.T) {
	bubble(t, func(w *world) {
		n := w.open()
		bad, good := n.stream("bad", objectWAL), n.stream("good", objectWAL)
		w.flip(w.newObjects(func() { bad.add("a") })[0], 3)
		good.add("b")
		report, err := n.Materialize(w.Context(), materialize.PassOptions{})
		equal(w, []any{refused(w, err, outcome.Damaged).Stream, report.Generations, good.status().Materialized}, []any{"bad", int64(1), stream.Offset(1)})
		ok(w, second(bad.Trim(w.Context(), 1)))
		bad.add("c")
		n.retire()
		equal(w, []any{bad.status().Checkpoint, len(w.records(taskKeys))}, []any{stream.Offset(2), 0})
		ok(w, second(n.Verify(w.Context(), read.VerifyOptions{})))
	})
}

func TestSlowStreamsShareReadsAndOutputs(t *testing.T) {
	bubble(t, func(w *world) {
		const streams = 1500
		n := w.open()
		done := make(chan error)
		for i := range streams {
			s := n.stream(fmt.Sprint(i), objectWAL)
			go func() {
				_, err := s.Append(w.Context(), texts("a")...)
				if err == nil {
					_, err = s.Append(w.Context(), texts("b")...)
				}
				done <- err
			}()
		}
		for range streams {
			ok(w, <-done)
		}
		sources, worker := int64(len(w.objects())), w.open()
		reads := worker.calls(provider.ObjectRead)
		equal(w, worker.retire().Generations, streams)
		equal(w, []int64{worker.calls(provider.ObjectPut), worker.calls(provider.ObjectRead) - reads}, []int64{2, sources + 2})
		worker.stream("77", objectWAL).holds("a", "b")
	})
}

func TestTheBackgroundKeepsUpAndMetadataGrowsWithObjects(t *testing.T) {
	eachWAL(t, func(w *world, config stream.Config) {
		unopened := w.open()
		unopened.stream("nobody has it open", config).add("a")
		ok(w, unopened.Close(w.Context()))

		n := w.open(background)
		s := n.stream("s", config)
		for i := range 1500 {
			s.add(fmt.Sprint(i))
			time.Sleep(5 * time.Second)
		}
		time.Sleep(2 * time.Hour)
		equal(w, []stream.Offset{s.status().Checkpoint, n.stream("nobody has it open", config).status().Checkpoint}, []stream.Offset{1500, 1})
		// The object WAL keeps up to 15 roots reserved.
		if records, objects := len(w.records("")), len(w.objects()); records > 36 || objects > 4 {
			w.Fatalf("1,500 appends left %d records and %d objects", records, objects)
		}
		equal(w, len(s.entries(stream.Committed)), 1500)
	})
}

func TestStagingSpillsAndCleansUp(t *testing.T) {
	dir := t.TempDir()
	bubble(t, func(w *world) {
		meters := newMeters()
		n := w.open(meters.option, func(o *headwater.Options) { o.Materialize.StagingBytes, o.Materialize.SpillDir = 1<<20, dir })
		s := n.stream("s", objectWAL)
		var want []string
		for i := range 10 {
			want = append(want, string(noise(byte(i), 500_000)))
			s.add(want[i])
		}
		n.retire()
		s.holds(want...)
		left, err := os.ReadDir(dir)
		ok(w, err)
		if spilled := meters.read(w, "materialize.staging.spill"); spilled < 8<<20 || len(left) > 0 {
			w.Fatalf("%v bytes were spilled, and %d files are left", spilled, len(left))
		}
	})
}

func TestOnlyCompressibleBlocksAreCompressed(t *testing.T) {
	bubble(t, func(w *world) {
		n := w.open()
		for name, c := range map[string]struct {
			value    []byte
			min, max int64
		}{"text": {slices.Repeat([]byte("abcd"), 256), 0, 20_000}, "noise": {nil, 1 << 20, 1<<20 + 5000}} {
			batch := make([]stream.Entry, 1024)
			for i, value := range slices.Collect(slices.Chunk(noise(1, 1<<20), 1024)) {
				if batch[i].Value = c.value; c.value == nil {
					batch[i].Value = value
				}
			}
			ok(w, second(n.stream(name, stream.Config{}).Append(w.Context(), batch...)))
			stat, err := w.set.Objects.Stat(w.Context(), w.newObjects(func() { n.materialize() })[0])
			if err != nil || stat.Size < c.min || stat.Size > c.max {
				w.Fatalf("1 MiB of %s takes %d bytes, %v", name, stat.Size, err)
			}
		}
	})
}

// The worst case: single entries that do not compress, on a stream slow enough to be merged.
func TestAStreamsLifeWritesUnderFourTimesItsPayload(t *testing.T) {
	eachWAL(t, func(w *world, config stream.Config) {
		const appends = 4000
		n := w.open(background)
		s := n.stream("s", config)
		for _, entry := range kibibytes(1, appends) {
			ok(w, second(s.Append(w.Context(), entry)))
			time.Sleep(100 * time.Millisecond)
		}
		time.Sleep(time.Minute)
		n.retire()
		equal(w, len(w.records(generationKeys)), 1)
		ok(w, s.Delete(w.Context()))
		n.collect()
		var written int64
		for _, write := range []provider.Op{provider.LedgerAppend, provider.ObjectPut, provider.MetaCommit} {
			_, bytes := n.Count(write)
			written += bytes
		}
		if w.Logf("%.2f times", float64(written)/(appends<<10)); written > 4*appends<<10 {
			w.Fail()
		}
	})
}
