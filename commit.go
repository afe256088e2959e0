package headwater

import (
	"context"
	"slices"

	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/internal/nest"
	"github.com/headwater-log/headwater/internal/wiring"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
	"github.com/headwater-log/headwater/wal"
)

// Txn is what one [Store.Commit] does.
type Txn struct {
	// Appends are to different streams, of which there can be [stream.MaxJointStreams].
	Appends []Append
	// With has acknowledgements, from a cursor's Part, and changes of records, from a namespace's.
	With []coord.Part
}

// Append is one stream's batch in a [Txn]. It goes through the stream's shared writer, or else through an explicit one. Set one of the two.
type Append struct {
	Stream *Stream
	Writer *wal.Writer
	Batch  stream.Batch
}

// Commit appends to several streams, acknowledges ranges of cursors and changes records, all or nothing. It returns
// once that is durable, with the three outcomes of an append. [Store.Settle] settles its attempt.
//
// Each part has its usual conditions, and fails the whole with its usual class. A record that is no longer
// as it was, and a range that is acknowledged already, are class Conflict.
//
// A reader who has seen one part will find all the others. Commits and appends that share a stream take turns, with a flush for each commit.
func (s *Store) Commit(ctx context.Context, txn Txn) (stream.JointResult, error) {
	if err := s.checkTxn(&txn); err != nil {
		return stream.JointResult{}, s.refuse(err)
	}
	batches := make([]stream.Batch, len(txn.Appends))
	for i, a := range txn.Appends {
		batches[i] = a.Batch
	}
	commit := func(ctx context.Context, batches []stream.Batch) (stream.JointResult, error) {
		return s.commitWrapped(ctx, &txn, batches)
	}
	if !s.wrapsAppends {
		return commit(ctx, batches)
	}
	// An explicit writer has the wrappers in itself.
	return nest.Through(ctx, batches, func(i int, next nest.Append) nest.Append {
		if to := txn.Appends[i].Stream; to != nil {
			return s.chain.BatchAppender(to.identity(), next).AppendBatch
		}
		return nil
	}, commit)
}

func (s *Store) checkTxn(txn *Txn) error {
	if err := s.may(RoleWriter, "writer"); err != nil {
		return err
	}
	if n := len(txn.Appends); n > stream.MaxJointStreams {
		return outcome.Exceeds("the number of streams in one commit", int64(n), stream.MaxJointStreams)
	}
	for i, a := range txn.Appends {
		switch {
		case (a.Stream == nil) == (a.Writer == nil):
			return outcome.New(outcome.Invalid, "append %d needs a stream or a writer, and not both", i)
		case a.Stream != nil && a.Stream.store != s:
			return a.Stream.about(outcome.New(outcome.Invalid, "it is of another store"))
		case a.Stream != nil && a.Stream.checkNotOwned() != nil:
			return a.Stream.checkNotOwned()
		case a.Stream != nil && slices.ContainsFunc(txn.Appends[:i], func(b Append) bool { return b.Stream != nil && b.Stream.id == a.Stream.id }):
			return a.Stream.about(outcome.New(outcome.Invalid, "it is in the commit twice"))
		}
	}
	return nil
}

// commitWrapped is Commit for batches that have passed the wrappers.
func (s *Store) commitWrapped(ctx context.Context, txn *Txn, batches []stream.Batch) (result stream.JointResult, err error) {
	sent := false
	err = s.coordinator.Wiring(wiring.Key{}).Join(ctx, txn.With, func(with provider.Txn) (stream.Attempt, error) {
		members, err := s.membersOf(ctx, txn, batches, with)
		if err != nil {
			return stream.Attempt{}, outcome.Restate(err, outcome.KnownNotCommitted)
		}
		sent = true
		result, err = s.appender.Wiring(wiring.Key{}).Commit(ctx, members, with)
		return result.Attempt, err
	})
	if !sent {
		return result, s.refuse(err)
	}
	return result, err
}

// membersOf finds the writers, and takes over the streams that have none in this store yet.
func (s *Store) membersOf(ctx context.Context, txn *Txn, batches []stream.Batch, with provider.Txn) (members []wiring.Member[*wal.Writer], err error) {
	members = make([]wiring.Member[*wal.Writer], len(batches))
	var unowned []int
	for i, a := range txn.Appends {
		members[i] = wiring.Member[*wal.Writer]{Writer: a.Writer, Batch: batches[i], Wrapped: a.Stream != nil}
		if a.Stream != nil {
			members[i].Writer = a.Stream.sharedWriter().writer.Load()
		}
		if members[i].Writer == nil {
			unowned = append(unowned, i)
		}
	}
	if len(unowned) > 0 {
		err = s.checkBeforeTakeover(ctx, txn, members, batches, with)
	}
	for _, i := range unowned {
		if to := txn.Appends[i].Stream; err == nil {
			members[i].Writer, err = to.sharedWriter().acquire(ctx, to, nil)
		}
	}
	return members, err
}

// checkBeforeTakeover returns why a commit is bound to be refused, so that it does not fence anyone first.
// It leaves the conditions of a batch that has a writer to that writer, because appends in its lane may change the answer.
func (s *Store) checkBeforeTakeover(ctx context.Context, txn *Txn, members []wiring.Member[*wal.Writer], batches []stream.Batch, with provider.Txn) error {
	err := s.appender.Wiring(wiring.Key{}).CheckJoint(batches, with)
	for i := 0; i < len(members) && err == nil; i++ {
		if w := members[i].Writer; w != nil {
			err = w.Err()
		} else {
			to := txn.Appends[i].Stream
			err = to.about(to.checkUnowned(ctx, members, &batches[i]))
		}
	}
	if err != nil || len(with.If) == 0 {
		return err
	}
	changed, err := s.cat.Changed(ctx, with.If)
	if changed >= 0 {
		return outcome.New(outcome.Conflict, "a record or a cursor is no longer as it was")
	}
	return err
}

// checkUnowned returns why a commit's batch would be refused by a stream that has no shared writer yet.
func (s *Stream) checkUnowned(ctx context.Context, members []wiring.Member[*wal.Writer], batch *stream.Batch) error {
	present, _ := s.store.appender.Wiring(wiring.Key{}).Writer(s.id)
	if present != nil && slices.ContainsFunc(members, func(m wiring.Member[*wal.Writer]) bool { return m.Writer == present }) {
		return outcome.New(outcome.Invalid, "it is in the commit twice")
	}
	status, err := s.Status(ctx)
	switch {
	case outcome.ClassOf(err) == outcome.NotFound:
		s.store.forget(s.id)
		return err
	case err != nil:
		return err
	case status.Sealed:
		return outcome.New(outcome.Sealed, "it takes no more appends")
	case status.Term > 0:
		return outcome.New(outcome.Fenced, "term 0 is below the stream's term %d", status.Term)
	}
	return s.checkConditions(ctx, s.sharedWriter(), batch)
}

// refuse counts a commit that has not reached the append engine.
func (s *Store) refuse(err error) error {
	refusal := outcome.Restate(err, outcome.KnownNotCommitted)
	s.appender.Refused(refusal.Stream, refusal)
	return refusal
}
