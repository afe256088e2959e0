package bucketlog_test

import (
	"testing"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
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
