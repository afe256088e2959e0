package kafka

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/internal/cluster"
	"github.com/headwater-log/headwater/adapter/kafka/partition"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

const (
	// MaxPartitions is the most that a topic can have.
	MaxPartitions = 10_000
	// maxAllPartitions is the most that all of them can.
	maxAllPartitions = 200_000
	// sideBySide is how many streams are created, deleted or called on at once.
	sideBySide      = 32
	topicsNamespace = "kafka/topics"
)

// topic is a record of the namespace "kafka/topics", under its name. Do not modify one.
//
// The record comes before its streams, and goes before them. So a stream whose topic ID no record
// has is garbage, and a partition that is Ready but has no stream is an error, never a fresh start.
type topic struct {
	ID [16]byte `json:"id"`
	// Partitions is how many it is to have, and Ready how many of them have streams.
	Partitions int32             `json:"partitions"`
	Ready      int32             `json:"ready"`
	Configs    map[string]string `json:"configs,omitempty"`

	name    string
	record  coord.Record
	config  partition.Config
	streams []string // of the ready ones
	// offered has each partition of a topic that offers the host's streams. Such a topic has no record.
	offered []*offered
}

func (t *topic) partition(i int32) partition.ID {
	return partition.ID{Topic: t.name, TopicID: t.ID, Index: i}
}

// decodeTopic returns nil for a record that does not exist.
func decodeTopic(r coord.Record) (*topic, error) {
	if !r.Exists() {
		return nil, nil
	}
	t := &topic{name: r.Key, record: r}
	if err := json.Unmarshal(r.Value, t); err != nil || t.Ready > t.Partitions || t.Partitions > MaxPartitions {
		return nil, outcome.Wrap(outcome.Damaged, err, "the record of topic %q is malformed", r.Key)
	}
	// A server that is out of the cluster still answers administrators, and its rewrite would drop what it does not know.
	strict := json.NewDecoder(bytes.NewReader(r.Value))
	strict.DisallowUnknownFields()
	if strict.Decode(new(topic)) != nil {
		return nil, outcome.New(outcome.NewerFormat, "the record of topic %q has a field that this version does not know", r.Key)
	}
	for i := range t.Ready {
		t.streams = append(t.streams, t.partition(i).Stream())
	}
	t.config = configOf(t.Configs)
	return t, nil
}

// internalTopic shows the groups' shards as Kafka's tools expect to see them. It has no record, and no client may write to it.
func internalTopic() *topic {
	t := &topic{ID: [16]byte{15: 2}, Partitions: shards, Ready: shards, Configs: map[string]string{"cleanup.policy": "compact"}, name: groupsTopic}
	for i := range shards {
		t.streams = append(t.streams, shardName(groupsPrefix, i))
	}
	return t
}

// showsEmpty reports whether a partition is one of the groups' topic. A consumer whose
// pattern matches every topic is assigned those too, so they answer as empty ones do. t may be nil.
func (t *topic) showsEmpty(index int32) bool {
	return t != nil && t.name == groupsTopic && index >= 0 && index < t.Ready
}

// topics is the topics' records, and this server's copy of them.
type topics struct {
	store    *headwater.Store
	ns       *coord.Namespace
	profile  stream.Profile
	internal *topic
	offers   *offers
	changed  chan struct{}
	// refreshing puts reads in order, so that the copy never goes back.
	refreshing *semaphore.Weighted
	// version rises with each change of the copy.
	version atomic.Uint64

	mu    sync.RWMutex
	names map[string]*topic
	ids   map[[16]byte]*topic
	// stale has the topics that have changed and could not be read. The watch tells of a change only once.
	stale map[string]bool
}

func loadTopics(ctx context.Context, store *headwater.Store, profile stream.Profile, offers *offers) (*topics, error) {
	ts := &topics{
		offers: offers, store: store, ns: store.Namespace(topicsNamespace), profile: profile, internal: internalTopic(), changed: make(chan struct{}, 1),
		refreshing: semaphore.NewWeighted(1), names: map[string]*topic{}, ids: map[[16]byte]*topic{}, stale: map[string]bool{},
	}
	for r, err := range ts.ns.Scan(ctx, "") {
		if err == nil {
			_, err = ts.take(r)
		}
		if err != nil {
			return nil, err
		}
	}
	return ts, nil
}

func (ts *topics) take(r coord.Record) (*topic, error) {
	old := ts.stored(r.Key)
	if old != nil && string(old.record.Value) == string(r.Value) || old == nil && !r.Exists() {
		return old, nil
	}
	t, err := decodeTopic(r)
	if err != nil {
		return nil, err
	}
	ts.mu.Lock()
	defer ts.mu.Unlock()
	ts.version.Add(1)
	delete(ts.names, r.Key)
	if old != nil {
		delete(ts.ids, old.ID)
	}
	if t != nil {
		ts.names[r.Key], ts.ids[t.ID] = t, t
	}
	select {
	case ts.changed <- struct{}{}:
	default:
	}
	return t, nil
}

