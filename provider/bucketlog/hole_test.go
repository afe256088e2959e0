package bucketlog_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/wiring"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/bucketlog"
	"github.com/headwater-log/headwater/provider/faults"
)

func TestAStandbyDoesNotClaimIntoAHole(t *testing.T) {
	for _, c := range []struct {
		name string
		// seen is the count when the standby last read. The hole is the objects that raise the count from 5.
		seen, width int
	}{
		{"just after its replica", 5, 3},
		{"further on", 2, 3},
		{"of one object", 5, 1},
		{"in a log that it has never seen", 0, 3},
	} {
		t.Run(c.name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, bucket provider.Objects) {
				first, standby := start(t, bucket), start(t, bucket)
				first.count(0, c.seen)
				standby.get("n")
				first.count(c.seen, 10)
				putBack := remember(t, bucket)
				for _, key := range keysIn(t, bucket, "/log/")[6:][:c.width] {
					check.OK(t, bucket.Delete(t.Context(), key))
				}
				before := keysIn(t, bucket, "")
				check.Refused(t, standby.swap("n", "5", "stale"), outcome.Damaged)
				check.Equal(t, keysIn(t, bucket, ""), before)
				putBack()
				standby.count(10, 11)
			})
		})
	}
}

func TestAStandbyDoesNotClaimIntoAHoleOfALongLog(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		first := start(t, bucket)
		w := check.Must(first.Ledgers.Create(t.Context(), 1, 1<<20))(t)
		standby := start(t, bucket)
		for range 8300 { // more than the listings around the standby's replica show
			check.OK(t, w.Append(t.Context(), []byte("frame")))
		}
		first.trim()
		first.count(0, 5)
		keys := keysIn(t, bucket, "/log/")
		for _, key := range keys[len(keys)-4:][:3] {
			check.OK(t, bucket.Delete(t.Context(), key))
		}
		check.Refused(t, standby.swap("n", "1", "stale"), outcome.Damaged)
	})
}

func TestAStandbyDoesNotClaimBeneathAFloorThatFollowsAMissingOne(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		first, standby := withKeptEnd(t, bucket)
		for n := range 2 {
			first.count(n, n+1)
			first.trim()
		}
		check.OK(t, bucket.Delete(t.Context(), keysIn(t, bucket, firstFloor)[0]))
		check.Refused(t, standby.swap("n", "", "stale"), outcome.Conflict)
		standby.count(2, 3)
		check.Equal(t, start(t, bucket).get("n"), "3")
	})
}

func TestAMissingFloorThatNoObjectFollowsIsDamage(t *testing.T) {
	for name, call := range map[string]func(*process) error{
		"a claim": func(p *process) error { return p.swap("n", "", "stale") },
		"a trim":  func(p *process) error { return p.Meta.Info().Shrink(p.t.Context()) },
	} {
		for earlier := range 2 { // the floors before the missing one
			t.Run(fmt.Sprint(name, "/", earlier), func(t *testing.T) {
				inBubble(t, func(t *testing.T, bucket provider.Objects) {
					first, standby := withKeptEnd(t, bucket)
					if earlier > 0 {
						first.trim()
						check.OK(t, check.Must(first.Ledgers.Create(t.Context(), 2, 1<<20))(t).Append(t.Context(), []byte("frame")))
						standby.get("n")
					}
					first.count(0, 5)
					first.trim()
					putBack := remember(t, bucket)
					check.OK(t, bucket.Delete(t.Context(), keysIn(t, bucket, "/floor/")[earlier]))
					before := keysIn(t, bucket, "")
					check.Refused(t, call(standby), outcome.Damaged)
					synctest.Wait() // a trim is tried again at once
					check.Equal(t, keysIn(t, bucket, ""), before)
					putBack()
					standby.count(5, 6)
				})
			})
		}
	}
}

func TestATrimThatIsTriedAgainSparesASnapshotWhoseFloorIsMissing(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		first, standby := withKeptEnd(t, bucket)
		standby.failFloors()
		check.Class(t, standby.Meta.Info().Shrink(t.Context()), outcome.Unavailable)
		time.Sleep(time.Second)
		standby.beneath.Inject(nil)
		first.count(0, 5)
		first.trim()
		key := keysIn(t, bucket, firstFloor)[0]
		floor := contents(t, bucket, key)
		check.OK(t, bucket.Delete(t.Context(), key))
		time.Sleep(2 * time.Minute)
		if reopened, err := bucketlog.Open(t.Context(), bucket, bucketlog.Options{}); err == nil {
			reopened.Close(t.Context())
			t.Fatal("the log opens without what its missing floor covered")
		}
		replace(t, bucket, key, floor)
		check.Equal(t, start(t, bucket).get("n"), "5")
		time.Sleep(2 * time.Minute)
		check.Equal(t, standby.Meta.Info().Check(t.Context()), nil)
	})
}

func TestALogWhoseOnlyFloorIsMissingDoesNotOpenEmpty(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		p := start(t, bucket)
		p.count(0, 5)
		p.trim()
		check.OK(t, bucket.Delete(t.Context(), keysIn(t, bucket, firstFloor)[0]))
		err := check.ErrOf(bucketlog.Open(t.Context(), bucket, bucketlog.Options{}))
		check.Refused(t, err, outcome.Damaged)
		check.True(t, strings.Contains(err.Error(), firstFloor))
	})
}

