package partition_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/headwater-log/headwater/adapter/kafka/partition"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

func (l *leader) lose(write func()) {
	l.Helper()
	storetest.Lose(l, l.set, check.Must(l.store.Open(l.ctx, id.Stream()))(l), write)
}

func TestFetchesAndReplaysStepOverLosses(t *testing.T) {
	bubble(t, partition.Config{}, func(l *leader) {
		l.add(producer{}, 0, "a=1")
		l.lose(func() { l.add(producer{ID: 1}, 0, "b=1", "c=1") })
		l.add(producer{}, 0, "d=1")
		l.lose(func() { l.add(producer{}, 0, "e=1") })
		l.crash()
		l = l.successor(1)
		check.Equal(t, l.committed(), []string{"0:a=1", "3:d=1"})
		// The producer whose batches are lost is new to this leader, which has it send its next one twice.
		next := producer{ID: 1, Sequence: 2}
		coded(t, check.ErrOf(l.send(l.ctx, next, 0, "f=1")), kerr.NotEnoughReplicas)
		check.Equal(t, l.add(next, 0, "f=1"), 5)
	})
}

func TestALostAbortMarkerHidesNoLaterTransaction(t *testing.T) {
	bubble(t, partition.Config{}, func(l *leader) {
		p := producer{ID: 1, Transactional: true}
		l.add(p, 1, "aborted=1")
		l.lose(func() { l.mark(p, 1, false) })
		p.Sequence++
		l.add(p, 2, "committed=1")
		l.mark(p, 2, true)
		check.OK(l, l.Checkpoint(l.ctx))
		check.Equal(t, l.successor(1).committed(), []string{"2:committed=1"})
	})
}

func TestRecordsFollowALostMarkerAndNotTheNext(t *testing.T) {
	for commit, want := range map[bool][]string{false: {"0:slow=1", "3:second=1"}, true: {"0:slow=1", "1:first=1"}} {
		bubble(t, partition.Config{}, func(l *leader) {
			p, slow := producer{ID: 1, Transactional: true}, producer{ID: 2, Transactional: true}
			l.add(slow, 1, "slow=1")
			l.add(p, 1, "first=1")
			l.lose(func() { l.mark(p, 1, commit) })
			p.Sequence++
			l.add(p, 2, "second=1")
			l.mark(p, 2, !commit)
			check.OK(l, l.Checkpoint(l.ctx)) // its last stable offset is 0
			l.mark(slow, 1, true)
			checkRecords(l, l.records(partition.RecordsOptions{}), want)
		})
	}
}

func TestRecordsAreHeldBackUntilASnapshotKnowsOfALostMarker(t *testing.T) {
	bubble(t, partition.Config{}, func(l *leader) {
		p := producer{ID: 1, Transactional: true}
		l.add(p, 1, "aborted=1")
		l.lose(func() { l.mark(p, 1, false) })
		p.Sequence++
		l.add(p, 2, "committed=1")
		l.mark(p, 2, true)
		s := l.records(partition.RecordsOptions{})
		check.Equal(l, outcome.ClassOf(check.ErrOf(s.Read(l.ctx, stream.ReadRequest{}))), outcome.Unavailable)
		check.OK(l, l.Checkpoint(l.ctx))
		checkRecords(l, s, []string{"2:committed=1"})
	})
}

func TestALostAbortThatTheSnapshotHasForgottenIsNoCommit(t *testing.T) {
	bubble(t, partition.Config{}, func(l *leader) {
		p := producer{ID: 1, Transactional: true}
		l.add(producer{}, 0, "a=1")
		l.add(p, 1, "aborted=1")
		l.lose(func() { l.mark(p, 1, false) })
		check.OK(l, l.Checkpoint(l.ctx))
		s := l.records(partition.RecordsOptions{})
		checkRecords(l, s, []string{"0:a=1"})
		for e, err := range s.Entries(l.ctx, 0) {
			if err != nil {
				check.Equal(l, outcome.ClassOf(err), outcome.Trimmed)
				break
			}
			check.Equal(l, e.Offset, 0)
			check.Must(l.DeleteRecords(l.ctx, -1))(l)
			l.add(producer{}, 0, "b=1")
			check.OK(l, l.Checkpoint(l.ctx))
		}
	})
}
