package main

import (
	"bytes"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/consume"
	"github.com/headwater-log/headwater/internal/check"
)

const dirVariable, jobs = "JOBS_TEST_DIR", 2000

func TestMain(m *testing.M) {
	dir := os.Getenv(dirVariable)
	if dir == "" {
		os.Exit(m.Run())
	}
	if err := runIn(dir, jobs, 2*time.Second); err != nil {
		log.Fatal(err)
	}
}

func Example() {
	fmt.Println(runIn("", 200, 200*time.Millisecond))
	// Output:
	// jobs 200
	// transfers 196
	// receipts 196
	// dead 4
	// <nil>
}

// inspect opens the store between two lives.
func inspect(t *testing.T, dir string, look func(queue)) {
	store := check.Must(headwater.Open(t.Context(), dir, headwater.Options{}))(t)
	defer func() { check.OK(t, store.Close(t.Context())) }()
	look(check.Must(openQueue(t.Context(), store))(t))
}

func distinct(t *testing.T, s *headwater.Stream) int {
	seen := map[string]bool{}
	for e, err := range s.Entries(t.Context(), 0) {
		check.OK(t, err)
		check.False(t, seen[string(e.Value)], s.Name(), "has twice:", string(e.Value))
		seen[string(e.Value)] = true
	}
	return len(seen)
}

func TestEachJobHasItsOutputsOnceHoweverOftenTheProcessIsKilled(t *testing.T) {
	dir, rng := t.TempDir(), rand.New(rand.NewPCG(1, 2))
	var interrupted int
	// A life gets longer after one that got nowhere, so that on any machine some end in the middle of the work.
	for limit, done, finished := 50*time.Millisecond, 0, false; !finished; {
		life := exec.CommandContext(t.Context(), os.Args[0])
		var complaints bytes.Buffer
		life.Env, life.Stderr = append(os.Environ(), dirVariable+"="+dir), &complaints
		check.OK(t, life.Start())
		killer := time.AfterFunc(limit+time.Duration(rng.Int64N(int64(20*time.Millisecond))), func() { _ = life.Process.Kill() })
		finished = life.Wait() == nil
		killer.Stop()
		check.Equal(t, complaints.String(), "")

		inspect(t, dir, func(q queue) {
			paid, dead := distinct(t, q.transfers), distinct(t, q.dead)
			check.Equal(t, distinct(t, q.receipts), paid)
			for _, cursor := range check.Must(consume.List(t.Context(), q.jobs))(t) {
				check.Equal(t, jobs-int(cursor.Lag), paid+dead)
			}
			if paid+dead == done || done == jobs {
				limit += limit / 4
			} else if paid+dead < jobs {
				interrupted++
			}
			done = paid + dead
			if finished {
				check.Equal(t, []int{paid, dead}, []int{jobs - jobs/50, jobs / 50})
			}
		})
	}
	check.True(t, interrupted > 0)
	t.Log(interrupted, "lives were killed in the middle of the work")
}
