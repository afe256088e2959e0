package consume

import (
	"cmp"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/outcome"
)

// MaxWorkers is the most workers that a consumer can have.
const MaxWorkers = 1 << 16

// Order says which entries are handled one after another. Zero means ByKey.
type Order uint8

const (
	// ByKey orders the entries of a stream that have the same key. Those with a nil key have no order.
	ByKey Order = iota + 1
	// ByStream orders all the entries of a stream.
	ByStream
	// Unordered orders none.
	Unordered
)

// Options configures a consumer. The zero value works.
type Options struct {
	Cursor CursorOptions
	Order  Order
	// Workers is how many handlers run at once, until a resize. The default is 16.
	Workers int
	// Scale, if set, is asked every second how many workers there should be. See [ByLag].
	Scale func(Stats) int
	// MaxEntries and MaxBytes bound what is read and not yet finished, but for one entry
	// more, and 16 reads of up to 1 MiB that wait for room. The defaults are 16,384 and 64 MiB.
	MaxEntries int
	MaxBytes   int64
	// ManualAck leaves an entry unfinished when its handler returns nil, until [Delivery.Done].
	// It keeps its key meanwhile, and not its worker.
	ManualAck bool

	// ExactlyOnce lets handlers call [Delivery.Output], and has dead letters commit in the same way. If an
	// output stream refuses them for good, as a sealed one does, the consumer ends with that error.
	ExactlyOnce bool
	// DurableAttempts stores each delivery in the cursor before it begins, so that attempts count across
	// crashes, and an entry that kills the process reaches the dead letters. Deliveries then wait for a write, which they share.
	DurableAttempts bool

	// Share divides the streams among all the consumers, in whatever processes, that have this option, the same
	// name, and the same streams or prefix. Such a consumer goes on when a stream is deleted, and when all are sealed.
	Share bool
	// ShareTTL is that of each member's lease. One that dies is replaced after about three times as long. The default is 5 s.
	ShareTTL time.Duration

	// A failed entry is delivered again after Backoff, which doubles up to MaxBackoff. The defaults are 100 ms and 30 s.
	Backoff, MaxBackoff time.Duration
	// DeadLetter, if set, takes an entry that has failed MaxAttempts times, 10 by default. Otherwise
	// it is tried for ever. The consumer takes that stream back from any other writer.
	DeadLetter  *headwater.Stream
	MaxAttempts int

	// CommitInterval is the time between commits of what has finished. The default is 100 ms.
	CommitInterval time.Duration
	// StopTimeout is how long a resize or Close waits for a running handler. The default is 30 s.
	StopTimeout time.Duration
	// StuckAfter is how long a watermark may stand still before a diagnosis reports it. The default
	// is 1 minute. It is at least twice CommitInterval, because only a commit moves a watermark.
	StuckAfter time.Duration
}

func (o *Options) complete() error {
	switch {
	case o.Order > Unordered:
		return outcome.New(outcome.Invalid, "there is no order %d", o.Order)
	case min(o.Workers, o.MaxEntries, o.MaxAttempts) < 0 || o.MaxBytes < 0 || min(o.Backoff, o.MaxBackoff, o.CommitInterval, o.StopTimeout, o.StuckAfter, o.ShareTTL) < 0:
		return outcome.New(outcome.Invalid, "a consumer's option is negative")
	case o.MaxAttempts != 0 && o.DeadLetter == nil:
		return outcome.New(outcome.Invalid, "MaxAttempts needs a DeadLetter stream, because no entry is ever dropped")
	}
	o.Order, o.Workers, o.MaxAttempts = cmp.Or(o.Order, ByKey), cmp.Or(o.Workers, 16), cmp.Or(o.MaxAttempts, 10)
	o.MaxEntries, o.MaxBytes = cmp.Or(o.MaxEntries, 16<<10), cmp.Or(o.MaxBytes, 64<<20)
	o.Backoff = cmp.Or(o.Backoff, 100*time.Millisecond)
	o.MaxBackoff = cmp.Or(o.MaxBackoff, max(o.Backoff, 30*time.Second))
	o.ShareTTL = cmp.Or(o.ShareTTL, 5*time.Second)
	o.CommitInterval = cmp.Or(o.CommitInterval, 100*time.Millisecond)
	o.StopTimeout, o.StuckAfter = cmp.Or(o.StopTimeout, 30*time.Second), cmp.Or(o.StuckAfter, time.Minute)
	o.StuckAfter = max(o.StuckAfter, o.CommitInterval, 2*o.CommitInterval) // twice may overflow
	return checkWorkers(o.Workers)
}

func checkWorkers(n int) error {
	if n < 1 {
		return outcome.New(outcome.Invalid, "a consumer needs a worker: pause it to have none run")
	}
	if n > MaxWorkers {
		return outcome.Exceeds("the number of workers", int64(n), MaxWorkers)
	}
	return nil
}

// sharedBytes bounds the reads that queued entries point into.
func (o *Options) sharedBytes() int64 { return 2 * min(o.MaxBytes, 1<<60) }

// backoff returns the wait after some failures.
func (o *Options) backoff(failures int) time.Duration {
	wait := o.Backoff
	for ; failures > 1 && wait < o.MaxBackoff && 2*wait > 0; failures-- {
		wait *= 2
	}
	return min(wait, o.MaxBackoff)
}

// ByLag is a policy for [Options.Scale] that wants a worker for each so many offsets of lag,
// from least to most. Entries that wait for their time do not count. It grows at once, and shrinks by a quarter a second, never by a busy worker.
func ByLag(least, most int, each int64) func(Stats) int {
	return func(s Stats) int {
		wanted := int(min((max(s.Lag-int64(s.Waiting), 0)+max(each, 1)-1)/max(each, 1), int64(most)))
		return max(least, min(most, max(wanted, s.Workers*3/4, min(s.Running, s.Workers))))
	}
}
