package local

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"

	"github.com/headwater-log/headwater/outcome"
)

// scrubStep is how much is overwritten at a time, and so the most that an append waits for.
const scrubStep = 256 << 10

var errLinked = errors.New("the file has other names")

// scrubLedger overwrites with zeros all of a ledger but its frames, its headers and the records that a replay needs.
func (p *Provider) scrubLedger(ctx context.Context, file *logFile) error {
	p.deleting.Lock()
	defer p.deleting.Unlock()
	err := p.scrubInPlace(ctx, file)
	if errors.Is(err, errLinked) {
		err = p.unlinkFromCopies(file)
		if err == nil {
			err = p.scrubInPlace(ctx, file)
		}
	}
	if err != nil {
		return failure(err, "erasing in "+p.logs.path(file.name))
	}
	return nil
}

// scrubInPlace fails with errLinked if it would have to change a file that is hard-linked.
func (p *Provider) scrubInPlace(ctx context.Context, file *logFile) error {
	path := p.logs.path(file.name)
	info, err := p.dir.fs.Stat(path)
	if isAbsent(err) {
		return nil // it has been deleted since it was listed
	}
	if err != nil {
		return err
	}
	f, err := p.dir.fs.OpenReadWrite(path, noCategory)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }() // what counts is the flush
	s := &scrubber{
		logScanner: logScanner{file: f, name: file.name, path: path, at: place{p.dir.salt, file.number, 0}},
		halt:       p.halt, size: info.Size(), linked: hasOtherNames(info),
		buffer: make([]byte, scrubStep), zeros: make([]byte, scrubStep),
	}
	replayStart, needed := p.index.replayStart(file.number)
	if needed {
		err = s.scrubOpen(ctx, p.seq, file, replayStart)
	} else {
		err = s.scrubSealed(ctx)
	}
	if err != nil {
		return err
	}
	// Zeros that were there already may be those of a call that never got to flush them.
	if err := s.flush(); err != nil {
		return err
	}
	file.scrubbed = !needed
	return nil
}

// scrubber walks the records of one ledger, through a handle of its own.
type scrubber struct {
	logScanner
	halt   *halt
	size   int64
	linked bool
	// unflushed is how much it has written since its last flush.
	unflushed     int64
	buffer, zeros []byte
}

// scrubOpen is for a ledger that was open at Pebble's last flush or since, so that the sequencer knows where it ends.
func (s *scrubber) scrubOpen(ctx context.Context, seq *sequencer, file *logFile, replayStart int64) error {
	if _, err := s.zeroChanges(ctx, replayStart); err != nil {
		return err
	}
	if s.at.pos != replayStart {
		return s.damage()
	}
	for pos := replayStart; pos < s.size; pos += scrubStep {
		if err := s.pace(ctx); err != nil {
			return err
		}
		if err := s.zeroUnused(seq, file, pos, pos+scrubStep); err != nil {
			return err
		}
	}
	return nil
}

// zeroUnused zeroes the part of a range that no record or trailer has taken by now.
func (s *scrubber) zeroUnused(seq *sequencer, file *logFile, from, to int64) error {
	seq.flush.Lock()
	defer seq.flush.Unlock()
	if err := s.halt.err(); err != nil {
		return err // a record that is in doubt may lie past the end
	}
	s.at.pos = file.end
	if err := s.peek(); err != nil {
		return err
	}
	return s.zeroStep(max(from, s.afterTrailer()), to)
}

// scrubSealed must find where the records end. It takes no bad header for the end if a sound one follows, because frames after it may be live.
func (s *scrubber) scrubSealed(ctx context.Context) error {
	last, err := s.zeroChanges(ctx, math.MaxInt64)
	if err != nil {
		return err
	}
	if s.at.pos+headerSize > s.size {
		return nil // it is cut short, or is a backup's copy
	}
	end, hasTrailer := s.afterTrailer(), s.sound
	rest := logScanner{file: s.file, at: place{s.at.salt, s.at.file, end}}
	hasMore, err := rest.proves(0)
	if err != nil {
		return err
	}
	if hasMore {
		return s.damage()
	}
	if !hasTrailer && s.at.pos > 0 {
		// As in a replay, a bad last frame that nothing shows to have been flushed is torn. The file's old bytes show through it.
		s.at.pos = last
		if err := s.peek(); err != nil {
			return err
		}
		_, frameOK, _, err := s.take()
		if err != nil {
			return err
		}
		if !frameOK {
			end = last
		}
	}
	return s.zero(ctx, end, s.size)
}

