package scrub_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/scrub"
)

// A store scrubs by itself. This one does so each day, at up to 16 MiB/s, and a diagnosis would show what it has found.
func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "headwater")
	if err != nil {
		log.Fatal(err)
	}
	store, err := headwater.Open(ctx, dir, headwater.Options{Scrub: scrub.Options{Interval: 24 * time.Hour, Rate: 16 << 20}})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = errors.Join(store.Close(ctx), os.RemoveAll(dir)) }()

	report, err := store.Diagnose(ctx)
	if err != nil {
		log.Fatal(err)
	}
	for _, limit := range report.Limits {
		if strings.HasPrefix(limit.Name, "Scrub.") {
			fmt.Println(limit.Name, limit.Value, limit.Unit)
		}
	}
	// Output:
	// Scrub.Interval 86400000000000 ns
	// Scrub.Rate 16777216 bytes
}
