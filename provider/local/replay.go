package local

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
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
			return outcome.Restate(err, outcome.KnownNotCommitted)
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
	missing := len(from.open) + int(l.last-from.lastFile)
	for _, file := range l.all() {
		if !from.needs(file.number) {
			continue
		}
		missing--
		f, err := l.dir.fs.OpenReadWrite(l.path(file.name), noCategory)
		if err != nil {
			return cursors, failure(err, "opening a log file")
		}
		c := &cursor{file: f, name: file.name, at: place{l.dir.salt, file.number, from.open[file.number]}}
		cursors = append(cursors, c)
		if err := c.peek(); err != nil {
			return cursors, err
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
			return record, false, unreadable(cursors, record, seq)
		}
	}
	return record, false, nil
}

// readAt fills p. A log file is given its length before a record and its mark are
// written, so no torn write can leave it short.
func (c *cursor) readAt(p []byte, pos int64) error {
	if len(p) == 0 {
		return nil
	}
	err := readFull(c.file, p, pos)
	if outcome.ClassOf(err) == outcome.OutOfRange {
		return outcome.Wrap(outcome.Damaged, err, "log file %s has been cut short", c.name)
	}
	return err
}

func (c *cursor) peek() error {
	var b [headerSize]byte
	err := c.readAt(b[:], c.at.pos)
	c.head, c.sound = parseHeader(b[:], c.at)
	return err
}

// take reads the record at the cursor and moves past it.
func (c *cursor) take() (changes []provider.KV, frameOK, changesOK bool, err error) {
	h := c.head
	c.frame = slices.Grow(c.frame[:0], int(h.frameLen))[:h.frameLen]
	encoded := make([]byte, h.changesLen)
	err = cmp.Or(c.readAt(c.frame, c.at.pos+headerSize), c.readAt(encoded, c.at.pos+headerSize+int64(h.frameLen)))
	if changesOK = checksum(encoded) == h.changesSum; changesOK {
		changes, changesOK = parseChanges(encoded)
	}
	c.at.pos += h.size()
	return changes, checksum(c.frame) == h.frameSum, changesOK, cmp.Or(err, c.peek())
}

// RecordError is the cause when Open finds a flushed commit record that it cannot read.
type RecordError struct {
	// File and Pos are where the record begins.
	File string
	Pos  int64
	// Bytes is what lies there, up to a limit. It holds the record's frame, if it had one.
	Bytes []byte
}

func (e *RecordError) Error() string {
	return fmt.Sprintf("at byte %d of %s/%s", e.Pos, logsDir, e.File)
}

// unreadable returns the error for record seq. If its header was not found, it lies where a cursor is stuck.
func unreadable(cursors []*cursor, record replayed, seq uint64) error {
	for _, c := range cursors {
		if proof, _ := c.proves(seq); record.in == nil && !c.sound && proof {
			record = replayed{in: c, pos: c.at.pos, size: 16 << 20}
		}
	}
	err := outcome.New(outcome.Damaged, "commit record %d was flushed, but cannot be read", seq)
	if record.in != nil {
		data := make([]byte, record.size)
		n, _ := record.in.file.ReadAt(data, record.pos) // as much as there is
		err.Err = &RecordError{record.in.name, record.pos, data[:n]}
	}
	return err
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
