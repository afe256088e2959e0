package bucketlog_test

import (
	"bytes"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/bucketlog"
	"github.com/headwater-log/headwater/provider/faults"
)

func TestTheLogStaysShort(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		p := start(t, bucket)
		p.beneath.Inject(delayed)
		p.count(0, 5000)
		check.True(t, len(keysIn(t, bucket, "/log/")) < 2048)
		time.Sleep(time.Hour)
		check.True(t, len(keysIn(t, bucket, "/log/")) < 256)
		check.Equal(t, len(keysIn(t, bucket, "/snapshot/")), 1)
		check.True(t, len(keysIn(t, bucket, "/floor/")) <= 6, "one a minute")
		check.Equal(t, start(t, bucket).get("n"), "5000")
	})
}

func TestProcessesThatLiveForAMomentTrimToo(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		for n := 0; n < 1000; n += 10 {
			p := start(t, bucket)
			p.count(n, n+10)
			p.log.Close(t.Context())
		}
		check.True(t, len(keysIn(t, bucket, bucketlog.Prefix)) < 300)
	})
}

func TestAFenceStaysUntilItsWriterClosesOrWritesAgain(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		first, second, last := start(t, bucket), start(t, bucket), start(t, bucket)
		first.count(0, 1)
		second.count(1, 2)
		last.count(2, 3)
		last.trim()
		check.Equal(t, len(keysIn(t, bucket, "/log/")), 2)
		second.log.Close(t.Context())
		last.trim()
		check.Equal(t, len(keysIn(t, bucket, "/log/")), 1)
		check.Equal(t, keysIn(t, bucket, "/left/"), nil)
		last.log.Close(t.Context())
		first.count(3, 4)
		first.trim()
		check.Equal(t, keysIn(t, bucket, "/log/"), nil)
	})
}

func TestFramesStayUntilTheirLedgerGoes(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		p := start(t, bucket)
		w := check.Must(p.Ledgers.Create(t.Context(), 1, 1<<20))(t)
		data := storetest.Noise(1, 6<<20)
		for frame := range slices.Chunk(data, 1<<20) {
			check.OK(t, w.Append(t.Context(), frame))
		}
		p.trim()
		check.Equal(t, len(keysIn(t, bucket, "/log/")), 6)
		got := make([]byte, 3<<20)
		check.OK(t, start(t, bucket).Ledgers.Read(t.Context(), 1, 1000, got))
		check.True(t, bytes.Equal(got, data[1000:][:len(got)]))
		check.Class(t, p.Ledgers.Read(t.Context(), 1, 4<<20, got), outcome.OutOfRange)
		check.OK(t, p.Ledgers.Delete(t.Context(), 1))
		time.Sleep(2 * time.Minute)
		check.Equal(t, keysIn(t, bucket, "/log/"), nil)
	})
}

func TestASnapshotThatReadsBackWrongIsNotPublished(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		p := start(t, bucket)
		p.count(0, 5)
		p.once(provider.ObjectPut, "/snapshot/", faults.Fault{Kind: faults.Corrupt}, nil)
		check.Class(t, p.Meta.Info().Shrink(t.Context()), outcome.Damaged)
		check.Equal(t, start(t, bucket).get("n"), "5")
	})
}

func TestTwoProcessesRaceForAFloor(t *testing.T) {
	for _, at := range []string{"/snapshot/", "/floor/"} {
		inBubble(t, func(t *testing.T, bucket provider.Objects) {
			slow, quick := start(t, bucket), start(t, bucket)
			quick.count(0, 2)
			check.Equal(t, quick.get("n"), "2")
			slow.once(provider.ObjectPut, at, faults.Fault{}, func() {
				quick.count(2, 4)
				quick.trim()
			})
			slow.trim()
			check.Equal(t, len(keysIn(t, bucket, "/snapshot/")), 1)
			check.Equal(t, start(t, bucket).get("n"), "4")
		})
	}
}

