package materialize_test

import (
	"bytes"
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

// shareLedgers leaves ledgers that hold a few bytes of a tiny stream, and some mebibytes of a plain one, which it returns.
func shareLedgers(n *storetest.Node, tiny stream.Config, mebibytes int) *storetest.Handle {
	big, value := n.Stream("big", plain), make([]byte, 4<<20)
	for range mebibytes / 4 {
		big.MustAppend(stream.Entry{Value: value})
		n.Stream("tiny", tiny).Add("t")
	}
	check.OK(n.World, n.Roll(n.World.Context()))
	return big
}

func TestCommitsThatWaitToBeRewrittenAreNotDeadSpace(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		manual := w.Open()
		shareLedgers(manual, storetest.LedgerOnly, 140)
		check.Equal(w, finding(manual, diagnosis.DeadSpace, ""), nil)

		n := w.Open(storetest.Background)
		n.Always(storetest.Op(provider.LedgerRead), storetest.Denial)
		time.Sleep(2 * time.Minute)
		check.Equal(w, finding(n, diagnosis.DeadSpace, ""), nil)
	})
}

func TestDeadSpaceThatAWaitingCommitKeepsIsAFindingWhereNothingRewritesIt(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		check.OK(w, shareLedgers(n, plain, 72).Delete(w.Context()))
		n.MustCollect()
		check.True(w, finding(n, diagnosis.DeadSpace, "") != nil)
	})
}

type sharedObjects struct{ provider.Objects }

func (sharedObjects) Info() provider.Info { return provider.Info{Name: "memory", Shared: true} }

type sharedLedgers struct{ provider.Ledgers }

func (sharedLedgers) Info() provider.Info { return provider.Info{Name: "memory", Shared: true} }

func TestEveryProcessSeesThatDeadSpaceHasGone(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		shared := provider.Info{Name: "memory", Shared: true}
		w.Set = provider.Set{Meta: storetest.WithInfo(w.Set.Meta, shared), Objects: sharedObjects{w.Set.Objects}, Ledgers: sharedLedgers{w.Set.Ledgers}}
		nodes := []*storetest.Node{w.Open(storetest.Background), w.Open(storetest.Background)}
		for _, n := range nodes {
			n.Always(storetest.Op(provider.ObjectPut), storetest.Denial)
		}
		nodes[0].Strand()
		time.Sleep(70 * time.Minute) // a process whose turn it is not takes a census once an hour
		for _, n := range nodes {
			check.True(w, finding(n, diagnosis.DeadSpace, "") != nil)
			n.Inject(nil)
		}
		time.Sleep(12 * time.Minute)
		for _, n := range nodes {
			check.Equal(w, finding(n, diagnosis.DeadSpace, ""), nil)
		}
	})
}

// Only a refused build shows that the disk is full, and the waits between failed builds grow.
func TestADeletionFreesADiskThatHasLongBeenFull(t *testing.T) {
	for _, wait := range []time.Duration{40 * time.Minute, 45 * time.Minute} {
		storetest.Run(t, func(w *storetest.World) {
			var full atomic.Bool
			w.Set.Objects = fullObjects{w.Set.Objects, &full}
			n := w.Open(storetest.Background)
			full.Store(true)
			big := shareLedgers(n, plain, 16)
			time.Sleep(wait)
			check.OK(w, big.Delete(w.Context()))
			time.Sleep(90 * time.Second)
			check.True(w, stored(w) < 4<<10, fmt.Sprint(stored(w)))
		})
	}
}

// fragment gives a new stream n generations of one entry each, as the first release leaves a slow stream in time.
func fragment(s *storetest.Handle, n int) {
	w, ctx := s.World, s.World.Context()
	entries := make([]stream.Entry, n)
	s.MustAppend(entries...)
	cat := check.Must(catalog.Open(ctx, w.Set))(w)
	id := s.MustStatus().ID
	var object bytes.Buffer
	writer := format.NewWriter(&object, cat.Store)
	var sections []format.Section
	for _, entry := range s.All(stream.Committed) {
		writer.Begin(id, stream.Committed, entry.Offset)
		check.OK(w, writer.Add(&entry))
		sections = append(sections, check.Must(writer.End(entry.End(), 0, entry.Time.UnixNano()))(w))
	}
	check.OK(w, writer.Close())

	root := catalog.NewRoot(catalog.Object, 0)
	var txn provider.Txn
	root.Save(&txn, cat.Now())
	check.OK(w, cat.Apply(ctx, txn))
	check.OK(w, cat.Objects.Put(ctx, cat.ObjectKey(root.ID()), provider.Body(object.Bytes())))
	for _, section := range sections {
		check.Must(cat.Update(ctx, id, func(s *catalog.Snapshot, txn *provider.Txn) error {
			l := &s.Layout
			l.Materialized, l.Checkpoint, l.Tidy = section.End, section.End, section.End
			l.Publish(txn, catalog.Generation{Source: catalog.Source{Extent: section.Extent}, View: stream.Committed, Merged: true}, &root)
			return nil
		}))(w)
	}
}

// countingMeta counts the records that scans return.
type countingMeta struct {
	provider.Meta
	scanned *atomic.Int64
}

func (m countingMeta) Scan(ctx context.Context, start, end string, limit int) ([]provider.KV, error) {
	records, err := m.Meta.Scan(ctx, start, end, limit)
	m.scanned.Add(int64(len(records)))
	return records, err
}

func TestMergingALongStreamReadsEachGenerationsRecordAFewTimes(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		var scanned atomic.Int64
		w.Set.Meta = countingMeta{w.Set.Meta, &scanned}
		n := w.Open()
		s := n.Stream("s", plain)
		const generations = 3000
		fragment(s, generations)
		scanned.Store(0)
		n.Retire()
		check.True(w, scanned.Load() < 10*generations, fmt.Sprint(scanned.Load()))
		check.Equal(w, len(w.Records(storetest.GenerationKeys)), generations/catalog.MaxMerge+1)
		check.Equal(w, len(s.Values()), generations)
		n.MustVerify()
	})
}

func TestManyLedgerOnlyStreamsOfFewSmallCommitsLeaveTheirLedgers(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		for i := range 2100 {
			s := n.Stream(fmt.Sprint(i), storetest.LedgerOnly)
			s.Add("a")
			s.Add("b")
		}
		n.Retire()
		n.MustCollect()
		check.Equal(w, len(w.Records(storetest.CommitKeys)), 0)
		check.Equal(w, w.Ledgers(), nil)
		existing(n, "7").CheckValues("a", "b")
	})
}

// Everything is materialized, so no output is refused, and the dead bytes are too few to be moved on a disk with room.
func TestADeletionFreesADiskThatHasRefusedOnlyAppends(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		var full atomic.Bool
		w.Set.Objects = fullObjects{w.Set.Objects, &full}
		n := w.Open(storetest.Background)
		kept, deleted := n.Stream("kept", storetest.ObjectWAL), n.Stream("deleted", storetest.ObjectWAL)
		kept.MustAppend(storetest.Kibibytes(1, 500)...)
		deleted.MustAppend(storetest.Kibibytes(2, 500)...)
		time.Sleep(20 * time.Minute)
		full.Store(true)
		check.Class(w, check.ErrOf(kept.Append(w.Context(), stream.Entry{})), outcome.NoSpace)

		check.OK(w, deleted.Delete(w.Context()))
		time.Sleep(90 * time.Second)
		check.True(w, stored(w) < 510<<10, fmt.Sprint(stored(w)))
		check.Equal(w, len(kept.Values()), 500)
	})
}
