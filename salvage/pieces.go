package salvage

import (
	"cmp"
	"encoding/binary"
	"iter"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/internal/spool"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

// piece is somewhere that a range of a stream may be read from: a record's source, or a section of a container.
type piece struct {
	catalog.Source
	stream stream.ID
	view   stream.View
	// recorded says that the catalog has listed it. Otherwise it is a section, and epoch is that of its appends, or 0 if it is no append's.
	recorded bool
	epoch    uint64

	// The rest is set once its stream's turn has come.
	verdict
	// trust ranks the pieces that are proved.
	trust int
	// Up to badUntil it cannot be read, and why says what is wrong there.
	badUntil stream.Offset
	why      string
}

func (*piece) Kind() byte { return 0 }

func (p *piece) Fields(c *format.Codec) {
	p.Source.Fields(c)
	format.Bool(c, &p.Lost)
	format.Fixed(c, &p.stream)
	format.Uint(c, &p.view)
	format.Bool(c, &p.recorded)
	format.Uint(c, &p.epoch)
}

// workerOf returns the worker whose share a stream is.
func workerOf(id stream.ID) int { return int(id % workers) }

func (e *evidence) addPiece(p *piece, h *history) error {
	h.hasPieces = true
	if p.view == stream.Compacted {
		h.latest = max(h.latest, p.Latest)
	}
	key := append(binary.BigEndian.AppendUint64(make([]byte, 0, 17), uint64(p.stream)), byte(p.view))
	key = binary.BigEndian.AppendUint64(key, uint64(p.Start))
	return e.pieces[workerOf(p.stream)].Add(provider.KV{Key: string(key), Value: format.Encode(p)})
}

// addRecorded adds the source of a commit's or a generation's record.
func (e *evidence) addRecorded(p *piece, at moment) error {
	h := e.stream(p.stream, at)
	h.end, p.recorded = max(h.end, p.End), true
	// Most records in the logs are also in the tables, or trimmed.
	if l := h.layout; at.origin == fromLogs && l != nil && p.view == stream.Committed {
		inTables := e.tables.Err == nil && at.sequence <= e.tables.Sequence && h.seen[fromTables] && p.End > l.Materialized
		if inTables || p.End <= l.Trim {
			return nil
		}
	}
	return e.addPiece(p, h)
}

// addSections adds those of a container that lies at a position in a root.
func (e *evidence) addSections(root catalog.RootID, pos int64, sections []format.Section) error {
	for _, s := range sections {
		if s.View > stream.Compacted {
			continue
		}
		p := &piece{Source: catalog.Source{Extent: s.Extent, Root: root}, stream: s.Stream, view: cmp.Or(s.View, stream.Committed), epoch: s.Epoch}
		p.Pos += pos
		h := e.mentioned(s.Stream)
		h.inOlderObject = h.inOlderObject || e.roots[root].written
		h.inNewerObject = h.inNewerObject || (root.Kind() == catalog.Object && !e.roots[root].inSnapshot)
		if p.epoch != 0 {
			h.epochs[p.epoch] = h.epochAt(p.epoch, p.Start)
		} else if !e.current {
			h.end = max(h.end, p.End)
		}
		if err := e.addPiece(p, h); err != nil {
			return err
		}
	}
	return nil
}

// queue is one worker's pieces, by stream, view and start.
type queue struct {
	pull func() (provider.KV, error, bool)
	stop func()
	// head is nil at the end, and after err.
	head *piece
	err  error
}

func newQueue(pieces *spool.Spool) *queue {
	q := &queue{}
	q.pull, q.stop = iter.Pull2(pieces.All())
	q.pop()
	return q
}

func (q *queue) pop() {
	kv, err, more := q.pull()
	q.head = &piece{}
	if more && err == nil {
		err = format.Decode(kv.Value, q.head)
	}
	if !more || err != nil {
		q.head, q.err = nil, err
	}
}

// peek returns the next piece of a view, or nil. It drops the pieces of whatever comes before that view.
func (q *queue) peek(id stream.ID, view stream.View) *piece {
	for ; q.head != nil; q.pop() {
		switch cmp.Or(cmp.Compare(q.head.stream, id), cmp.Compare(q.head.view, view)) {
		case 0:
			return q.head
		case 1:
			return nil
		}
	}
	return nil
}
