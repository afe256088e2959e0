package bucketlog

import (
	"crypto/sha256"
	"testing"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/provider"
)

func sampleHeader() *header {
	return &header{
		preamble: preamble{Seq: 7, Writer: 3, Ledger: 9, FramePos: 100},
		changes:  []change{{key: "rk", value: []byte("v")}, {key: "rgone"}, {key: "ra", end: "rb"}, {key: ledgerKey(9), value: numbers(1)}},
	}
}

func TestAnObjectDecodesToWhatWasEncoded(t *testing.T) {
	h := sampleHeader()
	object := h.encode([]byte("frame"))
	p, sound := decodePreamble(object)
	check.True(t, sound && p == h.preamble && len(object) == minObjectBytes)
	changes, sound := p.decodeChanges(object[preambleBytes:p.headerBytes()])
	check.True(t, sound)
	check.Equal(t, changes, h.changes)
	check.Equal(t, string(object[p.headerBytes():][:p.FrameBytes]), "frame")
}

// useAll does with a replica all that reads its own records.
func useAll(r *replica) {
	r.kept()
	r.lastBy(3)
	r.framesFor(9, 100, 5)
	for key, record := range r.withPrefix(ledgerKind) {
		r.describe(provider.LedgerID(nth(key[1:], 0)), record)
	}
}

func FuzzChanges(f *testing.F) {
	h := sampleHeader()
	f.Add(h.encode(nil)[preambleBytes:h.headerBytes()])
	f.Fuzz(func(t *testing.T, data []byte) {
		p := preamble{ChangesSum: sha256.Sum256(data)}
		changes, sound := p.decodeChanges(data)
		if !sound {
			return
		}
		again := &header{changes: changes}
		object := again.encode(nil)
		same, _ := again.decodeChanges(object[preambleBytes:again.headerBytes()])
		check.Equal(t, same, changes)
		r := emptyReplica(1)
		r.takeIn(again)
		useAll(r)
	})
}

func FuzzSnapshot(f *testing.F) {
	h, r := sampleHeader(), emptyReplica(1)
	h.encode([]byte("frame"))
	r.takeIn(h)
	f.Add(check.Must(encodeSnapshot(r))(f))
	f.Fuzz(func(t *testing.T, data []byte) {
		r, again := emptyReplica(1), emptyReplica(1)
		if decodeSnapshot(data, r) != nil {
			return
		}
		useAll(r)
		check.OK(t, decodeSnapshot(check.Must(encodeSnapshot(r))(t), again))
		check.Equal(t, again.tree.Keys(), r.tree.Keys())
		check.Equal(t, again.tree.Values(), r.tree.Values())
	})
}

func FuzzID(f *testing.F) {
	f.Add(logID(7).text())
	f.Fuzz(func(t *testing.T, text []byte) {
		if id, err := parseID(text); err == nil {
			check.Equal(t, id.text(), text)
		}
	})
}

func FuzzPreamble(f *testing.F) {
	h := sampleHeader()
	f.Add(h.encode([]byte("frame"))[:preambleBytes])
	f.Fuzz(func(t *testing.T, object []byte) {
		if p, sound := decodePreamble(object); sound {
			check.Equal(t, p, h.preamble)
		}
	})
}
