package providertest_test

import (
	"testing"

	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/provider/providertest"
)

// This is the body of a test that certifies all three providers of a set.
func Example() {
	var t *testing.T // the test's own

	// It returns empty providers each time, and removes them with t.Cleanup.
	open := func(*testing.T) provider.Set { return memory.New() }

	providertest.TestMeta(t, func(t *testing.T) provider.Meta { return open(t).Meta })
	providertest.TestObjects(t, func(t *testing.T) provider.Objects { return open(t).Objects })
	providertest.TestLedgers(t, open)
	providertest.TestWorkload(t, open, providertest.WorkloadOptions{Seeds: 3})
}
