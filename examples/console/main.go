// Console starts a store in a temporary directory, gives it the traffic of a small shop,
// and serves its web console. It ends after half an hour, or when it is interrupted.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/console"
	"github.com/headwater-log/headwater/metrics"
)

func main() {
	address := flag.String("listen", "127.0.0.1:8080", "where to serve")
	flag.Parse()
	if err := serve(*address); err != nil {
		log.Fatal(err)
	}
}

func serve(address string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, 30*time.Minute)
	defer cancel()
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return fmt.Errorf("%w; choose another address with -listen", err)
	}
	dir, err := os.MkdirTemp("", "console")
	if err != nil {
		return err
	}
	return errors.Join(run(ctx, dir, listener), os.RemoveAll(dir))
}

func run(ctx context.Context, dir string, listener net.Listener) (err error) {
	store, err := headwater.Open(ctx, dir, headwater.Options{Metrics: metrics.Options{Name: "shop"}})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.Close(context.WithoutCancel(ctx))) }()

	page := console.New(store, console.Options{ShowEntries: true})
	defer page.Close()
	web := &http.Server{Handler: page, ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = web.Serve(listener) }() // it ends with Close
	defer func() { err = errors.Join(err, web.Close()) }()

	fmt.Printf("the console is at http://%s/\n", listener.Addr())
	return trade(ctx, store)
}
