// Bridge shares data between Go and Kafka, in both directions. A shop appends orders to a stream of its own.
// A warehouse, which knows only Kafka, consumes them as a topic and answers on another. The shop reads the answers as entries.
//
//	go run ./examples/bridge
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/kafka"
	"github.com/headwater-log/headwater/adapter/kafka/partition"
	"github.com/headwater-log/headwater/stream"
)

func main() {
	dir, err := os.MkdirTemp("", "headwater-bridge-")
	if err == nil {
		err = errors.Join(run(dir, "tea", "cups", "a kettle"), os.RemoveAll(dir))
	}
	if err != nil {
		log.Fatal(err)
	}
}

func run(dir string, items ...string) (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	store, err := headwater.Open(ctx, dir, headwater.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.Close(ctx)) }()

	// Go to Kafka: the prefix offers the stream shop/orders as the topic shop.orders.
	orders, err := store.OpenOrCreate(ctx, "shop/orders", stream.Config{})
	if err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	server, err := kafka.Serve(ctx, store, listener, kafka.Options{OfferPrefixes: []string{"shop/"}})
	if err != nil {
		return errors.Join(err, listener.Close())
	}
	defer func() { err = errors.Join(err, server.Close(ctx)) }()
	for i, item := range items {
		order := stream.Entry{Key: fmt.Append(nil, "order-", i+1), Value: []byte(item)}
		res, err := orders.Append(ctx, order)
		if err != nil {
			return err
		}
		fmt.Printf("Go appended     shop/orders %d  %s: %s\n", res.Range.Start, order.Key, order.Value)
	}

	if err := warehouse(ctx, listener.Addr().String(), len(items)); err != nil {
		return err
	}
	return readShipments(ctx, store)
}

// readShipments is Kafka to Go. It needs only the store, and no server.
func readShipments(ctx context.Context, store *headwater.Store) error {
	partitions, err := kafka.OpenTopic(ctx, store, "shipments", partition.RecordsOptions{})
	if err != nil {
		return err
	}
	for _, shipments := range partitions {
		// A service would call Follow, which waits for more, or give the partitions to consume.Start.
		for e, err := range shipments.Entries(ctx, stream.Oldest) {
			if err != nil {
				return err
			}
			fmt.Printf("Go read         shipments   %d  %s: %s\n", e.Offset, e.Key, e.Value)
		}
	}
	return nil
}
