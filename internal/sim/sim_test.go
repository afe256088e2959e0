package sim

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"runtime"
	"runtime/debug"
	"testing"
	"testing/cryptotest"
	"testing/synctest"
	"time"

	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/memory"
)

var (
	first = flag.Uint64("seed", 0, "the first seed")
	seeds = flag.Uint64("seeds", 200/slowdown, "how many seeds to run")
	// The bucket's requests make each of these several times as long.
	bucketSeeds = flag.Uint64("bucket-seeds", max(8/slowdown, 1), "how many seeds to run on a bucket alone")
	exact       = flag.Bool("exact", false, "set by the command in replay, whose runtime repeats its choices")
	order       = flag.Int("order", 0, "with that command, which order of simultaneous events to take")
)

// bubble runs one simulation on fake time. One processor and seeded IDs make it as repeatable as Go allows.
func bubble(t *testing.T, seed uint64, play func(*testing.T, provider.Set) error) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	cryptotest.SetGlobalRandom(t, seed)
	if *exact { // a collection would reorder goroutines, and a pool would carry memory over from another seed
		runtime.GC()
		debug.FreeOSMemory()
		defer debug.SetGCPercent(debug.SetGCPercent(-1))
	}
	synctest.Test(t, func(t *testing.T) {
		for range *order {
			select { // which takes numbers from the runtime's sequence
			case <-t.Context().Done():
			case <-time.After(0):
			}
		}
		set := memory.New()
		if seed%3 == 1 {
			set = oneFlush(set)
		} else if seed%9 == 2 {
			set.Ledgers = nil
		}
		if seed%3 != 1 && seed%2 == 1 {
			set = shared(set, seed)
		}
		if err := play(t, set); err != nil {
			t.Error(err)
		}
	})
}

// runSeed logs a digest of the history if that should repeat, so that two runs can be compared.
func runSeed(t *testing.T, config Config) error {
	if *exact {
		history := sha256.New()
		config.History = history
		defer func() { t.Logf("history %.8x", history.Sum(nil)) }()
	}
	return Run(t.Context(), config)
}

func TestOnABucket(t *testing.T) {
	for seed := *first; seed < *first+*bucketSeeds; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			bubble(t, seed, func(t *testing.T, _ provider.Set) error {
				return runSeed(t, Config{Seed: seed, Bucket: sharedObjects{memory.New().Objects}})
			})
		})
	}
}

func TestSeeds(t *testing.T) {
	counts, played := map[string]int{}, 0
	for seed := *first; seed < *first+*seeds; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			played++
			bubble(t, seed, func(t *testing.T, set provider.Set) error {
				return runSeed(t, Config{Seed: seed, Set: set, Counts: counts})
			})
		})
	}
	// A call that always fails is never wrong. Each of these is answered many times as often as is demanded.
	for _, answer := range []string{
		"get", "get of an absent key", "scan of a key", "reverse scan of a key", "reverse scan", "last", "late index",
		"conditional append", "conditional append behind another", "key conflict", "conditional joint commit", "joint key conflict",
	} {
		t.Logf("%s: %d", answer, counts[answer])
		if played >= 200 && counts[answer] < played/100 {
			t.Errorf("%d seeds have too few of these: %s", played, answer)
		}
	}
}
