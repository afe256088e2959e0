package consume_test

import (
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/headwater-log/headwater/consume"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/stream"
)

var plain = consume.CursorOptions{}

func TestAcksEqualAModelAcrossOwners(t *testing.T) {
	for seed := range uint64(20 / check.Stride) {
		withNode(t, func(n *node) {
			const size = 300
			// The offsets straddle a boundary of the bitmap's upper half.
			base, rng := stream.Offset(1<<32-100), rand.New(rand.NewPCG(seed, 0))
			check.OK(n, check.ErrOf(n.s.Append(n.ctx, stream.Entry{Span: stream.MaxSpan}, stream.Entry{Span: stream.MaxSpan}, stream.Entry{Span: size - 98})))
			c, acked := n.cursor(consume.CursorOptions{Start: consume.At(base)}), make([]bool, size+1)
			for range 150 {
				start := rng.IntN(size)
				end := min(start+rng.IntN(6), size)
				if rng.IntN(40) == 0 {
					start, end = 0, end/3
					check.OK(n, c.AckBefore(n.ctx, base+stream.Offset(end)))
				} else {
					check.OK(n, c.Ack(n.ctx, storetest.Span(base+stream.Offset(start), base+stream.Offset(end))))
				}
				for i := start; i < end; i++ {
					acked[i] = true
				}
				if rng.IntN(10) == 0 {
					c = n.cursor(plain)
				}
				want := consume.Status{Name: "c", Watermark: base + stream.Offset(slices.Index(acked, false)), End: base + size}
				for i, is := range acked[:size] {
					if is {
						want.Holes = want.Lag
					} else {
						want.Lag++
					}
					if i%7 == 0 {
						check.Equal(n, c.Pending(base+stream.Offset(i)), base+stream.Offset(i+slices.Index(acked[i:], false)))
					}
				}
				check.Equal(n, c.Status(), want)
				check.Equal(n, n.stored(), want)
			}
		})
	}
}

func TestPartsOfAnEntrySurviveAndAddUp(t *testing.T) {
	withNode(t, func(n *node) {
		n.add("abc")
		c := n.cursor(plain)
		check.OK(n, c.AckParts(n.ctx, 0, 3, 2))
		check.OK(n, c.AckParts(n.ctx, 1, 2, 0, 1))
		check.Refused(n, c.AckParts(n.ctx, 0, 4, 1), outcome.Invalid)
		c = n.other().cursor(plain)
		check.Equal(n, c.Parts(0), []uint32{2})
		check.Equal(n, c.Parts(1), []uint32(nil))
		check.Equal(n, c.Pending(0), 0)
		check.Equal(n, c.Pending(1), 2)
		check.OK(n, c.AckParts(n.ctx, 0, 3, 0, 1))
		place, err := n.s.Bookmarks().Load(n.ctx, "c")
		check.OK(n, err)
		check.Equal(n, place, coord.Place{Offset: 2})
	})
}

func TestBadInputIsRefusedAndChangesNothing(t *testing.T) {
	withNode(t, func(n *node) {
		n.add("abc")
		c := n.cursor(plain)
		check.Refused(n, c.Ack(n.ctx, storetest.Span(0, 1), storetest.Span(2, 4)), outcome.OutOfRange)
		check.Refused(n, c.Ack(n.ctx, storetest.Span(0, 1), storetest.Span(2, 1)), outcome.Invalid)
		check.Refused(n, c.AckBefore(n.ctx, -1), outcome.Invalid)
		check.Refused(n, c.AckParts(n.ctx, 3, 1, 0), outcome.OutOfRange)
		check.Refused(n, c.AckParts(n.ctx, 0, 1, 1), outcome.Invalid)
		check.Refused(n, c.AckParts(n.ctx, 0, 1<<30, 1), outcome.TooLarge)
		check.Refused(n, check.ErrOf(c.Seek(n.ctx, consume.At(4))), outcome.OutOfRange)
		check.Refused(n, check.ErrOf(c.Seek(n.ctx, consume.Position{})), outcome.Invalid)
		check.Refused(n, check.ErrOf(consume.Reset(n.ctx, n.s, "c", consume.At(-5))), outcome.OutOfRange)
		check.Refused(n, check.ErrOf(consume.Reset(n.ctx, n.s, "none", consume.Oldest())), outcome.NotFound)
		check.Refused(n, consume.Delete(n.ctx, n.s, "none"), outcome.NotFound)
		check.Refused(n, check.ErrOf(consume.Open(n.ctx, n.s, "", plain)), outcome.Invalid)
		check.Refused(n, check.ErrOf(consume.Open(n.ctx, n.s, strings.Repeat("n", 513), plain)), outcome.TooLarge)
		check.Refused(n, n.s.Hold(n.ctx, "c", 2), outcome.Exists)
		check.Refused(n, n.s.ReleaseHold(n.ctx, "c"), outcome.Exists)
		check.OK(n, n.s.Hold(n.ctx, "h", 2))
		check.Refused(n, check.ErrOf(consume.Open(n.ctx, n.s, "h", plain)), outcome.Exists)

		n.other().add("d") // which this store has not heard of
		check.OK(n, c.Ack(n.ctx, storetest.Span(3, 4)))
		list, err := consume.List(n.ctx, n.s)
		check.OK(n, err)
		check.Equal(n, list, []consume.Status{{Name: "c", End: 4, Lag: 3, Holes: 3}})
	})
}

