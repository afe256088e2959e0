package materialize

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"math"

	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// keyHashBytes of SHA-256 stand for a key, so that memory does not depend on keys' sizes.
const keyHashBytes = itemBytes - 8

// compactor builds one generation of the compacted view, which keeps the last record of each key.
//
// A map of all keys might not fit in memory, so the compactor reads its input twice and sorts.
// It numbers the records in the order of reading, and calls that number the ordinal. The first
// reading sorts items of (hash of the key, ordinal, tags). Each item but the last of its key is
// then dead, and so is a tombstone that is old enough. The ordinals of the dead are sorted in turn.
// The second reading walks that list beside the input, and copies every record that is not on it.
//
// Both readings must list the same records, or the ordinals would name the wrong ones.
// A host's codec does the listing, so the compactor checks that the two counts agree.
type compactor struct {
	p      *pass
	j      *job
	staged *spool
	codec  Codec
	single [1]Record
	// listed is how many records the first reading met.
	listed uint64
}

func (p *pass) compact(ctx context.Context, j *job, staged *spool, w *format.Writer, sum *digest) (format.Section, error) {
	c := &compactor{p: p, j: j, staged: staged}
	if name := j.snap.Layout.Compaction.Codec; name != "" {
		codec, err := p.e.openCodec(ctx, name, j.snap)
		if err != nil {
			return format.Section{}, err
		}
		c.codec = codec
	}
	dead := p.e.stage.sorter(p.e.opts.StagingBytes / 8)
	defer dead.close()
	if err := c.findDead(ctx, dead); err != nil {
		return format.Section{}, err
	}
	if err := c.copyLive(ctx, dead.sorted(), w, sum); err != nil {
		return format.Section{}, err
	}
	return w.End(j.End, j.total, j.snap.Head.Latest)
}

// each visits the input: the last compacted generation, then the committed entries after it.
func (c *compactor) each(ctx context.Context, visit func(*stream.Entry, []Record) error) error {
	j := c.j
	open := func(entry *stream.Entry) error {
		records, err := c.records(entry)
		if err != nil {
			return err
		}
		return visit(entry, records)
	}
	at := j.trim
	if len(j.inputs) > 0 && j.inputs[0].End > at {
		if err := c.p.each(ctx, j, &j.inputs[0], at, c.staged, open); err != nil {
			return err
		}
		at = j.inputs[0].End
	}
	for at < j.End {
		res, err := c.p.e.read(ctx, j.Stream, stream.ReadRequest{From: at, Until: j.End, MaxEntries: 4096})
		for i := 0; i < len(res.Entries) && err == nil; i++ {
			err = open(&res.Entries[i])
		}
		if err != nil {
			return err
		}
		at = res.Next
	}
	return nil
}

func (c *compactor) records(entry *stream.Entry) ([]Record, error) {
	if c.codec == nil {
		c.single[0] = Record{Offset: entry.Offset, Key: entry.Key, Tombstone: entry.Value == nil}
		return c.single[:], nil
	}
	return listRecords(c.codec, entry)
}

// findDead gives dead the ordinal of each record that a later one replaces, and of each tombstone that is to go.
func (c *compactor) findDead(ctx context.Context, dead *sorter) error {
	keys := c.p.e.stage.sorter(c.p.e.opts.StagingBytes / 4)
	defer keys.close()
	// The tags are the two bits below the ordinal. A ripe tombstone is one that is old enough to go.
	const tombstoneTag, ripeTag = 1, 2
	var ordinal uint64
	if err := c.each(ctx, func(_ *stream.Entry, records []Record) error {
		for _, r := range records {
			ordinal++
			if r.Key == nil || r.Void {
				continue
			}
			it := item(sha256.Sum256(r.Key))
			tagged := ordinal << 2
			if r.Tombstone {
				tagged |= tombstoneTag
			}
			if r.Tombstone && r.Offset < c.j.DropBelow {
				tagged |= ripeTag
			}
			binary.BigEndian.PutUint64(it[keyHashBytes:], tagged)
			keys.add(it)
		}
		return keys.err
	}); err != nil {
		return err
	}
	c.listed = ordinal
	sorted := keys.sorted()
	for it, more := sorted.next(); more && ctx.Err() == nil; {
		this := it
		it, more = sorted.next()
		tagged := binary.BigEndian.Uint64(this[keyHashBytes:])
		replaced := more && bytes.Equal(it[:keyHashBytes], this[:keyHashBytes])
		if replaced || tagged&ripeTag != 0 {
			var gone item
			binary.BigEndian.PutUint64(gone[:], tagged>>2)
			dead.add(gone)
		} else if tagged&tombstoneTag != 0 {
			c.j.Tombstones = true
		}
	}
	if sorted.err != nil {
		return sorted.err
	}
	return ctx.Err()
}

// copyLive writes every record that is neither void nor among dead, which yields ordinals in order.
func (c *compactor) copyLive(ctx context.Context, dead *merger, w *format.Writer, sum *digest) error {
	var ordinal, nextDead uint64
	var keep []int
	w.Begin(c.j.Stream, stream.Compacted, c.j.trim)
	err := c.each(ctx, func(entry *stream.Entry, records []Record) error {
		if entry.Offset < c.j.trim { // the trim lies inside the first entry
			w.Begin(c.j.Stream, stream.Compacted, entry.Offset)
		}
		keep = keep[:0]
		for i, r := range records {
			ordinal++
			for nextDead < ordinal {
				if it, more := dead.next(); more {
					nextDead = binary.BigEndian.Uint64(it[:])
				} else {
					nextDead = math.MaxInt64
				}
			}
			if ordinal != nextDead && !r.Void {
				keep = append(keep, i)
			}
		}
		if len(keep) == 0 && len(records) > 0 {
			return nil
		}
		if len(keep) < len(records) {
			rest, err := keepRecords(c.codec, entry, keep)
			if err != nil {
				return err
			}
			entry = &rest
		}
		sum.add(entry)
		return w.Add(entry)
	})
	if err != nil {
		return err
	}
	if ordinal != c.listed { // the ordinals of the dead would have named other records
		return outcome.New(outcome.Invalid, "the codec listed %d records, and then %d for the same entries", c.listed, ordinal)
	}
	return dead.err
}
