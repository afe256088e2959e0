package local

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"math/rand/v2"
	"os"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sync/semaphore"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// Options configures [Open]. The zero value works.
type Options struct {
	_ [0]func() // not comparable, so that it can gain a field of any type

	// MustExist refuses a directory that does not hold a store yet.
	MustExist bool
	// Logger receives background failures. The default discards them.
	Logger *slog.Logger
	// Accept, if it is set, is shown the recovered store before anything is written to the directory.
	// If it returns an error, Open returns that error, and has changed nothing.
	//
	// The providers work only during the call, and their writes fail. Returning the error of such
	// a write accepts the store. Accept is called twice if the directory does not exist yet.
	Accept func(ctx context.Context, set provider.Set) error
}

// Provider is an open directory. It is safe for concurrent use.
type Provider struct {
	infos     infos
	dir       *directory
	storeLock *storeLock
	halt      *halt
	space     *space
	index     *index
	logs      *logs
	seq       *sequencer
	handles   handles

	shardMu sync.Mutex
	shards  map[string]bool // the object directories known to be durable; shardMu guards it

	// upkeep is held while the store is shrunk or erased, and is taken before deleting. It guards
	// erasedSeq, which is the last record whose deletions are known to be gone from Pebble's files.
	upkeep    *semaphore.Weighted
	erasedSeq uint64
	// stopWatching ends [Provider.watchForQuiet], and waits for it. It may be repeated.
	stopWatching func()

	// Deletes hold deleting for reading, so that a backup or Erase can hold them off.
	deleting sync.RWMutex

	// Calls hold life for reading, because Pebble panics when used after Close. It guards closed and closeErr.
	life     sync.RWMutex
	closed   bool
	closeErr error
}

// Open opens or creates a store directory and recovers it. It refuses one that is
// open elsewhere (class Locked), holds other files (WrongStore), lacks files or has bad
// ones (Damaged), was written by a later version (NewerFormat), or is on a file system
// without locks (Unsupported). A refusal changes nothing.
// Once the directory is accepted, the end of ctx no longer stops Open.
func Open(ctx context.Context, path string, opts Options) (*Provider, error) {
	if err := ctx.Err(); err != nil {
		return nil, outcome.Restate(err, outcome.KnownNotCommitted)
	}
	if _, err := os.Stat(path); path != "" && isAbsent(err) && !opts.MustExist {
		// Creating the directory is a change too.
		p := newProvider(osFS{FS: vfs.Default}, path, opts)
		p.logs = &logs{dir: p.dir}
		if err := p.preview(ctx, opts.Accept, &inspection{}, &recovery{}); err != nil {
			return nil, err
		}
		ctx = context.WithoutCancel(ctx)
	}
	path, err := resolve(path, !opts.MustExist)
	if err != nil {
		return nil, err
	}
	return open(ctx, osFS{FS: vfs.Default}, path, opts)
}

// osFS is the operating system's file system, as opposed to a test's.
type osFS struct {
	vfs.FS
	// flock, if a test sets it, takes the place of the system call.
	flock func(*os.File) error
}

func newProvider(fsys vfs.FS, path string, opts Options) *Provider {
	if opts.Logger == nil {
		opts.Logger = slog.New(slog.DiscardHandler)
	}
	system, onDisk := fsys.(osFS)
	info := provider.Info{Name: "local", Cached: true, Journal: rand.Uint64() | 1}
	p := &Provider{infos: infos{info, info, info}, halt: newHalt(opts.Logger), shards: map[string]bool{}}
	p.storeLock = &storeLock{dir: directory{fs: fsys, path: path, onDisk: onDisk}, os: system, halt: p.halt, dirs: map[string]fs.FileInfo{}}
	p.dir = &directory{fs: lockedFS{fsys, p.storeLock}, path: path, onDisk: onDisk}
	p.space = &space{dir: p.dir}
	p.upkeep, p.stopWatching = semaphore.NewWeighted(1), func() {}
	return p
}

