package kafka_test

import (
	"context"
	"fmt"
	"log"
	"net"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/kafka"
	"github.com/headwater-log/headwater/provider/memory"
)

// An unmodified Kafka client produces to a store, and consumes from it.
func Example() {
	ctx := context.Background()
	store, err := headwater.New(ctx, memory.New(), headwater.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = store.Close(ctx) }()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	server, err := kafka.Serve(ctx, store, listener, kafka.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = server.Close(ctx) }()

	client, err := kgo.NewClient(kgo.SeedBrokers(listener.Addr().String()), kgo.AllowAutoTopicCreation())
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	if err := client.ProduceSync(ctx, &kgo.Record{Topic: "orders", Value: []byte("placed")}).FirstErr(); err != nil {
		log.Fatal(err)
	}
	client.AddConsumeTopics("orders")
	for _, r := range client.PollFetches(ctx).Records() {
		fmt.Println(r.Topic, r.Offset, string(r.Value))
	}
	// Output: orders 0 placed
}
