// Observe runs a store under load with the OpenTelemetry SDK, gives it one fault after
// another, and prints what a diagnosis makes of each. Meanwhile it serves the console at /console/,
// Prometheus metrics at /metrics, and the store's report at /headwater/, for `headwater doctor` and `headwater top`.
package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	sdk "go.opentelemetry.io/otel/sdk/metric"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/console"
	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/stream"
)

func main() {
	address := flag.String("listen", "127.0.0.1:9464", "where to serve")
	each := flag.Duration("each", 10*time.Second, "how long each fault lasts")
	step := flag.Bool("step", false, "keep each fault until Enter is pressed")
	flag.Parse()
	hold := func() { time.Sleep(max(*each, 2*time.Second)) }
	if *step {
		fmt.Println("press Enter for each next fault")
		keys := bufio.NewScanner(os.Stdin)
		hold = func() { keys.Scan() }
	}
	listener, err := net.Listen("tcp", *address)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("serving http://%[1]s/console/, http://%[1]s/metrics and http://%[1]s/headwater/\n", listener.Addr())
	mux := http.NewServeMux()
	go func() { log.Fatal((&http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}).Serve(listener)) }()
	if err := run(context.Background(), mux, max(*each, 2*time.Second), hold, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

// run calls hold during each fault.
func run(ctx context.Context, mux *http.ServeMux, each time.Duration, hold func(), out io.Writer) (err error) {
	registry := prometheus.NewRegistry()
	reader, err := exporter.New(exporter.WithRegisterer(registry))
	if err != nil {
		return err
	}
	faulty := faults.Wrap(memory.New())
	store, err := headwater.New(ctx, faulty.Set, headwater.Options{
		MeterProvider: sdk.NewMeterProvider(sdk.WithReader(reader)),
		// Shorter than the defaults, so that each fault shows, and is forgotten, within its turn.
		Metrics:     metrics.Options{Name: "example", Window: each * 3 / 4},
		Materialize: materialize.Options{Interval: each / 10},
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.Close(ctx)) }()
	mux.Handle("/metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.Handle("/headwater/", store.Handler())
	page := console.New(store, console.Options{ShowEntries: true})
	defer page.Close()
	mux.Handle("/console/", page)

	orders, err := store.Create(ctx, "orders", stream.Config{Retention: stream.Retention{Age: time.Minute}})
	if err != nil {
		return err
	}
	load, stop := context.WithCancel(ctx)
	var wg sync.WaitGroup
	defer wg.Wait()
	defer stop()
	wg.Go(func() {
		for ; load.Err() == nil; time.Sleep(10 * time.Millisecond) {
			_, _ = orders.Append(load, stream.Entry{Value: []byte("an order")}) // the metrics count every outcome
		}
	})

	for _, turn := range []struct {
		name  string
		op    provider.Op
		fault faults.Fault
	}{
		{"no fault", 0, faults.Fault{}},
		{"a slow disk", provider.LedgerAppend, faults.Fault{Delay: 150 * time.Millisecond}},
		{"slow metadata", provider.MetaCommit, faults.Fault{Delay: 150 * time.Millisecond}},
		{"lost replies", provider.MetaCommit, faults.Fault{Kind: faults.LoseReply}},
		{"a full disk", provider.LedgerAppend, faults.Fault{Kind: faults.Fail, Class: outcome.NoSpace}},
		{"no fault", 0, faults.Fault{}},
	} {
		faulty.Inject(func(c faults.Call) (fault faults.Fault) {
			if c.Op == turn.op {
				fault = turn.fault
			}
			return fault
		})
		hold()
		report, _ := store.Diagnose(ctx) // the report tells of its own error
		line := fmt.Sprintf("%s: %s", turn.name, report.Health)
		// A healthy store can still have notices, such as a GC pass that an earlier fault made fail.
		if report.Health != diagnosis.Healthy && len(report.Findings) > 0 {
			first := report.Findings[0]
			line += fmt.Sprintf(", %s at %s\n    %s\n    %s", first.Bottleneck, first.Operation, first.Evidence, first.Advice)
			line += fmt.Sprintf("\n    The limiting stage is %s.", report.Activity.Limiting)
		}
		if _, err := fmt.Fprintln(out, line); err != nil {
			return err
		}
	}
	return nil
}
