package main

import (
	"context"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/headwater-log/headwater/internal/live"
	"github.com/headwater-log/headwater/outcome"
)

// topicReader is read --topic in progress. It has a reader for each partition.
// They print what is there one after another, and then follow side by side.
type topicReader struct {
	name string
	// partition is nil for all of them.
	partition *int
	// byOffset says that the flags name an offset, which means something only in one partition.
	byOffset bool
	// model is what each partition's reader begins as. parts is nil until the topic has been found.
	model *reader
	parts []*reader

	// mu is held to print a record, and guards left, which is how many more --limit allows in all.
	mu   sync.Mutex
	left int64
}

func (t *topicReader) find(ctx context.Context, store live.Store) error {
	found, err := findTopic(ctx, store, t.name)
	if err != nil {
		return err
	}
	if all := len(found); t.partition != nil {
		found = slices.DeleteFunc(found, func(p topicPartition) bool {
			return (p.index == nil && *t.partition != 0) || (p.index != nil && *p.index != *t.partition)
		})
		if len(found) == 0 {
			return outcome.New(outcome.NotFound, "topic %s has no partition %d: it has %d, numbered from 0", display(t.name), *t.partition, all)
		}
	}
	if t.byOffset && len(found) > 1 {
		return outcome.New(outcome.Invalid, "each of the %d partitions of topic %s has its own offsets: choose one with --partition, or give a time", len(found), display(t.name))
	}
	for _, p := range found {
		part := *t.model
		part.stream, part.partition, part.topic = p.stream, p.index, t
		t.parts = append(t.parts, &part)
	}
	if t.model.reverse {
		slices.Reverse(t.parts)
	}
	return nil
}

// unfinished returns the partitions that may have more to print.
func (t *topicReader) unfinished() []*reader {
	return slices.DeleteFunc(slices.Clone(t.parts), func(r *reader) bool { return r.done || t.left == 0 })
}

func (t *topicReader) finished() bool { return t.parts != nil && len(t.unfinished()) == 0 }

func (t *topicReader) catchUp(ctx context.Context, store live.Store) error {
	if t.parts == nil {
		if err := t.find(ctx, store); err != nil {
			return err
		}
	}
	for _, part := range t.unfinished() {
		if err := part.catchUp(ctx, store); err != nil || t.left == 0 {
			return err
		}
		part.done = part.done || !part.follow
	}
	return nil
}

func (t *topicReader) await(ctx context.Context, store live.Store) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	group, ctx := errgroup.WithContext(ctx)
	for _, part := range t.unfinished() {
		group.Go(func() error {
			err := part.await(ctx, store)
			t.mu.Lock()
			defer t.mu.Unlock()
			if t.left > 0 {
				return err
			}
			stop()
			return nil
		})
	}
	return group.Wait()
}

// count has a record printed, unless --limit has been reached. It reports whether more may follow.
func (t *topicReader) count(write func() error) (more bool, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.left > 0 {
		err = write()
	}
	if t.left > 0 && err == nil {
		t.left--
	}
	return t.left > 0, err
}
