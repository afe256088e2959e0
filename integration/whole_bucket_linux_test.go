package integration

import (
	"testing"

	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/bucketlog"
	"github.com/headwater-log/headwater/provider/providertest"
)

// testWholeBucket runs what a store that is wholly in a bucket must pass on every server.
func testWholeBucket(t *testing.T, empty emptyBucket) {
	newSet := func(t *testing.T) provider.Set { return empty(t).log(t, bucketlog.Options{}).Set() }
	t.Run("Meta", func(t *testing.T) {
		providertest.TestMeta(t, func(t *testing.T) provider.Meta { return newSet(t).Meta })
	})
	t.Run("Ledgers", func(t *testing.T) { providertest.TestLedgers(t, newSet) })
	t.Run("Workload", func(t *testing.T) { providertest.TestWorkload(t, newSet, providertest.WorkloadOptions{}) })
	for name, test := range map[string]func(*testing.T, *testBucket){
		"Processes": wholeProcesses, "SpoiltPuts": wholeSpoiltPuts, "FalseEnds": wholeFalseEnds,
		"IgnoredConditions": wholeIgnoredConditions, "Reader": wholeReader,
	} {
		t.Run(name, func(t *testing.T) { test(t, empty(t)) })
	}
}

func TestAWholeBucketOnSeaweedFS(t *testing.T) {
	t.Parallel()
	testWholeBucket(t, func(t *testing.T) *testBucket { return onSeaweedFS(t) })
}

func TestAWholeBucketOnVersitygw(t *testing.T) {
	t.Parallel()
	s := startVersitygw(t)
	testWholeBucket(t, s.emptyBucket)
	t.Run("Policy", func(t *testing.T) { wholeUnderThePolicy(t, s.emptyBucket(t)) })
}

func TestAWholeBucketOnFakeGCS(t *testing.T) {
	t.Parallel()
	testWholeBucket(t, startFakeGCS(t).emptyBucket)
}

func TestAWholeBucketOnAzurite(t *testing.T) {
	t.Parallel()
	testWholeBucket(t, startAzurite(t).emptyBucket)
}
