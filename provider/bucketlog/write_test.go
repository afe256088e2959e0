package bucketlog_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/bucketlog"
	"github.com/headwater-log/headwater/provider/faults"
)

func TestAPausedHolderDoesNotCommitIntoADeletedObject(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		paused, other := start(t, bucket), start(t, bucket)
		paused.count(0, 1)
		paused.once(provider.ObjectPut, "/log/", faults.Fault{}, func() {
			other.count(1, 5)
			other.trim()
		})
		check.Refused(t, paused.swap("n", "1", "stale"), outcome.Conflict)
		check.Equal(t, start(t, bucket).get("n"), "5")
	})
}

func TestAClaimBeneathTheFloorDoesNotCount(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		paused, other := start(t, bucket), start(t, bucket)
		other.count(0, 1)
		paused.once(provider.ObjectPut, "/log/", faults.Fault{}, func() {
			other.count(1, 5)
			other.trim()
			check.Equal(t, keysIn(t, bucket, "/log/"), nil)
		})
		check.Refused(t, paused.swap("n", "1", "stale"), outcome.Conflict)
		check.Equal(t, other.get("n"), "5")
	})
}

func TestAReaderBeneathTheFloorLoadsTheSnapshot(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		reader, writer := start(t, bucket), start(t, bucket)
		writer.count(0, 1)
		check.Equal(t, reader.get("n"), "1")
		for n := 1; n < 40; n++ {
			writer.count(n, n+1)
			writer.trim()
		}
		_, before := reader.requests()
		check.Equal(t, reader.get("n"), "40")
		_, after := reader.requests()
		check.True(t, after-before < 25, "it skips most floors")
	})
}

func TestAPutThatFailsIsDecidedByReadingBack(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		p, other := start(t, bucket), start(t, bucket)
		p.count(0, 1)
		p.once(provider.ObjectPut, "/log/", faults.Fault{Kind: faults.LoseReply}, nil)
		check.OK(t, p.swap("n", "1", "2"))

		p.once(provider.ObjectPut, "/log/", faults.Fault{Kind: faults.LandLate}, nil)
		check.Fails(t, p.swap("n", "2", "3"), outcome.Unavailable, outcome.MayHaveCommitted)
		check.Equal(t, p.get("n"), "2")
		check.Equal(t, p.beneath.Land(t.Context()), 1)
		other.count(3, 4)
		other.trim()
		check.Equal(t, p.get("n"), "4")

		p.count(4, 5)
		p.once(provider.ObjectPut, "/log/", faults.Fault{Kind: faults.LandLate}, nil)
		check.Fails(t, p.swap("n", "5", "late"), outcome.Unavailable, outcome.MayHaveCommitted)
		p.count(5, 6)
		p.trim()
		check.Equal(t, p.beneath.Land(t.Context()), 1, "it takes the place of a deleted object")
		check.Equal(t, other.get("n"), "6")
	})
}

func TestACommitThatLosesItsNumberIsJudgedAgain(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		p, other := start(t, bucket), start(t, bucket)
		p.count(0, 1)
		other.count(1, 2)
		check.OK(t, p.swap("n", "2", "3"), "its own replica would refuse that")
		check.Equal(t, other.get("n"), "3")
	})
}

func TestOnlyTheServicesOwnAnswerEndsTheLog(t *testing.T) {
	for name, decide := range map[string]func(faults.Call) faults.Fault{
		"denied":    failing("/log/", faults.Fault{Kind: faults.Fail, Class: outcome.Denied}),
		"silence":   failing("/log/", faults.Fault{Kind: faults.LoseRequest}),
		"no floor":  failing("/floor/", faults.Fault{Kind: faults.Fail}),
		"no bucket": failing("", faults.Fault{Kind: faults.Vanish}),
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, bucket provider.Objects) {
				holder, reader, other := start(t, bucket), start(t, bucket), start(t, bucket)
				holder.count(0, 1)
				check.Equal(t, reader.get("n"), "1")
				other.count(1, 2)
				for _, p := range []*process{holder, reader} {
					p.beneath.Inject(decide)
					_, err := p.Meta.Get(t.Context(), "n")
					check.True(t, err != nil && outcome.ClassOf(err) != outcome.NotFound)
					p.beneath.Inject(nil)
					check.Equal(t, p.get("n"), "2")
				}
			})
		})
	}
}

func failing(text string, fault faults.Fault) func(faults.Call) faults.Fault {
	return func(c faults.Call) faults.Fault {
		if strings.Contains(c.Key, text) {
			return fault
		}
		return faults.Fault{}
	}
}

