package diagnosis_test

import (
	"context"
	"fmt"
	"log"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/stream"
)

// A finding names what is in the way: here, the hold that keeps a stream from being trimmed.
func Example() {
	ctx := context.Background()
	store, err := headwater.New(ctx, memory.New(), headwater.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = store.Close(ctx) }()
	orders, err := store.Create(ctx, "orders", stream.Config{})
	if err != nil {
		log.Fatal(err)
	}
	if _, err := orders.Append(ctx, stream.Entry{Value: []byte("placed")}); err != nil {
		log.Fatal(err)
	}
	if err := orders.Hold(ctx, "audit", 0); err != nil {
		log.Fatal(err)
	}
	_, err = orders.Trim(ctx, 1)
	fmt.Println("trim:", outcome.ClassOf(err))

	report, err := store.Diagnose(ctx)
	if err != nil {
		log.Fatal(err)
	}
	for _, f := range report.Findings {
		if f.Bottleneck == diagnosis.TrimHeld {
			fmt.Printf("%s: %s holds %s\n%s\n", f.Severity, f.Hold, f.Stream, f.Advice)
		}
	}
	// Output:
	// trim: held
	// notice: audit holds orders
	// Space is kept for this hold. Move it on, or release it if its owner is gone.
}