func TestAnAckFromBeforeHasNoEffect(t *testing.T) {
	for name, replace := range map[string]func(*node){
		"a new owner": func(n *node) { n.cursor(plain) },
		"a reset":     func(n *node) { check.OK(n, check.ErrOf(consume.Reset(n.ctx, n.s, "c", consume.Oldest()))) },
		"a delete and re-create": func(n *node) {
			check.OK(n, consume.Delete(n.ctx, n.s, "c"))
			n.cursor(plain)
		},
	} {
		t.Run(name, func(t *testing.T) {
			withNode(t, func(n *node) {
				n.add("abc")
				old := n.cursor(plain)
				n.onCommit(faults.LandLate, func() {})
				check.Equal(n, outcome.Of(old.AckBefore(n.ctx, 2)), outcome.MayHaveCommitted)
				replace(n.other())
				for _, land := range n.Late() {
					_ = land(n.ctx)
				}
				check.Refused(n, old.AckBefore(n.ctx, 3), outcome.Fenced)
				check.Refused(n, check.ErrOf(old.Seek(n.ctx, consume.Newest())), outcome.Fenced)
				n.watermark(0)
			})
		})
	}
}

func TestALowerTermIsRefusedEvenAfterAReset(t *testing.T) {
	withNode(t, func(n *node) {
		n.cursor(consume.CursorOptions{Term: 5})
		check.OK(n, check.ErrOf(consume.Reset(n.ctx, n.s, "c", consume.Oldest())))
		check.Refused(n, check.ErrOf(consume.Open(n.ctx, n.s, "c", consume.CursorOptions{Term: 4})), outcome.Fenced)
		n.cursor(consume.CursorOptions{Term: 5})
	})
}

func TestSeekByOffsetAndTime(t *testing.T) {
	withNode(t, func(n *node) {
		n.add("ab")
		time.Sleep(time.Hour)
		n.add("cd")
		c := n.cursor(consume.CursorOptions{Start: consume.Newest()})
		n.watermark(4)
		for _, step := range []struct {
			to   consume.Position
			want stream.Offset
		}{{consume.Since(time.Now().Add(-time.Minute)), 2}, {consume.Oldest(), 0}, {consume.At(3), 3}, {consume.At(stream.Oldest), 0}} {
			check.OK(n, c.Ack(n.ctx, storetest.Span(3, 4)))
			next, err := c.Seek(n.ctx, step.to)
			check.OK(n, err)
			check.Refused(n, c.AckBefore(n.ctx, 4), outcome.Closed)
			check.Equal(n, n.stored(), consume.Status{Name: "c", Watermark: step.want, End: 4, Lag: int64(4 - step.want)})
			c = next
		}
		c.Close()
	})
}

func TestAnUnknownResultIsStoredByTheNextCall(t *testing.T) {
	for _, kind := range []faults.Kind{faults.Fail, faults.LoseRequest, faults.LoseReply, faults.LandLate} {
		withNode(t, func(n *node) {
			n.add("abcd")
			c := n.cursor(plain)
			n.onCommit(kind, func() {})
			check.Equal(n, outcome.Of(c.AckBefore(n.ctx, 1)), outcome.MayHaveCommitted)
			check.OK(n, c.Ack(n.ctx, storetest.Span(1, 3)))
			for _, land := range n.Late() {
				_ = land(n.ctx)
			}
			n.watermark(3)
		})
	}
}

