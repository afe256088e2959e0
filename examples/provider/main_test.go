package main

import (
	"path/filepath"
	"testing"

	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/provider/providertest"
)

func open(t *testing.T) provider.Meta {
	meta, err := openFileMeta(filepath.Join(t.TempDir(), "meta"))
	if err != nil {
		t.Fatal(err)
	}
	return meta
}

func TestConformance(t *testing.T) {
	providertest.TestMeta(t, open)
	providertest.TestWorkload(t, func(t *testing.T) provider.Set { return provider.Set{Meta: open(t), Objects: memory.New().Objects} }, providertest.WorkloadOptions{})
}

func Example() {
	main()
	// Output:
	// [0, 1) before a restart
	// [1, 2) after it
}
