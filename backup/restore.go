package backup

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"io"
	"slices"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/dump"
	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/internal/snapshot"
	"github.com/headwater-log/headwater/internal/spool"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/local"
)

// RestoreOptions configures [Restore]. The zero value works.
type RestoreOptions struct {
	// Number chooses a backup. The default is the one whose restore is unfinished, or else the newest.
	Number uint64
	// Objects is for [RestoreDir], and keeps the new store's objects outside its directory, as the option of headwater.Open does.
	Objects provider.Objects
	// TempDir is where a large catalog is sorted. The default is the system's directory for temporary files.
	TempDir string
	// OnProgress is given the totals after each copy, one call at a time.
	OnProgress func(Report)
}

// Restore makes a new store of a backup, on providers that are empty. They may be of any kind, whatever the original's were.
// It verifies every untrimmed block, and never writes to the place. The providers do not open as a store until it has
// returned nil, and calling it again resumes one that failed or was interrupted.
//
// The new store has an ID of its own, and owns its storage. What lay in ledgers is in objects. If there are no
// ledgers, streams get the nearest object profile. An attempt that the backup's moment left open is class Expired.
func Restore(ctx context.Context, from provider.Objects, to provider.Set, opts RestoreOptions) (Report, error) {
	if opts.Objects != nil {
		return Report{}, outcome.New(outcome.Invalid, "the option Objects is for RestoreDir")
	}
	r, err := newRestoring(ctx, from, to, opts)
	if err != nil {
		return Report{}, typed(err)
	}
	if err := r.fill(ctx); err != nil {
		return r.progress.report, typed(err)
	}
	if err := r.to.Finish(ctx); err != nil {
		return r.progress.report, outcome.Restate(err, outcome.Of(err))
	}
	snapshot.First(ctx, r.to.Catalog)
	r.progress.report.Backup = r.manifest.backup()
	return r.progress.report, nil
}

// RestoreDir is [Restore] to a directory that is empty or missing, which headwater.Open then opens.
func RestoreDir(ctx context.Context, from provider.Objects, dir string, opts RestoreOptions) (Report, error) {
	elsewhere := opts.Objects
	opts.Objects = nil
	providers := func(set provider.Set) provider.Set {
		set.Objects = cmp.Or(elsewhere, set.Objects)
		return set
	}
	// A refusal comes before the directory is made or changed.
	p, err := local.Open(ctx, dir, local.Options{Accept: func(ctx context.Context, set provider.Set) error {
		_, err := newRestoring(ctx, from, providers(set), opts)
		return err
	}})
	if err != nil {
		return Report{}, typed(err)
	}
	report, err := Restore(ctx, from, providers(p.Set()), opts)
	if closeErr := p.Close(); err == nil && closeErr != nil {
		err = outcome.Restate(closeErr, outcome.KnownCommitted) // the store is complete
	}
	return report, err
}

// restoring is one call of Restore.
type restoring struct {
	place    place
	manifest *manifest
	to       *catalog.Restoration
	survey   catalog.Survey // only for the names and trims of streams
	tempDir  string
	progress progress
}

// newRestoring makes every check that needs no write.
func newRestoring(ctx context.Context, from provider.Objects, to provider.Set, opts RestoreOptions) (_ *restoring, err error) {
	r := &restoring{tempDir: opts.TempDir, progress: progress{tell: opts.OnProgress}}
	r.place, err = openPlace(ctx, from)
	if err != nil {
		return nil, err
	}
	r.to, err = catalog.PrepareRestore(ctx, to)
	if err != nil {
		return nil, err
	}
	if _, err := r.to.Objects.Stat(ctx, labelKey); err == nil {
		return nil, outcome.New(outcome.Exists, "the object storage holds backups, and a store needs its own")
	}
	r.manifest, err = r.place.choose(ctx, opts.Number, r.to.Unfinished())
	return r, err
}

func (r *restoring) name(u *catalog.Use) string { return r.survey.Name(u.Stream) }

// fill stores all of the new store but its own record.
func (r *restoring) fill(ctx context.Context) error {
	if err := r.to.Begin(ctx, r.manifest.records.ID); err != nil {
		return err
	}
	r.progress.report.Total = r.manifest.bytes
	p := plan{spool.New(r.tempDir)}
	defer p.Close()
	for kv, err := range dump.Read(ctx, r.place, underDumps, r.manifest.copies) {
		if err != nil {
			return err
		}
		c, ok := parseCopyName(kv.Key)
		if !ok {
			return outcome.New(outcome.Damaged, "the backup lists %.100q, which is not the name of a copy", kv.Key)
		}
		if err := p.addCopy(c); err != nil {
			return err
		}
	}
	if err := r.readCatalog(ctx, p); err != nil {
		return err
	}
	return p.run(ctx, func(*task) {}, r.do)
}

