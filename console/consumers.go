package console

import (
	"cmp"
	"context"
	"maps"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/headwater-log/headwater/metrics"
)

const (
	// lagStep is how often lag is measured, and lagPoints how many of those measurements are kept.
	lagStep   = 5 * time.Second
	lagPoints = int(historyLength / lagStep)
	// maxTracked is how many consumers have their lag kept, and maxListed how many one answer has. The furthest behind come first.
	maxTracked = 1000
	maxListed  = 100
	// maxParts is how many of a consumer's places are listed.
	maxParts = 10
)

// consumer is all the places that have one kind and name. A consumer of many streams has a cursor of its name in each.
type consumer struct {
	consumerKey
	Lag int64 `json:"lag"`
	// Streams counts its places, and Parts has those that are furthest behind.
	Streams int     `json:"streams"`
	Parts   []place `json:"parts"`
	// Buffered counts its unfinished entries, and Hottest those of the key that has most. They are known only if it runs in this process.
	Buffered int64 `json:"buffered"`
	Hottest  int64 `json:"hottest"`
	// History is its lag at the last of the measurements' times, as many as it has been tracked for.
	History []int64 `json:"history"`
}

type consumerKey struct {
	Kind kind   `json:"kind"`
	Name string `json:"name"`
}

// consumers is the last measurement. Its slices are replaced and never modified, so an answer can share them.
type consumers struct {
	mu      sync.Mutex
	times   []time.Time
	tracked []consumer
	total   int
	// err is why the last measurement failed.
	err error
}

func (c *Console) recordLag(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	found, err := c.measureLag(ctx)
	c.consumers.record(found, err)
}

func (c *Console) measureLag(ctx context.Context) (map[consumerKey]*consumer, error) {
	found := map[consumerKey]*consumer{}
	add := func(p place) {
		key := consumerKey{p.Kind, p.Name}
		if found[key] == nil {
			found[key] = &consumer{consumerKey: key}
		}
		found[key].add(p)
	}
	for p, err := range c.places(ctx, 0) {
		if err != nil {
			return nil, err
		}
		add(p)
	}
	topics := map[place]int64{} // the lag of each group in each topic
	for _, s := range c.store.Recorder().Sample() {
		running := cmp.Or(found[consumerKey{cursor, s.Cursor}], new(consumer))
		switch s.Instrument {
		case metrics.GroupLag:
			// The partitions beyond the recorder's limit have no name. They are the least behind, and are listed as one.
			topics[place{Kind: group, Name: s.Cursor, Stream: s.Stream}] += s.Value
		case metrics.Queued, metrics.Running:
			running.Buffered += s.Value
		case metrics.LargestShard:
			running.Hottest = max(running.Hottest, s.Value)
		}
	}
	for p, lag := range topics {
		p.Lag = lag
		if p.Name != "" || lag > 0 {
			add(p)
		}
	}
	return found, nil
}

func (c *consumer) add(p place) {
	c.Lag += p.Lag
	c.Streams++
	c.Parts = append(c.Parts, p)
	slices.SortFunc(c.Parts, func(a, b place) int { return cmp.Or(cmp.Compare(b.Lag, a.Lag), cmp.Compare(a.Stream, b.Stream)) })
	c.Parts = c.Parts[:min(len(c.Parts), maxParts)]
}

func (cs *consumers) record(found map[consumerKey]*consumer, err error) {
	worst := slices.SortedFunc(maps.Values(found), func(a, b *consumer) int {
		return cmp.Or(cmp.Compare(b.Lag, a.Lag), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Kind, b.Kind))
	})
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.err = err
	if err != nil {
		return
	}
	past := map[consumerKey][]int64{}
	for _, c := range cs.tracked {
		past[c.consumerKey] = c.History
	}
	cs.times, cs.tracked, cs.total = extended(cs.times, time.Now().UTC()), nil, len(worst)
	for _, c := range worst[:min(len(worst), maxTracked)] {
		c.History = extended(past[c.consumerKey], c.Lag)
		cs.tracked = append(cs.tracked, *c)
	}
}

// extended returns a copy of a history with one more point, and without those that are too old.
func extended[T any](past []T, latest T) []T {
	return slices.Concat(past[max(len(past)+1-lagPoints, 0):], []T{latest})
}

type consumerList struct {
	// Times is empty until the first measurement.
	Times     []time.Time `json:"times"`
	Consumers []consumer  `json:"consumers"`
	// Total counts all the consumers, Tracked those that were searched, and Matching those that were found.
	Total    int      `json:"total"`
	Tracked  int      `json:"tracked"`
	Matching int      `json:"matching"`
	Problem  *problem `json:"problem,omitempty"`
}

func (c *Console) listConsumers(_ context.Context, query url.Values) (consumerList, error) {
	wanted, cs := strings.ToLower(query.Get("q")), &c.consumers
	cs.mu.Lock()
	defer cs.mu.Unlock()
	list := consumerList{
		Times: append([]time.Time{}, cs.times...), Consumers: []consumer{},
		Total: cs.total, Tracked: len(cs.tracked), Problem: problemOf(cs.err),
	}
	for _, found := range cs.tracked {
		if !strings.Contains(strings.ToLower(found.Name), wanted) {
			continue
		}
		list.Matching++
		if list.Matching <= maxListed {
			list.Consumers = append(list.Consumers, found)
		}
	}
	return list, nil
}
