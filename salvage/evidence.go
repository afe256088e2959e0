package salvage

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"maps"
	"slices"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/snapshot"
	"github.com/headwater-log/headwater/internal/spool"
	"github.com/headwater-log/headwater/internal/wiring"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

// origin is where a record was found. At the same sequence, a later one in this list has seen at least as much.
type origin uint8

const (
	fromLogs origin = iota
	fromTables
	fromSnapshot
	origins
)

// moment is when a record was as it was found.
type moment struct {
	sequence uint64
	origin   origin
}

func (m moment) before(other moment) bool {
	return cmp.Or(cmp.Compare(m.sequence, other.sequence), cmp.Compare(m.origin, other.origin)) < 0
}

func (m *moment) raise(to moment) {
	if m.before(to) {
		*m = to
	}
}

// evidence is all that the source says. It has a small entry for each stream and each object, and spools the rest.
type evidence struct {
	// snapshot and tables are nil if there are none. current says that they and the logs give the catalog as it last stood.
	snapshot *snapshot.Snapshot
	tables   *wiring.Tables
	current  bool
	// skipped says that the logs lack a write which followed the snapshot, or that tables of unknown age may have one.
	skipped bool
	// undated says that the tables have given records, but not their sequence.
	undated bool

	// store is the ID in the store's record, or 0. isStore says that the record was found, even if it is damaged.
	store   uint64
	isStore bool

	streams map[stream.ID]*history
	// roots has each object that the catalog is known to have had, and blobs those that are no containers.
	roots map[catalog.RootID]root
	blobs map[catalog.RootID]bool
	// records has the statements about cursors, holds and the host's records. See [evidence.state].
	records *spool.Spool
	// pieces has each worker's.
	pieces [workers]*spool.Spool
	// learnt counts the records.
	learnt uint64
}

// root is what the snapshot says of an object: which lease reserved it, and whether it had been written by then.
type root struct {
	owner               uint64
	inSnapshot, written bool
}

func newEvidence(tempDir string) *evidence {
	e := &evidence{streams: map[stream.ID]*history{}, roots: map[catalog.RootID]root{}, blobs: map[catalog.RootID]bool{}, records: spool.New(tempDir)}
	for i := range e.pieces {
		e.pieces[i] = spool.New(tempDir)
	}
	return e
}

func (e *evidence) close() {
	e.records.Close()
	for _, pieces := range e.pieces {
		pieces.Close()
	}
}

// stream returns what is known of a stream that has a record at a moment.
func (e *evidence) stream(id stream.ID, at moment) *history {
	if at.origin == fromSnapshot { // it may have been created during the reading
		at.sequence = e.snapshot.To
	}
	h := e.mentioned(id)
	if at.sequence > 0 { // otherwise the moment is not known
		h.existed = min(h.existed, at.sequence)
	}
	return h
}

func (e *evidence) mentioned(id stream.ID) *history {
	if e.streams[id] == nil {
		e.streams[id] = newHistory()
	}
	return e.streams[id]
}

// learn takes in a record, or with a nil value its deletion. It keeps no part of the value.
func (e *evidence) learn(kv provider.KV, at moment) error {
	e.learnt++
	record, err := catalog.Parse(kv)
	if outcome.ClassOf(err) == outcome.NewerFormat {
		return err
	}
	if isDamage(err) {
		return e.learnDamaged(record, kv, at)
	}
	switch r := record.(type) {
	case *catalog.Identity:
		e.store, e.isStore = cmp.Or(e.store, r.ID), true
	case *catalog.Head:
		e.stream(r.ID(), at).learnHead(r, at)
	case *catalog.Layout:
		e.stream(r.ID(), at).learnLayout(r, at)
	case *catalog.Hold:
		e.blobs[r.Blob.Root] = true
		return e.state(kv, at)
	case *catalog.HostRecord:
		e.blobs[r.Blob.Root] = true
		if !r.DescribesStorage() {
			return e.state(kv, at)
		}
	case *catalog.Term, *catalog.KeyIndex:
		return e.state(kv, at)
	}
	if kv.Value == nil { // the rest stay true once their records have gone
		return nil
	}
	switch r := record.(type) {
	case *catalog.Name:
		e.stream(r.ID, at).learnName(r.Text(), at)
	case *catalog.Epoch:
		e.stream(r.Stream(), at).learnEpoch(r.Number(), r.Start)
	case *catalog.Commit:
		return e.addRecorded(&piece{Source: r.Source, stream: r.Stream(), view: stream.Committed}, at)
	case *catalog.Generation:
		return e.addRecorded(&piece{Source: r.Source, stream: r.Stream(), view: r.View}, at)
	case *catalog.Root:
		if r.ID().Kind() == catalog.Object { // the snapshot is read last
			e.roots[r.ID()] = root{owner: r.Owner, inSnapshot: at.origin == fromSnapshot, written: at.origin == fromSnapshot}
		}
	case *catalog.Lease:
		for _, id := range r.Roots {
			if held := e.roots[id]; at.origin == fromSnapshot && held.owner == r.ID() {
				held.written = false
				e.roots[id] = held
			}
		}
	}
	return nil
}

