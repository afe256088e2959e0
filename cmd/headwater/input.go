package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

const (
	maxEntryBytes = 16 << 20
	// maxLineBytes leaves room for an entry of the largest size in which JSON escapes every byte.
	maxLineBytes = 6*maxEntryBytes + 1<<20
	batchBytes   = 1 << 20
	batchEntries = 16 << 10
)

const splitAdvice = "split it into several lines, or store the bytes in pieces with --format raw"

// parse passes the input to emit in batches, until emit returns false. The entries
// before a bad line are emitted before its error is returned.
func (f format) parse(input io.Reader, emit func([]stream.Entry) bool) error {
	if f == formatRaw {
		return parseRaw(input, emit)
	}
	b := &batcher{input: input, emit: emit}
	r := textReader(b)
	for number := 1; ; number++ {
		entry, ok, err := f.parseLine(r)
		if ok {
			b.add(entry)
		}
		if err != nil {
			b.flush()
		}
		if b.stopped || errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil && b.emitted { // sending the whole input again would repeat those entries
			return fmt.Errorf("line %d: %w (nothing from line %[1]d on was appended, so send only that part again)", number, err)
		}
		if err != nil {
			return fmt.Errorf("line %d: %w", number, err)
		}
	}
}

// batcher gathers entries into batches. The input is read through it, so that it can emit what has arrived
// before each read, which may wait. So a slow pipe is not held back, and a file still goes in full batches.
type batcher struct {
	input io.Reader
	emit  func([]stream.Entry) bool
	batch []stream.Entry
	bytes int64
	// emitted says that emit has been called, and stopped that it has returned false.
	emitted, stopped bool
}

func (b *batcher) add(entry stream.Entry) {
	b.batch = append(b.batch, entry)
	b.bytes += entry.Size()
	if b.bytes >= batchBytes || len(b.batch) == batchEntries {
		b.flush()
	}
}

func (b *batcher) flush() {
	if len(b.batch) > 0 && !b.stopped {
		b.emitted, b.stopped = true, !b.emit(b.batch)
	}
	b.batch, b.bytes = nil, 0
}

func (b *batcher) Read(p []byte) (int, error) {
	b.flush()
	if b.stopped {
		return 0, io.ErrClosedPipe
	}
	return b.input.Read(p)
}

// parseRaw makes one entry of the input, or as few as hold it.
func parseRaw(input io.Reader, emit func([]stream.Entry) bool) error {
	for {
		value, err := io.ReadAll(io.LimitReader(input, maxEntryBytes))
		if err != nil || len(value) == 0 || !emit([]stream.Entry{{Value: value}}) || len(value) < maxEntryBytes {
			return err
		}
	}
}

// textReader drops a byte order mark, and reads UTF-16 that has one as UTF-8. Any other input passes unchanged.
func textReader(input io.Reader) *bufio.Reader {
	// The decoder asks for 4 KiB at a time, so the buffer beneath it decides how much is read at once.
	raw := bufio.NewReaderSize(input, batchBytes)
	decoder := &shortFirstLine{Transformer: unicode.BOMOverride(transform.Nop)}
	return bufio.NewReader(transform.NewReader(raw, decoder))
}

// shortFirstLine keeps the decoder from waiting for a third byte when a pipe's first line has only one or two.
type shortFirstLine struct {
	transform.Transformer
	begun bool
}

func (t *shortFirstLine) Transform(dst, src []byte, atEOF bool) (nDst, nSrc int, err error) {
	short := !t.begun && len(src) < 3 && bytes.IndexByte(src, '\n') >= 0
	nDst, nSrc, err = t.Transformer.Transform(dst, src, atEOF || short)
	t.begun = t.begun || nSrc > 0
	return nDst, nSrc, err
}

const byteOrderMark = "\xef\xbb\xbf"

// parseLine reads one line, which may hold no entry. At the end of input the error is io.EOF.
func (f format) parseLine(r *bufio.Reader) (entry stream.Entry, ok bool, err error) {
	line, err := readLine(r)
	if err != nil && !errors.Is(err, io.EOF) {
		return entry, false, err
	}
	if f == formatJSONL { // joined JSONL files each bring their own
		line = bytes.TrimPrefix(line, []byte(byteOrderMark))
	}
	if len(line) == 0 || (f == formatJSONL && len(bytes.TrimSpace(line)) == 0) {
		return entry, false, err
	}
	entry.Value = bytes.TrimSuffix(bytes.TrimSuffix(line, []byte("\n")), []byte("\r"))
	if f == formatJSONL {
		var bad error
		entry, bad = parseJSON(line)
		if bad != nil {
			return entry, false, bad
		}
	}
	if entry.Size() > maxEntryBytes {
		return entry, false, fmt.Errorf("%w; %s", outcome.Exceeds("the entry's size", entry.Size(), maxEntryBytes), splitAdvice)
	}
	return entry, true, err
}

// readLine returns a line with its ending.
func readLine(r *bufio.Reader) (line []byte, err error) {
	for {
		part, err := r.ReadSlice('\n')
		line = append(line, part...)
		if !errors.Is(err, bufio.ErrBufferFull) {
			return line, err
		}
		if len(line) > maxLineBytes {
			return nil, outcome.New(outcome.TooLarge, "it is longer than any entry of at most %d bytes; %s", maxEntryBytes, splitAdvice)
		}
	}
}
