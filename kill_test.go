package headwater_test

import (
	"bufio"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/salvage"
	"github.com/headwater-log/headwater/stream"
)

const victimDir = "HEADWATER_TEST_VICTIM"

func TestMain(m *testing.M) {
	if dir := os.Getenv(victimDir); dir != "" {
		fmt.Fprintln(os.Stderr, victim(dir, os.Args[1]))
		os.Exit(1)
	}
	os.Exit(m.Run())
}

// victim appends from many goroutines, with all background work running fast, and
// prints each outcome as soon as it has it. It ends by itself if nobody kills it.
func victim(dir, round string) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	var opts headwater.Options
	opts.Append.LedgerBytes, opts.Append.Linger = 1<<20, time.Millisecond
	opts.Materialize.Interval, opts.Materialize.FallbackWindow, opts.GC.Interval = 20*time.Millisecond, time.Millisecond, 20*time.Millisecond
	opts.SnapshotInterval = 20 * time.Millisecond
	store, err := headwater.Open(ctx, dir, opts)
	if err != nil {
		return err
	}
	var wg sync.WaitGroup
	for i := range 20 {
		profile := storetest.Profiles[i%len(storetest.Profiles)]
		s, err := store.OpenOrCreate(ctx, profile.String(), stream.Config{Profile: profile})
		if err != nil {
			return err
		}
		wg.Go(func() {
			for j := 0; ctx.Err() == nil; j++ {
				key, patience := fmt.Sprintf("%s.%d.%d", round, i, j), time.Minute
				if j%4 == 3 { // these are withdrawn, left in doubt, or just make it
					patience = time.Duration(rand.IntN(400)) * time.Microsecond
				}
				ctx, cancel := context.WithTimeout(ctx, patience)
				res, err := s.Append(ctx, stream.Entry{Key: []byte(key), Value: []byte(strings.Repeat(key, 100))})
				cancel()
				fmt.Println(s.Name(), key, outcome.Of(err), res.Attempt)
			}
		})
	}
	wg.Wait()
	return store.Close(ctx)
}

// killRepeatedly runs the victim and kills it, some number of times, and returns all that it printed.
func killRepeatedly(t *testing.T, dir string, rounds int) (lines []string) {
	rng := rand.New(rand.NewPCG(7, 8))
	for round := range rounds {
		cmd := exec.CommandContext(t.Context(), os.Args[0], fmt.Sprint(round))
		cmd.Env, cmd.Stderr = append(os.Environ(), victimDir+"="+dir), os.Stderr
		out, err := cmd.StdoutPipe()
		check.OK(t, err)
		check.OK(t, cmd.Start())
		limit := len(lines) + 1 + rng.IntN(3000)
		for scanner := bufio.NewScanner(out); scanner.Scan(); {
			lines = append(lines, scanner.Text())
			if len(lines) == limit {
				if round == 0 {
					check.Refused(t, check.ErrOf(headwater.Open(t.Context(), dir, headwater.Options{})), outcome.Locked)
				}
				check.OK(t, cmd.Process.Kill())
			}
		}
		if err := cmd.Wait(); len(lines) < limit {
			t.Fatalf("the child ended by itself: %v", err)
		}
	}
	return lines
}

func TestKillNine(t *testing.T) {
	dir := t.TempDir()
	lines := killRepeatedly(t, dir, 6)
	store, err := headwater.Open(t.Context(), dir, headwater.Options{})
	check.OK(t, err)
	defer func() { check.OK(t, store.Close(t.Context())) }()
	stored := map[string]stream.Offset{}
	for _, profile := range storetest.Profiles {
		s, err := store.Open(t.Context(), profile.String())
		check.OK(t, err)
		last := map[[2]int]int{}
		for e, err := range s.Entries(t.Context(), 0) {
			check.OK(t, err)
			var writer [2]int
			var n int
			check.OK(t, check.ErrOf(fmt.Sscanf(string(e.Key), "%d.%d.%d", &writer[0], &writer[1], &n)))
			if before, seen := last[writer]; (seen && n <= before) || string(e.Value) != strings.Repeat(string(e.Key), 100) {
				t.Fatalf("%s is doubled, out of order or wrong", e.Key)
			}
			stored[string(e.Key)], last[writer] = e.Offset, n
		}
	}
	told := map[string]int{}
	for _, line := range lines {
		fields := strings.Fields(line)
		var attempt stream.Attempt
		check.OK(t, attempt.UnmarshalText([]byte(fields[3])))
		said := fields[2]
		told[said]++
		if said == outcome.MayHaveCommitted.String() {
			said = outcome.Of(check.ErrOf(store.Settle(t.Context(), attempt))).String()
		}
		offset, found := stored[fields[1]]
		if want := map[bool]outcome.Outcome{true: outcome.KnownCommitted, false: outcome.KnownNotCommitted}[found]; said != want.String() ||
			(found && offset != attempt.Range.Start) {
			t.Fatalf("%s (finally %s), but found is %v at %d", line, said, found, offset)
		}
	}
	t.Log(told)
	check.Equal(t, len(told), 3)
	check.OK(t, check.ErrOf(store.Verify(t.Context(), read.VerifyOptions{})))
}

func TestSalvageAfterKillNineAndTheLossOfTheMetadata(t *testing.T) {
	dir, to := t.TempDir(), t.TempDir()
	lines := killRepeatedly(t, dir, 3)
	check.OK(t, os.RemoveAll(filepath.Join(dir, "meta")))
	report := check.Must(salvage.IntoDir(t.Context(), salvage.Source{Dir: dir}, to, salvage.Options{}))(t)
	n := storetest.OpenDir(t, to)
	n.MustVerify()
	stored, unproved := map[string]stream.Attempt{}, map[stream.ID][]salvage.Gap{}
	for _, s := range report.Streams {
		check.Equal(t, s.Lost, nil)
		unproved[s.ID] = s.Unproved
		for _, e := range n.Stream(s.Name, stream.Config{}).All(stream.Committed) {
			stored[string(e.Key)] = stream.Attempt{Stream: s.ID, Range: stream.Range{Start: e.Offset, End: e.End()}}
		}
	}
	var acknowledged, back int
	for _, line := range lines {
		fields := strings.Fields(line)
		var attempt stream.Attempt
		check.OK(t, attempt.UnmarshalText([]byte(fields[3])))
		attempt.Epoch = 0
		at, found := stored[fields[1]]
		switch fields[2] {
		case outcome.KnownNotCommitted.String():
			check.False(t, found, line)
		case outcome.KnownCommitted.String():
			acknowledged++
			if at == attempt {
				back++
				continue
			}
			check.True(t, slices.ContainsFunc(unproved[attempt.Stream], func(g salvage.Gap) bool { return g.Range.Covers(attempt.Range) }), line)
		}
	}
	t.Logf("%d of %d acknowledged entries are certain, and the rest unproved", back, acknowledged)
	check.True(t, back > acknowledged/2)
}