func open(ctx context.Context, fsys vfs.FS, path string, opts Options) (_ *Provider, err error) {
	p := newProvider(fsys, path, opts)
	defer func() {
		if err != nil {
			_ = p.release() // the first error is the one to report
		}
	}()
	// A directory which is not ours is not even locked. Only what is found under the lock counts, so identify runs twice.
	if _, err := p.dir.identify(!opts.MustExist); err != nil {
		return nil, err
	}
	if err := p.storeLock.acquire(); err != nil {
		return nil, err
	}
	labelled, err := p.dir.identify(!opts.MustExist)
	if err != nil {
		return nil, err
	}
	base := p.infos.meta
	p.infos, err = p.dir.describe(base)
	if err != nil {
		return nil, err
	}
	recovered, err := p.recoverInMemory(ctx, opts)
	if err != nil {
		return nil, err
	}
	if err := p.activate(context.WithoutCancel(ctx), labelled, recovered); err != nil {
		if isFull(err) {
			p.space.release() // the file system has claimed room that it lacks, and the next Open needs some
		}
		return nil, err
	}
	base.Shrink, base.Erase = p.shrink, p.erase
	// A new store's directories exist only now.
	p.infos, err = p.dir.describe(base)
	if err != nil {
		return nil, err
	}
	p.infos.meta.Check, p.infos.ledgers.Check = p.troubles, p.fullness
	p.infos.meta.Snapshot, p.infos.meta.Sequence = p.snapshot, p.sequence
	p.infos.objects.ObjectFile, p.infos.ledgers.LedgerFile = p.objectFile, p.ledgerFile
	p.startWatching()
	return p, nil
}

// recoverInMemory is the half of Open that only reads.
func (p *Provider) recoverInMemory(ctx context.Context, opts Options) (*recovery, error) {
	if err := p.dir.checkOwner(); err != nil {
		return nil, err
	}
	in, err := inspect(ctx, p.dir)
	if err != nil {
		return nil, err
	}
	defer in.close()
	p.logs, err = listLogs(p.dir, in.from, p.space)
	if err != nil {
		return nil, err
	}
	recovered, err := replay(ctx, p.logs, in)
	if err != nil {
		return nil, err
	}
	if err := p.preview(ctx, opts.Accept, in, recovered); err != nil {
		return nil, err
	}
	if err := ctx.Err(); err != nil {
		return nil, outcome.Restate(err, outcome.KnownNotCommitted)
	}
	return recovered, nil
}

// activate is the half of Open that writes. It fails only if a write does.
func (p *Provider) activate(ctx context.Context, labelled bool, recovered *recovery) (err error) {
	if err := p.storeLock.complete(); err != nil {
		return err
	}
	if err := p.dir.createLayout(labelled); err != nil {
		return err
	}
	if err := p.storeLock.lockDirs(); err != nil {
		return err
	}
	p.space.pool = &p.logs.pool
	p.space.makeRoom()
	if err := p.dir.noteOwner(); err != nil {
		p.halt.warn("a copy of the directory will not be kept from what it shares with this one", "error", err)
	}
	p.index, err = openIndex(p.dir, p.halt, p.space)
	if err != nil {
		return err
	}
	p.logs.index = p.index
	if err := recovered.persist(ctx, p.logs, p.index); err != nil {
		return err
	}
	p.logs.tidy()
	p.seq = &sequencer{logs: p.logs, index: p.index, halt: p.halt, storeLock: p.storeLock}
	return nil
}

// Dir returns the directory's absolute path, without symbolic links.
func (p *Provider) Dir() string { return p.dir.path }

// Set returns the three providers.
func (p *Provider) Set() provider.Set {
	return provider.Set{Meta: meta{p}, Objects: objects{p}, Ledgers: ledgers{p}}
}

// Close waits for calls in progress and releases the directory. It may be repeated.
// An error means only that the next Open has more to replay or to compact, unless it names a file that was removed.
func (p *Provider) Close() error {
	p.life.Lock()
	defer p.life.Unlock()
	if p.closed {
		return p.closeErr
	}
	p.closed = true
	p.stopWatching()
	var checkErr error
	if p.halt.err() == nil {
		checkErr = p.seq.checkAll() // no call is in progress, so it needs no lock
	}
	p.closeErr = p.halt.err() // that check may have stopped the provider
	if p.closeErr == nil {
		p.logs.sealAll()
		p.space.emptyPool()
		err := p.flushMetadata(context.Background())
		if err == nil {
			err = p.compactIfWasteful(context.Background())
		}
		p.closeErr = errors.Join(checkErr, err)
	}
	p.closeErr = errors.Join(p.closeErr, p.release())
	return p.closeErr
}

// release closes whatever Open has got as far as opening, and gives up the locks last.
func (p *Provider) release() error {
	p.stopWatching()
	p.handles.endPeriod()
	var err error
	if p.logs != nil {
		p.logs.close()
	}
	if p.index != nil {
		err = p.index.close()
	}
	err = errors.Join(err, p.storeLock.release())
	if err != nil {
		return failure(err, "closing")
	}
	return nil
}

// enter begins a call. If it returns nil, the caller must call leave.
func (p *Provider) enter(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return outcome.Restate(err, outcome.KnownNotCommitted)
	}
	p.life.RLock()
	err := p.halt.err()
	if p.closed {
		err = outcome.New(outcome.Closed, "the directory is closed")
	}
	if err != nil {
		p.life.RUnlock()
	}
	return err
}

func (p *Provider) leave() { p.life.RUnlock() }
