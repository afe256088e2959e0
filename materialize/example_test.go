package materialize_test

import (
	"context"
	"fmt"
	"log"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/stream"
)

// A materializer needs only the providers and a source to read, so it can run in a process of its own.
func Example() {
	ctx, set := context.Background(), memory.New()

	// Another process writes two entries of one key.
	store, err := headwater.New(ctx, set, headwater.Options{Roles: headwater.RoleWriter})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = store.Close(ctx) }()
	orders, err := store.Create(ctx, "orders", stream.Config{Compaction: stream.Compaction{Enabled: true}})
	if err != nil {
		log.Fatal(err)
	}
	key := []byte("17")
	if _, err := orders.Append(ctx, stream.Entry{Key: key, Value: []byte("placed")}, stream.Entry{Key: key, Value: []byte("paid")}); err != nil {
		log.Fatal(err)
	}

	source, err := read.New(ctx, set, read.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = source.Close(ctx) }()
	engine, err := materialize.New(ctx, set, materialize.Options{Source: source, Manual: true}) // otherwise it also runs in the background
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = engine.Close(ctx) }()
	if _, err := engine.Materialize(ctx, materialize.PassOptions{}); err != nil {
		log.Fatal(err)
	}

	for e, err := range orders.Scan(ctx, stream.ScanRequest{View: stream.Compacted}) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%d %s %s\n", e.Offset, e.Key, e.Value)
	}
	// Output: 1 17 paid
}
