package headwater_test

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/stream"
)

var seeds = flag.Uint64("seeds", 15, "how many seeds TestSeededRuns tries")

// dice is a seeded source that goroutines can share. The seed fixes the workload and
// the faults that are drawn, but not the order in which goroutines draw them.
type dice struct {
	mu  sync.Mutex
	rng *rand.Rand
}

func (d *dice) roll(n int) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.rng.IntN(n)
}

type attempted struct {
	stream, value string
	result        stream.Result
	err           error
}

// Three stores append, take streams from each other, read, trim, materialize, compact
// and collect, while calls fail, lose their replies and land late.
func TestSeededRuns(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			bubble(t, func(w *world) { seededRun(w, &dice{rng: rand.New(rand.NewPCG(seed, 0))}) })
		})
	}
}

func seededRun(w *world, d *dice) {
	var nodes []*node
	for range 3 {
		nodes = append(nodes, w.open(background, func(o *headwater.Options) {
			o.Append.LedgerBytes, o.Read.CacheBytes = 2000, 1
			o.Materialize.Interval, o.Materialize.SurveyInterval, o.Materialize.MergeAfter = time.Second, 3*time.Second, 5*time.Second
			o.Materialize.FallbackWindow = time.Second
		}))
	}
	var mu sync.Mutex
	var history []attempted
	seen := map[string]map[stream.Offset]string{}
	var wg sync.WaitGroup
	for _, profile := range profiles {
		name := profile.String()
		seen[name] = map[stream.Offset]string{}
		for i, n := range nodes {
			s := n.stream(name, stream.Config{Profile: profile, Compaction: compacting.Compaction})
			wg.Go(func() {
				for j := range 40 {
					time.Sleep(time.Duration(1+d.roll(800)) * time.Millisecond)
					ctx, cancel := context.WithTimeout(w.Context(), time.Duration(1+d.roll(400))*time.Millisecond)
					switch action := d.roll(20); {
					case action < 2:
						_ = s.Reclaim(ctx)
					case action < 3:
						if status, err := s.Status(ctx); err == nil {
							_, _ = s.Trim(ctx, status.End/3)
						}
					case action < 6:
						for e, err := range s.Entries(ctx, stream.Oldest) {
							if class := outcome.ClassOf(err); err == nil {
								mu.Lock()
								if old, ok := seen[name][e.Offset]; ok && old != string(e.Value) {
									w.Errorf("offset %d of %s read as %q and as %q", e.Offset, name, old, e.Value)
								}
								seen[name][e.Offset] = string(e.Value)
								mu.Unlock()
							} else if !class.Transient() && class != outcome.Trimmed {
								w.Error(err)
							}
						}
					default:
						a := attempted{stream: name, value: fmt.Sprint(i, ".", j)}
						a.result, a.err = s.Append(ctx, stream.Entry{Key: fmt.Append(nil, d.roll(5)), Value: []byte(a.value)})
						mu.Lock()
						history = append(history, a)
						mu.Unlock()
					}
					if cancel(); d.roll(10) == 0 {
						n.Land(w.Context())
					}
				}
			})
		}
	}
	for _, n := range nodes {
		n.Inject(func(faults.Call) faults.Fault {
			fault := faults.Fault{Delay: time.Duration(d.roll(3000)) * time.Microsecond}
			if roll := d.roll(60); roll < 4 {
				fault.Kind = []faults.Kind{faults.Fail, faults.LoseRequest, faults.LoseReply, faults.LandLate}[roll]
			} else if roll == 4 {
				fault.Delay *= 100
			}
			return fault
		})
	}
	wg.Wait()
	nodes[0].crash()
	nodes[1].Inject(nil)
	nodes[2].Inject(nil)

	// What the outcomes say the streams hold.
	told := map[string]map[stream.Offset]string{}
	for _, a := range history {
		if outcome.Of(a.err) == outcome.MayHaveCommitted {
			a.result, a.err = nodes[1].Settle(w.Context(), a.result.Attempt)
		}
		if told[a.stream] == nil {
			told[a.stream] = map[stream.Offset]string{}
		}
		if o := outcome.Of(a.err); o == outcome.MayHaveCommitted {
			w.Fatal(a.err)
		} else if o == outcome.KnownCommitted {
			equal(w, told[a.stream][a.result.Range.Start], "")
			told[a.stream][a.result.Range.Start] = a.value
		}
	}
	for _, n := range nodes {
		n.Land(w.Context())
	}
	time.Sleep(12 * time.Minute)
	for _, name := range slices.Sorted(maps.Keys(told)) {
		s := nodes[2].stream(name, stream.Config{})
		status, entries := s.status(), s.entries(stream.Committed)
		equal(w, []int{len(told[name]), len(entries)}, []int{int(status.End), int(status.End - status.Trim)})
		for _, e := range entries {
			equal(w, string(e.Value), told[name][e.Offset])
		}
		for offset, value := range seen[name] {
			equal(w, value, told[name][offset])
		}
		if status.Config.Profile != stream.LedgerOnly {
			equal(w, status.Checkpoint, status.End)
		}
		nodes[2].retire()
		sameEntries(w, s.entries(stream.Compacted), compacted(entries, 0))
		ok(w, s.Reclaim(w.Context()))
		s.add("it still works")
	}
	nodes[2].verify()
	ok(w, nodes[1].Close(w.Context()))
	ok(w, nodes[2].Close(w.Context()))
	w.drainsToEmpty()
}
