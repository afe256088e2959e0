package bucketlog_test

import (
	"maps"
	"testing"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/bucketlog"
)

func TestAWreckLeavesOutTheObjectsOfAnotherLog(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		other := newBucket()
		stranger := start(t, other)
		w := check.Must(stranger.Ledgers.Create(t.Context(), 1, 1<<20))(t)
		for range 5 {
			check.Must(w.AppendCommit(t.Context(), []byte("frame"), []provider.Txn{{Then: []provider.KV{{Key: "n", Value: []byte("foreign")}}}}))(t)
		}
		start(t, bucket).count(0, 6)
		ours, theirs := keysIn(t, bucket, "/log/"), keysIn(t, other, "/log/")
		for _, i := range []int{3, 4} {
			replace(t, bucket, ours[i], contents(t, other, theirs[i]))
		}
		wreck := check.Must(bucketlog.OpenWreck(t.Context(), bucket))(t)
		check.Class(t, wreck.Err, outcome.Damaged)
		check.Equal(t, maps.Collect(wreck.Changes()), map[uint64]provider.KV{6: {Key: "n", Value: []byte("5")}, 7: {Key: "n", Value: []byte("6")}})
		check.Equal(t, wreck.Frames(), nil)
	})
}
