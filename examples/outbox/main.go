// Outbox copies the rows of a table to a stream exactly once and in order, wherever the
// copier crashes and however many copiers run. Each batch commits the ID of its last row as
// the stream's caller state, and is refused unless the stream ends where the copier last saw it.
//
//	go run ./examples/outbox
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strconv"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

type row struct {
	id   int64
	text string
}

// A source is SELECT id, text FROM outbox WHERE id > after ORDER BY id LIMIT n. IDs are positive
// and may have gaps, but must become visible in order, which a bare SQL sequence does not ensure.
type source func(ctx context.Context, after int64) ([]row, error)

// copyRows copies until it has caught up. After any error it is safe to call again, and there
// is nothing to settle: of a batch in doubt and one that replaces it, only one finds its expected end.
func copyRows(ctx context.Context, from source, to *headwater.Stream) error {
	for {
		status, err := to.Status(ctx) // End and State are from the same commit
		if err != nil {
			return err
		}
		var last int64
		if len(status.State) > 0 {
			if last, err = strconv.ParseInt(string(status.State), 10, 64); err != nil {
				return fmt.Errorf("the stream's state is not a row's ID: %w", err)
			}
		}
		rows, err := from(ctx, last)
		if err != nil || len(rows) == 0 {
			return err
		}
		batch := stream.Batch{ExpectedEnd: &status.End, State: strconv.AppendInt(nil, rows[len(rows)-1].id, 10)}
		for _, r := range rows {
			batch.Entries = append(batch.Entries, stream.Entry{Value: []byte(r.text)})
		}
		// A conflict says that another batch got there first, so look again. Class Fenced
		// says that another copier has the stream, and ends this one.
		if _, err := to.AppendBatch(ctx, batch); err != nil && !errors.Is(err, outcome.OffsetConflict) {
			return err
		}
	}
}

// table stands in for a database, and gives up to limit rows at a time.
func table(rows []row, limit int) source {
	return func(_ context.Context, after int64) (page []row, _ error) {
		for _, r := range rows {
			if r.id > after && len(page) < limit {
				page = append(page, r)
			}
		}
		return page, nil
	}
}

func main() {
	dir, err := os.MkdirTemp("", "headwater-outbox-")
	if err != nil {
		log.Fatal(err)
	}
	rows := []row{{1, "placed"}, {2, "paid"}, {5, "packed"}, {6, "shipped"}, {9, "delivered"}}
	for _, written := range []int{3, 5, 5} { // the table grows between runs
		err = errors.Join(err, run(dir, table(rows[:written], 2)))
	}
	if err = errors.Join(err, os.RemoveAll(dir)); err != nil {
		log.Fatal(err)
	}
}

// run is one life of the copier, which remembers nothing of the one before.
func run(dir string, from source) (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	store, err := headwater.Open(ctx, dir, headwater.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.Close(ctx)) }()
	events, err := store.OpenOrCreate(ctx, "events", stream.Config{})
	if err != nil {
		return err
	}
	if err := copyRows(ctx, from, events); err != nil {
		return err
	}
	var copied []string
	for entry, err := range events.Entries(ctx, 0) {
		if err != nil {
			return err
		}
		copied = append(copied, string(entry.Value))
	}
	fmt.Println(copied)
	return nil
}
