package backup

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/dump"
	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/internal/spool"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// Options configures [Take]. The zero value works.
type Options struct {
	// Keep, unless it is zero, prunes all but that many backups once this one is complete.
	Keep int
	// Recheck also reads the copies that earlier backups made, and replaces any that are damaged.
	Recheck bool
	// TempDir is where a large catalog is sorted. The default is the system's directory for temporary files.
	TempDir string
	// OnProgress is given the totals after each copy, one call at a time. Done starts again if the backup does.
	OnProgress func(Report)
}

// maxMoments is how often a backup starts again, because GC or the metadata's server took what it was reading.
const maxMoments = 10

// Take adds to a place a backup of the store on some providers, as it is at one moment. The store may be in use.
// The place must be empty, or hold only that store's backups. Take copies only what the place lacks, so calling
// it again resumes one that failed or was interrupted.
//
// It is class Damaged if bytes that it must copy, or the catalog, are damaged, and class Unsupported if the
// metadata has no [provider.Info.Snapshot]. The error is KnownCommitted if only the pruning failed.
func Take(ctx context.Context, from provider.Set, to provider.Objects, opts Options) (Report, error) {
	b, err := newTaking(ctx, from, to, opts)
	if err != nil {
		return Report{}, typed(err)
	}
	if err := b.run(ctx); err != nil || opts.Keep == 0 {
		return b.progress.report, err
	}
	report := b.progress.report
	report.Pruned, err = b.place.prune(ctx, opts.Keep, opts.TempDir)
	if err != nil {
		return report, outcome.Restate(outcome.Wrap(outcome.ClassOf(err), err, "backup %d is complete, but pruning failed", report.Backup.Number), outcome.KnownCommitted)
	}
	return report, nil
}

// taking is one call of Take.
type taking struct {
	cat      *catalog.Catalog
	place    place
	opts     Options
	progress progress
	// suspects is the roots that have failed once.
	suspects []string
}

func newTaking(ctx context.Context, from provider.Set, to provider.Objects, opts Options) (*taking, error) {
	if opts.Keep < 0 || from.Meta == nil {
		return nil, outcome.New(outcome.Invalid, "a backup needs a store's providers, and a number to keep that is not negative")
	}
	p, err := newPlace(to)
	if err != nil {
		return nil, err
	}
	// Opening empty providers would make a store of them.
	if found, err := catalog.Exists(ctx, from.Meta); err != nil || !found {
		return nil, cmp.Or[error](err, outcome.New(outcome.NotFound, "the metadata holds no store"))
	}
	cat, err := catalog.Open(ctx, from)
	if err != nil {
		return nil, err
	}
	if info := cat.Meta.Info(); info.Snapshot == nil {
		return nil, outcome.New(outcome.Unsupported, "the metadata provider %q cannot be read at one moment: its Info has no Snapshot", info.Name)
	}
	return &taking{cat: cat, place: p, opts: opts, progress: progress{tell: opts.OnProgress}}, p.claim(ctx, cat.Store)
}

func (b *taking) run(ctx context.Context) error {
	notice, err := b.place.announce(ctx, underTaking)
	defer b.place.withdraw(ctx, notice)
	if err != nil {
		return typed(err)
	}
	for range maxMoments {
		var m *manifest
		m, err = b.copyMoment(ctx)
		if err == nil {
			return b.publish(ctx, m, notice)
		}
		failure, _ := errors.AsType[*outcome.Error](err)
		switch {
		case outcome.ClassOf(err) == outcome.Conflict:
		case failure != nil && failure.Damage != nil && !slices.Contains(b.suspects, failure.Damage.Root):
			b.suspects = append(b.suspects, failure.Damage.Root)
		default:
			return typed(err)
		}
	}
	return outcome.Wrap(outcome.Conflict, err, "each of %d tries lost something that it was reading", maxMoments)
}

// moment is one try: the store as one snapshot shows it.
type moment struct {
	*taking
	survey catalog.Survey
	// records is what the backup keeps of the catalog.
	records *spool.Spool
	plan    plan
	holds   holds

	mu sync.Mutex
	// copies has the key of each copy that the backup needs. mu guards it.
	copies *spool.Spool
}

