package consumers

import (
	"bytes"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
)

// memberVersion begins a member's record. docs/formats.md has the layout.
const memberVersion = 0

// Encode returns the member's record, which lacks its ID.
func (m *Member) Encode() []byte {
	b := kbin.AppendInt32(kbin.AppendInt32(kbin.AppendInt16(nil, memberVersion), m.Epoch), m.Previous)
	for _, text := range []string{m.Instance, m.Rack, m.Assignor, m.ClientID, m.Host, m.Pattern} {
		b = kbin.AppendCompactString(b, text)
	}
	b = kbin.AppendCompactArrayLen(appendMillis(b, m.Rebalance), len(m.Names))
	for _, name := range m.Names {
		b = kbin.AppendCompactString(b, name)
	}
	b = kbin.AppendCompactArrayLen(b, len(m.Topics))
	for _, t := range m.Topics {
		b = kbin.AppendInt32(appendTopic(b, t.Topic), t.Partitions)
	}
	b = kbin.AppendBool(appendHolding(appendHolding(b, m.Assigned), m.Revoking), m.Classic != nil)
	if m.Classic != nil {
		b = kbin.AppendCompactArrayLen(appendMillis(b, m.Classic.Session), len(m.Classic.Protocols))
		for _, p := range m.Classic.Protocols {
			b = kbin.AppendCompactBytes(kbin.AppendCompactString(b, p.Name), p.Metadata)
		}
	}
	return b
}

func appendMillis(b []byte, d time.Duration) []byte {
	return kbin.AppendInt32(b, int32(d.Milliseconds()))
}

func appendTopic(b []byte, t Topic) []byte {
	return kbin.AppendUuid(kbin.AppendCompactString(b, t.Name), t.ID)
}

func appendHolding(b []byte, h Holding) []byte {
	list := h.List()
	b = kbin.AppendCompactArrayLen(b, len(list))
	for _, t := range list {
		b = kbin.AppendCompactArrayLen(appendTopic(b, t.Topic), len(t.Indexes))
		for _, index := range t.Indexes {
			b = kbin.AppendInt32(kbin.AppendInt32(b, index), h[Partition{t.Topic, index}])
		}
	}
	return b
}

// Decode returns the member that a record describes, or nil if it is malformed or of a later version.
func Decode(id string, record []byte) *Member {
	r := &reader{kbin.Reader{Src: record}}
	sound := r.Int16() == memberVersion
	m := &Member{ID: id, Epoch: r.Int32(), Previous: r.Int32()}
	for _, text := range []*string{&m.Instance, &m.Rack, &m.Assignor, &m.ClientID, &m.Host, &m.Pattern} {
		*text = r.CompactString()
	}
	m.Rebalance = r.millis()
	r.each(func() { m.Names = append(m.Names, r.CompactString()) })
	r.each(func() { m.Topics = append(m.Topics, Sized{r.topic(), r.Int32()}) })
	m.Assigned, m.Revoking = r.holding(), r.holding()
	if r.Bool() {
		m.Classic = &Classic{Session: r.millis()}
		r.each(func() {
			m.Classic.Protocols = append(m.Classic.Protocols, Protocol{r.CompactString(), bytes.Clone(r.CompactBytes())})
		})
		sound = sound && len(m.Classic.Protocols) > 0
	}
	for _, t := range m.Topics {
		sound = sound && t.Partitions >= 0 && t.Partitions <= MaxPartitions
	}
	for p := range m.Assigned {
		sound = sound && p.Index >= 0
	}
	if !sound || !r.Ok() || len(r.Src) > 0 {
		return nil
	}
	return m
}

type reader struct{ kbin.Reader }

func (r *reader) each(item func()) {
	for n := r.CompactArrayLen(); n > 0 && r.Ok(); n-- {
		item()
	}
}

func (r *reader) millis() time.Duration { return time.Duration(r.Int32()) * time.Millisecond }
func (r *reader) topic() Topic          { return Topic{r.CompactString(), r.Uuid()} }

func (r *reader) holding() Holding {
	h := Holding{}
	r.each(func() {
		t := r.topic()
		r.each(func() {
			p := Partition{t, r.Int32()}
			h[p] = r.Int32()
		})
	})
	return h
}
