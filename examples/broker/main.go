// Broker is a small HTTP broker on the host's own providers and meter provider. Any node
// serves fetches. The one that holds a topic's lease takes its publishes, the others redirect
// to it, and one of them takes over when it dies. This runs two nodes on providers in memory:
//
//	go run ./examples/broker
//	curl -L -d paid 127.0.0.1:8081/topics/orders
//	curl '127.0.0.1:8082/topics/orders?from=0'   # at the end of the topic, waits for more
//	curl 127.0.0.1:8081/metrics
//
// The answer to a publish states its outcome:
//
//	200       known_committed, with the offset. Never send it again.
//	4xx, 503  known_not_committed. Send it again if there is a Retry-After.
//	504       may_have_committed, with an attempt. POST /attempts/ATTEMPT to any node settles it.
//
// A client that gets no answer cannot tell. Example outbox shows how it could send again safely.
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	sdk "go.opentelemetry.io/otel/sdk/metric"
	"golang.org/x/sync/errgroup"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/stream"
)

func main() {
	addresses := flag.String("listen", "127.0.0.1:8081,127.0.0.1:8082", "each node's address, as clients reach it")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// On etcd or PostgreSQL and a bucket, each node can be a process of its own.
	providers := memory.New()
	nodes, ctx := errgroup.WithContext(ctx)
	for address := range strings.SplitSeq(*addresses, ",") {
		listener, err := net.Listen("tcp", address)
		if err != nil {
			log.Fatal(err)
		}
		log.Printf("serving http://%s/topics/orders", listener.Addr())
		nodes.Go(func() error { return serve(ctx, listener, providers, "orders") })
	}
	if err := nodes.Wait(); err != nil {
		log.Fatal(err)
	}
}

// serve runs one node until ctx ends.
func serve(ctx context.Context, listener net.Listener, providers provider.Set, topics ...string) (err error) {
	registry := prometheus.NewRegistry()
	reader, err := exporter.New(exporter.WithRegisterer(registry))
	if err != nil {
		return err
	}
	store, err := headwater.New(ctx, providers, headwater.Options{MeterProvider: sdk.NewMeterProvider(sdk.WithReader(reader))})
	if err != nil {
		return err
	}
	closing := context.WithoutCancel(ctx)
	defer func() { err = errors.Join(err, store.Close(closing)) }()

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("POST /attempts/{attempt}", func(w http.ResponseWriter, r *http.Request) { settle(store, w, r) })
	var campaigns sync.WaitGroup
	defer campaigns.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for _, name := range topics {
		s, err := store.OpenOrCreate(ctx, name, stream.Config{})
		if err != nil {
			return err
		}
		t := &topic{stream: s, leases: store.Namespace("broker"), self: "http://" + listener.Addr().String()}
		mux.HandleFunc("POST /topics/"+name, t.publish)
		mux.HandleFunc("GET /topics/"+name, t.fetch)
		campaigns.Go(func() { t.campaign(ctx) })
	}
	server := &http.Server{
		Handler: mux, ReadTimeout: time.Minute, WriteTimeout: 2 * time.Minute,
		BaseContext: func(net.Listener) context.Context { return ctx }, // so that stopping ends the long polls
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	return errors.Join(err, server.Shutdown(closing))
}
