package kafka

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/stream"
)

// listOffersEvery is how often the offered streams are listed if no client asks for one that is not known.
const listOffersEvery = 5 * time.Second

// offers finds the host's streams that the server shows as topics. Nothing about them is stored.
type offers struct {
	store    *headwater.Store
	prefixes []string
	named    map[string][]string
	// watch has the streams that have been fetched.
	watch *read.Watch
	found atomic.Pointer[offering]

	// listing is held for a listing, and guards restUntil, before which there is no other.
	listing   *semaphore.Weighted
	restUntil time.Time
}

// offering is what one listing has found. Do not modify one.
type offering struct {
	names   map[string]*topic
	ids     map[[16]byte]*topic
	sorted  []*topic
	streams map[stream.ID]*offered
	// ambiguous says, by topic, why several streams would be it. left says, by stream, why it is not offered.
	ambiguous, left map[string]string
}

func newOffers(store *headwater.Store, opts *Options) (*offers, error) {
	o := &offers{store: store, prefixes: slices.Clone(opts.OfferPrefixes), named: map[string][]string{}, watch: store.Watch(), listing: semaphore.NewWeighted(1)}
	o.found.Store(&offering{})
	for name, streams := range opts.Offers {
		if no := checkTopicName(name); no != nil {
			return nil, outcome.New(outcome.Invalid, "an offer: %s", no.text)
		}
		if len(streams) == 0 || len(streams) > MaxPartitions || slices.ContainsFunc(streams, isAdapters) {
			return nil, outcome.New(outcome.Invalid, "topic %s must offer from 1 to %d streams, and none of an adapter's", name, MaxPartitions)
		}
		o.named[name] = slices.Clone(streams)
	}
	return o, nil
}

func isAdapters(name string) bool {
	return strings.HasPrefix(name, "kafka/") || strings.HasPrefix(name, "pulsar/")
}

func dotted(name string) string { return strings.ReplaceAll(name, "/", ".") }

// mayHave reports whether some stream, if it existed, could be offered under a name. emptyPrefix says whether that counts.
func (o *offers) mayHave(name string, emptyPrefix bool) bool {
	return o.named[name] != nil || slices.ContainsFunc(o.prefixes, func(prefix string) bool {
		if prefix == "" {
			return emptyPrefix
		}
		return strings.HasPrefix(name, dotted(prefix)) || name+"." == dotted(prefix)
	})
}

// reserves reports whether no topic may be created under a name, because its stream may be yet to come.
func (o *offers) reserves(name string) bool { return o.mayHave(name, false) }

// find returns an offered topic, or nil. It lists the streams first.
func (o *offers) find(ctx context.Context, name string) (*topic, error) {
	if !o.mayHave(name, true) {
		return nil, nil
	}
	err := o.refresh(ctx)
	return o.found.Load().names[name], err
}

// refresh lists the streams, unless that has taken a tenth of the time of late.
func (o *offers) refresh(ctx context.Context) error {
	if len(o.prefixes)+len(o.named) == 0 {
		return nil
	}
	if err := o.listing.Acquire(ctx, 1); err != nil {
		return outcome.Restate(err, outcome.KnownNotCommitted)
	}
	defer o.listing.Release(1)
	start := time.Now()
	if start.Before(o.restUntil) {
		return nil
	}
	l := listing{offers: o, old: o.found.Load(), partitions: map[string]map[int]*headwater.Stream{}, plain: map[string]bool{}}
	next, err := l.run(ctx)
	if err != nil {
		return err
	}
	o.found.Store(next)
	for id, gone := range l.old.streams {
		if next.streams[id] == nil {
			o.watch.Remove(id)
			gone.hear(stream.Change{Deleted: true})
		}
	}
	// A short listing earns no rest, so that a stream which has just been created is found.
	if took := time.Since(start); took > 20*time.Millisecond {
		o.restUntil = time.Now().Add(min(9*took, listOffersEvery))
	}
	return nil
}

// follow keeps the offers current, and tells each of its stream's changes.
func (o *offers) follow(ctx context.Context) {
	defer o.watch.Close()
	for ctx.Err() == nil && len(o.prefixes)+len(o.named) > 0 {
		round, cancel := context.WithTimeout(ctx, listOffersEvery)
		for changes, err := o.watch.Next(round); err == nil; changes, err = o.watch.Next(round) {
			for _, change := range changes {
				if changed := o.found.Load().streams[change.Stream]; changed != nil {
					changed.hear(change)
				}
			}
		}
		<-round.Done() // at once, unless the store has been closed
		cancel()
		round, cancel = context.WithTimeout(ctx, requestTimeout)
		if err := o.refresh(round); err != nil && ctx.Err() == nil {
			o.store.Recorder().Log().Warn("listing the streams that Kafka clients are offered failed", "error", err)
		}
		cancel()
	}
}

