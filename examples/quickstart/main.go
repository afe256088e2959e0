// Quickstart takes a stream through its whole life in a temporary directory: append,
// read, materialize, trim and collect, with the outcomes and metrics that it saw.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) (err error) {
	dir, err := os.MkdirTemp("", "headwater-quickstart-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()

	meters := sdk.NewManualReader()
	store, err := headwater.Open(ctx, dir, headwater.Options{
		MeterProvider: sdk.NewMeterProvider(sdk.WithReader(meters)),
		// These two run in the background by default. Here we call them, to show each step.
		Materialize: materialize.Options{Manual: true},
		GC:          gc.Options{Manual: true},
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.Close(ctx)) }()

	orders, err := store.OpenOrCreate(ctx, "orders", stream.Config{})
	if err != nil {
		return err
	}
	if err := appendAndRead(ctx, store, orders); err != nil {
		return err
	}
	if err := reclaim(ctx, store, orders); err != nil {
		return err
	}
	return printMetrics(ctx, meters)
}

func appendAndRead(ctx context.Context, store *headwater.Store, orders *headwater.Stream) error {
	for _, event := range []struct {
		value string
		at    stream.Offset
	}{{"placed", 0}, {"paid", 1}, {"paid twice", 1}, {"shipped", 2}} {
		res, err := orders.AppendBatch(ctx, stream.Batch{Entries: []stream.Entry{{Value: []byte(event.value)}}, ExpectedEnd: &event.at})
		if outcome.Of(err) == outcome.MayHaveCommitted {
			res, err = store.Settle(ctx, res.Attempt)
		}
		switch outcome.Of(err) {
		case outcome.KnownCommitted:
			fmt.Printf("append       %q: %v at %v\n", event.value, outcome.Of(err), res.Range)
		case outcome.KnownNotCommitted:
			fmt.Printf("append       %q: %v (%v)\n", event.value, outcome.Of(err), err)
		case outcome.MayHaveCommitted:
			return err
		}
	}
	for entry, err := range orders.Entries(ctx, 0) {
		if err != nil {
			return err
		}
		fmt.Printf("read         %d %q\n", entry.Offset, entry.Value)
	}
	return nil
}

func reclaim(ctx context.Context, store *headwater.Store, orders *headwater.Stream) error {
	rewritten, err := store.Materialize(ctx, materialize.PassOptions{NoGrace: true})
	if err != nil {
		return err
	}
	fmt.Printf("materialize  %d bytes into %d generation\n", rewritten.Bytes, rewritten.Generations)

	start, err := orders.Trim(ctx, 3)
	if err != nil {
		return err
	}
	_, err = orders.Read(ctx, stream.ReadRequest{From: 0})
	fmt.Printf("trim         to %d; a read from 0 is now %v\n", start, outcome.ClassOf(err))

	if err := store.Roll(ctx); err != nil {
		return err
	}
	collected, err := store.Collect(ctx, gc.PassOptions{NoGrace: true})
	fmt.Printf("collect      deleted %d of %d objects and ledgers\n", collected.Deleted, collected.Roots)
	return err
}

func printMetrics(ctx context.Context, meters *sdk.ManualReader) error {
	var data metricdata.ResourceMetrics
	if err := meters.Collect(ctx, &data); err != nil {
		return err
	}
	totals := map[string]int64{}
	for _, m := range data.ScopeMetrics[0].Metrics {
		if counter, ok := m.Data.(metricdata.Sum[int64]); ok {
			for _, point := range counter.DataPoints {
				name := m.Name
				if label, ok := point.Attributes.Value("headwater.outcome"); ok {
					name += "{" + label.AsString() + "}"
				}
				totals[name] += point.Value
			}
		}
	}
	for _, name := range []string{
		"headwater.append.requests{known_committed}", "headwater.append.requests{known_not_committed}",
		"headwater.append.payload", "headwater.read.payload", "headwater.materialize.payload",
	} {
		fmt.Printf("metric       %s = %d\n", name, totals[name])
	}
	return nil
}
