package kafka

import (
	"context"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/kafka/partition"
	"github.com/headwater-log/headwater/outcome"
)

// OpenTopic returns a handle on each of a topic's partitions, in order, that reads its records as entries: see [partition.Records].
// It needs no server, and works from any process of a shared store. Call it again to find partitions that have been added.
//
// A topic that does not exist is class NotFound. So is one that only offers streams, which are read as they are.
func OpenTopic(ctx context.Context, store *headwater.Store, name string, opts partition.RecordsOptions) ([]*headwater.Stream, error) {
	if no := checkTopicName(name); no != nil {
		return nil, outcome.New(outcome.Invalid, "%s", no.text)
	}
	record, err := store.Namespace(topicsNamespace).Get(ctx, name)
	if err != nil {
		return nil, err
	}
	t, err := decodeTopic(record)
	if err != nil {
		return nil, err
	}
	if t == nil || t.Ready == 0 {
		return nil, outcome.New(outcome.NotFound, "there is no Kafka topic %s", name)
	}
	partitions := make([]*headwater.Stream, len(t.streams))
	for i, name := range t.streams {
		s, err := store.Open(ctx, name)
		if err != nil {
			return nil, err
		}
		partitions[i] = partition.Records(s, opts)
	}
	return partitions, nil
}
