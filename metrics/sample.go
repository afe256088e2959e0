package metrics

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/headwater-log/headwater/diagnosis"
)

const (
	// maxSamples bounds the named samples of each instrument.
	maxSamples = 1000
	// maxReaders bounds the readers in a report.
	maxReaders = 10
)

// Sample is the value of one series of a gauge. That of a gauge in seconds is in nanoseconds.
type Sample struct {
	Instrument Instrument
	// Stream and Cursor are empty where they do not apply.
	Stream, Cursor string
	// Kind is the value of the gauge's other label, if it has one: an enum's name, a protocol or a partition's number.
	Kind  string
	Value int64
}

// Sample returns the gauges, with or without a meter provider. It does no I/O. Without a meter provider, the bookkeeping
// that gauges need starts at the first call, and learns of earlier lag at the next diagnosis or survey.
// The samples are in the order of their instruments, and then the highest first. These tell of consumers:
//
//	Instrument                Stream               Cursor               Kind
//	GroupLag                  the Kafka topic      the group            the partition, in decimal
//	CursorLag, Watermark,
//	Holes, WatermarkStall     the stream           the cursor
//	Workers, Running, Queued,
//	Retrying, Shards,
//	LargestShard                                   the consumer's cursor
//
// A Pulsar subscription's backlog is the CursorLag of the cursor that bears its name, on its topic's stream, whose name is
// "pulsar/topics/" and the topic's. The hottest key's share of a consumer is LargestShard ÷ (Queued + Running).
//
// Only the cursors and consumers that are open in this process appear, and the groups that it coordinates. Those
// appear even at zero, whereas a stream's share of another gauge does not. Groups are measured every 2 s
// while samples are being taken, so the first sample may lack them.
//
// An instrument has at most 1,000 samples with a Stream or a Cursor. One sample with neither has the rest: their
// sum, or the highest for an age, a watermark or a largest shard.
func (r *Recorder) Sample() []Sample {
	wired{r}.WantGauges()
	return r.sample(func(Instrument) bool { return true })
}

// WantGauges starts the bookkeeping that gauges need, which a recorder without a meter provider is spared until then.
// Of the lag that materialization had before, it learns at the next diagnosis or survey.
func (r wired) WantGauges() {
	if r.Recorder != nil {
		r.wanted.Store(new(time.Now()))
	}
}

// Gauging reports whether anybody reads the gauges, for a caller to whom they cost something. Once true, it stays so.
func (r wired) Gauging() bool { return r.Recorder != nil && (r.metering || r.wanted.Load() != nil) }

// GaugesWanted reports whether a sample or a diagnosis was taken in the last minute, for a caller to whom they cost I/O.
func (r *Recorder) GaugesWanted() bool {
	if r == nil {
		return false
	}
	last := r.wanted.Load()
	return last != nil && time.Since(*last) < time.Minute
}

// Lag returns who is behind, without I/O. It starts no bookkeeping.
func (r wired) Lag() (lag diagnosis.Lag) {
	var waiting diagnosis.Unmaterialized
	readers := map[diagnosis.ReaderLag]int64{}
	for _, s := range r.sample(func(i Instrument) bool {
		return i == LagRecords || i == LagSize || i == LagAge || i == CursorLag || i == GroupLag
	}) {
		switch {
		case s.Instrument == LagRecords:
			waiting.Offsets += s.Value
		case s.Instrument == LagSize:
			waiting.Bytes += s.Value
		case s.Instrument == LagAge:
			waiting.Age = max(waiting.Age, time.Duration(s.Value))
		case s.Cursor != "":
			readers[diagnosis.ReaderLag{Name: s.Cursor, Stream: s.Stream, Group: s.Instrument == GroupLag}] += s.Value
		}
	}
	if r.Gauging() {
		lag.Unmaterialized = &waiting
	}
	for reader, offsets := range readers {
		reader.Offsets = offsets
		lag.Readers = append(lag.Readers, reader)
	}
	slices.SortFunc(lag.Readers, func(a, b diagnosis.ReaderLag) int {
		return cmp.Or(cmp.Compare(b.Offsets, a.Offsets), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Stream, b.Stream))
	})
	lag.Readers = slices.Clone(lag.Readers[:min(len(lag.Readers), maxReaders)])
	return lag
}

func (r *Recorder) sample(wanted func(Instrument) bool) (samples []Sample) {
	if r == nil {
		return nil
	}
	s := &sampling{wanted: wanted}
	r.callObservers(&Gauges{r: r, sampling: s})
	for i := range s.gauges {
		g := &s.gauges[i]
		g.keepHighest()
		samples = append(samples, g.named...)
		for _, kind := range slices.Sorted(maps.Keys(g.unnamed)) {
			samples = append(samples, Sample{Instrument: Instrument(i), Kind: kind, Value: g.unnamed[kind]})
		}
	}
	return samples
}

// sampling is one call of Sample. Its memory is bounded, however many streams there are.
type sampling struct {
	wanted func(Instrument) bool
	gauges [instruments]sampledGauge
}

type sampledGauge struct {
	named []Sample
	// full says that some have been left out, and so will be any whose value is not above floor.
	full  bool
	floor int64
	// unnamed has, by kind, the values that are of no stream or cursor.
	unnamed map[string]int64
}

func (s *sampling) add(sample Sample) {
	if !s.wanted(sample.Instrument) {
		return
	}
	g := &s.gauges[sample.Instrument]
	switch {
	case sample.Stream == "" && sample.Cursor == "":
		g.addUnnamed(sample.Instrument, sample.Kind, sample.Value)
	case sample.Cursor == "" && sample.Value == 0:
	case g.full && sample.Value <= g.floor:
		g.addUnnamed(sample.Instrument, "", sample.Value)
	default:
		g.named = append(g.named, sample)
		if len(g.named) >= 2*maxSamples {
			g.keepHighest()
		}
	}
}

func (g *sampledGauge) addUnnamed(i Instrument, kind string, value int64) {
	if g.unnamed == nil {
		g.unnamed = map[string]int64{}
	}
	g.unnamed[kind] = combine(i, g.unnamed[kind], value)
}

// keepHighest combines the samples that have the same labels, sorts them, and leaves out those past maxSamples.
func (g *sampledGauge) keepHighest() {
	slices.SortFunc(g.named, compareLabels)
	distinct := g.named[:0]
	for _, s := range g.named {
		last := len(distinct) - 1
		if last >= 0 && compareLabels(distinct[last], s) == 0 {
			distinct[last].Value = combine(s.Instrument, distinct[last].Value, s.Value)
		} else {
			distinct = append(distinct, s)
		}
	}
	g.named = distinct
	slices.SortFunc(g.named, func(a, b Sample) int {
		if a.Value == b.Value {
			return compareLabels(a, b)
		}
		return cmp.Compare(b.Value, a.Value)
	})
	if len(g.named) <= maxSamples {
		return
	}
	for _, s := range g.named[maxSamples:] {
		g.addUnnamed(s.Instrument, "", s.Value)
	}
	g.named = g.named[:maxSamples]
	g.full, g.floor = true, g.named[maxSamples-1].Value
}

func compareLabels(a, b Sample) int {
	return cmp.Or(cmp.Compare(a.Stream, b.Stream), cmp.Compare(a.Cursor, b.Cursor), cmp.Compare(a.Kind, b.Kind))
}
