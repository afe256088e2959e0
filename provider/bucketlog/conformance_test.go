package bucketlog_test

import (
	"testing"

	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/bucketlog"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/provider/providertest"
)

func newSet(t *testing.T) provider.Set {
	return open(t, memory.New().Objects, bucketlog.Options{}).Set()
}

func TestMeta(t *testing.T) {
	providertest.TestMeta(t, func(t *testing.T) provider.Meta { return newSet(t).Meta })
}

func TestLedgers(t *testing.T) { providertest.TestLedgers(t, newSet) }

func TestWorkload(t *testing.T) { providertest.TestWorkload(t, newSet, providertest.WorkloadOptions{}) }
