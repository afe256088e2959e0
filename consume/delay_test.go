package consume_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headwater-log/headwater/consume"
	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/stream"
	"github.com/headwater-log/headwater/wal"
)

func (n *node) addDue(after time.Duration, key string) {
	check.Must(n.s.Append(n.ctx, consume.DueAt(time.Now().Add(after), stream.Entry{Key: []byte(key)})))(n)
}

func TestAnEntryThatIsDueLaterHoldsUpNothingAndOutlivesARestart(t *testing.T) {
	withNode(t, func(n *node) {
		for range 10 {
			n.addDue(24*time.Hour, "a")
		}
		n.addDue(time.Second, "a")
		n.add("a")
		d, c := n.desk(consume.Options{MaxEntries: 2, Order: consume.ByStream})
		finish(d.got(11)...)
		check.Equal(n, c.Stats().Waiting, 11)
		time.Sleep(time.Second - time.Millisecond)
		d.got()
		time.Sleep(time.Millisecond)
		finish(d.got(10)...)
		for i := range stream.Offset(200) { // work goes by the watermark for longer than StuckAfter
			n.add("b")
			call := d.got(12 + i)
			time.Sleep(time.Second)
			finish(call...)
		}
		check.Equal(n, len(n.Findings(diagnosis.StuckWatermark)), 0)
		check.OK(n, c.Close(n.ctx))
		check.OK(n, n.s.Seal(n.ctx))

		d, c = n.desk(consume.Options{})
		time.Sleep(23 * time.Hour)
		d.got()
		time.Sleep(time.Hour)
		n.reports(true, diagnosis.StuckWatermark, "that entry has not finished")
		for i := range stream.Offset(10) {
			finish(d.got(i)...)
		}
		check.OK(n, c.Wait(n.ctx))
		n.watermark(212)
	})
}

func TestAnEntryThatIsStuckBehindWaitingOnesIsStillReported(t *testing.T) {
	withNode(t, func(n *node) {
		n.addDue(24*time.Hour, "a")
		n.add("b")
		d, _ := n.desk(consume.Options{})
		d.got(1)
		time.Sleep(2 * time.Minute)
		n.reports(true, diagnosis.StuckWatermark, "the one at 1 has not finished")
	})
}

func TestADueHeaderThatIsNoTimeDelaysNothing(t *testing.T) {
	withNode(t, func(n *node) {
		for _, text := range []string{"tomorrow", "", "0001-01-01T00:00:00Z", "9999-12-31T23:59:59+01:00"} {
			check.Must(n.s.Append(n.ctx, stream.Entry{Headers: []stream.Header{{Name: consume.DueHeader, Value: []byte(text)}}}))(n)
		}
		d, c := n.desk(consume.Options{})
		d.got(0, 1, 2)
		check.Equal(n, c.Stats().Waiting, 1)
	})
}

func TestARetryAfterADelayFreesItsKeyAndKeepsItsTimeAndAttemptsAcrossARestart(t *testing.T) {
	withNode(t, func(n *node) {
		n.add("aa")
		opts := consume.Options{DeadLetter: n.stream("dead"), MaxAttempts: 3}
		later := fmt.Errorf("wrapped: %w", consume.RetryAfter(time.Hour, errors.New("busy")))
		d, c := n.desk(opts)
		d.got(0)[0].answer <- later
		finish(d.got(1)...)
		check.OK(n, c.Close(n.ctx))

		d, _ = n.desk(opts)
		for attempt := 2; attempt <= 3; attempt++ {
			time.Sleep(time.Hour - time.Second)
			d.got()
			time.Sleep(time.Second)
			call := d.got(0)[0]
			check.Equal(n, call.Attempt, attempt)
			call.answer <- later
		}
		n.watermark(2)
		check.Equal(n, len(n.values("dead")), 1)
		check.Equal(n, len(check.Must(n.s.Bookmarks().Load(n.ctx, "c"))(n).State), 0)
	})
}

func TestAWaitingEntryThatATrimOvertakesIsSkipped(t *testing.T) {
	withNode(t, func(n *node) {
		n.addDue(time.Minute, "a")
		n.addDue(time.Minute, "a")
		d, c := n.desk(consume.Options{Cursor: consume.CursorOptions{Loose: true, IfOvertaken: consume.Oldest()}})
		d.got()
		check.Must(n.s.Trim(n.ctx, 1))(n)
		time.Sleep(time.Minute)
		finish(d.got(1)...)
		n.watermark(2)
		check.Equal(n, c.Stats().Waiting, 0)
	})
}

func TestAFinalFailureIsADeadLetterAtOnceAndIsSentBackOnceToItsConsumerAlone(t *testing.T) {
	for _, once := range []bool{false, true} {
		withNode(t, func(n *node) {
			dead := n.Stream("dead", stream.Config{})
			dead.Add("from nowhere")
			writer := check.Must(n.s.NewWriter(n.ctx, wal.WriterOptions{}))(n)
			check.Must(writer.Append(n.ctx, stream.Entry{Key: []byte("k"), Headers: []stream.Header{{Name: "own"}}}))(n)
			d, _ := n.desk(consume.Options{DeadLetter: dead.Stream, ExactlyOnce: once})
			d.got(0)[0].answer <- consume.Final(errors.New("malformed"))
			n.watermark(1)

			for _, sent := range []int64{1, 0} {
				check.Equal(n, check.Must(consume.Redrive(n.ctx, dead.Stream, consume.RedriveOptions{}))(n), consume.RedriveReport{Sent: sent, Left: 1})
			}
			check.Equal(n, d.got(1)[0].Headers, []stream.Header{{Name: "own"}})
			check.OK(n, writer.Err())

			seen := make(chan stream.Offset, 2)
			other := check.Must(consume.StartPrefix(n.ctx, "other", n.Store, "s", func(_ context.Context, d consume.Delivery) error {
				seen <- d.Offset
				return nil
			}, consume.Options{}))(n)
			time.Sleep(time.Second)
			check.OK(n, other.Close(n.ctx))
			check.Equal(n, []int64{int64(len(seen)), other.Stats().Lag}, []int64{1, 0})
		})
	}
}

