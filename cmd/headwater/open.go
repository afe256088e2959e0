package main

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/kafka/partition"
	"github.com/headwater-log/headwater/adapter/pulsar/topic"
	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/local"
)

func (a *app) checkStoreFlags() error {
	switch {
	case (a.dir == "") == (a.meta == ""):
		return outcome.New(outcome.Invalid, "name one store: --store DIR, --store URL, or --meta URL with --objects URL")
	case a.inBucket() && a.objects+a.ledgers != "":
		return outcome.New(outcome.Invalid, "a store in a bucket keeps everything there, so it takes neither --objects nor --ledgers")
	case a.meta != "" && a.objects == "":
		return outcome.New(outcome.Invalid, "--meta needs --objects, because other machines must reach the data too")
	case a.meta == "" && a.ledgers != "":
		return outcome.New(outcome.Invalid, "--ledgers needs --meta, because a directory has ledgers of its own")
	}
	return nil
}

// connect opens the providers that the flags name, other than a directory. Call done after an error too.
func (a *app) connect(ctx context.Context, mustExist bool) (set provider.Set, done func(), err error) {
	if a.inBucket() {
		return openBucketStore(ctx, "a URL in --store", a.dir, mustExist)
	}
	var closers []func()
	done = func() {
		for _, closeOne := range slices.Backward(closers) {
			closeOne()
		}
	}
	if a.ledgers != "" {
		ledgers, err := openLedgers(ctx, a.ledgers)
		if err != nil {
			return set, done, err
		}
		set.Ledgers, closers = ledgers, append(closers, ledgers.Close)
	}
	if a.meta != "" {
		meta, closeMeta, err := openMeta(ctx, a.meta, mustExist)
		if err != nil {
			return set, done, err
		}
		set.Meta, closers = meta, append(closers, closeMeta)
	}
	if a.objects != "" {
		objects, closeBucket, err := openBucket(ctx, a.objects)
		if err != nil {
			return set, done, err
		}
		set.Objects, closers = objects, append(closers, closeBucket)
	}
	return set, done, nil
}

// withOwnStore opens the store that the flags name, and closes it and its providers after do.
// It waits for its turn at a directory, unless enough returns true.
func (a *app) withOwnStore(ctx context.Context, opts headwater.Options, enough func() bool, do func(*headwater.Store) error) (opened bool, err error) {
	if err := a.checkStoreFlags(); err != nil {
		return false, err
	}
	set, done, err := a.connect(ctx, opts.MustExist)
	defer done()
	if err != nil {
		return false, err
	}
	if a.inDirectory() && a.wrap != nil {
		dir, err := local.Open(ctx, a.dir, local.Options{})
		if err != nil {
			return false, err
		}
		defer func() { _ = dir.Close() }() // after the store's own Close, whose error is the one to report
		own := dir.Set()
		set = provider.Set{Meta: own.Meta, Objects: cmp.Or(set.Objects, own.Objects), Ledgers: own.Ledgers}
	}
	return a.withStoreOn(ctx, set, opts, enough, do)
}

// withStoreOn is withOwnStore for providers that are open.
func (a *app) withStoreOn(ctx context.Context, set provider.Set, opts headwater.Options, enough func() bool, do func(*headwater.Store) error) (opened bool, err error) {
	store, err := a.open(ctx, set, opts, enough)
	if err != nil {
		return false, err
	}
	partition.RegisterCodec(store)
	topic.RegisterCodec(store)
	stop := a.serveCommands(store)
	err = do(store)
	stop()
	return true, cmp.Or(err, store.Close(context.WithoutCancel(ctx)))
}

func (a *app) open(ctx context.Context, set provider.Set, opts headwater.Options, enough func() bool) (*headwater.Store, error) {
	if a.wrap != nil {
		set = a.wrap(set)
	}
	if set.Meta != nil {
		return headwater.New(ctx, set, opts)
	}
	// Another command, such as a follower, may have the directory for a moment.
	opts.Objects = set.Objects
	for until := time.Now().Add(turnWait); ; {
		store, err := headwater.Open(ctx, a.dir, opts)
		if outcome.ClassOf(err) != outcome.Locked || enough() || time.Now().After(until) || !wait.Sleep(ctx, 20*time.Millisecond) {
			return store, err
		}
	}
}

// redact is metrics.Redact that also knows the --meta URL, whose password may be malformed enough to match no pattern.
func (a *app) redact(text string) string {
	if _, rest, _ := strings.Cut(a.meta, "://"); strings.Contains(rest, "@") {
		text = strings.ReplaceAll(text, rest[:strings.LastIndex(rest, "@")]+"@", "REDACTED@")
	}
	return metrics.Redact(text)
}
