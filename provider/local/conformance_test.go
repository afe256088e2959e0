package local_test

import (
	"testing"

	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/provider/local"
	"github.com/headwater-log/headwater/provider/providertest"
)

func TestConformance(t *testing.T) {
	open := func(t *testing.T) provider.Set {
		p, err := local.Open(t.Context(), t.TempDir(), local.Options{})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() {
			if err := p.Close(); err != nil {
				t.Error(err)
			}
		})
		return p.Set()
	}
	providertest.TestMeta(t, func(t *testing.T) provider.Meta { return open(t).Meta })
	providertest.TestObjects(t, func(t *testing.T) provider.Objects { return open(t).Objects })
	providertest.TestLedgers(t, open)
	providertest.TestWorkload(t, open, providertest.WorkloadOptions{Seeds: 3})
	t.Run("wrapped", func(t *testing.T) {
		providertest.TestLedgers(t, func(t *testing.T) provider.Set { return faults.Wrap(open(t)).Set })
	})
}
