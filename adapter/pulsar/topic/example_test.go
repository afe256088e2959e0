package topic_test

import (
	"context"
	"fmt"
	"log"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/pulsar/topic"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/stream"
)

// An entry goes from a producer to a consumer as it was sent.
func Example() {
	ctx := context.Background()
	store, err := headwater.New(ctx, memory.New(), headwater.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = store.Close(ctx) }()
	const name topic.Name = "public/default/orders"
	if _, err := store.Create(ctx, name.Stream(), stream.Config{}); err != nil {
		log.Fatal(err)
	}
	orders, err := topic.Open(ctx, store, name, topic.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = orders.Close(ctx) }()

	// A broker takes these bytes from a Send frame: the metadata's size, the metadata, and the payload.
	const header = "\x00\x00\x00\x08" + "\x0a\x02p1\x10\x00\x18\x00"
	producer, err := orders.Producer(topic.ProducerOptions{Name: "p1"})
	if err != nil {
		log.Fatal(err)
	}
	pending, err := producer.Send(ctx, []byte(header+"placed"))
	if err != nil {
		log.Fatal(err)
	}
	if _, err := pending.Wait(ctx); err != nil {
		log.Fatal(err)
	}

	consumer, err := orders.Subscribe(ctx, topic.ConsumerOptions{Subscription: "billing", Type: topic.Shared, Durable: true, Start: topic.Earliest()})
	if err != nil {
		log.Fatal(err)
	}
	consumer.Flow(100)
	delivery, err := consumer.Receive(ctx)
	if err != nil {
		log.Fatal(err)
	}
	for _, m := range delivery.Messages {
		fmt.Println(m.Entry, string(m.Data[len(header):]))
		if err := consumer.Ack(ctx, false, topic.Ack{ID: m.ID}); err != nil {
			log.Fatal(err)
		}
	}
	// Output: 0 placed
}
