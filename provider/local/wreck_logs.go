package local

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"syscall"

	"github.com/headwater-log/headwater/internal/wiring"
	"github.com/headwater-log/headwater/provider"
)

func (w *wreck) ReadLogs(ctx context.Context, visit func(*wiring.LogRecord) error) (wiring.Logs, error) {
	after := &w.tables
	result := wiring.Logs{Sequence: after.Sequence}
	lacks := func(format string, args ...any) {
		if result.Err == nil {
			result.Err = fmt.Errorf(format, args...)
		}
	}
	files := w.p.logs.all()
	var from appliedPosition
	if after.from == nil {
		lacks("it is not known which logs the metadata needs")
	} else {
		from = *after.from
	}
	if number, missing := firstMissing(from, files, w.p.logs.last); missing {
		lacks("the log %s is missing", w.p.logs.path(logName(number, "*")))
	}
	if w.p.logs.latest == "" {
		lacks("%s is missing, so later logs may be too", w.p.logs.path("*-"+latestSuffix))
	}
	// flushed is the highest sequence that is known to have been, and found counts those after the tables'.
	flushed, found := after.Sequence, uint64(0)
	r := logReader{salt: w.p.dir.salt}
	if !w.salted {
		if err := w.findSkew(&r, files); err != nil {
			return result, err
		}
	}
	for _, file := range files {
		err := w.readLog(ctx, &r, file, func(record *wiring.LogRecord) error {
			if record.Sequence > after.Sequence {
				found++
			}
			result.Sequence = max(result.Sequence, record.Sequence)
			return visit(record)
		})
		if err != nil {
			return result, err
		}
		if from.needs(file.number) {
			flushed = max(flushed, r.flushed)
			if r.cut {
				lacks("the log %s has been cut short", w.p.logs.path(file.name))
			}
			if !w.salted && !r.hasHeader && (!r.skewed || !r.blank) {
				lacks("the log %s cannot be read without %s", w.p.logs.path(file.name), w.p.dir.at(labelName))
			}
		}
	}
	if want := max(flushed, result.Sequence) - after.Sequence; found != want {
		lacks("the logs have %d of the %d commit records that the metadata lacks", found, want)
	}
	return result, nil
}

// findSkew takes the skew from the first log that shows it, for the sake of earlier logs that do not.
func (w *wreck) findSkew(r *logReader, files []*logFile) error {
	for i := 0; i < len(files) && !r.skewed; i++ {
		if err := w.withLog(r, files[i], func() error { return nil }); err != nil {
			return err
		}
	}
	return nil
}

func (w *wreck) readLog(ctx context.Context, r *logReader, file *logFile, visit func(*wiring.LogRecord) error) error {
	_, suffix, _ := parseLogName(file.name)
	id, _ := strconv.ParseUint(suffix, 16, 64) // 0 for a journal
	return w.withLog(r, file, func() error { return r.readAll(ctx, provider.LedgerID(id), visit) })
}

// withLog turns a reader to a log, and calls read unless the device cannot open that.
func (w *wreck) withLog(r *logReader, file *logFile, read func() error) error {
	path := w.p.logs.path(file.name)
	*r = logReader{salt: r.salt, skew: r.skew, skewed: r.skewed, number: file.number, window: r.window[:0], cut: true}
	f, err := w.p.dir.fs.Open(path)
	if errors.Is(err, syscall.EIO) {
		return nil
	}
	if err != nil {
		return failure(err, "opening "+path)
	}
	defer func() { _ = f.Close() }() // it was only read
	r.file = f
	if !w.salted {
		r.guessSkew()
	}
	err = read()
	if r.err != nil {
		return failure(r.err, "reading "+path)
	}
	return err
}

// logReader reads one log after another, past any damage.
type logReader struct {
	// skew is what a salt that is not known does to every header's check, and skewed says that some log has shown it.
	salt   uint64
	skew   uint32
	skewed bool

	file   io.ReaderAt
	number uint64
	// window has the file's bytes from windowPos on. err is the first refusal of a read.
	window    []byte
	windowPos int64
	err       error

	// flushed is the highest sequence that the file proves was flushed. cut says that the file ends where a record or a trailer belongs.
	flushed uint64
	cut     bool
	// hasHeader says that the file has a sound header, and blank that it begins with zeros.
	hasHeader, blank bool
}

const (
	// A record of up to smallRecord is read together with its neighbours. Of a larger one, the frame is passed over.
	smallRecord, readAhead = 16 << 10, 256 << 10
	// maxRemains bounds the search for the end of a frame whose header is gone.
	maxRemains = 128 << 20
)

// at returns size bytes from a position, or as many as there are. They last until the next call.
func (r *logReader) at(pos, size, ahead int64) []byte {
	if pos < r.windowPos || pos+size > r.windowPos+int64(len(r.window)) {
		want := int(size + ahead)
		r.window, r.windowPos = slices.Grow(r.window[:0], want)[:want], pos
		r.window = r.window[:r.fill(r.window, pos)]
	}
	rest := r.window[pos-r.windowPos:]
	return rest[:min(size, int64(len(rest)))]
}