// zeroChanges zeroes the changes of the records that begin before limit, as far as their headers are
// sound. It stops at the place after them, and returns where the last one begins.
func (s *scrubber) zeroChanges(ctx context.Context, limit int64) (last int64, err error) {
	for s.at.pos < limit && s.at.pos+headerSize <= s.size {
		if err := s.peek(); err != nil {
			return 0, err
		}
		if !s.sound || s.head.isTrailer() {
			break
		}
		last = s.at.pos
		s.at.pos += s.head.size()
		if err := s.zero(ctx, s.at.pos-int64(s.head.changesLen), s.at.pos); err != nil {
			return 0, err
		}
	}
	return last, nil
}

// afterTrailer returns where the unused part of the file begins, given that no record is at the scanner's place.
func (s *scrubber) afterTrailer() int64 {
	if s.sound {
		return s.at.pos + headerSize
	}
	return s.at.pos
}

func (s *scrubber) damage() error {
	return outcome.New(outcome.Damaged, "the record at byte %d is damaged, so what is dead in the ledger cannot be told from what is live", s.at.pos)
}

func (s *scrubber) zero(ctx context.Context, from, to int64) error {
	for pos := from; pos < to; pos += scrubStep {
		if err := s.pace(ctx); err != nil {
			return err
		}
		if err := s.zeroStep(pos, min(pos+scrubStep, to)); err != nil {
			return err
		}
	}
	return nil
}

// zeroStep zeroes a range of at most scrubStep, unless it is zero already. It never lengthens the file.
func (s *scrubber) zeroStep(from, to int64) error {
	if from >= to {
		return nil
	}
	n, err := s.file.ReadAt(s.buffer[:to-from], from)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if bytes.Equal(s.buffer[:n], s.zeros[:n]) {
		return nil
	}
	if s.linked {
		return errLinked
	}
	s.unflushed += int64(n)
	_, err = s.file.WriteAt(s.zeros[:n], from)
	return err
}

// pace flushes now and then, so that an append's flush never queues behind much of the zeros.
func (s *scrubber) pace(ctx context.Context) error {
	if s.unflushed >= 2*scrubStep {
		if err := s.flush(); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// flush stops the provider if it fails, because reads would show zeros that the disk may lack.
func (s *scrubber) flush() error {
	s.unflushed = 0
	if err := s.file.SyncData(); err != nil {
		s.halt.stop(err)
		return s.halt.err()
	}
	return nil
}

// unlinkFromCopies puts a copy of a hard-linked ledger in its place. Commits wait if the ledger is open. The caller holds deleting.
func (p *Provider) unlinkFromCopies(file *logFile) error {
	l := p.logs
	p.seq.flush.Lock()
	open := file.out != nil
	if open {
		defer p.seq.flush.Unlock()
	} else {
		p.seq.flush.Unlock()
	}
	temp, finished := p.dir.temp()
	defer finished()
	defer func() { _ = p.dir.fs.Remove(temp) }() // if it is still there, the next Erase or Open removes it
	if err := p.copyLedger(file, temp); err != nil {
		return err
	}
	if err := p.dir.fs.Rename(temp, l.path(file.name)); err != nil {
		return err
	}
	l.mu.Lock()
	l.dropReader(file)
	l.mu.Unlock()
	err := p.dir.sync(logsDir)
	if err == nil && open {
		shared := file.out
		err = l.openOut(file)
		if err == nil {
			_ = shared.Close() // all that matters in it has been flushed
		}
	}
	if err != nil {
		p.halt.stop(err) // later records could go into a file that the next Open does not find
		return p.halt.err()
	}
	return nil
}

func (p *Provider) copyLedger(file *logFile, to string) error {
	from, err := p.dir.fs.Open(p.logs.path(file.name))
	if err != nil {
		return err
	}
	defer func() { _ = from.Close() }() // it was only read
	info, err := from.Stat()
	if err != nil {
		return err
	}
	done, err := p.space.claim(info.Size())
	if err != nil {
		return err
	}
	defer done()
	return p.dir.writeFile(to, io.NewSectionReader(from, 0, info.Size()))
}
