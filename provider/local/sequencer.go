package local

import (
	"bytes"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// request is a frame for a ledger, or transactions, or both.
type request struct {
	ledger *logFile
	frame  []byte
	txns   []provider.Txn
	// changes are made whatever the present values are.
	changes []provider.KV

	// These are set under the flush lock, by whoever writes the request. results has one
	// for each transaction, and counts only if err, which is that of the whole record, is nil.
	results []error
	err     error
	done    bool
}

// sequencer puts all commits in one order, and makes each durable with one flush.
//
// It has no goroutine. Each caller takes the flush lock, and holds it while it checks conditions, writes one
// record, flushes that and publishes its changes. So at most one record is ever written and not yet flushed, which
// replay relies on, and each condition is checked against all the records before it.
//
// Requests without a frame get group commit. Such a request joins waiting before it asks for the flush lock.
// Whoever gets that lock next puts all of waiting into its own record. The others then get the lock in
// turn, find their requests done, and return. A request with a frame always writes its own record,
// because a record has one frame, and it must go into that frame's ledger.
//
// While a record is being built, its changes are in accepted and in hot. Later conditions see them there, but readers
// do not. If the record is then not stored, hot is emptied, and every request in the record gets the
// error, even one whose condition failed: it may have failed on a change that never happened.
type sequencer struct {
	logs      *logs
	index     *index
	halt      *halt
	storeLock *storeLock

	// mu guards waiting. It is taken after flush, and is never held during I/O.
	mu      sync.Mutex
	waiting []*request

	// flush is the flush lock. It guards all below, and writing to any log file.
	flush sync.Mutex
	// spare is an empty slice, to be the next waiting.
	spare []*request
	// journal takes the records that have no frame. It is nil until one is needed.
	journal *logFile
	// accepted has the changes of the record that is being built, and encoded has the same as they are stored.
	accepted []provider.KV
	encoded  []byte
	// record is a buffer for what is being written.
	record []byte
	hot    hot
	// allChecked is when checkAll last ran.
	allChecked time.Time
	// sweeps are the ranges being swept. hot has no key in them.
	sweeps []keyRange
}

// keyRange is the keys from start up to, and not including, end.
type keyRange struct{ start, end string }

func (r keyRange) contains(key string) bool { return r.start <= key && key < r.end }

// submit returns once a request is durable and visible, or has failed. It returns the result of each transaction,
// or else one error for the whole request. Once the request has been queued, the end of ctx no longer stops it.
func (s *sequencer) submit(ctx context.Context, r *request) ([]error, error) {
	if _, backlog := s.index.progress(); backlog > stallAt {
		// Backpressure: too many changes are in memory.
		if err := s.index.awaitAbsorbed(ctx); err != nil {
			return nil, err
		}
	}
	if r.ledger == nil {
		s.mu.Lock()
		s.waiting = append(s.waiting, r)
		s.mu.Unlock()
	}
	s.flush.Lock()
	defer s.flush.Unlock()
	now := time.Now()
	if r.ledger != nil {
		// Trouble with the ledger is found before other requests join, because their commits do not depend on it.
		if err := s.checkBeforeWrite(now, r.ledger); err != nil {
			return nil, err
		}
		if err := s.fit(r.ledger, int64(len(r.frame)), true); err != nil {
			return nil, err
		}
		if s.logs.space.overwritesAllocate.Load() {
			done, err := s.logs.space.claim(int64(len(r.frame)))
			if err != nil {
				return nil, err
			}
			defer done()
		}
	}
	if !r.done {
		s.commitWaiting(now, r)
	}
	if r.err != nil {
		return nil, r.err
	}
	return r.results, nil
}

// commitWaiting commits r and all that are waiting as one record. The caller holds the flush lock.
func (s *sequencer) commitWaiting(now time.Time, r *request) {
	s.mu.Lock()
	batch := s.waiting
	s.waiting = s.spare
	s.mu.Unlock()
	if r.ledger != nil { // otherwise it is among them
		batch = append(batch, r)
		r.ledger.txns += int64(len(r.txns))
	}
	err := s.commit(now, batch, r.ledger, r.frame)
	for _, member := range batch {
		member.done, member.err = true, err
	}
	clear(batch)
	s.spare = batch[:0]
}

// commit checks the transactions in order, then writes, flushes and publishes those that pass.
// file is the ledger of frame. Both are nil for a record that goes into the journal.
func (s *sequencer) commit(now time.Time, batch []*request, file *logFile, frame []byte) error {
	if err := s.halt.err(); err != nil {
		return err
	}
	if file == nil {
		if err := s.checkBeforeWrite(now, s.journal); err != nil {
			return err
		}
	}
	s.hot.begin(now)
	s.accepted, s.encoded = s.accepted[:0], s.encoded[:0]
	defer s.tidy()
	for _, r := range batch {
		r.results = slices.Grow(r.results[:0], len(r.txns))[:len(r.txns)]
		// No transaction of a request compares a key that another of them writes, so only earlier requests matter.
		earlier := s.accepted
		for i, txn := range r.txns {
			r.results[i] = s.admit(txn, earlier)
		}
		s.accept(r.changes)
	}
	if len(frame) == 0 && len(s.encoded) == 0 {
		return nil // there is nothing to write
	}
	file, err := s.chooseFile(file, int64(len(frame)+len(s.encoded)))
	if err != nil {
		s.hot = hot{} // it holds changes that will not happen
		return err
	}
	seq, _ := s.index.progress()
	h := header{
		seq:        seq + 1,
		frameLen:   uint32(len(frame)),
		changesLen: uint32(len(s.encoded)),
		frameSum:   checksum(frame),
		changesSum: checksum(s.encoded),
	}
	if err := s.store(file, h, frame); err != nil {
		s.hot = hot{}
		return err
	}
	s.index.publish(h, s.accepted, file.number, file.end)
	if usual := s.logs.usualFrame.Load(); len(frame) > 0 {
		s.logs.usualFrame.Store(usual + (int64(len(frame))-usual)/8)
	}
	return nil
}

// tidy lets go of the last record's values, and of buffers that an unusual one grew.
func (s *sequencer) tidy() {
	clear(s.accepted)
	if cap(s.encoded) > 4<<20 {
		s.accepted, s.encoded, s.record = nil, nil, nil
	}
}

// admit checks a transaction's conditions, and accepts its changes if they hold.
func (s *sequencer) admit(txn provider.Txn, earlier []provider.KV) error {
	if err := txn.Check(); err != nil {
		return err
	}
	if len(s.encoded) > maxPart-2*provider.MaxTxnBytes {
		return outcome.New(outcome.BufferFull, "too many changes for one record")
	}
	for _, want := range txn.If {
		got, err := s.current(want.Key, earlier)
		if err != nil {
			return err
		}
		if !bytes.Equal(got, want.Value) {
			return outcome.New(outcome.Conflict, "a condition failed")
		}
	}
	s.accept(txn.Then)
	return nil
}

// accept adds changes to the record that is being built.
func (s *sequencer) accept(changes []provider.KV) {
	for _, change := range changes {
		s.hot.change(change.Key, change.Value)
		s.accepted = append(s.accepted, change)
		s.encoded = appendChange(s.encoded, change)
	}
}

// sweeping keeps a range out of hot until done is called. A sweep takes effect only when Pebble absorbs it.
// Meanwhile conditions on the range must read the index, so that they see the sweep exactly when reads do.
func (s *sequencer) sweeping(start, end string) (done func()) {
	s.flush.Lock()
	defer s.flush.Unlock()
	s.sweeps = append(s.sweeps, keyRange{start, end})
	s.hot.forget(start, end)
	return func() {
		s.flush.Lock()
		defer s.flush.Unlock()
		i := slices.Index(s.sweeps, keyRange{start, end})
		s.sweeps = slices.Delete(s.sweeps, i, i+1)
	}
}

// current returns a key's value after the changes accepted so far. An empty value means that it is absent.
// earlier has the accepted changes that the index lacks.
func (s *sequencer) current(key string, earlier []provider.KV) ([]byte, error) {
	if value, found := s.hot.get(key); found {
		return value, nil
	}
	values, err := s.index.get(key)
	if err != nil {
		return nil, err
	}
	value := values[0]
	for _, change := range slices.Backward(earlier) {
		if change.Key == key {
			value = change.Value
			break
		}
	}
	if !slices.ContainsFunc(s.sweeps, func(r keyRange) bool { return r.contains(key) }) {
		s.hot.add(key, value)
	}
	return value, nil
}

// seal ends a ledger, between records.
func (s *sequencer) seal(file *logFile) {
	s.flush.Lock()
	defer s.flush.Unlock()
	_ = s.checkLog(file) // the last chance to put it back; checkAll deals with one that stays lost
	s.logs.seal(file)
}
