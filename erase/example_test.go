package erase_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/erase"
	"github.com/headwater-log/headwater/stream"
)

// Two streams share a ledger, so GC alone would keep the deleted one's bytes for as long as the other needs that file.
func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "headwater")
	if err != nil {
		log.Fatal(err)
	}
	store, err := headwater.Open(ctx, dir, headwater.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = errors.Join(store.Close(ctx), os.RemoveAll(dir)) }()

	customers := map[string]*headwater.Stream{}
	for _, name := range []string{"ada", "grace"} {
		customers[name], err = store.Create(ctx, name, stream.Config{})
		if err != nil {
			log.Fatal(err)
		}
		if _, err := customers[name].Append(ctx, stream.Entry{Value: []byte(name + "'s address")}); err != nil {
			log.Fatal(err)
		}
	}
	if err := customers["ada"].Delete(ctx); err != nil {
		log.Fatal(err)
	}

	report, err := store.Erase(ctx, erase.PassOptions{})
	for _, obstacle := range report.Obstacles { // there are none if err is nil
		fmt.Println("in the way:", obstacle.Detail)
	}
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("complete:", report.Complete)
	for entry, err := range customers["grace"].Entries(ctx, 0) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println("kept:", string(entry.Value))
	}
	// Output:
	// complete: true
	// kept: grace's address
}
