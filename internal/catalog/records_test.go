package catalog

import (
	"encoding/binary"
	"encoding/hex"
	"reflect"
	"testing"

	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

var goldenSource = Source{
	Extent: format.Extent{Range: stream.Range{Start: 1, End: 2}, Pos: 3, Size: 4, Payload: 5, Total: 6, Latest: -7, TableSize: 8, TableSum: 9},
	Root:   10, Written: 11,
}

// golden has a record of each kind, with no two fields alike.
var golden = []struct {
	record record
	bytes  string
}{
	{&storeRecord{ID: 1, HasObjects: true}, "5301010000000000000001004165f94a"},
	{&Name{ID: 1}, "6e0101000000000000006d2ba08b"},
	{&Head{Counter: 1, Sealed: true, Profile: 3, Epoch: 4, Term: 5, Token: 6, End: 300, Total: 8, Latest: -9, State: []byte("s")}, "68010101000304050600000000000000ac0208f7ffffffffffffff01731806248e"},
	{&Yield{Nonce: 1}, "79010100000000000000e8726e7d"},
	{&Epoch{Start: 1, Began: 2}, "6501010200000000000000fbdd200e"},
	{&Layout{
		Counter: 1, Name: "n", TrimPending: true, Retention: stream.Retention{Age: 2, Bytes: 3},
		Compaction: stream.Compaction{Enabled: true, TombstoneAge: 4, Codec: "c"}, Trim: 5, CompactedTrim: 6, Swept: 7, Checkpoint: 8,
		Materialized: 9, Tidy: 10, Coverage: 11, Ceiling: 12, Horizon: 13, MaterializedTotal: 14, CoveredTotal: 15, Kept: 16, Due: 17,
		CompactedAt: 18, HorizonSince: 19, Generations: 20, Holds: 21,
	}, "6c0101016e00010203010400016305060708090a0b0c0d0e0f1011121314152cc08453"},
	{&Commit{Source: Source{Extent: format.Extent{Range: stream.Range{End: 1}, Table: []byte("table")}}}, "63010001000000000000000000000000057461626c6500000000000000000000000000000000526c8df2"},
	{&Page{Sources: []Source{goldenSource}}, "690101010203040506f9ffffffffffffff0008090a000000000000000b0000000000000043661af8"},
	{&Generation{Source: goldenSource, View: stream.Compacted, Number: 12, Merged: true}, "6701010203040506f9ffffffffffffff0008090a000000000000000b00000000000000020c010050df9262"},
	{&Hold{Nonce: 1, Offset: 2, Owned: true, State: []byte("s"), Blob: Blob{3, 4, 5}}, "6b010100000000000000020100017303040513567c96"},
	{&Owner{Token: 1, Term: 2}, "6f01010000000000000002fdab52fa"},
	{&Root{Counter: 1, State: outcome.RootMarked, Owner: 3, Since: 4, Seen: true, Absences: 5}, "720101020300000000000000040000000000000001051a0fdde1"},
	{&Ref{End: 1, View: stream.Compacted}, "66010102276879a7"},
	{&Lease{Expires: 1, Role: 3, Roots: []RootID{2}}, "7001010000000000000003010200000000000000521a1857"},
	{&HostRecord{Nonce: 1, Value: []byte("v"), Blob: Blob{2, 3, 4}}, "750101000000000000000176020304b0e85f24"},
	{&Term{Number: 1, Holder: 2, TTL: 3, Value: []byte("v")}, "760101020000000000000003017609b8bbb4"},
	{&Beat{Nonce: 1, At: 2}, "770101000000000000000200000000000000e8e88210"},
	{&Task{Counter: 1, State: outcome.TaskClaimed, Owner: 3, Output: 4, Tries: 5, Class: outcome.Trimmed, NotBefore: 7, Parts: []Part{
		{Stream: 8, Work: Compact, Range: stream.Range{Start: 9, End: 10}, Base: 11, Rules: 12, DropBelow: 13, Tombstones: true},
	}}, "74010102030000000000000004000000000000000506070000000000000001080000000000000003090a0b0c0d01c03e8fdd"},
}

func empty(like record) record { return reflect.New(reflect.TypeOf(like).Elem()).Interface().(record) }

func TestGoldenRecords(t *testing.T) {
	for _, g := range golden {
		if got := hex.EncodeToString(format.Encode(g.record)); got != g.bytes {
			t.Errorf("%c is %s", g.record.Kind(), got)
			continue
		}
		back := empty(g.record)
		if err := format.Decode(format.Encode(g.record), back); err != nil || !reflect.DeepEqual(back, g.record) {
			t.Errorf("%+v became %+v, %v", g.record, back, err)
		}
	}
}

func TestGoldenKeys(t *testing.T) {
	const one, two = "\x00\x00\x00\x00\x00\x00\x00\x01", "\x00\x00\x00\x00\x00\x00\x00\x02"
	var a Appends
	head, root := Head{Stored: at(headKey(1))}, Root{Stored: at(rootKey(2))}
	a.Add(&AppendKeys{}, &head, &root, &Commit{Source: goldenSource})
	var keys []string
	for _, list := range [][]provider.KV{a.Txns[0].If, a.Txns[0].Then} {
		for _, kv := range list {
			keys = append(keys, kv.Key)
		}
	}
	keys = append(keys, nameKey("x"), layoutKey(1), epochKey(1, 2), holdKey(1, "x"), generationKey(1, 2, 1, 2), under(kindRef, 0xff).end, RootID(1<<62+1).String(),
		NewHostRecord("ns", "x").KV.Key, blobRef(1).KV.Key, floorKey)
	if want := []string{
		"h" + one, "y" + one, "r" + two, "h" + one, "c" + one + two, "f" + one[:7] + "\x0a" + one,
		"nx", "l" + one, "e" + one + two, "k" + one + "x", "g" + one + two + one + two, "f" + one[1:], "ledger-4000000000000001",
		"u\x02nsx", "f" + one + one[:7] + "\x00", "v\x00",
	}; !reflect.DeepEqual(keys, want) {
		t.Fatalf("got %q", keys)
	}
}

// The checksum is made right, so that the fuzzer gets past it.
func FuzzRecords(f *testing.F) {
	kinds := []record{&Binding{}, &KeyIndex{}, &KeyRun{Segments: []KeySegment{{Size: 1}}}, &Receipt{}, &Rollback{}, &restoring{}}
	for _, g := range golden {
		kinds = append(kinds, g.record)
	}
	for _, r := range kinds {
		b := format.Encode(r)
		f.Add(b[:len(b)-4])
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		data := binary.LittleEndian.AppendUint32(body[:len(body):len(body)], format.Checksum(body))
		for _, r := range kinds {
			first, second := empty(r), empty(r)
			if format.Decode(data, first) != nil {
				continue
			}
			if err := format.Decode(format.Encode(first), second); err != nil || !reflect.DeepEqual(first, second) {
				t.Fatalf("%+v became %+v, %v", first, second, err)
			}
		}
	})
}
