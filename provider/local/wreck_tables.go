package local

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/headwater-log/headwater/internal/wiring"
	"github.com/headwater-log/headwater/provider"
)

// wreckTables is how much of a wreck's tables could be read.
type wreckTables struct {
	wiring.Tables
	// from is nil if it could not be read. gaps are the keys that could not.
	from *appliedPosition
	gaps []keyRange
}

func (t *wreckTables) covers(key string) bool { return t.from != nil && !t.inBadBlock(key) }

func (t *wreckTables) inBadBlock(key string) bool {
	return slices.ContainsFunc(t.gaps, func(gap keyRange) bool { return gap.contains(key) })
}

// isRefusal reports whether the system would not do a read, which says nothing of what is stored.
func isRefusal(err error) bool { return errors.Is(err, fs.ErrPermission) || isScarce(err) }

func (w *wreck) ReadTables(ctx context.Context, visit func(sequence uint64, record provider.KV) error) (*wiring.Tables, error) {
	t := &w.tables
	t.Covers, t.InBadBlock = t.covers, t.inBadBlock
	var fatal error
	// fails reports whether a read has failed, and notes why.
	fails := func(err error) bool {
		if isRefusal(err) {
			fatal = cmp.Or[error](fatal, failure(err, "reading the metadata"))
		}
		t.Err = cmp.Or(t.Err, err)
		return err != nil
	}
	db, err := openDatabase(w.p.dir, newHalt(slog.New(slog.DiscardHandler)), true)
	if fails(err) {
		return &t.Tables, fatal
	}
	defer func() { _ = db.close() }() // it was only read
	fails(db.guard(func() error {
		from, err := readAppliedPosition(db)
		if err == nil {
			t.Sequence, t.from = from.seq, &from
		}
		return err
	}))
	// The keys with each first byte are read up to a bad block, and then back from their end, so one bad block costs only its own records.
	for first := 0; first < 0xff && fatal == nil; first++ {
		unread := keyRange{string([]byte{byte(first)}), string([]byte{byte(first + 1)})}
		read := func(backward bool) error {
			return readRange(db, unread, backward, func(record provider.KV) bool {
				if backward {
					unread.end = record.Key
				} else {
					unread.start = record.Key + "\x00"
				}
				fatal = cmp.Or(fatal, ctx.Err(), visit(t.Sequence, record))
				return fatal == nil
			})
		}
		if fails(read(false)) && fails(read(true)) {
			t.gaps = append(t.gaps, unread)
		}
	}
	return &t.Tables, fatal
}

// readRange calls visit with the records of a range, until it returns false.
func readRange(db *database, r keyRange, backward bool, visit func(provider.KV) bool) error {
	if err := db.fatal.err(); err != nil || r.start >= r.end {
		return err
	}
	return db.guard(func() error {
		iter, err := db.NewIter(&pebble.IterOptions{
			LowerBound: append([]byte{recordPrefix}, r.start...), UpperBound: append([]byte{recordPrefix}, r.end...),
		})
		if err != nil {
			return err
		}
		begin, step := iter.First, iter.Next
		if backward {
			begin, step = iter.Last, iter.Prev
		}
		for more := begin(); more; more = step() {
			value, err := iter.ValueAndErr()
			if err != nil || !visit(provider.KV{Key: string(iter.Key()[1:]), Value: bytes.Clone(value)}) {
				break
			}
		}
		return iter.Close() // it returns the iterator's error
	})
}
