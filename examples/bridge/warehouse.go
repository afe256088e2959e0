package main

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"
)

// warehouse answers so many orders. It is an ordinary Kafka application, which could be in any process and any language.
func warehouse(ctx context.Context, address string, orders int) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(address), kgo.ConsumerGroup("warehouse"), kgo.ConsumeTopics("shop.orders"), kgo.AllowAutoTopicCreation())
	if err != nil {
		return err
	}
	defer client.Close()
	for orders > 0 {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return err
		}
		for order := range fetches.RecordsAll() {
			fmt.Printf("Kafka consumed  %s %d  %s: %s\n", order.Topic, order.Offset, order.Key, order.Value)
			answer := &kgo.Record{Topic: "shipments", Key: order.Key, Value: fmt.Appendf(nil, "shipped %s", order.Value)}
			if err := client.ProduceSync(ctx, answer).FirstErr(); err != nil {
				return err
			}
			orders--
		}
	}
	return client.CommitUncommittedOffsets(ctx)
}