// follow keeps the copy current.
func (ts *topics) follow(ctx context.Context) {
	refresh := func(name string) {
		_, err := ts.refresh(ctx, name)
		for outcome.ClassOf(err).Transient() && wait.Sleep(ctx, time.Second) {
			_, err = ts.refresh(ctx, name)
		}
		if class := outcome.ClassOf(err); class == outcome.Damaged || class == outcome.Denied { // which may last, and must not hold up the other topics
			ts.mu.Lock()
			defer ts.mu.Unlock()
			ts.stale[name] = true
		}
	}
	cluster.Watch(ctx, ts.ns, "", func(records []coord.Record, whole bool) {
		unlisted := map[string]bool{}
		for _, t := range ts.all() {
			unlisted[t.name] = whole
		}
		for _, r := range records {
			delete(unlisted, r.Key)
			if t := ts.stored(r.Key); t == nil || string(t.record.Value) != string(r.Value) {
				refresh(r.Key)
			}
		}
		for name, gone := range unlisted {
			if gone {
				refresh(name)
			}
		}
	})
}

// refreshStale reads again the topics whose last change could not be read.
func (ts *topics) refreshStale(ctx context.Context) {
	ts.mu.Lock()
	stale := ts.stale
	ts.stale = map[string]bool{}
	ts.mu.Unlock()
	for name := range stale {
		if _, err := ts.refresh(ctx, name); err != nil {
			ts.store.Recorder().Note(diagnosis.Finding{Bottleneck: diagnosis.Damage, Operation: protocol},
				outcome.Wrap(outcome.ClassOf(err), err, "topic %q has changed, and this server cannot read how", name))
			ts.mu.Lock()
			ts.stale[name] = true
			ts.mu.Unlock()
		}
	}
}

// refresh returns a topic as it is stored, or nil.
func (ts *topics) refresh(ctx context.Context, name string) (*topic, error) {
	if checkTopicName(name) != nil {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if err := ts.refreshing.Acquire(ctx, 1); err != nil {
		return nil, outcome.Restate(err, outcome.KnownNotCommitted)
	}
	defer ts.refreshing.Release(1)
	r, err := ts.ns.Get(ctx, name)
	if err != nil {
		return nil, err
	}
	return ts.take(r)
}

// current is refresh that also finds an offered topic.
func (ts *topics) current(ctx context.Context, name string) (*topic, error) {
	t, err := ts.refresh(ctx, name)
	if t == nil && err == nil {
		return ts.offers.find(ctx, name)
	}
	return t, err
}

// clash refuses a name that is both a topic's and an offered stream's, or that several streams would have.
func (ts *topics) clash(name string) *refusal {
	found := ts.offers.found.Load()
	if why := found.ambiguous[name]; why != "" {
		return refuse(invalidTopic, "%s", why)
	}
	if t := found.names[name]; t != nil && ts.stored(name) != nil {
		return refuse(invalidTopic, "%s is both a Kafka topic and the offered stream %q: delete one, or offer the stream under another name", name, t.streams[0])
	}
	return nil
}

// find returns a topic if it has a partition, or nil. It asks the store before it says no.
func (ts *topics) find(ctx context.Context, name string, index int32) (t *topic, err error) {
	t = ts.byName(name)
	if index >= 0 && (t == nil || index >= t.Ready) {
		t, err = ts.current(ctx, name)
	}
	if t == nil || index < 0 || index >= t.Ready {
		return nil, err
	}
	return t, nil
}

// exists asks the store whether a topic has neither been deleted nor created again. It waits for no other read unless it has changed.
func (ts *topics) exists(ctx context.Context, t *topic) bool {
	r, err := ts.ns.Get(ctx, t.name)
	if err != nil || string(r.Value) == string(t.record.Value) {
		return err == nil
	}
	now, _ := ts.refresh(ctx, t.name) // nil if it fails
	return now != nil && now.ID == t.ID
}

func (ts *topics) byName(name string) *topic {
	if t := ts.stored(name); t != nil {
		return t
	}
	return ts.offers.found.Load().names[name]
}

// stored is byName without the offered topics.
func (ts *topics) stored(name string) *topic {
	ts.mu.RLock()
	defer ts.mu.RUnlock()
	if name == groupsTopic {
		return ts.internal
	}
	return ts.names[name]
}

func (ts *topics) byID(id [16]byte) *topic {
	if isOfferedID(id) {
		return ts.offers.found.Load().ids[id]
	}
	ts.mu.RLock()
	defer ts.mu.RUnlock()
	if id == ts.internal.ID {
		return ts.internal
	}
	return ts.ids[id]
}

// has reports whether a stream's topic is known.
func (ts *topics) has(stream string) bool {
	id, _ := partition.ParseID(stream)
	return ts.byID(id.TopicID) != nil
}

// shown returns the topics that clients are told of.
func (ts *topics) shown() []*topic {
	shown := ts.all()
	for _, t := range ts.offers.found.Load().sorted {
		if ts.stored(t.name) == nil {
			shown = append(shown, t)
		}
	}
	return append(shown, ts.internal)
}

// all returns the stored topics in the order of their names.
func (ts *topics) all() []*topic {
	ts.mu.RLock()
	defer ts.mu.RUnlock()
	return slices.SortedFunc(maps.Values(ts.names), func(a, b *topic) int { return cmp.Compare(a.name, b.name) })
}

func checkTopicName(name string) *refusal {
	illegal := func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune("._-", r)
	}
	if name == "" || name == "." || name == ".." || len(name) > 249 || strings.ContainsFunc(name, illegal) {
		return refuse(invalidTopic, "a topic's name is 1 to 249 ASCII letters, digits, dots, underscores and hyphens, and not %.300q", name)
	}
	if name == groupsTopic || name == "__transaction_state" {
		return refuse(invalidTopic, "%s is the server's own", name)
	}
	return nil
}

