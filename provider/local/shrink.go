package local

import (
	"context"
	"time"

	"github.com/headwater-log/headwater/outcome"
)

const (
	// The store is judged by what it has logged in the last quietWindow. Under recyclingBytes, filling
	// new files costs it little. Under quietBytes it is quiet: even an idle store renews its leases.
	quietWindow    = 30 * time.Second
	recyclingBytes = 4 << 20
	quietBytes     = 256 << 10

	// A shrunk store keeps at most keptTail unused in each open ledger, and keptJournals with the open one.
	keptTail     = 1 << 20
	keptJournals = 3
	// manyDeletions is how many deleted keys are worth a flush of Pebble that nobody has asked for.
	manyDeletions = 1024
)

// shrink is Info.Shrink.
func (p *Provider) shrink(ctx context.Context) error {
	if err := p.enter(ctx); err != nil {
		return err
	}
	defer p.leave()
	return p.giveBack(ctx, 1)
}

// giveBack gives up the space that a busy store keeps for speed. It writes nothing if there is little of that.
// Deletions free nothing until Pebble is flushed, and worthFlushing is how many it takes to do that.
func (p *Provider) giveBack(ctx context.Context, worthFlushing int) error {
	if err := p.upkeep.Acquire(ctx, 1); err != nil {
		return outcome.Restate(err, outcome.KnownNotCommitted)
	}
	defer p.upkeep.Release(1)
	p.space.emptyPool()
	p.seq.cutTails()
	if err := p.index.awaitAbsorbed(ctx); err != nil {
		return err
	}
	tables, err := p.index.db.usage()
	if err != nil {
		return err
	}
	_, deletions := p.index.activity()
	if (tables.total > keptWaste && deletions >= worthFlushing) || p.logs.journalCount() > keptJournals {
		if err := p.flushMetadata(ctx); err != nil {
			return err
		}
	}
	return p.compactIfWasteful(ctx)
}

// flushMetadata makes Pebble durable, and removes the journals that it then no longer needs.
func (p *Provider) flushMetadata(ctx context.Context) error {
	err := p.index.makeDurable(ctx)
	p.logs.dropJournals()
	return err
}

// cutTails gives back what open ledgers have prepared and not used, and reports whether there was any.
// They stay open, and grow as they are written.
func (s *sequencer) cutTails() (cut bool) {
	s.flush.Lock()
	defer s.flush.Unlock()
	if s.halt.err() != nil {
		return false // a record that is in doubt may lie in a tail
	}
	for _, file := range s.logs.all() {
		if file.out != nil && file.tail() > keptTail {
			cut = file.cutTail() || cut
		}
	}
	return cut
}

func (p *Provider) startWatching() {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	p.stopWatching = func() {
		cancel()
		<-done
	}
	go func() {
		defer close(done)
		p.watchForQuiet(ctx)
	}()
}

// watchForQuiet gives space back whenever the store has been quiet. It does not hold life, so Close ends it first.
func (p *Provider) watchForQuiet(ctx context.Context) {
	var before int64
	for {
		select {
		case <-time.After(quietWindow):
		case <-p.halt.done:
			return
		case <-ctx.Done():
			return
		}
		written, _ := p.index.activity()
		if written-before < recyclingBytes || p.space.short() {
			p.space.emptyPool()
		}
		if written-before < quietBytes {
			if err := p.giveBack(ctx, manyDeletions); err != nil && ctx.Err() == nil {
				p.halt.warn("a quiet store could not give space back", "error", err)
			}
		}
		before = written
	}
}
