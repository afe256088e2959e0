package peers

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/stream"
)

// log is a contender that is open on a directory.
type log interface {
	// appender returns a call that appends these records to a stream, and returns once they are durable.
	appender(stream int, records [][]byte) func() error
	// scan visits the first n records of stream 0 in order, and get returns one of them.
	// A record is valid until the next is read.
	scan(n int, visit func([]byte)) error
	get(i int) ([]byte, error)
	close() error
}

// setup is what a log is opened for.
type setup struct {
	dir     string
	streams int
	// steady says that it will only be appended to, for long. It may then recycle its files.
	steady bool
	// deadlines gives each append a context of its own with a deadline, as a server does, if the log takes one.
	deadlines bool
	// rewritten has a log that is opened finish its background work first.
	rewritten bool
}

type contender struct {
	name string
	open func(testing.TB, setup) log
	// warmup is how long it takes to reach its steady rate.
	warmup time.Duration
}

// These are Headwater as a new user gets it, with the profile LedgerOnly, and with every setting that makes it faster.
const plain, ledgerOnly, tuned, limit = "Headwater", "LedgerOnly", "tuned", "bare file"

var ours = []string{plain, ledgerOnly, tuned}

var contenders = []contender{
	{plain, openPlain(0), time.Second},
	{ledgerOnly, openPlain(stream.LedgerOnly), time.Second},
	{tuned, openHeadwater, 3 * time.Second}, // until GC gives ledgers back as fast as they fill
	{"Pebble", openPebble, time.Second},
	{"raft-wal", openRaftWAL, time.Second / 2},
	{"tidwall", openTidwall, time.Second / 2},
	{"NATS", openNATS, time.Second / 2},
}

// noise returns n incompressible records.
func noise(seed, n, length int) [][]byte {
	data := make([]byte, n*length)
	_, _ = rand.NewChaCha8([32]byte{byte(seed)}).Read(data)
	return slices.Collect(slices.Chunk(data, length))
}

func TestEveryContenderKeepsWhatItAcknowledges(t *testing.T) {
	const writers, appends, length = 8, 5, 100
	for _, c := range contenders {
		t.Run(c.name, func(t *testing.T) {
			s := setup{dir: t.TempDir(), streams: 2}
			l := c.open(t, s)
			var want [][]byte
			var wg sync.WaitGroup
			for i := range writers {
				records := noise(i, 1+i/2, length)
				if i%s.streams == 0 {
					want = append(want, slices.Repeat(records, appends)...)
				}
				call := l.appender(i%s.streams, records)
				wg.Go(func() {
					for range appends {
						if err := call(); err != nil {
							t.Error(err)
						}
					}
				})
			}
			wg.Wait()
			check.OK(t, l.close())

			l = c.open(t, s)
			defer func() { check.OK(t, l.close()) }()
			var got [][]byte
			check.OK(t, l.scan(len(want), func(record []byte) { got = append(got, bytes.Clone(record)) }))
			for i := range got {
				record, err := l.get(i)
				check.OK(t, err)
				if !bytes.Equal(record, got[i]) {
					t.Fatalf("record %d differs between a scan and a point read", i)
				}
			}
			slices.SortFunc(got, bytes.Compare)
			slices.SortFunc(want, bytes.Compare)
			if !slices.EqualFunc(got, want, bytes.Equal) {
				t.Fatalf("the %d records read are not the %d appended", len(got), len(want))
			}
		})
	}
}
