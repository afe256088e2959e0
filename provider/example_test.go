package provider_test

import (
	"context"
	"fmt"
	"log"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/memory"
)

// All that the engines decide comes down to conditional transactions on a Meta.
func Example() {
	ctx, meta := context.Background(), memory.New().Meta
	for _, node := range []string{"node-1", "node-2"} {
		results := meta.Commit(ctx, []provider.Txn{{
			If:   []provider.KV{{Key: "owner"}}, // no value, so the key must be absent
			Then: []provider.KV{{Key: "owner", Value: []byte(node)}},
		}})
		fmt.Println(node, outcome.Of(results[0]))
	}

	values, err := meta.Get(ctx, "owner")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("the owner is %s\n", values[0])
	// Output:
	// node-1 known_committed
	// node-2 known_not_committed
	// the owner is node-1
}
