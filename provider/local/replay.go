package local

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// cursor walks the records of one log file.
type cursor struct {
	file  vfs.File
	name  string
	at    place
	head  header
	sound bool // head is a real header
	frame []byte
}

// replay gives the index every record past its watermark, and makes that durable.
//
// Only the last record can be torn. One that fails its checksums is dropped if
// nothing shows that it was flushed. Otherwise it is damage: in a frame it is left
// for a read to report, with its stream and range; anywhere else Open refuses.
func replay(ctx context.Context, l *logs, x *index) error {
	from := x.durable
	cursors, err := openCursors(l, from)
	defer func() {
		for _, c := range cursors {
			_ = c.file.Close() // what was written to it has been flushed
		}
	}()
	if err != nil {
		return err
	}
	if len(cursors) == 0 {
		return nil
	}
	to := watermark{seq: from.seq, lastFile: max(from.lastFile, cursors[len(cursors)-1].at.file), open: map[uint64]int64{}}
	var changes []provider.KV
	var last replayed
	for ; ; to.seq++ {
		record, found, err := nextRecord(cursors, to.seq+1)
		if err == nil {
			err = ctx.Err()
		}
		if err != nil {
			return failure(err, "replaying the logs")
		}
		if !found {
			break
		}
		changes, last = append(changes, record.changes...), record
	}
	if last.in != nil {
		if err := last.harden(); err != nil {
			return failure(err, "flushing a recovered record")
		}
	}
	x.load(changes, to)
	// Nothing new may be written before this: it would reuse the seq of a torn record.
	return x.checkpoint(ctx)
}

func openCursors(l *logs, from watermark) (cursors []*cursor, err error) {
	missing := len(from.open)
	for _, file := range l.all() {
		if !from.needs(file.number) {
			continue
		}
		pos, listed := from.open[file.number]
		if listed {
			missing--
		}
		f, err := l.dir.fs.OpenReadWrite(l.path(file.name), noCategory)
		if err != nil {
			return cursors, failure(err, "opening a log file")
		}
		c := &cursor{file: f, name: file.name, at: place{l.dir.salt, file.number, pos}}
		cursors = append(cursors, c)
		if err := c.peek(); err != nil {
			return cursors, failure(err, "reading a log file")
		}
	}
	if missing > 0 {
		return cursors, outcome.New(outcome.Damaged, "%d log files that recovery needs are missing", missing)
	}
	return cursors, nil
}

// replayed is a record that was read back.
type replayed struct {
	in      *cursor
	pos     int64
	size    int64
	changes []provider.KV
}

// harden writes a record again and flushes it. It may never have been flushed, and
// after a failed flush its pages can be in the cache, marked clean, and not on the disk.
func (r replayed) harden() error {
	b := make([]byte, r.size)
	if _, err := r.in.file.ReadAt(b, r.pos); err != nil {
		return err
	}
	if _, err := r.in.file.WriteAt(b, r.pos); err != nil {
		return err
	}
	return r.in.file.SyncData()
}

func nextRecord(cursors []*cursor, seq uint64) (record replayed, found bool, err error) {
	var frameOK, changesOK bool
	i := slices.IndexFunc(cursors, func(c *cursor) bool { return c.sound && !c.head.isMark() && c.head.seq == seq })
	if i >= 0 {
		c := cursors[i]
		record = replayed{in: c, pos: c.at.pos, size: c.head.size()}
		if record.changes, frameOK, changesOK, err = c.take(); err != nil || (frameOK && changesOK) {
			return record, err == nil, err
		}
	}
	for _, c := range cursors {
		flushed, err := c.proves(seq)
		switch {
		case err != nil:
			return record, false, err
		case flushed && changesOK:
			return record, true, nil
		case flushed:
			return record, false, outcome.New(outcome.Damaged,
				"commit record %d was flushed, as %s shows, but cannot be read", seq, c.name)
		}
	}
	return record, false, nil
}

// readAt reports whether all of p could be filled.
func (c *cursor) readAt(p []byte, pos int64) (bool, error) {
	if len(p) == 0 {
		return true, nil
	}
	n, err := c.file.ReadAt(p, pos)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return n == len(p), err
}

func (c *cursor) peek() error {
	var b [headerSize]byte
	whole, err := c.readAt(b[:], c.at.pos)
	c.head, c.sound = parseHeader(b[:], c.at)
	c.sound = c.sound && whole
	return err
}

// take reads the record at the cursor and moves past it.
func (c *cursor) take() (changes []provider.KV, frameOK, changesOK bool, err error) {
	h := c.head
	c.frame = slices.Grow(c.frame[:0], int(h.frameLen))[:h.frameLen]
	encoded := make([]byte, h.changesLen)
	frameOK, frameErr := c.readAt(c.frame, c.at.pos+headerSize)
	changesOK, changesErr := c.readAt(encoded, c.at.pos+headerSize+int64(h.frameLen))
	frameOK = frameOK && checksum(c.frame) == h.frameSum
	if changesOK = changesOK && checksum(encoded) == h.changesSum; changesOK {
		changes, changesOK = parseChanges(encoded)
	}
	c.at.pos += h.size()
	return changes, frameOK, changesOK, errors.Join(frameErr, changesErr, c.peek())
}

// proves reports whether the rest of the file shows that record seq was flushed.
func (c *cursor) proves(seq uint64) (bool, error) {
	if c.sound {
		return c.head.seq > seq, nil
	}
	// The header here may be what is damaged, so look for any later one.
	buf := make([]byte, 1<<20)
	for base := c.at.pos; ; base += int64(len(buf) - headerSize) {
		n, err := c.file.ReadAt(buf, base)
		if err != nil && !errors.Is(err, io.EOF) {
			return false, err
		}
		for i := 0; ; i++ {
			skip := bytes.Index(buf[i:n], []byte(recordMagic))
			if skip < 0 {
				break
			}
			i += skip
			if h, ok := parseHeader(buf[i:n], place{c.at.salt, c.at.file, base + int64(i)}); ok && h.seq > seq {
				return true, nil
			}
		}
		if n < len(buf) {
			return false, nil
		}
	}
}
