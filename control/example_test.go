package control_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/control"
)

func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "orders-")
	if err != nil {
		log.Fatal(err)
	}
	store, err := headwater.Open(ctx, dir, headwater.Options{})
	if err != nil {
		log.Fatal(err)
	}

	// From here until Close, "headwater streams --store DIR" and the other commands work.
	if err := control.Serve(store, control.Options{}); err != nil {
		log.Print(err)
	}

	fmt.Println(store.Close(ctx), os.RemoveAll(dir))
	// Output: <nil> <nil>
}