// copyMoment stores all of a backup but its manifest.
func (b *taking) copyMoment(ctx context.Context) (*manifest, error) {
	temp := b.opts.TempDir
	m := &moment{
		taking: b, records: spool.New(temp), plan: plan{spool.New(temp)}, copies: spool.New(temp),
		holds: holds{cat: b.cat, roots: map[catalog.RootID]*hold{}},
	}
	defer m.records.Close()
	defer m.plan.Close()
	defer m.copies.Close()
	defer m.holds.close(ctx)
	// The listing comes first, so that the leases follow the snapshot as soon as they can.
	if err := m.findCopies(ctx); err != nil {
		return nil, err
	}
	result := &manifest{time: b.cat.Now()}
	if err := m.readCatalog(ctx, result); err != nil {
		return nil, err
	}
	m.holds.sync(ctx)
	b.progress.report.Done, b.progress.report.Total = 0, result.bytes
	err := m.plan.run(ctx, m.holds.started, m.do)
	if err != nil {
		return nil, err
	}
	m.holds.close(ctx)
	result.records, err = dump.Write(ctx, b.place, underDumps, catalog.NewID(), m.records.All())
	if err != nil {
		return nil, err
	}
	result.copies, err = dump.Write(ctx, b.place, underDumps, catalog.NewID(), m.copies.All())
	return result, err
}

func (m *moment) findCopies(ctx context.Context) error {
	for object, err := range m.place.all(ctx, underCopies) {
		if err != nil {
			return err
		}
		if c, ok := parseCopyName(object.Key); ok && c.size == object.Size {
			if err := m.plan.addCopy(c); err != nil {
				return err
			}
		}
	}
	return nil
}

// readCatalog takes the snapshot, and fills the records, the plan, the holds and the manifest's totals from it.
func (m *moment) readCatalog(ctx context.Context, totals *manifest) (err error) {
	all := spool.New(m.opts.TempDir)
	defer all.Close()
	err = m.cat.Meta.Info().Snapshot(ctx, func(kv provider.KV) error { return cmp.Or(m.survey.Note(kv), all.Add(kv)) })
	if err != nil {
		return err
	}
	if m.survey.Store != m.cat.Store {
		return outcome.New(outcome.Unavailable, "the metadata does not show this store's record")
	}
	for kv, err := range all.All() {
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		if err := m.consider(kv, totals); err != nil {
			return err
		}
	}
	totals.streams, err = m.survey.Finish()
	return err
}

func (m *moment) consider(kv provider.KV, totals *manifest) error {
	keep, err := m.survey.Keeps(kv)
	if err != nil || !keep {
		return err
	}
	u, err := catalog.UseOf(kv)
	if err != nil || (u.IsDerived() && m.doesWithout(u.Root)) {
		return err
	}
	if err := m.records.Add(kv); err != nil || u.Root == 0 {
		return err
	}
	totals.bytes += u.Size
	m.holds.add(u.Root)
	return m.plan.addUse(&u)
}

// doesWithout reports whether a derived root is left out. A try finds only one bad root, so after a few, all are.
func (m *moment) doesWithout(root catalog.RootID) bool {
	return len(m.suspects) >= maxMoments/2 || slices.Contains(m.suspects, root.String())
}

func (m *moment) name(u *catalog.Use) string { return m.survey.Name(u.Stream) }

// do sees to it that the place has a sound copy for a task.
func (m *moment) do(ctx context.Context, t *task, own *buffers) error {
	m.survey.SetTrims(t.uses)
	digest := t.digest()
	c, found, err := m.reuse(ctx, t, digest, own)
	var copied int64
	if err == nil && !found {
		c, err = m.copy(ctx, t, digest, own)
		copied = c.size
	}
	if err != nil {
		return err
	}
	m.holds.finished(t)
	m.mu.Lock()
	err = m.copies.Add(provider.KV{Key: c.key()})
	m.mu.Unlock()
	return cmp.Or(err, m.progress.add(t, copied))
}