// fill reads up to the file's end. What the device cannot read comes as zeros.
func (r *logReader) fill(p []byte, pos int64) int {
	const sector = 4 << 10
	n, err := r.file.ReadAt(p, pos)
	switch {
	case errors.Is(err, syscall.EIO):
		bad := min(len(p)-n, sector-int((pos+int64(n))%sector))
		clear(p[n : n+bad])
		n += bad
		if n < len(p) {
			n += r.fill(p[n:], pos+int64(n))
		}
	case err != nil && !errors.Is(err, io.EOF) && r.err == nil:
		r.err = err
	}
	return n
}

func (r *logReader) parse(b []byte, pos int64) (header, bool) {
	if len(b) < headerSize {
		return header{}, false
	}
	unskewed := [headerSize]byte(b)
	binary.LittleEndian.PutUint32(unskewed[4:], binary.LittleEndian.Uint32(b[4:])^r.skew)
	return parseHeader(unskewed[:], place{r.salt, r.number, pos})
}

// guessSkew takes the skew from the file's first header. A CRC is linear, so another salt changes the check of
// every header by the same bits. Any damage to a header gives some skew too, so the header after it must agree.
func (r *logReader) guessSkew() {
	b := r.at(0, headerSize, 0)
	if len(b) < headerSize {
		return
	}
	r.blank = [headerSize]byte(b) == [headerSize]byte{}
	before := r.skew
	r.skew = binary.LittleEndian.Uint32(b[4:]) ^ place{r.salt, r.number, 0}.check(b[8:], nil)
	h, sound := r.parse(b, 0)
	if sound {
		_, sound = r.parse(r.at(h.size(), headerSize, 0), h.size())
	}
	if !sound {
		r.skew = before
	}
	r.skewed = r.skewed || sound
}

// readAll calls visit with each record, up to the trailer or the file's end.
func (r *logReader) readAll(ctx context.Context, ledger provider.LedgerID, visit func(*wiring.LogRecord) error) error {
	var record wiring.LogRecord
	for pos := int64(0); r.err == nil; {
		if err := ctx.Err(); err != nil {
			return err
		}
		b := r.at(pos, headerSize, 0)
		r.cut = len(b) < headerSize
		h, sound := r.parse(b, pos)
		if sound {
			r.flushed, r.hasHeader = max(r.flushed, h.seq-1), true
		}
		if r.cut || (sound && h.isTrailer()) {
			return nil
		}
		next, frameLen, more := pos+h.size(), int64(h.frameLen), true
		record = wiring.LogRecord{Ledger: ledger, Pos: pos + headerSize}
		if sound {
			record.Sequence, record.Changes = r.changes(h, pos)
		} else {
			next, frameLen, more = r.search(pos)
		}
		if record.Sequence == 0 && ledger != 0 {
			record.Remains = r.at(record.Pos, min(frameLen, maxRemains), 0)
		}
		if err := visit(&record); err != nil || !more {
			return err
		}
		pos = next
	}
	return nil
}

// changes returns those of the record at a position, and its sequence. If they cannot be read, or the record may be torn, that is 0.
func (r *logReader) changes(h header, pos int64) (uint64, []provider.KV) {
	var ahead int64
	if h.size() <= smallRecord {
		ahead = readAhead
	}
	at, size := pos+headerSize+int64(h.frameLen), int64(h.changesLen)
	b := r.at(at, size+headerSize, ahead)
	if int64(len(b)) < size || checksum(b[:size]) != h.changesSum {
		return 0, nil
	}
	// Whatever follows a record was written after its flush. With nothing there, a replay takes the record only if it is whole.
	if _, followed := r.parse(b[size:], at+size); !followed {
		if checksum(r.at(pos+headerSize, int64(h.frameLen), 0)) != h.frameSum {
			return 0, nil
		}
		b = r.at(at, size, 0)
	}
	changes, ok := parseChanges(b[:size])
	if !ok {
		return 0, nil
	}
	return h.seq, slices.DeleteFunc(changes, func(change provider.KV) bool { return change.Key == sweepKey })
}

// search finds the first sound header after a bad one. frameLen bounds the frame that may lie between them.
func (r *logReader) search(bad int64) (next, frameLen int64, found bool) {
	const step = 1 << 20
	for base := bad + headerSize; ; base += step {
		b := r.at(base, step+headerSize, 0) // so that each header is whole in one window
		for i := 0; ; i++ {
			skip := bytes.Index(b[i:], []byte(recordMagic))
			if skip < 0 {
				break
			}
			i += skip
			if _, sound := r.parse(b[i:], base+int64(i)); sound {
				return base + int64(i), base + int64(i) - bad - headerSize, true
			}
		}
		if len(b) < step+headerSize {
			// A file that has no record yet has zeros, or another's records, and so no frame of its own to look for.
			if bad == 0 {
				return 0, 0, false
			}
			return 0, base + int64(len(b)) - bad - headerSize, false
		}
	}
}
