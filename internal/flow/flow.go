// Package flow measures the rate and latency of recent work, in fixed memory. The engines
// use it whether or not there is a meter provider.
package flow

import (
	"math"
	"math/bits"
	"time"

	"github.com/headwater-log/headwater/diagnosis"
)

// A duration is counted in units of 1,024 ns. Each doubling of those has 8 buckets, so the
// middle of a bucket is within 7% of whatever is in it. The last bucket begins after four hours.
const (
	unitShift, stepBits = 10, 3
	buckets             = 256
)

// Tally sums pieces of work. The zero value is empty.
type Tally struct {
	// Done counts the pieces that have ended, of which some Failed.
	Done, Failed, Bytes int64

	// timed counts the durations in the histogram. It can differ from Done.
	timed       int64
	least, most time.Duration
	histogram   [buckets]uint32
}

// Add counts a piece that has ended, and its duration. The bytes of a failure do not count.
func (t *Tally) Add(took time.Duration, bytes int64, failed bool) {
	t.Count(bytes, failed)
	t.Time(took)
}

// Count is Add without the duration.
func (t *Tally) Count(bytes int64, failed bool) {
	t.Done++
	if failed {
		t.Failed++
	} else {
		t.Bytes += bytes
	}
}

// Time is Add of the duration alone.
func (t *Tally) Time(took time.Duration) {
	took = max(took, 0)
	if t.timed == 0 {
		t.least = took
	}
	t.timed++
	t.least, t.most = min(t.least, took), max(t.most, took)
	units := uint64(took) >> unitShift
	shift := max(bits.Len64(units)-stepBits-1, 0)
	t.histogram[min(shift<<stepBits+int(units>>shift), buckets-1)]++
}

// Merge adds another tally to t.
func (t *Tally) Merge(other *Tally) {
	t.Done, t.Failed, t.Bytes = t.Done+other.Done, t.Failed+other.Failed, t.Bytes+other.Bytes
	if other.timed == 0 {
		return
	}
	if t.timed == 0 {
		t.least = other.least
	}
	t.timed += other.timed
	t.least, t.most = min(t.least, other.least), max(t.most, other.most)
	for i, n := range &other.histogram {
		t.histogram[i] += n
	}
}

// Flow returns the figures of a tally that covers a span of time. running is the age of the oldest piece that
// has not ended. A call that hangs is only one piece among many, so its age is made a floor beneath P99.
func (t *Tally) Flow(span, running time.Duration) diagnosis.Flow {
	f := diagnosis.Flow{
		PerSecond: float64(t.Done) / span.Seconds(), FailedPerSecond: float64(t.Failed) / span.Seconds(),
		BytesPerSecond: float64(t.Bytes) / span.Seconds(), P50: running, P99: running,
	}
	if t.timed > 0 {
		f.P50, f.P99 = t.quantile(0.5), max(t.quantile(0.99), running)
	}
	return f
}

func (t *Tally) quantile(q float64) time.Duration {
	rank := int64(math.Ceil(q * float64(t.timed)))
	for i, n := range t.histogram[:buckets-1] {
		rank -= int64(n)
		if rank <= 0 {
			shift := max(i>>stepBits-1, 0)
			start, width := time.Duration(i-shift<<stepBits)<<(shift+unitShift), time.Duration(1)<<(shift+unitShift)
			return min(max(start+width/2, t.least), t.most)
		}
	}
	return t.most
}