func TestConcurrentAcksShareWritesAndCannotStarveATakeover(t *testing.T) {
	withNode(t, func(n *node) {
		check.OK(n, check.ErrOf(n.s.Append(n.ctx, stream.Entry{Span: 1e6})))
		c, rival := n.cursor(plain), n.other()
		for _, store := range []*node{n, rival} {
			store.Inject(func(faults.Call) faults.Fault { return faults.Fault{Delay: 10 * time.Millisecond} })
		}
		before, _ := n.Count(provider.MetaCommit)
		var wg sync.WaitGroup
		for i := range stream.Offset(100) {
			wg.Go(func() {
				for at := i; c.Ack(n.ctx, storetest.Span(at, at+1)) == nil; at += 100 {
				}
			})
		}
		time.Sleep(time.Second)
		watermark := rival.cursor(plain).Status().Watermark
		wg.Wait()
		after, _ := n.Count(provider.MetaCommit)
		check.True(n, int64(watermark) > 40*(after-before))
	})
}

func TestACursorHoldsBackTrimUnlessLoose(t *testing.T) {
	withNode(t, func(n *node) {
		n.add("abcdef")
		c := n.cursor(plain)
		check.OK(n, c.Ack(n.ctx, storetest.Span(0, 2), storetest.Span(3, 6)))
		start, err := n.s.Trim(n.ctx, 6)
		check.Equal(n, start, 2)
		check.Class(n, err, outcome.Held)
		check.Refused(n, check.ErrOf(c.Seek(n.ctx, consume.At(1))), outcome.Trimmed)
		check.OK(n, consume.Delete(n.ctx, n.s, "c"))

		c = n.cursor(consume.CursorOptions{Loose: true})
		check.OK(n, c.Ack(n.ctx, storetest.Span(4, 5)))
		check.OK(n, check.ErrOf(n.s.Trim(n.ctx, 3)))
		check.Refused(n, check.ErrOf(consume.Open(n.ctx, n.s, "c", plain)), outcome.Trimmed)
		check.Equal(n, n.cursor(consume.CursorOptions{IfOvertaken: consume.Oldest()}).Status(), consume.Status{Name: "c", Loose: true, Watermark: 3, End: 6, Lag: 2, Holes: 1})
		check.OK(n, check.ErrOf(n.s.Trim(n.ctx, 4)))
		n.cursor(consume.CursorOptions{IfOvertaken: consume.Newest()})
		n.watermark(6)
	})
}

func TestCreatingOrRewindingCannotRaceATrim(t *testing.T) {
	for name, move := range map[string]func(*node) error{
		"create": func(n *node) error {
			return check.ErrOf(consume.Open(n.ctx, n.s, "a", consume.CursorOptions{Start: consume.At(1)}))
		},
		"rewind": func(n *node) error { return check.ErrOf(consume.Reset(n.ctx, n.s, "c", consume.At(1))) },
	} {
		t.Run(name, func(t *testing.T) {
			withNode(t, func(n *node) { // the trim has scanned the holds
				n.add("abcd")
				n.cursor(consume.CursorOptions{Start: consume.Newest()})
				other := n.other()
				n.onCommit(0, func() { check.OK(n, move(other)) })
				start, err := n.s.Trim(n.ctx, 3)
				check.Equal(n, start, 1)
				check.Class(n, err, outcome.Held)
			})
			withNode(t, func(n *node) { // the cursor has read the layout
				n.add("abcd")
				n.cursor(consume.CursorOptions{Start: consume.Newest()})
				other := n.other()
				n.Inject(func(c faults.Call) faults.Fault {
					if len(c.Txns) == 1 && len(c.Txns[0].Then) > 1 {
						check.OK(n, check.ErrOf(other.s.Trim(n.ctx, 3)))
					}
					return faults.Fault{}
				})
				check.Refused(n, move(n), outcome.Trimmed)
			})
		})
	}
}

// everyOther acknowledges the odd offsets below twice some number, which leaves that many holes.
func everyOther(holes int) []stream.Range {
	ranges := make([]stream.Range, holes)
	for i := range ranges {
		ranges[i] = storetest.Span(stream.Offset(2*i+1), stream.Offset(2*i+2))
	}
	return ranges
}

