package metrics_test

import (
	"context"
	"fmt"
	"log"

	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/stream"
)

// A store measures into the host's meter provider, under the names in the catalogue.
func Example() {
	ctx, reader := context.Background(), sdk.NewManualReader() // or an exporter, such as Prometheus's
	store, err := headwater.New(ctx, memory.New(), headwater.Options{
		MeterProvider: sdk.NewMeterProvider(sdk.WithReader(reader)),
		Metrics:       metrics.Options{Name: "shop"},
	})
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

	var collected metricdata.ResourceMetrics
	if err := reader.Collect(ctx, &collected); err != nil {
		log.Fatal(err)
	}
	payload := metrics.Catalogue()[metrics.AppendPayload]
	for _, m := range collected.ScopeMetrics[0].Metrics {
		if sum, ok := m.Data.(metricdata.Sum[int64]); ok && m.Name == payload.Name {
			name, _ := sum.DataPoints[0].Attributes.Value("headwater.store")
			fmt.Println(name.AsString(), m.Name, sum.DataPoints[0].Value, m.Unit)
		}
	}
	// Output: shop headwater.append.payload 6 By
}