func TestAWriterStopsOnceItsBucketIsEmptied(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		p := start(t, bucket)
		p.count(0, 3)
		for _, key := range keysIn(t, bucket, "") {
			check.OK(t, bucket.Delete(t.Context(), key))
		}
		next := start(t, bucket)
		next.count(0, 1)
		p.beneath.Inject(delayed)
		var err error
		for n := 3; err == nil && n < 30; n++ {
			err = p.swap("n", fmt.Sprint(n), fmt.Sprint(n+1))
		}
		check.True(t, strings.Contains(new(check.Refused(t, err, outcome.Unavailable)).Error(), "emptied"))
		next.count(1, 40)
		check.Equal(t, start(t, bucket).get("n"), "40", "the new store is untouched")
	})
}

func TestASilentRequestIsHedged(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		p := start(t, bucket)
		p.count(0, 1)
		began := time.Now()
		p.once(provider.ObjectPut, "/log/", faults.Fault{Delay: time.Hour}, nil)
		p.count(1, 2)
		p.once(provider.ObjectRead, "/log/", faults.Fault{Delay: time.Hour}, nil)
		check.Equal(t, p.get("n"), "2")
		check.Equal(t, time.Since(began), 2*time.Second)
	})
}

func TestCallsThatWaitShareOneRequest(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		p := start(t, bucket)
		p.count(0, 1)
		p.beneath.Inject(delayed)
		together := func(call func(int)) (puts, gets int64) {
			putsBefore, getsBefore := p.requests()
			var wg sync.WaitGroup
			for i := range 100 {
				wg.Go(func() { call(i) })
			}
			wg.Wait()
			puts, gets = p.requests()
			return puts - putsBefore, gets - getsBefore
		}
		puts, gets := together(func(int) { check.Equal(t, p.get("n"), "1") })
		check.True(t, puts == 0 && gets <= 4)
		puts, gets = together(func(i int) { check.OK(t, p.swap(fmt.Sprint("k", i), "", "v")) })
		check.True(t, puts <= 2 && gets == 0)
	})
}

func TestACommitThatIsGivenUpTellsWhetherItWasSent(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		p := start(t, bucket)
		p.count(0, 1)
		p.beneath.Inject(delayed)
		for _, want := range []outcome.Outcome{outcome.MayHaveCommitted, outcome.KnownNotCommitted} {
			ctx, cancel := context.WithTimeout(t.Context(), requestTime/4)
			err := p.Meta.Commit(ctx, []provider.Txn{{Then: []provider.KV{{Key: "k", Value: []byte(want.String())}}}})[0]
			cancel()
			check.Fails(t, err, outcome.Timeout, want)
		}
		check.Equal(t, p.get("k"), outcome.MayHaveCommitted.String())
		p.log.Close(t.Context())
		check.Refused(t, p.swap("k", "", "v"), outcome.Closed)
		check.Refused(t, check.ErrOf(p.Meta.Get(t.Context(), "k")), outcome.Closed)
	})
}

func TestABusyHolderGivesWay(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		busy, guest := start(t, bucket), start(t, bucket)
		busy.beneath.Inject(delayed)
		guest.beneath.Inject(delayed)
		var wg sync.WaitGroup
		wg.Go(func() { busy.count(0, 1000) })
		for i := range 5 {
			time.Sleep(3*time.Second + time.Duration(i)*7*time.Millisecond)
			began := time.Now()
			check.OK(t, guest.swap(fmt.Sprint("k", i), "", "v"))
			check.True(t, time.Since(began) < 4*time.Second, time.Since(began).String())
		}
		wg.Wait()
		check.Equal(t, keysIn(t, bucket, "knock"), nil)
	})
}

func TestAReadThatMayLagNeedsNoRequest(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		reader, writer := start(t, bucket), start(t, bucket)
		lagging := func() string { return string(check.Must(reader.Meta.Get(provider.WithLag(t.Context()), "n"))(t)[0]) }
		writer.count(0, 1)
		check.Equal(t, reader.get("n"), "1")
		writer.count(1, 2)
		check.Equal(t, lagging(), "1")
		check.Refused(t, reader.swap("n", "1", "stale"), outcome.Conflict)
		check.Equal(t, lagging(), "2", "it shows what a commit has seen")
		writer.count(2, 3)
		time.Sleep(10 * time.Second)
		check.Equal(t, lagging(), "3")
	})
}

func TestHintsTellOfAnotherProcess(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		reader, writer := start(t, bucket), start(t, bucket)
		writer.count(0, 1)
		check.Equal(t, reader.get("n"), "1")
		hints := make(chan string, 10)
		go func() { _ = reader.Meta.Info().Hints(t.Context(), "n", func(key string) { hints <- key }) }()
		check.Equal(t, <-hints, "")
		time.Sleep(time.Hour)
		began := time.Now()
		writer.count(1, 2)
		check.Equal(t, <-hints, "n")
		check.True(t, time.Since(began) <= time.Second)
	})
}