func TestALogThatCannotBeTrimmedIsAFinding(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		p := start(t, bucket)
		p.beneath.Inject(func(c faults.Call) faults.Fault {
			if c.Op == provider.ObjectDelete {
				return faults.Fault{Kind: faults.Fail, Class: outcome.Denied}
			}
			return faults.Fault{}
		})
		p.count(0, 300)
		time.Sleep(time.Minute)
		troubles := p.Meta.Info().Check(t.Context())
		check.True(t, len(troubles) == 1 && strings.Contains(troubles[0].Detail, "cannot be trimmed"))
		p.beneath.Inject(nil)
		time.Sleep(2 * time.Minute)
		check.Equal(t, p.Meta.Info().Check(t.Context()), nil)
		check.Equal(t, keysIn(t, bucket, "/log/"), nil)
	})
}

func TestATrimThatIsTriedAgainSparesABucketThatHasGoneBack(t *testing.T) {
	for _, failed := range []provider.Op{provider.ObjectPut, provider.ObjectDelete} {
		inBubble(t, func(t *testing.T, bucket provider.Objects) {
			p := start(t, bucket)
			p.count(0, 5)
			putBack := remember(t, bucket)
			p.beneath.Inject(func(c faults.Call) faults.Fault {
				if c.Op == failed && (failed == provider.ObjectDelete || strings.Contains(c.Key, "/snapshot/")) {
					return faults.Fault{Kind: faults.Fail}
				}
				return faults.Fault{}
			})
			p.count(5, 300)
			time.Sleep(30 * time.Second)
			putBack()
			p.beneath.Inject(nil)
			start(t, bucket).count(5, 7)
			time.Sleep(2 * time.Minute)
			p.log.Close(t.Context())
			check.Equal(t, start(t, bucket).get("n"), "7")
		})
	}
}

func TestAFloorThatHasBeenTakenBackDeletesNothing(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		p := start(t, bucket)
		p.count(0, 5)
		putBack := remember(t, bucket)
		p.trim()
		putBack()
		err := p.Meta.Info().Shrink(t.Context())
		check.Equal(t, start(t, bucket).get("n"), "5")
		check.Refused(t, err, outcome.RolledBack)
	})
}

func TestTheNextSnapshotMendsAFloorThatIsMissing(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		p := start(t, bucket)
		p.count(0, 5)
		p.trim()
		check.OK(t, bucket.Delete(t.Context(), keysIn(t, bucket, "/floor/")[0]))
		p.count(5, 6)
		p.trim()
		check.Equal(t, start(t, bucket).get("n"), "6")
	})
}

func TestAFrameDoesNotOutliveALedgerThatIsDeletedBesideIt(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		p := start(t, bucket)
		w := check.Must(p.Ledgers.Create(t.Context(), 1, 1<<20))(t)
		p.beneath.Inject(delayed)
		var wg sync.WaitGroup
		for _, call := range []func() error{
			func() error { return p.swap("k", "", "v") }, // the others wait for its PUT
			func() error { return w.Append(t.Context(), []byte("frame")) },
			func() error { return p.Ledgers.Delete(t.Context(), 1) },
		} {
			wg.Go(func() { check.OK(t, call()) })
			synctest.Wait()
		}
		wg.Wait()
		p.trim()
		check.Equal(t, keysIn(t, bucket, "/log/"), nil)
		check.Class(t, p.Ledgers.Read(t.Context(), 1, 0, make([]byte, 5)), outcome.NotFound)
	})
}

func TestAReplicaOfAnotherHistoryDoesNotChooseWhatIsDeleted(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		first, standby := start(t, bucket), start(t, bucket)
		first.count(0, 5)
		putBack := remember(t, bucket)
		first.count(5, 20)
		check.Equal(t, standby.get("n"), "20")
		first.log.Close(t.Context())
		putBack()
		check.Refused(t, standby.Meta.Info().Shrink(t.Context()), outcome.RolledBack) // it is tried again each minute
		synctest.Wait()

		next := start(t, bucket)
		w := check.Must(next.Ledgers.Create(t.Context(), 1, 1<<20))(t)
		check.OK(t, w.Append(t.Context(), []byte("frame")))
		next.count(5, 30)
		next.trim()
		time.Sleep(2 * time.Minute)
		check.OK(t, next.Ledgers.Read(t.Context(), 1, 0, make([]byte, 5)))
	})
}

