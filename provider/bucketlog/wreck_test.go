package bucketlog_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/wiring"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/bucketlog"
	"github.com/headwater-log/headwater/provider/faults"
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
		wreck := check.Must(bucketlog.OpenWreck(t.Context(), wiring.Key{}, bucket))(t)
		check.Class(t, wreck.Err, outcome.Damaged)
		check.Equal(t, maps.Collect(wreck.Changes), map[uint64]provider.KV{6: {Key: "n", Value: []byte("5")}, 7: {Key: "n", Value: []byte("6")}})
		check.Equal(t, wreck.Frames, nil)
	})
}

func TestAWreckWithADamagedFloorLeavesOutAPutThatLost(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		p := start(t, bucket)
		p.count(0, 1)
		p.once(provider.ObjectPut, "/log/", faults.Fault{Kind: faults.LandLate}, nil)
		check.Fails(t, p.swap("n", "1", "lost"), outcome.Unavailable, outcome.MayHaveCommitted)
		p.count(1, 2)
		p.trim()
		check.Equal(t, p.beneath.Land(t.Context()), 1)
		floor := keysIn(t, bucket, "/floor/")[0]
		replace(t, bucket, floor, contents(t, bucket, floor)[:10])
		changes := func() map[uint64]provider.KV {
			return maps.Collect(check.Must(bucketlog.OpenWreck(t.Context(), wiring.Key{}, bucket))(t).Changes)
		}
		check.Equal(t, changes(), map[uint64]provider.KV{})
		p.count(2, 3)
		check.Equal(t, changes(), map[uint64]provider.KV{5: {Key: "n", Value: []byte("3")}})
	})
}

func TestAWreckDoesNotTakeAListedObjectForAbsent(t *testing.T) {
	for _, folder := range []string{"/log/", "/floor/"} {
		inBubble(t, func(t *testing.T, bucket provider.Objects) {
			p := start(t, bucket)
			p.count(0, 2)
			p.trim()
			p.count(2, 4)
			hidden, proxy := slices.Max(keysIn(t, bucket, folder)), faults.Wrap(provider.Set{Objects: bucket})
			proxy.Inject(func(c faults.Call) faults.Fault {
				if c.Op == provider.ObjectRead && c.Key == hidden {
					return faults.Fault{Kind: faults.Fail, Class: outcome.NotFound}
				}
				return faults.Fault{}
			})
			check.Class(t, check.ErrOf(bucketlog.OpenWreck(t.Context(), wiring.Key{}, proxy.Objects)), outcome.Unavailable)
		})
	}
}

func TestAWreckReadsASnapshotWhoseFloorIsMissing(t *testing.T) {
	for earlier := range 2 { // the floors before the missing one
		for later := range 2 { // the objects after it
			t.Run(fmt.Sprint(earlier, "/", later), func(t *testing.T) {
				inBubble(t, func(t *testing.T, bucket provider.Objects) {
					p := start(t, bucket)
					p.count(0, 2)
					if earlier > 0 {
						p.trim()
					}
					p.count(2, 5)
					p.trim()
					p.count(5, 5+later)
					check.OK(t, bucket.Delete(t.Context(), keysIn(t, bucket, "/floor/")[earlier]))
					check.Refused(t, check.ErrOf(bucketlog.Open(t.Context(), bucket, bucketlog.Options{})), outcome.Damaged)
					wreck := check.Must(bucketlog.OpenWreck(t.Context(), wiring.Key{}, bucket))(t)
					check.Class(t, wreck.Err, outcome.Damaged)
					check.Equal(t, slices.Collect(wreck.Records), []provider.KV{{Key: "n", Value: []byte("5")}})
					check.Equal(t, wreck.Sequence, 6)
					check.Equal(t, wreck.Last, uint64(6+later))
					check.Equal(t, len(maps.Collect(wreck.Changes)), later)
				})
			})
		}
	}
}

func TestAWreckReadsASnapshotWhoseFloorIsDamaged(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		p := start(t, bucket)
		check.OK(t, check.Must(p.Ledgers.Create(t.Context(), 1, 1<<20))(t).Append(t.Context(), []byte("frame")))
		p.count(0, 5)
		p.trim()
		replace(t, bucket, keysIn(t, bucket, firstFloor)[0], []byte("damaged"))
		wreck := check.Must(bucketlog.OpenWreck(t.Context(), wiring.Key{}, bucket))(t)
		check.Class(t, wreck.Err, outcome.Damaged)
		check.Equal(t, slices.Collect(wreck.Records), []provider.KV{{Key: "n", Value: []byte("5")}})
		check.OK(t, wreck.ReadLedger(t.Context(), 1, 0, make([]byte, 5)))
	})
}

func TestAWreckTakesNoUnfinishedTrimForDamage(t *testing.T) {
	for later := range 2 { // the objects after its snapshot
		inBubble(t, func(t *testing.T, bucket provider.Objects) {
			p := start(t, bucket)
			p.count(0, 5)
			p.failFloors()
			check.Class(t, p.Meta.Info().Shrink(t.Context()), outcome.Unavailable)
			p.count(5, 5+later)
			p.log.Close(t.Context())
			wreck := check.Must(bucketlog.OpenWreck(t.Context(), wiring.Key{}, bucket))(t)
			check.OK(t, wreck.Err)
			check.Equal(t, slices.Collect(wreck.Records), []provider.KV{{Key: "n", Value: fmt.Append(nil, 5+later)}})
		})
	}
}
