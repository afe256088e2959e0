// Jobs is a queue of payouts. Each is due at a set time, may need retries, and has two outputs: a transfer and a
// receipt. Those that cannot be paid go to the dead letters. Kill it whenever you like and run it again
// on the same directory: each job still has its outputs, or its dead letter, exactly once.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/consume"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

type job struct {
	ID     int
	Amount int
}

// queue is the program's streams.
type queue struct{ jobs, transfers, receipts, dead *headwater.Stream }

func main() {
	dir := flag.String("dir", "", "keep the store in this `directory`, and not in a temporary one")
	count := flag.Int("jobs", 200, "how many jobs a new store gets")
	spread := flag.Duration("spread", 200*time.Millisecond, "the time over which they come due")
	flag.Parse()
	if err := runIn(*dir, *count, *spread); err != nil {
		log.Fatal(err)
	}
}

func runIn(dir string, count int, spread time.Duration) (err error) {
	if dir == "" {
		dir, err = os.MkdirTemp("", "jobs")
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	}
	ctx := context.Background()
	store, err := headwater.Open(ctx, dir, headwater.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.Close(ctx)) }()
	q, err := openQueue(ctx, store)
	if err == nil {
		err = q.schedule(ctx, count, spread)
	}
	if err == nil {
		err = q.work(ctx)
	}
	if err != nil {
		return err
	}
	return q.report(ctx)
}

func openQueue(ctx context.Context, store *headwater.Store) (q queue, err error) {
	for name, s := range map[string]**headwater.Stream{"jobs": &q.jobs, "transfers": &q.transfers, "receipts": &q.receipts, "dead": &q.dead} {
		*s, err = store.OpenOrCreate(ctx, name, stream.Config{})
		if err != nil {
			return q, err
		}
	}
	return q, nil
}

// schedule adds the jobs, the last of them due first. The expected end keeps a second run from adding them again.
func (q queue) schedule(ctx context.Context, count int, spread time.Duration) error {
	batch := stream.Batch{ExpectedEnd: new(stream.Offset(0))}
	for id := range count {
		value, err := json.Marshal(job{ID: id, Amount: id % 50})
		if err != nil {
			return err
		}
		due := time.Now().Add(spread * time.Duration(count-id) / time.Duration(count))
		batch.Entries = append(batch.Entries, consume.DueAt(due, stream.Entry{Value: value}))
	}
	_, err := q.jobs.AppendBatch(ctx, batch)
	if errors.Is(err, outcome.OffsetConflict) {
		return nil
	}
	return err
}

// work runs until no job is left. A service would call Wait, and Close when it is told to stop.
func (q queue) work(ctx context.Context) error {
	c, err := consume.Start(ctx, "payouts", []*headwater.Stream{q.jobs}, q.pay, consume.Options{
		ExactlyOnce: true, DurableAttempts: true, DeadLetter: q.dead, MaxAttempts: 20,
	})
	if err != nil {
		return err
	}
	for c.Stats().Lag > 0 {
		moment, cancel := context.WithTimeout(ctx, 10*time.Millisecond)
		err := c.Wait(moment)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
	}
	return c.Close(ctx)
}

// pay may run many times for one job. Only the outputs of one run commit, together with the job's acknowledgement.
func (q queue) pay(_ context.Context, d consume.Delivery) error {
	var j job
	switch err := json.Unmarshal(d.Value, &j); {
	case err != nil:
		return consume.Final(err)
	case j.Amount == 0:
		return consume.Final(errors.New("there is nothing to pay"))
	case j.ID%7 == 0 && d.Attempt < 3:
		return consume.RetryAfter(20*time.Millisecond, errors.New("the bank is busy"))
	}
	return errors.Join(
		d.Output(q.transfers, stream.Entry{Value: d.Value}),
		d.Output(q.receipts, stream.Entry{Value: fmt.Appendf(nil, "paid %d for job %d", j.Amount, j.ID)}))
}

func (q queue) report(ctx context.Context) error {
	for _, s := range []*headwater.Stream{q.jobs, q.transfers, q.receipts, q.dead} {
		status, err := s.Status(ctx)
		if err != nil {
			return err
		}
		fmt.Println(s.Name(), status.End)
	}
	return nil
}