// blobs collects, and returns the objects that are left.
func (n *node) blobs() []provider.Object {
	time.Sleep(2 * time.Second)
	check.OK(n, check.ErrOf(n.Collect(n.ctx, gc.PassOptions{NoGrace: true})))
	page, _, err := n.World.Set.Objects.List(n.ctx, "", "", 100)
	check.OK(n, err)
	return slices.DeleteFunc(page, func(o provider.Object) bool { return strings.HasPrefix(o.Key, "headwater.") })
}

func TestAMillionHolesSurviveARestartInABlobThatGCKeepsAndFrees(t *testing.T) {
	withNode(t, func(n *node) {
		check.OK(n, check.ErrOf(n.s.Append(n.ctx, stream.Entry{Span: 2e6})))
		c := n.cursor(plain)
		check.OK(n, c.Ack(n.ctx, everyOther(500_000)...))
		check.OK(n, c.Ack(n.ctx, everyOther(1e6)...))
		check.Equal(n, len(n.blobs()), 1)
		check.OK(n, n.Close(n.ctx))

		n = n.other()
		c = n.cursor(plain)
		check.Equal(n, c.Status(), consume.Status{Name: "c", End: 2e6, Lag: 1e6, Holes: 1e6})
		for at := stream.Offset(1); at < 2e6; at += 2 {
			if c.Pending(at) != at+1 {
				n.Fatalf("offset %d is lost", at)
			}
		}
		check.OK(n, c.AckBefore(n.ctx, 1_999_000))
		check.Equal(n, len(n.blobs()), 0)

		for _, drop := range []func() error{func() error { return consume.Delete(n.ctx, n.s, "d") }, func() error { return n.s.Delete(n.ctx) }} {
			d, err := consume.Open(n.ctx, n.s, "d", plain)
			check.OK(n, err)
			check.OK(n, d.Ack(n.ctx, everyOther(1e5)...))
			check.Equal(n, len(n.blobs()), 1)
			check.OK(n, drop())
			check.Equal(n, len(n.blobs()), 0)
		}
		left, err := n.World.Set.Meta.Scan(n.ctx, "k", "p", 10) // holds, layouts, names and owners
		check.OK(n, err)
		check.Equal(n, len(left), 0)
	})
}

func TestDamagedStateIsReportedAndCanBeReset(t *testing.T) {
	for name, damage := range map[string]func(*node){
		"blob": func(n *node) { check.OK(n, n.World.Set.Objects.Delete(n.ctx, n.blobs()[0].Key)) },
		"record": func(n *node) {
			kvs, err := n.World.Set.Meta.Scan(n.ctx, "k", "l", 1)
			check.OK(n, err)
			check.OK(n, n.World.Set.Meta.Commit(n.ctx, []provider.Txn{{Then: []provider.KV{{Key: kvs[0].Key, Value: []byte("bad")}}}})[0])
		},
	} {
		t.Run(name, func(t *testing.T) {
			withNode(t, func(n *node) {
				check.OK(n, check.ErrOf(n.s.Append(n.ctx, stream.Entry{Span: 2e5})))
				check.OK(n, n.cursor(plain).Ack(n.ctx, everyOther(1e5)...))
				check.OK(n, check.ErrOf(consume.Open(n.ctx, n.s, "sound", plain)))
				damage(n)
				check.Refused(n, check.ErrOf(consume.Open(n.ctx, n.s, "c", plain)), outcome.Damaged)
				check.Refused(n, check.ErrOf(n.Verify(n.ctx, read.VerifyOptions{})), outcome.Damaged)
				list, err := consume.List(n.ctx, n.s)
				check.Equal(n, len(list), 1)
				check.Class(n, err, outcome.Damaged)
				check.OK(n, check.ErrOf(consume.Reset(n.ctx, n.s, "c", consume.At(7))))
				check.Equal(n, n.cursor(plain).Pending(0), 7)
				check.OK(n, check.ErrOf(n.s.Trim(n.ctx, 0)))
			})
		})
	}
}

func TestAResetDoesNotLoosenACursorThatWasCreatedAgainMeanwhile(t *testing.T) {
	withNode(t, func(n *node) {
		n.add("abc")
		other := n.other()
		other.cursor(consume.CursorOptions{Loose: true})
		n.onCommit(0, func() {
			check.OK(n, consume.Delete(n.ctx, other.s, "c"))
			other.cursor(plain)
		})
		check.OK(n, check.ErrOf(consume.Reset(n.ctx, n.s, "c", consume.At(1))))
		check.Equal(n, n.stored(), consume.Status{Name: "c", Watermark: 1, End: 3, Lag: 2})
	})
}
