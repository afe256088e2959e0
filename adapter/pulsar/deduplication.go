package pulsar

import (
	"context"
	"path"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/headwater-log/headwater/adapter/internal/cluster"
	"github.com/headwater-log/headwater/adapter/pulsar/topic"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/outcome"
)

// deduplicationFormat is the first format whose servers obey the settings. An earlier server would overlook them, and drop messages.
const deduplicationFormat = 2

// deduplicationRecords has the administrators' settings, under "tenant/namespace" or "tenant/namespace/topic".
func (s *Server) deduplicationRecords() *coord.Namespace {
	return s.store.Namespace("pulsar/deduplication")
}

// settings is this server's copy of those records, so that a send needs no read.
type settings struct {
	mu sync.RWMutex
	// enabled is nil until the records have been read.
	enabled map[string]bool
}

// settingOf takes a value that it does not know for off, which loses no message.
func settingOf(r coord.Record) bool { return string(r.Value) == "true" }

func (c *settings) update(records []coord.Record, whole bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if whole || c.enabled == nil {
		c.enabled = map[string]bool{}
	}
	for _, r := range records {
		if r.Exists() {
			c.enabled[r.Key] = settingOf(r)
		} else {
			delete(c.enabled, r.Key)
		}
	}
}

// first returns the setting of the first key that has one. Until the records have been read, every setting is off.
func (c *settings) first(keys ...string) (enabled, set bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, key := range keys {
		enabled, set = c.enabled[key]
		if set {
			return enabled, true
		}
	}
	return false, c.enabled == nil
}

// followDeduplication keeps the settings current until the server closes.
func (s *Server) followDeduplication() {
	cluster.Watch(s.ctx, s.deduplicationRecords(), "", s.deduplication.update)
}

// loadDeduplication reads the settings before the first send. If they are damaged, deduplication is off until they are mended.
func (s *Server) loadDeduplication(ctx context.Context) error {
	var records []coord.Record
	for r, err := range s.deduplicationRecords().Scan(ctx, "") {
		if outcome.ClassOf(err) == outcome.Damaged {
			s.rec.Log().Warn("Pulsar's deduplication is off, because its settings are damaged", "error", err)
			return nil
		}
		if err != nil {
			return err
		}
		records = append(records, r)
	}
	s.deduplication.update(records, true)
	return nil
}

// deduplicationKeys returns the keys whose settings apply to a topic, the strongest first. Partitions share their topic's.
func deduplicationKeys(name topic.Name) []string {
	base, _ := partitionOf(name)
	return []string{string(base), namespaceKey(name)}
}

func namespaceKey(name topic.Name) string {
	namespace, _ := path.Split(string(name))
	return strings.TrimSuffix(namespace, "/")
}

func (s *Server) deduplicates(keys []string) bool {
	enabled, set := s.deduplication.first(keys...)
	if !set {
		return !s.opts.NoDeduplication
	}
	return enabled
}

// routeDeduplication adds the paths that read, set and remove the setting of a topic and of a namespace.
func (s *Server) routeDeduplication(mux *routes) {
	for _, pattern := range []string{topicPath + "/deduplicationEnabled", namespacePath + "/deduplication"} {
		route(s, mux, "GET"+pattern, (*request).getDeduplication)
		route(s, mux, "POST"+pattern, (*request).postDeduplication)
		route(s, mux, "DELETE"+pattern, func(r *request) (nothing, error) { return nil, r.setDeduplication(nil) })
	}
}

// settingKeys returns the key of the request's namespace or topic, and then those that it inherits from. A topic must exist.
func (r *request) settingKeys() ([]string, error) {
	if r.PathValue("topic") == "" {
		return []string{namespaceKey(r.name)}, nil
	}
	_, err := r.getPartitions()
	return deduplicationKeys(r.name), err
}

// getDeduplication returns nil if nothing is set. With ?applied=true it returns what is in force instead.
func (r *request) getDeduplication() (*bool, error) {
	keys, err := r.settingKeys()
	if err != nil {
		return nil, err
	}
	var enabled *bool
	applied, _ := strconv.ParseBool(r.URL.Query().Get("applied")) // anything else is no
	if applied {
		enabled = new(!r.opts.NoDeduplication)
	} else {
		keys = keys[:1]
	}
	for _, key := range keys {
		record, err := r.deduplicationRecords().Get(r.ctx, key)
		if err != nil {
			return nil, err
		}
		if record.Exists() {
			return new(settingOf(record)), nil
		}
	}
	return enabled, nil
}

func (r *request) postDeduplication() (nothing, error) {
	var enabled *bool
	if err := decode(r, &enabled); err != nil {
		return nil, err
	}
	if enabled == nil {
		return nil, outcome.New(outcome.Invalid, "the request's body is true or false")
	}
	return nil, r.setDeduplication(enabled)
}

// setDeduplication stores a setting, or with nil removes it.
func (r *request) setDeduplication(enabled *bool) error {
	keys, err := r.settingKeys()
	if err != nil {
		return err
	}
	old, err := r.deduplicationRecords().Get(r.ctx, keys[0])
	if err != nil || (enabled == nil && !old.Exists()) {
		return err
	}
	change := coord.Change{Old: old, Delete: enabled == nil}
	if enabled != nil {
		change.Value = strconv.AppendBool(nil, *enabled)
		if err := r.node.Raise(r.ctx, deduplicationFormat); err != nil {
			return err
		}
	}
	if _, err := r.deduplicationRecords().Commit(r.ctx, coord.Txn{Changes: []coord.Change{change}}); err != nil {
		return err
	}
	r.awaitSetting(keys[0], enabled)
	return nil
}

// awaitSetting lets this server's copy catch up, so that the caller's next send meets the setting.
// It gives up after a while, because another request may have changed the setting again.
func (r *request) awaitSetting(key string, want *bool) {
	ctx, cancel := context.WithTimeout(r.ctx, 5*time.Second)
	defer cancel()
	for ctx.Err() == nil {
		enabled, set := r.deduplication.first(key)
		if set == (want != nil) && (!set || enabled == *want) {
			return
		}
		wait.Sleep(ctx, 5*time.Millisecond)
	}
}
