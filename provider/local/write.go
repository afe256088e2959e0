package local

import (
	"bytes"

	"github.com/headwater-log/headwater/outcome"
)

// This file is the half of the sequencer that touches log files. Its callers hold the flush lock.

const (
	// copyBelow is the frame size under which one write beats saving a copy.
	copyBelow = 24 << 10
	// growStep is how much room a full log is given beyond what its next record needs.
	growStep = 256 << 10
)

// chooseFile returns the file for a record: the ledger if there is one, or else a journal with room.
func (s *sequencer) chooseFile(ledger *logFile, size int64) (*logFile, error) {
	if ledger != nil {
		return ledger, s.fit(ledger, size, true)
	}
	if j := s.journal; j != nil && j.end+size+2*headerSize > j.prepared {
		s.endJournal()
		s.index.wake() // sealing has added to the cost of a replay
	}
	if s.journal == nil {
		journal, err := s.logs.createJournal()
		if err != nil {
			return nil, outcome.Restate(err, outcome.KnownNotCommitted)
		}
		s.journal = journal
	}
	return s.journal, s.fit(s.journal, size, false)
}

// endJournal seals the journal, if there is one. The next record without a frame begins another.
func (s *sequencer) endJournal() {
	if s.journal != nil {
		s.logs.seal(s.journal)
		s.journal = nil
	}
}

// fit prepares a file for a record of the given size and the trailer after it.
// Only a ledger has to claim the space. A journal may use the room that is kept for metadata.
func (s *sequencer) fit(file *logFile, size int64, isLedger bool) error {
	if err := s.halt.err(); err != nil {
		return err
	}
	if file.out == nil {
		return outcome.New(outcome.Unavailable, "the ledger is sealed")
	}
	need := file.end + size + 2*headerSize
	if need <= file.prepared {
		return nil
	}
	if isLedger {
		done, err := s.logs.space.claim(need + growStep - file.prepared)
		if err != nil {
			return err
		}
		defer done()
	}
	if err := file.prepare(need + growStep); err != nil {
		return failure(err, "growing a log file")
	}
	return nil
}

// store makes a record durable, or refuses it for want of space, or stops the provider.
//
// A write that finds the disk full has lost nothing that was written before, unlike a failed flush. So the reserve is given
// up, and a record of metadata alone gets a second try. A record that still does not fit is withdrawn.
func (s *sequencer) store(file *logFile, h header, frame []byte) error {
	space := s.logs.space
	end, err := s.write(file, h, frame)
	if isFull(err) {
		space.overwritesAllocate.Store(true)
		space.release()
		if len(frame) == 0 {
			end, err = s.write(file, h, frame)
		}
	}
	if isFull(err) {
		refusal := failure(err, "writing a record")
		err = s.withdraw(file, h)
		if err == nil {
			return refusal
		}
	}
	if err == nil {
		err = file.out.SyncData()
	}
	if err != nil {
		// Nobody knows how much of the record is on the disk, or what a later flush would prove.
		if isFull(err) {
			space.release() // so that the directory can be reopened
		}
		s.halt.stop(err)
		return outcome.Restate(s.halt.err(), outcome.MayHaveCommitted)
	}
	file.end = end
	_ = s.writeTrailer(file, h.seq+1) // the record is durable with or without its trailer
	return nil
}

// endOf returns the place of a file's next record.
func (s *sequencer) endOf(file *logFile) place { return place{s.logs.dir.salt, file.number, file.end} }

// write puts a record at the end of a file, header first, and returns where it ends.
func (s *sequencer) write(file *logFile, h header, frame []byte) (end int64, err error) {
	s.record = appendHeader(s.record[:0], h, s.endOf(file))
	parts := [3][]byte{s.record, frame, s.encoded}
	if len(frame) < copyBelow {
		s.record = append(append(s.record, frame...), s.encoded...)
		parts = [3][]byte{s.record}
	}
	end = file.end
	for _, part := range parts {
		if len(part) > 0 {
			if _, err := file.out.WriteAt(part, end); err != nil {
				return 0, err
			}
			end += int64(len(part))
		}
	}
	return end, nil
}

// writeTrailer says at the end of a file that all records before seq have been flushed.
func (s *sequencer) writeTrailer(file *logFile, seq uint64) error {
	s.record = appendHeader(s.record[:0], header{seq: seq}, s.endOf(file))
	_, err := file.out.WriteAt(s.record, file.end)
	return err
}

// withdraw makes sure that no replay finds the header of a record that was written in part. The bytes that
// are missing may happen to be there already, and its seq is about to go to another record.
func (s *sequencer) withdraw(file *logFile, h header) error {
	var found [headerSize]byte
	if err := readFull(file.out, found[:], file.end); err != nil {
		return err
	}
	if !bytes.Equal(found[:], appendHeader(nil, h, s.endOf(file))) {
		return nil
	}
	if err := s.writeTrailer(file, h.seq); err != nil {
		return err
	}
	return file.out.SyncData()
}