func TestAnEntryThatKillsTheProcessReachesTheDeadLettersAndTakesNoOtherWithIt(t *testing.T) {
	withNode(t, func(n *node) {
		n.add("abXcd")
		var deaths int
		for n.cursor(plain).Status().Lag > 0 {
			life, died := n.other(), make(chan struct{})
			life.start(consume.Options{DurableAttempts: true, DeadLetter: life.stream("dead"), MaxAttempts: 2, StopTimeout: time.Second},
				func(_ context.Context, d consume.Delivery) error {
					if string(d.Key) != "X" {
						time.Sleep(2 * time.Second) // so that it is running beside the poison
						return nil
					}
					time.Sleep(time.Second)
					life.fail()
					close(died)
					return nil
				})
			select {
			case <-died:
				deaths++
			case <-time.After(time.Minute):
			}
			check.True(n, deaths < 5)
		}
		letters := n.Stream("dead", stream.Config{}).All(stream.Committed)
		check.Equal(n, fmt.Sprintf("%d %d %s", deaths, len(letters), letters[0].Key), "2 1 X")
	})
}

func TestWhatIsMadeOfALetterThatWasSentBackIsForEveryConsumer(t *testing.T) {
	withNode(t, func(n *node) {
		check.Must(n.s.Append(n.ctx, stream.Entry{Value: []byte("v"), Headers: []stream.Header{{Name: consume.ForHeader, Value: []byte("c")}}}))(n)
		out, dead := n.stream("p/out"), n.stream("p/dead")
		n.start(consume.Options{ExactlyOnce: true, DeadLetter: dead}, func(_ context.Context, d consume.Delivery) error {
			if d.Offset == 1 {
				return consume.Final(nil)
			}
			return errors.Join(d.Output(out, d.Entry), d.Output(n.s, stream.Entry{Headers: []stream.Header{{Name: consume.ForHeader, Value: []byte("c")}}}))
		})
		var got tally
		c := check.Must(consume.StartPrefix(n.ctx, "next", n.Store, "p/", got.handle, consume.Options{}))(n)
		seen := got.after(time.Second)
		check.OK(n, c.Close(n.ctx))
		check.Equal(n, seen, []string{"p/dead=", "p/out=v"})
	})
}

func TestLettersAreSentBackInBatchesThatTheStoreTakes(t *testing.T) {
	withSmallBatches(t, func(n *node) {
		dead := n.stream("dead")
		for range 5 {
			check.Must(dead.Append(n.ctx, stream.Entry{Value: make([]byte, 3<<10), Headers: []stream.Header{
				{Name: consume.StreamHeader, Value: []byte("s")}, {Name: consume.CursorHeader, Value: []byte("c")},
			}}))(n)
		}
		check.Equal(n, check.Must(consume.Redrive(n.ctx, dead, consume.RedriveOptions{}))(n), consume.RedriveReport{Sent: 5})
		check.Equal(n, len(n.values("s")), 5)
	})
}

func TestEntriesThatComeDueWhileTheQueueIsFullAreNotReadOverAndOver(t *testing.T) {
	withNode(t, func(n *node) {
		const streams = 30
		for i := range streams {
			check.Must(n.stream(fmt.Sprint("p/", i)).Append(n.ctx, consume.DueAt(time.Now().Add(time.Second), stream.Entry{})))(n)
		}
		var calls atomic.Int64
		n.Inject(func(faults.Call) faults.Fault {
			calls.Add(1)
			return faults.Fault{Delay: time.Millisecond}
		})
		var got tally
		c := n.follow(got.handle, consume.Options{MaxEntries: 1})
		c.Pause()
		time.Sleep(2 * time.Second)
		calls.Store(0)
		time.Sleep(time.Second)
		check.True(n, calls.Load() < 200, fmt.Sprint(calls.Load()))
		c.Resume()
		check.Equal(n, len(got.after(time.Second)), streams)
	})
}

func TestAWaitingEntryThatHasBeenSkippedSkipsNoMore(t *testing.T) {
	withNode(t, func(n *node) {
		n.addDue(time.Minute, "a")
		n.addDue(time.Hour, "a")
		d, c := n.desk(consume.Options{Cursor: consume.CursorOptions{Loose: true, IfOvertaken: consume.Newest()}})
		d.got()
		check.Must(n.s.Trim(n.ctx, 2))(n)
		time.Sleep(2 * time.Minute)
		n.addDue(2*time.Hour, "b")
		time.Sleep(90 * time.Minute)
		n.watermark(2)
		check.Equal(n, c.Stats().Waiting, 1)
	})
}