// admit refuses a topic that would gain some partitions, if there would be too many, or its name is too like another.
func (ts *topics) admit(name string, more int32) *refusal {
	ts.mu.RLock()
	defer ts.mu.RUnlock()
	flat := strings.ReplaceAll(name, ".", "_")
	for other, t := range ts.names {
		more += t.Partitions
		if other != name && len(other) == len(name) && strings.ReplaceAll(other, ".", "_") == flat && ts.names[name] == nil {
			return refuse(invalidTopic, "%s differs from topic %s only in dots and underscores, which metrics do not tell apart", name, other)
		}
	}
	if more > maxAllPartitions {
		return refuse(policyViolation, "a cluster has at most %d partitions", maxAllPartitions)
	}
	return nil
}

func newTopic(partitions int32, configs map[string]string) *topic {
	t := &topic{Partitions: partitions, Configs: configs}
	_, _ = rand.Read(t.ID[:]) // never fails
	t.ID[0] &= 0x7f           // so that its base64 does not begin with a hyphen, as Kafka's tools need
	return t
}

// update replaces a topic's record by what change makes of it, which is given nil if there is none, and returns
// nil to delete it. It returns the topic before and after.
func (ts *topics) update(ctx context.Context, name string, change func(old *topic) (*topic, *refusal)) (old, now *topic, no *refusal, err error) {
	for tries := 0; tries == 0 || (outcome.ClassOf(err) == outcome.Conflict && tries < 50); tries++ {
		var r coord.Record
		r, err = ts.ns.Get(ctx, name)
		if err == nil {
			old, err = decodeTopic(r)
		}
		if err != nil {
			return nil, nil, nil, err
		}
		now, no = change(old)
		if no != nil || now == old {
			break
		}
		write := coord.Change{Old: r, Delete: now == nil}
		if now != nil {
			write.Value, _ = json.Marshal(now) // these types always encode
		}
		_, err = ts.ns.Commit(ctx, coord.Txn{Changes: []coord.Change{write}})
	}
	if err == nil {
		now, err = ts.refresh(ctx, name)
	}
	return old, now, no, err
}

// complete creates the streams that a topic lacks, and returns it with those partitions ready, or nil if it is gone.
func (ts *topics) complete(ctx context.Context, t *topic) (*topic, error) {
	if t == nil || t.Ready == t.Partitions {
		return t, nil
	}
	var work errgroup.Group
	work.SetLimit(sideBySide)
	for i := t.Ready; i < t.Partitions; i++ {
		work.Go(func() error { return partition.Create(ctx, ts.store, t.partition(i), ts.profile, t.config) })
	}
	if err := work.Wait(); err != nil {
		return nil, err
	}
	_, now, _, err := ts.update(ctx, t.name, func(old *topic) (*topic, *refusal) {
		if old == nil || old.ID != t.ID || old.Ready >= t.Partitions {
			return old, nil
		}
		next := *old
		next.Ready = t.Partitions
		return &next, nil
	})
	return now, err
}

func (ts *topics) completeAll(ctx context.Context) (first error) {
	for _, t := range ts.all() {
		_, err := ts.complete(ctx, t)
		first = cmp.Or(first, err)
	}
	return first
}

// sweep deletes the streams of deleted topics, of one name or with "" of any.
func (ts *topics) sweep(ctx context.Context, name string) error {
	req := headwater.ListRequest{Prefix: partition.StreamPrefix}
	if name != "" {
		req.Prefix += name + "/"
	}
	for more := true; more; more = req.After != "" {
		page, err := ts.store.List(ctx, req)
		var work errgroup.Group
		work.SetLimit(sideBySide)
		stored := map[string]*topic{} // as read after the listing
		for i := 0; i < len(page.Streams) && err == nil; i++ {
			id, ours := partition.ParseID(page.Streams[i].Name)
			if !ours || ts.byID(id.TopicID) != nil || checkTopicName(id.Topic) != nil {
				continue
			}
			t, known := stored[id.Topic]
			if !known {
				t, err = ts.refresh(ctx, id.Topic)
			}
			stored[id.Topic] = t
			if err == nil && (t == nil || t.ID != id.TopicID) {
				work.Go(func() error {
					s, err := ts.store.Open(ctx, id.Stream())
					if outcome.ClassOf(err) == outcome.NotFound {
						return nil
					}
					if err != nil {
						return err
					}
					return s.Delete(ctx)
				})
			}
		}
		err = cmp.Or(err, work.Wait())
		if err != nil {
			return err
		}
		req.After = page.Next
	}
	return nil
}