// Engines take Conflict for a failed condition, and NotFound and Exists for answers about their records.
func TestTheBucketsRefusalIsNoAnswerAboutRecords(t *testing.T) {
	for _, class := range []outcome.Class{outcome.Conflict, outcome.NotFound} {
		inBubble(t, func(t *testing.T, bucket provider.Objects) {
			p := start(t, bucket)
			p.once(provider.ObjectPut, "/id", faults.Fault{Kind: faults.Fail, Class: class}, nil)
			check.Refused(t, p.swap("n", "", "1"), outcome.Unavailable)
			p.once(provider.ObjectList, "", faults.Fault{Kind: faults.Fail, Class: class}, nil)
			check.Refused(t, check.ErrOf(p.Meta.Get(t.Context(), "n")), outcome.Unavailable)
			p.count(0, 1)
		})
	}
}

// readOnly is a bucket whose probe is slow, and is denied.
type readOnly struct{ provider.Objects }

func (readOnly) Info() provider.Info {
	return provider.Info{Shared: true, Probe: func(context.Context) error {
		time.Sleep(requestTime)
		return outcome.New(outcome.Denied, "these credentials may only read")
	}}
}

func TestCommitsThatAreRefusedDoNotStarveReads(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		start(t, bucket).count(0, 1)
		p := &process{Set: open(t, readOnly{bucket}, bucketlog.Options{ProbeLate: true}).Set(), t: t}
		var wg sync.WaitGroup
		defer wg.Wait()
		wg.Go(func() {
			for range 200 {
				wg.Go(func() { check.Refused(t, p.swap("n", "1", "2"), outcome.Denied) })
				time.Sleep(requestTime / 3)
			}
		})
		time.Sleep(requestTime)
		began := time.Now()
		check.Equal(t, p.get("n"), "1")
		check.True(t, time.Since(began) <= 2*requestTime, time.Since(began).String())
	})
}

func TestAStandbyDoesNotWriteToABucketThatHasGoneBack(t *testing.T) {
	for _, c := range []struct {
		name    string
		trimmed bool
		// overtaken says that the log has grown again to where the standby saw it end.
		overtaken bool
	}{{name: "objects"}, {name: "a floor", trimmed: true}, {name: "overtaken", overtaken: true}} {
		t.Run(c.name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, bucket provider.Objects) {
				first, standby := start(t, bucket), start(t, bucket)
				first.count(0, 5)
				putBack := remember(t, bucket)
				first.count(5, 20)
				if c.trimmed {
					first.trim()
				}
				check.Equal(t, standby.get("n"), "20")
				first.log.Close(t.Context())
				putBack()

				end := 6
				if c.overtaken {
					end = 19
				}
				start(t, bucket).count(5, end)
				check.Refused(t, standby.swap("n", "20", "21"), outcome.RolledBack)
				check.Refused(t, standby.Meta.Info().Shrink(t.Context()), outcome.RolledBack)
				check.Equal(t, start(t, bucket).get("n"), fmt.Sprint(end))
			})
		})
	}
}

func TestALostRaceLongAgoDoesNotHideARollback(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		first, standby := start(t, bucket), start(t, bucket)
		first.count(0, 5)
		putBack := remember(t, bucket)
		ctx, giveUp := context.WithCancel(t.Context())
		standby.once(provider.ObjectPut, "/log/", faults.Fault{Delay: requestTime}, func() {
			first.count(5, 20)
			giveUp()
		})
		check.Refused(t, standby.Meta.Commit(ctx, []provider.Txn{{Then: []provider.KV{{Key: "k", Value: []byte("v")}}}})[0], outcome.Canceled)
		time.Sleep(time.Minute)
		first.log.Close(t.Context())
		putBack()
		check.Refused(t, standby.swap("n", "20", "21"), outcome.RolledBack)
	})
}

func TestAFloorOfAnotherHistoryDoesNotHideARollback(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		first, standby := start(t, bucket), start(t, bucket)
		first.count(0, 5)
		putBack := remember(t, bucket)
		first.count(5, 20)
		check.Equal(t, standby.get("n"), "20")
		putBack()
		next := start(t, bucket)
		next.count(5, 19) // with its claim, that is as many objects
		next.trim()
		check.Refused(t, standby.swap("n", "20", "21"), outcome.RolledBack)
		check.Equal(t, start(t, bucket).get("n"), "19")
	})
}

func TestASlowWriterStopsOnceItsBucketIsEmptied(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		p := start(t, bucket)
		p.count(0, 1)
		for _, key := range keysIn(t, bucket, "") {
			check.OK(t, bucket.Delete(t.Context(), key))
		}
		var err error
		for n := 1; err == nil && n <= 6; n++ {
			time.Sleep(time.Second)
			err = p.swap("n", fmt.Sprint(n), fmt.Sprint(n+1))
		}
		check.Refused(t, err, outcome.Unavailable)
	})
}

func TestCloseLeavesAnEmptiedBucketEmpty(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		empty := remember(t, bucket)
		p := start(t, bucket)
		p.count(0, 3)
		empty()
		p.log.Close(t.Context())
		check.Equal(t, keysIn(t, bucket, ""), nil)
		start(t, bucket).count(0, 1)
	})
}
