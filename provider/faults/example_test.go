package faults_test

import (
	"context"
	"fmt"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/provider/memory"
)

// A write whose reply is lost has landed, though its caller cannot know.
func Example() {
	ctx := context.Background()
	faulty := faults.Wrap(memory.New()) // a store takes faulty.Set
	faulty.Inject(func(c faults.Call) faults.Fault {
		if c.Op == provider.ObjectPut {
			return faults.Fault{Kind: faults.LoseReply}
		}
		return faults.Fault{}
	})

	err := faulty.Objects.Put(ctx, "order", provider.Body([]byte("placed")))
	fmt.Println(outcome.Of(err))
	object, err := faulty.Objects.Stat(ctx, "order")
	fmt.Println(object.Size, err)
	// Output:
	// may_have_committed
	// 6 <nil>
}
