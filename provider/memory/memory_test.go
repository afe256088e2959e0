package memory_test

import (
	"testing"

	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/provider/providertest"
)

func TestConformance(t *testing.T) {
	for name, open := range map[string]func(*testing.T) provider.Set{
		"bare":    func(*testing.T) provider.Set { return memory.New() },
		"wrapped": func(*testing.T) provider.Set { return faults.Wrap(memory.New()).Set },
	} {
		t.Run(name, func(t *testing.T) {
			providertest.TestMeta(t, func(t *testing.T) provider.Meta { return open(t).Meta })
			providertest.TestObjects(t, func(t *testing.T) provider.Objects { return open(t).Objects })
			providertest.TestLedgers(t, open)
		})
	}
}