func TestTheNextFloorLetsAStandbyPastOneThatIsDamaged(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		first, reader, standby := start(t, bucket), start(t, bucket), start(t, bucket)
		first.count(0, 2)
		check.Equal(t, reader.get("n"), "2")
		check.Equal(t, standby.get("n"), "2")
		first.count(2, 4)
		first.trim()
		replace(t, bucket, keysIn(t, bucket, firstFloor)[0], []byte("damaged"))
		check.Class(t, check.ErrOf(reader.Meta.Get(t.Context(), "n")), outcome.Damaged)
		check.Refused(t, standby.swap("n", "2", "stale"), outcome.Damaged)
		first.count(4, 6)
		first.trim()
		check.Equal(t, reader.get("n"), "6")
		standby.count(6, 7)
	})
}

func TestAMissingFloorThatHasBeenReplacedIsNoRollback(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		first, standby := start(t, bucket), start(t, bucket)
		first.count(0, 5)
		first.trim()
		check.Equal(t, standby.get("n"), "5")
		check.OK(t, bucket.Delete(t.Context(), keysIn(t, bucket, firstFloor)[0]))
		first.count(5, 6)
		first.trim()
		standby.count(6, 7)
	})
}

func TestATrimDeletesNothingBeneathAFloorThatCannotBeLoaded(t *testing.T) {
	for _, c := range []struct {
		name, folder string
		missing      bool
	}{
		{"a damaged snapshot", "/snapshot/", false},
		{"a missing snapshot", "/snapshot/", true},
		{"a damaged floor", "/floor/", false},
		{"a missing floor", "/floor/", true},
	} {
		t.Run(c.name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, bucket provider.Objects) {
				p := start(t, bucket)
				p.count(0, 5)
				p.beneath.Inject(func(c faults.Call) faults.Fault {
					if c.Op == provider.ObjectDelete {
						return faults.Fault{Kind: faults.Fail}
					}
					return faults.Fault{}
				})
				check.Class(t, p.Meta.Info().Shrink(t.Context()), outcome.Unavailable)
				time.Sleep(30 * time.Second) // it is tried again at once, and then each minute
				key := keysIn(t, bucket, c.folder)[0]
				if c.missing {
					check.OK(t, bucket.Delete(t.Context(), key))
				} else {
					replace(t, bucket, key, []byte("damaged"))
				}
				p.beneath.Inject(nil)
				time.Sleep(2 * time.Minute)
				check.Equal(t, len(keysIn(t, bucket, "/log/")), 6)
				err := p.Meta.Info().Shrink(t.Context())
				check.Refused(t, err, outcome.Damaged)
				check.True(t, strings.Contains(err.Error(), key))

				p.count(5, 6)
				time.Sleep(2 * time.Minute) // the next floor replaces it
				check.Equal(t, keysIn(t, bucket, "/log/"), nil)
				check.Equal(t, start(t, bucket).get("n"), "6")
			})
		})
	}
}

func TestATrimThatCloseInterruptsFailsAsClosed(t *testing.T) {
	for _, c := range []struct {
		op     provider.Op
		folder string
	}{
		{provider.ObjectPut, "/snapshot/"},
		{provider.ObjectRead, "/snapshot/"},
		{provider.ObjectPut, "/floor/"},
		{provider.ObjectDelete, "/log/"},
	} {
		inBubble(t, func(t *testing.T, bucket provider.Objects) {
			p := start(t, bucket)
			p.count(0, 5)
			p.beneath.Inject(func(call faults.Call) faults.Fault {
				if call.Op == c.op && strings.Contains(call.Key, c.folder) {
					return faults.Fault{Delay: time.Hour}
				}
				return faults.Fault{}
			})
			trimmed := make(chan error, 1)
			go func() { trimmed <- p.Meta.Info().Shrink(t.Context()) }()
			synctest.Wait()
			p.log.Close(t.Context())
			check.Class(t, <-trimmed, outcome.Closed)
			check.Equal(t, start(t, bucket).get("n"), "5")
		})
	}
}
