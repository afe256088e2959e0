package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// A store in a bucket suits one writing process. So its servers take turns, by one lease for each --node. A
// standby only watches that lease, which keeps its replica current. It listens on no address, so clients pass it by.
//
// The lease serves only progress. A server that has lost it and does not yet know is fenced by terms, as in any cluster.

const (
	turnsNamespace = "headwater/serve"
	turnTTL        = 6 * time.Second
	// protocolTTL is long because each renewal is a PUT. Whoever has the turn preempts the protocols' leases.
	protocolTTL = time.Minute
)

// serveInTurn runs serve whenever this process has the turn, until ctx ends.
func (a *app) serveInTurn(ctx context.Context, s *serving, log *slog.Logger, serve func(context.Context, storeOpener) error) error {
	err := a.checkStoreFlags()
	if err != nil {
		return err
	}
	set, done, err := a.connect(ctx, false)
	defer done()
	var leases *coord.Engine
	if err == nil {
		leases, err = coord.New(ctx, set, coord.Options{})
	}
	if err != nil {
		return unlessStopped(ctx, err)
	}
	defer func() { _ = leases.Close(context.WithoutCancel(ctx)) }() // a lease that is not released runs out
	s.LeaseTTL, s.Preempt = protocolTTL, true
	for {
		lease, err := a.awaitTurn(ctx, leases.Namespace(turnsNamespace), s.Node)
		if err != nil {
			return unlessStopped(ctx, err)
		}
		lost, err := a.takeTurn(ctx, lease, set, serve)
		switch {
		case ctx.Err() != nil && mayPass(err):
			log.Warn("the server has stopped before its work on the bucket had ended", "error", err)
			return nil
		case ctx.Err() != nil, !lost && !mayPass(err):
			return unlessCancelled(err)
		case lost:
			log.Warn("this server could not renew its lease in time, and is a standby until it gets it again", "error", err)
		default:
			log.Warn("this server could not start, and is a standby until it can", "error", err)
		}
		wait.Sleep(ctx, time.Second)
	}
}

// unlessStopped drops the error of a wait, if the server has been told to stop.
func unlessStopped(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return nil //nolint:nilerr // stopping is no failure
	}
	return err
}

func unlessCancelled(err error) error {
	if outcome.ClassOf(err) == outcome.Canceled {
		return nil
	}
	return err
}

// mayPass reports whether an error is the store's, and transient. An address that is in use, say, is neither.
func mayPass(err error) bool {
	ours, found := errors.AsType[*outcome.Error](err)
	return found && ours.Class.Transient()
}

func (a *app) awaitTurn(ctx context.Context, turns *coord.Namespace, node int32) (*coord.Lease, error) {
	name := fmt.Sprint("node/", node)
	if holder, err := turns.Holder(ctx, name); err == nil && holder.Live {
		if _, err := fmt.Fprintln(a.stdout, "standing by, for as long as another server has node", node); err != nil {
			return nil, err
		}
	}
	// Only the server that has the turn materializes and collects, which is what empties a full catalog.
	return turns.Acquire(provider.WithReserve(ctx), name, coord.LeaseOptions{TTL: turnTTL})
}

// takeTurn serves until ctx ends or the lease is lost, and then releases it.
func (a *app) takeTurn(ctx context.Context, lease *coord.Lease, set provider.Set, serve func(context.Context, storeOpener) error) (lost bool, err error) {
	turn, end := context.WithCancel(ctx)
	defer end()
	go func() {
		<-lease.Lost()
		end()
	}()
	err = serve(turn, func(ctx context.Context, opts headwater.Options, do func(*headwater.Store) error) error {
		_, err := a.withStoreOn(ctx, set, opts, nil, do)
		return err
	})
	lost = turn.Err() != nil
	_ = lease.Release(context.WithoutCancel(ctx)) // or it runs out
	return lost, err
}