func TestASnapshotThatWasNeverPublishedIsNoDamage(t *testing.T) {
	for name, spoil := range map[string]func([]byte) []byte{
		"whole":     func(data []byte) []byte { return data },
		"cut short": func(data []byte) []byte { return data[:len(data)/2] },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, bucket provider.Objects) {
				first, standby := withKeptEnd(t, bucket)
				first.count(0, 5)
				first.failFloors()
				check.Class(t, first.Meta.Info().Shrink(t.Context()), outcome.Unavailable)
				first.log.Close(t.Context())
				key := keysIn(t, bucket, "/snapshot/")[0]
				replace(t, bucket, key, spoil(contents(t, bucket, key)))
				check.Equal(t, keysIn(t, bucket, "/floor/"), nil)
				check.Equal(t, start(t, bucket).get("n"), "5")
				standby.count(5, 6)
			})
		})
	}
}

func TestATrimUnderWayIsNoHole(t *testing.T) {
	for _, at := range []provider.Op{provider.ObjectStat, provider.ObjectRead} {
		for more := range 2 { // with one more object, the next trim deletes the snapshot that the standby has listed
			inBubble(t, func(t *testing.T, bucket provider.Objects) {
				first, standby := withKeptEnd(t, bucket)
				first.count(0, 5)
				first.once(provider.ObjectPut, "/floor/", faults.Fault{Kind: faults.LandLate}, nil)
				check.Class(t, first.Meta.Info().Shrink(t.Context()), outcome.Unavailable)
				synctest.Wait()
				standby.once(at, "/snapshot/", faults.Fault{}, func() {
					first.beneath.Land(t.Context())
					first.count(5, 5+more)
					first.trim()
				})
				check.OK(t, standby.swap("k", "", "v"))
				check.Equal(t, start(t, bucket).get("k"), "v")
			})
		}
	}
}

func TestAHolderThatPublishesAMissingFloorAgainLosesNothing(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		holder, other := start(t, bucket), start(t, bucket)
		for n := range 2 { // the holder learns of neither floor
			holder.count(n, n+1)
			other.trim()
		}
		holder.count(2, 5)
		check.OK(t, bucket.Delete(t.Context(), keysIn(t, bucket, firstFloor)[0]))
		holder.trim()
		check.Equal(t, start(t, bucket).get("n"), "5")
		check.Equal(t, other.get("n"), "5")
		check.Equal(t, keysIn(t, bucket, "/log/"), nil)
	})
}

func TestAMissingIDDoesNotStartASecondLog(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		first, standby := start(t, bucket), start(t, bucket)
		first.count(0, 5)
		check.OK(t, bucket.Delete(t.Context(), bucketlog.Prefix+"id"))
		before := keysIn(t, bucket, "")
		check.Refused(t, standby.swap("n", "", "stale"), outcome.Damaged)
		check.Equal(t, keysIn(t, bucket, ""), before)
	})
}

func TestAnIDWithAWrongDigitDoesNotOpenAnEmptyLog(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		const key = bucketlog.Prefix + "id"
		start(t, bucket).count(0, 5)
		text := contents(t, bucket, key)
		text[len(text)-2] = '0' // every ID is odd
		replace(t, bucket, key, text)
		reopened, err := bucketlog.Open(t.Context(), bucket, bucketlog.Options{})
		if err == nil {
			reopened.Close(t.Context())
		}
		check.Refused(t, err, outcome.Damaged)
		check.True(t, strings.Contains(err.Error(), key))
		check.Equal(t, check.Must(bucketlog.OpenWreck(t.Context(), wiring.Key{}, bucket))(t).Sequence, 6)
	})
}

func TestAMissingFloorIsNamedThoughTheSnapshotBeforeItHasGone(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		p := start(t, bucket)
		p.count(0, 1)
		reader := start(t, bucket)
		for n := 1; n < 3; n++ {
			p.count(n, n+1)
			p.trim()
		}
		key := keysIn(t, bucket, "/floor/")[1]
		check.OK(t, bucket.Delete(t.Context(), key))
		err := check.ErrOf(bucketlog.Open(t.Context(), bucket, bucketlog.Options{}))
		check.Refused(t, err, outcome.Damaged)
		check.True(t, strings.Contains(err.Error(), key))

		p.count(3, 4)
		p.trim() // its floor replaces the missing one
		check.Equal(t, reader.get("n"), "4")
	})
}

func TestASnapshotThatAnotherTrimHasSweptIsNoDamage(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		first, other := start(t, bucket), start(t, bucket)
		first.count(0, 5)
		first.once(provider.ObjectRead, "/snapshot/", faults.Fault{}, func() {
			other.trim()
			first.once(provider.ObjectRead, firstFloor, faults.Fault{Kind: faults.Fail}, nil)
		})
		check.Class(t, first.Meta.Info().Shrink(t.Context()), outcome.Unavailable)
		first.trim()
	})
}