// readCatalog stores the records that need no bytes, and adds the others to the plan.
func (r *restoring) readCatalog(ctx context.Context, p plan) error {
	const batch = 256
	var pending []provider.KV
	for kv, err := range dump.Read(ctx, r.place, underDumps, r.manifest.records) {
		if err != nil {
			return err
		}
		if kv.Key == "" {
			return outcome.New(outcome.Damaged, "the backup has a record with no key")
		}
		u, err := catalog.UseOf(kv)
		if err := cmp.Or(err, r.survey.Note(kv)); err != nil {
			return err
		}
		if u.Root != 0 {
			if err := p.addUse(&u); err != nil {
				return err
			}
			continue
		}
		kv, err = r.to.Convert(kv)
		if err != nil {
			return err
		}
		pending = append(pending, kv)
		if len(pending) == batch {
			if err := r.to.Write(ctx, pending); err != nil {
				return err
			}
			pending = nil
		}
	}
	return r.to.Write(ctx, pending)
}

// do restores a task, or leaves it out if it is damaged and the new store will build it again.
func (r *restoring) do(ctx context.Context, t *task, own *buffers) error {
	root, copied, err := r.copy(ctx, t, own)
	needed := slices.ContainsFunc(t.uses, func(u catalog.Use) bool { return !u.IsDerived() })
	if outcome.ClassOf(err) == outcome.Damaged && !needed {
		return r.progress.add(t, 0)
	}
	if err != nil {
		return err
	}
	records := catalog.RootRecords(root, t.uses, r.to.Now())
	for i := range t.uses {
		records = append(records, t.uses[i].KV)
	}
	if err := r.to.Write(ctx, records); err != nil {
		return err
	}
	return r.progress.add(t, copied)
}

// copy makes an object of a task's copy.
func (r *restoring) copy(ctx context.Context, t *task, own *buffers) (root catalog.RootID, copied int64, err error) {
	if len(t.found) == 0 {
		return 0, 0, namer(r.name).damage(&t.uses[0], format.Block{Range: t.uses[0].Range}, outcome.New(outcome.Damaged, "the backup lists no copy of them"))
	}
	r.survey.SetTrims(t.uses)
	c := t.found[0]
	restore := r.restoreObject
	if c.root.Kind() == catalog.Ledger {
		restore = r.restoreCommits
	}
	root, copied, err = restore(ctx, c, t.uses, own)
	if outcome.ClassOf(err) == outcome.Damaged {
		located := outcome.Restate(err, outcome.KnownNotCommitted)
		located.Detail += ", in the backup's " + c.key()
		return 0, 0, located
	}
	return root, copied, err
}

// has reports whether an earlier try has stored an object. It was verified then.
func (r *restoring) has(ctx context.Context, root catalog.RootID, size int64) bool {
	if r.to.Unfinished() == 0 {
		return false
	}
	found, err := r.to.Size(ctx, root)
	return err == nil && found == size
}

func (r *restoring) restoreObject(ctx context.Context, c copyName, uses []catalog.Use, own *buffers) (root catalog.RootID, copied int64, err error) {
	if r.has(ctx, c.root, c.size) {
		return c.root, 0, nil
	}
	object, err := checkObject(r.place.reader(ctx, c), c.size, uses, r.name, &own.window)
	if err != nil {
		return 0, 0, err
	}
	return c.root, c.size, object.writeTo(func(body *io.SectionReader) error { return r.to.Objects.Put(ctx, r.to.ObjectKey(c.root), body) })
}

// restoreCommits stores a copy of a ledger's commits as an object, and changes the commits to lead there.
func (r *restoring) restoreCommits(ctx context.Context, c copyName, commits []catalog.Use, own *buffers) (root catalog.RootID, copied int64, err error) {
	positions, err := unpack(r.place.reader(ctx, c), c.size, commits, r.name, own)
	if err != nil {
		return 0, 0, err
	}
	// The ID is as good as random, and the same in a restore that resumes.
	hash := sha256.Sum256([]byte(c.key()))
	root = catalog.RootID(binary.BigEndian.Uint64(hash[:])>>2 | 1)
	for i := range commits {
		commits[i].Move(root, positions[i])
	}
	if r.has(ctx, root, c.size) {
		return root, 0, nil
	}
	return root, c.size, r.to.Objects.Put(ctx, r.to.ObjectKey(root), provider.Body(own.pack))
}