// listing is one call of refresh.
type listing struct {
	*offers
	old, next *offering
	// partitions has the streams by topic and index. plain has the topics of the streams that have no number.
	partitions map[string]map[int]*headwater.Stream
	plain      map[string]bool
}

func (l *listing) run(ctx context.Context) (*offering, error) {
	l.next = &offering{
		names: map[string]*topic{}, ids: map[[16]byte]*topic{}, streams: map[stream.ID]*offered{},
		ambiguous: map[string]string{}, left: map[string]string{},
	}
	named := map[string]bool{}
	for topic, streams := range l.named {
		for index, name := range streams {
			s, err := l.store.Open(ctx, name)
			if err == nil {
				l.place(topic, index, s)
			} else if outcome.ClassOf(err) != outcome.NotFound {
				return nil, err
			}
			named[name] = true
		}
	}
	for _, prefix := range l.prefixes {
		for s, err := range l.store.Streams(ctx, prefix) {
			if err != nil {
				return nil, err
			}
			if !isAdapters(s.Name()) && !named[s.Name()] {
				l.placeByName(s)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(l.partitions)) {
		l.addTopic(name)
	}
	return l.next, nil
}

func (l *listing) placeByName(s *headwater.Stream) {
	name, index, numbered := s.Name(), 0, false
	if slash := strings.LastIndex(name, "/"); slash > 0 {
		if n, err := strconv.Atoi(name[slash+1:]); err == nil && n >= 0 && strconv.Itoa(n) == name[slash+1:] {
			name, index, numbered = name[:slash], n, true
		}
	}
	name = dotted(name)
	if no := checkTopicName(name); no != nil {
		l.next.left[s.Name()] = no.text
		return
	}
	l.plain[name] = l.plain[name] || !numbered
	l.place(name, index, s)
	if streams := l.partitions[name]; len(streams) > 1 && (l.plain[name] || l.named[name] != nil) {
		l.next.ambiguous[name] = fmt.Sprintf("stream %q and another would both be topic %s", s.Name(), name)
	}
}

func (l *listing) place(topic string, index int, s *headwater.Stream) {
	if l.partitions[topic] == nil {
		l.partitions[topic] = map[int]*headwater.Stream{}
	}
	if other := l.partitions[topic][index]; other != nil && other.ID() != s.ID() {
		l.next.ambiguous[topic] = fmt.Sprintf("streams %q and %q would both be topic %s", other.Name(), s.Name(), topic)
	}
	l.partitions[topic][index] = s
}

// addTopic offers a topic's streams, as far as they are numbered from 0 without a gap.
func (l *listing) addTopic(name string) {
	if l.next.ambiguous[name] != "" {
		return
	}
	t, streams := &topic{name: name}, l.partitions[name]
	for ; streams[int(t.Ready)] != nil && t.Ready < MaxPartitions; t.Ready++ {
		s := streams[int(t.Ready)]
		o := cmp.Or(l.next.streams[s.ID()], l.old.streams[s.ID()])
		if o == nil {
			o = newOffered(s, l.watch)
		}
		l.next.streams[s.ID()] = o
		t.streams, t.offered = append(t.streams, s.Name()), append(t.offered, o)
	}
	for index, s := range streams {
		if index >= int(t.Ready) {
			l.next.left[s.Name()] = fmt.Sprintf("it would be partition %d of topic %s, which has no partition %d", index, name, t.Ready)
		}
	}
	if t.Ready > 0 {
		t.ID, t.Partitions = offeredID(name, streams[0].ID()), t.Ready
		l.next.names[name], l.next.ids[t.ID], l.next.sorted = t, t, append(l.next.sorted, t)
	}
}

// offeredID returns the same ID on every server, for as long as the topic's first stream lasts. Its first byte is one that no stored topic's has.
func offeredID(topic string, first stream.ID) [16]byte {
	sum := sha256.Sum256([]byte(first.String() + topic))
	sum[0] = 0x80
	return [16]byte(sum[:16])
}

func isOfferedID(id [16]byte) bool { return id[0] == 0x80 }

func readOnly(t *topic) *refusal {
	return refuse(topicForbidden, "topic %s can only be read, because it offers the host's stream %q", t.name, t.streams[0])
}

// offerFindings names some of the streams that should be offered, and are not.
func (ts *topics) offerFindings() (findings []diagnosis.Finding) {
	const most = 20
	add := func(stream, why string) {
		if len(findings) < most {
			findings = append(findings, diagnosis.Finding{Bottleneck: diagnosis.Unoffered, Stream: stream, Evidence: why})
		}
	}
	found := ts.offers.found.Load()
	for _, t := range found.sorted {
		if no := ts.clash(t.name); no != nil {
			add(t.streams[0], no.text)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(found.ambiguous)) {
		add(name, found.ambiguous[name])
	}
	for _, name := range slices.Sorted(maps.Keys(found.left)) {
		add(name, found.left[name])
	}
	return findings
}