// learnDamaged takes in a record that cannot be decoded. If nothing else can stand in for it, it still replaces the earlier ones.
func (e *evidence) learnDamaged(record catalog.Record, kv provider.KV, at moment) error {
	switch r := record.(type) {
	case *catalog.Identity:
		e.isStore = true
	case *catalog.Head:
		e.mentioned(r.ID()).headDamagedAt.raise(at)
	case *catalog.Layout:
		h := e.stream(r.ID(), at)
		h.seen[at.origin] = true
		h.layoutDamagedAt.raise(at)
	case *catalog.HostRecord:
		if !r.DescribesStorage() {
			return e.state(kv, at)
		}
	case *catalog.Hold, *catalog.KeyIndex:
		return e.state(kv, at)
	}
	return nil
}

// A statement's key in the spool sorts those of one record together, the latest last:
//
//	the key's length (2 bytes) | the key | sequence (8 bytes) | origin | the order of finding (8 bytes)
const statementTail = 17

// state keeps a statement about a record.
func (e *evidence) state(kv provider.KV, at moment) error {
	key := append(binary.BigEndian.AppendUint16(nil, uint16(len(kv.Key))), kv.Key...)
	key = binary.BigEndian.AppendUint64(append(binary.BigEndian.AppendUint64(key, at.sequence), byte(at.origin)), e.learnt)
	return e.records.Add(provider.KV{Key: string(key), Value: bytes.Clone(kv.Value)})
}

// finding is what the statements about one record come to.
type finding struct {
	// KV is the latest, with no value if the record is absent.
	provider.KV
	at moment
	// undated is what the tables have, if their sequence is lost and nothing else has that value. It may be the later of the two.
	undated []byte
	// logged says that the logs have changed the record.
	logged bool
}

// latest calls visit with each record that exists, or may.
func (e *evidence) latest(visit func(finding) error) error {
	var last finding
	emit := func() error {
		if len(last.Value) == 0 || e.absentAfter(last.Key, last.at) {
			last.Value = nil
		}
		if bytes.Equal(last.undated, last.Value) {
			last.undated = nil
		}
		if last.Value == nil && last.undated == nil {
			return nil
		}
		return visit(last)
	}
	for statement, err := range e.records.All() {
		if err != nil {
			return err
		}
		tail := len(statement.Key) - statementTail
		key := statement.Key[2:tail]
		if key != last.Key {
			if err := emit(); err != nil {
				return err
			}
			last = finding{}
		}
		last.KV = provider.KV{Key: key, Value: statement.Value}
		last.at = moment{binary.BigEndian.Uint64([]byte(statement.Key[tail:])), origin(statement.Key[tail+8])}
		last.logged = last.logged || last.at.origin == fromLogs
		if last.at == (moment{0, fromTables}) {
			last.undated = last.Value
		} else if bytes.Equal(last.undated, last.Value) { // a record's bytes never repeat, so this dates them
			last.undated = nil
		}
	}
	return emit()
}