// reuse returns a copy that the place has already, if one will do.
func (m *moment) reuse(ctx context.Context, t *task, digest uint64, own *buffers) (_ copyName, found bool, err error) {
	candidates := t.found
	if i := slices.IndexFunc(candidates, func(c copyName) bool { return c.digest == digest }); i >= 0 {
		if !m.opts.Recheck {
			return candidates[i], true, nil
		}
		candidates = candidates[i : i+1]
	}
	for _, c := range candidates {
		err := m.check(ctx, c, t, own)
		if outcome.ClassOf(err) != outcome.Damaged {
			return c, err == nil, err
		}
	}
	return copyName{}, false, nil
}

// check reads a copy, and verifies a task's uses in it.
func (m *moment) check(ctx context.Context, c copyName, t *task, own *buffers) error {
	read := m.place.reader(ctx, c)
	if t.root.Kind() == catalog.Ledger {
		_, err := unpack(read, c.size, t.uses, m.name, own)
		return err
	}
	object, err := checkObject(read, c.size, t.uses, m.name, &own.window)
	if err != nil {
		return err
	}
	return object.verify()
}

// copy makes a new copy from the store.
func (m *moment) copy(ctx context.Context, t *task, digest uint64, own *buffers) (copyName, error) {
	c := copyName{root: t.root, digest: digest}
	read := func(pos int64, data []byte) error { return m.cat.Fetch(ctx, t.root, pos, data) }
	put := func(body *io.SectionReader) error { return m.place.replace(ctx, c.key(), body) }
	if t.root.Kind() == catalog.Ledger {
		container, err := pack(read, m.cat.Store, t.uses, m.name, own)
		if err != nil {
			return c, err
		}
		c.start, c.end, c.size = t.uses[0].Pos, t.uses[len(t.uses)-1].Pos+1, int64(len(container))
		return c, put(provider.Body(container))
	}
	size, err := m.cat.Size(ctx, t.root)
	if outcome.ClassOf(err) == outcome.NotFound {
		err = cmp.Or[error](m.cat.Reachable(ctx, catalog.Object), outcome.Wrap(outcome.Damaged, err, "the bytes are missing"))
	}
	if err != nil {
		return c, namer(m.name).damage(&t.uses[0], format.Block{Range: t.uses[0].Range}, err)
	}
	c.end, c.size = size, size
	object, err := checkObject(read, size, t.uses, m.name, &own.window)
	if err != nil {
		return c, err
	}
	return c, object.writeTo(put)
}

// replace stores a copy. If its key holds other bytes, then those are damaged, and give way once the new ones have been read whole.
func (p place) replace(ctx context.Context, key string, body *io.SectionReader) error {
	err := p.Put(ctx, key, body)
	if outcome.ClassOf(err) != outcome.Exists {
		return err
	}
	if _, err := io.Copy(io.Discard, io.NewSectionReader(body, 0, body.Size())); err != nil {
		return err
	}
	if err := p.Delete(ctx, key); err != nil {
		return err
	}
	return p.Put(ctx, key, body)
}

// publish stores the manifest under the next number.
func (b *taking) publish(ctx context.Context, m *manifest, notice string) error {
	numbers, err := b.place.numbers(ctx)
	if err := cmp.Or(err, b.place.stillAnnounced(ctx, notice)); err != nil {
		return typed(err)
	}
	m.number = slices.Max(append(numbers, 0)) + 1
	for {
		err = b.place.Put(ctx, manifestKey(m.number), provider.Body(format.Encode(m)))
		if outcome.ClassOf(err) != outcome.Exists {
			break
		}
		m.number++ // another backup has just finished
	}
	if err != nil {
		return outcome.Restate(err, outcome.Of(err))
	}
	// The backup is there, so an interruption now should not make it look failed.
	last, cancel := cleanupContext(ctx)
	defer cancel()
	if b.place.stillAnnounced(last, notice) != nil {
		if err := b.place.outlastPruning(ctx, m.number, b.opts.TempDir); err != nil {
			return err
		}
	}
	b.progress.report.Backup = m.backup()
	return nil
}

// cleanupContext returns a context for a few last calls, which are made though ctx has ended.
func cleanupContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
}
