package local

import (
	"bytes"
	"maps"
	"time"
)

const (
	// The hot values are thinned out when they have doubled, within these bounds on their memory.
	// A stream that is being written takes about 270 bytes.
	hotLeast, hotMost = 8 << 20, 512 << 20
	hotOverhead       = 104
	hotLife           = 5 * time.Minute
)

// hot has the current value of keys that conditions have compared, pending changes
// included, so that a steady writer costs no Pebble lookups. Empty is absent.
type hot struct {
	values      map[string]*hotValue
	size, limit int
	now         int64
}

type hotValue struct {
	bytes []byte
	// used is when it was last compared, or 0 if that was only once.
	used int64
}

// begin comes before a record. Only here can a value be dropped, because the index has them all.
func (h *hot) begin(now time.Time) {
	if h.now = now.Unix(); h.values != nil && h.size <= h.limit {
		return
	}
	old := h.values
	h.values, h.size = map[string]*hotValue{}, 0
	for key, v := range old {
		if h.now-v.used < int64(hotLife.Seconds()) && h.size < hotMost/2 {
			h.values[key], h.size = v, h.size+hotOverhead+len(key)+cap(v.bytes)
		}
	}
	h.limit = max(2*h.size, hotLeast)
}

func (h *hot) get(key string) ([]byte, bool) {
	v := h.values[key]
	if v == nil {
		return nil, false
	}
	v.used = h.now
	return v.bytes, true
}

func (h *hot) add(key string, value []byte) {
	v := &hotValue{bytes: bytes.Clone(value)}
	h.values[key], h.size = v, h.size+hotOverhead+len(key)+cap(v.bytes)
}

// change replaces a value, if its key is here.
func (h *hot) change(key string, value []byte) {
	if v := h.values[key]; v != nil {
		h.size -= cap(v.bytes)
		if v.bytes = append(v.bytes[:0], value...); len(value) == 0 {
			v.bytes = nil
		}
		h.size += cap(v.bytes)
	}
}

func (h *hot) forget(start, end string) {
	maps.DeleteFunc(h.values, func(key string, _ *hotValue) bool { return start <= key && key < end })
}