// absentAfter reports whether a reading is later than the latest statement about a record, and so has found it absent.
func (e *evidence) absentAfter(key string, at moment) bool {
	if e.snapshot != nil && at.before(moment{e.snapshot.From, fromSnapshot}) {
		return true
	}
	if e.tables == nil || !e.tables.Covers(key) || !at.before(moment{e.tables.Sequence, fromTables}) {
		return false
	}
	return at.origin != fromSnapshot || e.snapshot.To <= e.tables.Sequence // it may have been written during the snapshot
}

// showsLaterUse reports whether tables of unknown age have a stream or a record that the snapshot has not come to.
func (e *evidence) showsLaterUse() (later bool, err error) {
	for id, h := range e.streams {
		if h.pastSnapshot || (h.seen[fromTables] && !h.seen[fromSnapshot] && !e.isDeleted(id, h)) {
			return true, nil
		}
	}
	err = e.latest(func(found finding) error {
		if found.undated == nil || found.logged {
			return nil
		}
		record, _ := catalog.Parse(provider.KV{Key: found.Key, Value: found.undated}) // only its kind matters
		_, isIndex := record.(*catalog.KeyIndex)                                      // a snapshot has that in another form
		later = later || !isIndex
		return nil
	})
	return later, err
}

// wouldShow reports whether a record that was not found can be taken for absent.
func (e *evidence) wouldShow(key string) bool {
	return (e.snapshot != nil && !e.skipped) || (e.tables != nil && e.tables.Covers(key))
}

// isOutdated reports whether a bad block of the tables may have a later version of a record than the one from a moment.
func (e *evidence) isOutdated(key string, at moment) bool {
	if !e.skipped || e.tables.InBadBlock == nil || !e.tables.InBadBlock(key) {
		return false
	}
	// Tables of unknown age may be later than the snapshot.
	return at.sequence < e.tables.Sequence || (e.tables.Sequence == 0 && at.origin == fromSnapshot)
}

// isDeleted reports whether a stream is proved to be.
func (e *evidence) isDeleted(id stream.ID, h *history) bool {
	switch {
	case h.deleted, e.current && h.seen == [origins]bool{}:
		return true
	case e.snapshot != nil && !h.seen[fromSnapshot] && e.predatesSnapshot(h):
		return true
	}
	return e.tables != nil && !h.seen[fromTables] && h.existed <= e.tables.Sequence && e.tables.Covers(catalog.LayoutKey(id))
}

// predatesSnapshot reports whether a stream had been created before the snapshot. A writer whose lease has lapsed
// still fills the objects that it seems to have released, so those prove nothing against a sign of later life.
func (e *evidence) predatesSnapshot(h *history) bool {
	livedOn := h.inNewerObject || h.headAt.sequence > e.snapshot.To
	return h.existed <= e.snapshot.From || (h.inOlderObject && (e.snapshot.Closed || !livedOn))
}

// survivors returns in order the streams that the new store is to have, each with a name of its own. It marks and counts the deleted ones.
func (e *evidence) survivors() (ids []stream.ID, deleted int64) {
	all := slices.Sorted(maps.Keys(e.streams))
	holders := map[string]*history{}
	for _, id := range all {
		h := e.streams[id]
		h.deleted = e.isDeleted(id, h)
		if rival := holders[h.name]; !h.deleted && h.name != "" && (rival == nil || rival.namedAt < h.namedAt) {
			holders[h.name] = h
		}
	}
	for _, id := range all {
		h := e.streams[id]
		if holder := holders[h.name]; holder != nil && holder != h {
			// A name is free only once its stream is deleted. If it is not known which had it last, both are kept.
			until := h.namedAt
			if h.seen[fromSnapshot] { // it may have taken the name during the reading
				until = max(until, e.snapshot.To)
			}
			h.deleted = h.deleted || (h.namedAt > 0 && until < holder.namedAt)
			h.name = ""
		}
		if h.deleted {
			deleted++
			continue
		}
		h.unnamed = h.name == ""
		if h.unnamed && !h.hasPieces && h.end == 0 {
			h.deleted = true // there is nothing of it to bring back
			continue
		}
		for name := "salvaged/" + id.String(); h.name == ""; name += "+" {
			if holders[name] == nil {
				h.name = name
			}
		}
		ids = append(ids, id)
	}
	return ids, deleted
}
