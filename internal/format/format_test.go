package format

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"math"
	"reflect"
	"testing"
	"time"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

var goldenEntries = []stream.Entry{
	{Offset: 10, Span: 1, Time: time.Unix(0, 256).UTC(), Key: []byte("k"), Value: []byte("v")},
	{Offset: 11, Span: 3, Time: time.Unix(0, 255).UTC(), Value: []byte{}},
	{Offset: 14, Span: 1, Time: time.Unix(0, 255).UTC(), Headers: []stream.Header{{Name: "h"}, {Value: []byte{}}}},
}

const goldenBlock = "34" + "0001000000000000" + "016b" + "0176" + // time, key, value
	"2a" + "03" + "01" + "00" + // span, a time of 1 less, an empty value
	"40" + "02" + "016800" + "0001" // the same time, two headers

func unhex(t testing.TB, text string) []byte {
	b, err := hex.DecodeString(text)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func decodeAll(data []byte, r stream.Range, view stream.View) (entries []stream.Entry, err error) {
	d := NewDecoder(data, r, view)
	for e := (stream.Entry{}); d.Next(&e); {
		entries = append(entries, e)
	}
	return entries, d.Err()
}

func generation(t testing.TB, view stream.View, r stream.Range, entries []stream.Entry) []byte {
	var object bytes.Buffer
	w := NewWriter(&object, 0xab)
	w.Begin(0xcd, view, r.Start)
	for i := range entries {
		if err := w.Add(&entries[i]); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := w.End(r.End, 100, 256); err != nil || w.Close() != nil {
		t.Fatal(err)
	}
	return object.Bytes()
}

// readObject reads a container as an inspector would, without the catalog.
func readObject(object []byte) (entries []stream.Entry, err error) {
	dir, err := ReadDirectory(int64(len(object)), func(pos int64, p []byte) error {
		copy(p, object[pos:])
		return nil
	})
	var opener Opener
	open := func(b Block) ([]byte, error) {
		if b.Pos < 0 || b.Pos > int64(len(object)) || b.Size > int64(len(object))-b.Pos || b.Plain > 1<<20 {
			return nil, outcome.Damaged
		}
		return opener.Open(b, object[b.Pos:][:b.Size])
	}
	for _, s := range dir.Sections {
		if b, apart := s.TableBlock(); apart && err == nil {
			s.Table, err = open(b)
		}
		if err != nil {
			break
		}
		for b, err := range s.Blocks(s.Table) {
			var data []byte
			var more []stream.Entry
			if err == nil {
				data, err = open(b)
			}
			if err == nil {
				more, err = decodeAll(data, b.Range, s.View)
			}
			if entries = append(entries, more...); err != nil {
				return nil, err
			}
		}
	}
	return entries, err
}

func TestGoldenBatch(t *testing.T) {
	var b Batch
	b.Encode(goldenEntries, 100, 0)
	table := binary.LittleEndian.AppendUint32([]byte{5, 24, 0, 0}, Checksum(b.Data))
	if want := (Batch{unhex(t, goldenBlock), table, 1, 5, 3, 256}); !reflect.DeepEqual(b, want) {
		t.Fatalf("got %x", b)
	}
	if got, err := decodeAll(b.Data, stream.Range{Start: 10, End: 15}, stream.Committed); err != nil || !reflect.DeepEqual(got, goldenEntries) {
		t.Fatalf("got %v, %v", got, err)
	}
	for _, end := range []stream.Offset{14, 16} {
		if _, err := decodeAll(b.Data, stream.Range{Start: 10, End: end}, stream.Committed); err == nil {
			t.Errorf("it passes as ending at %d", end)
		}
	}
}

func TestGoldenContainers(t *testing.T) {
	for name, c := range map[string]struct {
		bytes   string
		view    stream.View
		r       stream.Range
		entries []stream.Entry
	}{
		"committed":           {"340001000000000000016b01762a030100400201680000014401ab0000000000000001cd0000000000000000010a0f001803640001000000000000090518008002f1baf6c1f6c34bdd3100000048574331", stream.Committed, stream.Range{Start: 10, End: 15}, goldenEntries},
		"compacted with gaps": {"270b03ff00000000000000004401ab0000000000000001cd0000000000000000020014000c0064000100000000000009140c00ff01016c955024f719e63100000048574331", stream.Compacted, stream.Range{Start: 0, End: 20}, goldenEntries[1:2]},
	} {
		if got := hex.EncodeToString(generation(t, c.view, c.r, c.entries)); got != c.bytes {
			t.Errorf("%s is %s", name, got)
		}
		if got, err := readObject(unhex(t, c.bytes)); err != nil || !reflect.DeepEqual(got, c.entries) {
			t.Errorf("%s reads as %v, %v", name, got, err)
		}
	}
}

// Compressors may change their output, so this one is only read.
func TestGoldenCompressedContainer(t *testing.T) {
	want := []stream.Entry{{Span: 1, Time: time.Unix(0, 1).UTC(), Value: bytes.Repeat([]byte("ab"), 500)}}
	if got, err := readObject(unhex(t, "28b52ffd4000f302ad000068240100000000000000e807616201540d022de30b4401ab0000000000000001cd00000000000000000100010020e807640001000000000000090120f3070162dde72df60cdff33200000048574331")); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("compressed is %x", generation(t, stream.Committed, stream.Range{End: 1}, want))
	}
}

func TestNoFlippedBitInAContainerPasses(t *testing.T) {
	object := generation(t, stream.Committed, stream.Range{Start: 10, End: 15}, goldenEntries)
	for bit := range 8 * len(object) {
		flipped := bytes.Clone(object)
		flipped[bit/8] ^= 1 << (bit % 8)
		if _, err := readObject(flipped); outcome.ClassOf(err) != outcome.Damaged {
			t.Fatalf("bit %d: %v", bit, err)
		}
	}
}

func TestManyBlocksAndExtremeTimes(t *testing.T) {
	entries := make([]stream.Entry, 80)
	var size int64
	for i := range entries {
		nanos := []int64{math.MinInt64, math.MaxInt64, 0}[i%3]
		entries[i] = stream.Entry{Offset: stream.Offset(i), Span: 1, Time: time.Unix(0, nanos).UTC(), Value: make([]byte, 40<<10)}
		size += entries[i].Size() + MaxOverhead(&entries[i])
	}
	if got, err := readObject(generation(t, stream.Committed, stream.Range{End: 80}, entries)); err != nil || !reflect.DeepEqual(got, entries) {
		t.Fatalf("a generation reads back differently: %v", err)
	}
	var b Batch
	b.Encode(entries, size, 0)
	if got, err := decodeAll(b.Data, stream.Range{End: 80}, stream.Committed); err != nil || !reflect.DeepEqual(got, entries) || int64(len(b.Data)) > size {
		t.Fatalf("a batch reads back differently: %v", err)
	}
}

func sealed(body []byte) []byte {
	return binary.LittleEndian.AppendUint32(bytes.Clone(body), Checksum(body))
}

func TestANewerRecordIsRefusedAsSuch(t *testing.T) {
	if err := Decode(sealed([]byte{'D', Version + 1, 7}), &Directory{}); outcome.ClassOf(err) != outcome.NewerFormat {
		t.Fatal(err)
	}
}

func FuzzEntries(f *testing.F) {
	f.Add(unhex(f, goldenBlock), uint16(5))
	f.Fuzz(func(t *testing.T, data []byte, offsets uint16) {
		r := stream.Range{End: stream.Offset(offsets) + 1}
		entries, err := decodeAll(data, r, stream.Compacted)
		if err != nil {
			return
		}
		if again, err := readObject(generation(t, stream.Compacted, r, entries)); err != nil || len(again) != len(entries) {
			t.Fatalf("%v became %v, %v", entries, again, err)
		}
	})
}

func FuzzTable(f *testing.F) {
	f.Add([]byte{5, 24, 0, 0, 1, 2, 3, 4}, uint16(5), uint16(24))
	f.Fuzz(func(t *testing.T, table []byte, offsets, size uint16) {
		x := Extent{Range: stream.Range{End: stream.Offset(offsets)}, Size: int64(size)}
		for b, err := range x.Blocks(table) {
			if err == nil && (!x.Covers(b.Range) || b.End <= b.Start || b.Pos < 0 || b.Pos+b.Size > x.Size) {
				t.Fatalf("%+v lies outside %+v", b, x)
			}
		}
	})
}

func FuzzCompressedBlock(f *testing.F) {
	object := generation(f, stream.Committed, stream.Range{End: 1}, []stream.Entry{{Time: time.Unix(0, 1), Value: make([]byte, 1000)}})
	dir, _ := FindDirectory(object)
	f.Add(object[:dir.Sections[0].Size], uint16(1011))
	var opener Opener
	f.Fuzz(func(t *testing.T, stored []byte, plain uint16) {
		b := Block{Size: int64(len(stored)), Sum: Checksum(stored), Plain: int64(plain) + 1}
		if data, err := opener.Open(b, stored); err == nil && int64(len(data)) != b.Plain {
			t.Fatalf("%d bytes came of %+v", len(data), b)
		}
	})
}

// The checksum is made right, so that the fuzzer gets past it.
func FuzzContainer(f *testing.F) {
	object := generation(f, stream.Committed, stream.Range{Start: 10, End: 15}, goldenEntries)
	f.Add(object[:24], object[24:len(object)-FooterSize-4])
	f.Fuzz(func(t *testing.T, data, directory []byte) {
		object := append(bytes.Clone(data), sealed(directory)...)
		object = append(binary.LittleEndian.AppendUint32(object, uint32(len(directory)+4)), containerMagic...)
		if _, err := readObject(object); err == nil {
			if _, found := FindDirectory(append(object, "more"...)); !found {
				t.Fatal("a sound directory is not found")
			}
		}
	})
}

func FuzzLeadingDirectory(f *testing.F) {
	object := generation(f, stream.Committed, stream.Range{Start: 10, End: 15}, goldenEntries)
	directory := len(object) - FooterSize - int(binary.LittleEndian.Uint32(object[len(object)-FooterSize:]))
	f.Add(object[:directory], object[directory:len(object)-FooterSize-4], []byte("more"))
	f.Fuzz(func(t *testing.T, data, directory, rest []byte) {
		object := append(bytes.Clone(data), sealed(directory)...)
		object = append(binary.LittleEndian.AppendUint32(object, uint32(len(directory)+4)), containerMagic...)
		object = append(object, rest...)
		d, _ := LeadingDirectory(object)
		for _, s := range d.Sections {
			if s.Pos < 0 || s.Size < 0 || s.TableSize < 0 || s.Pos+s.Size+s.TableSize > int64(len(object)) {
				t.Fatalf("%+v lies outside %d bytes", s, len(object))
			}
		}
	})
}
