package main

import (
	"context"
	"fmt"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/kafka"
	"github.com/headwater-log/headwater/internal/live"
	"github.com/headwater-log/headwater/outcome"
)

const (
	// turnWait is how long a command waits for a directory that another process has, and does not serve.
	turnWait = 2 * time.Second
	// serveAfter is how long a command has a directory before it serves the others. Short commands
	// thus take turns, and none is left in the middle of its work by one that was about to exit.
	serveAfter = turnWait / 2
)

// holder returns a client of the process that has --store open, or nil if none serves it.
func (a *app) holder(ctx context.Context) *live.Client {
	holder, _ := a.dial(ctx) // if that keeps the command from the store, its refusal says so
	return holder
}

func (a *app) dial(ctx context.Context) (*live.Client, error) {
	namesDirectory := a.inDirectory() && a.checkStoreFlags() == nil
	if !namesDirectory {
		return nil, nil
	}
	return live.Dial(ctx, a.dir)
}

// reach runs do on the store that the flags name: through the process that has it open, or else by opening it with opts.
func (a *app) reach(ctx context.Context, opts headwater.Options, do func(live.Store) error) error {
	holder, dialErr := a.dial(ctx)
	if holder != nil {
		return do(holder)
	}
	// Whoever has the directory may be about to serve it, or to close it.
	served := func() bool {
		if dialErr == nil {
			holder, dialErr = a.dial(ctx)
		}
		return holder != nil
	}
	opened, err := a.withOwnStore(ctx, opts, served, func(store *headwater.Store) error { return do(direct(store)) })
	switch {
	case holder != nil:
		return do(holder)
	case opened || outcome.ClassOf(err) != outcome.Locked:
		return err
	}
	return unserved(err, dialErr)
}

// withStore is for a command that needs the store in its own process.
func (a *app) withStore(ctx context.Context, opts headwater.Options, do func(*headwater.Store) error) error {
	opened, err := a.withOwnStore(ctx, opts, func() bool { return false }, do)
	if opened || outcome.ClassOf(err) != outcome.Locked {
		return err
	}
	holder, dialErr := a.dial(ctx)
	if holder != nil || a.resident {
		return fmt.Errorf("%w\nthis command runs the store in its own process, so it cannot work through another: stop that one, or name another directory", err)
	}
	return unserved(err, dialErr)
}

// unserved adds to the refusal of a locked directory why its holder could not be asked.
func unserved(locked, dialErr error) error {
	if dialErr != nil {
		return fmt.Errorf("%w\nthat process cannot be asked to do the work: %w", locked, dialErr)
	}
	return fmt.Errorf("%w\nthat process does not serve commands, or is starting or stopping. To have a program serve them, add this after its headwater.Open:\n"+
		"\terr = control.Serve(store, control.Options{}) // github.com/headwater-log/headwater/control", locked)
}

// isPassing reports whether a store is reached through another command, which exits when its own work is done.
func isPassing(store live.Store) bool {
	holder, ok := store.(*live.Client)
	return ok && holder.Holder.Tenure == live.Passing
}

func direct(store *headwater.Store) live.Local {
	return live.Local{Store: store, Prepare: kafka.PrepareErase, OpenBucket: openBucket, OpenTopic: openKafkaTopic, Decode: decodeTopic}
}

// serveCommands lets other commands work on a directory until its store is closed. Call stop before that.
func (a *app) serveCommands(store *headwater.Store) (stop func() bool) {
	if a.resident && store.Dir() != "" {
		// The clients of the protocols are served all the same.
		if err := live.Serve(direct(store), live.Resident); err != nil {
			a.warn("other commands will not work while this one runs: %v", err)
		}
		return func() bool { return false }
	}
	// If it fails, the others are refused as they are by any program that does not serve them.
	return time.AfterFunc(serveAfter, func() { _ = live.Serve(direct(store), live.Passing) }).Stop
}
