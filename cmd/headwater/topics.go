package main

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/kafka"
	"github.com/headwater-log/headwater/adapter/kafka/partition"
	"github.com/headwater-log/headwater/adapter/pulsar/topic"
	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/live"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/stream"
)

const (
	// kafkaScheme says that a topic is Kafka's, as Pulsar's own scheme says of its topics.
	kafkaScheme = "kafka://"
	// pulsarPartitionMark comes between a partitioned topic's name and a partition's index.
	pulsarPartitionMark = "-partition-"
	// foreignBookmark is where the adapters list a stream's foreign entries, as ranges in JSON.
	foreignBookmark = "headwater-foreign-entries"
)

func openKafkaTopic(ctx context.Context, store *headwater.Store, name string) ([]*headwater.Stream, error) {
	return kafka.OpenTopic(ctx, store, name, partition.RecordsOptions{})
}

// decodeTopic returns a handle that reads the records of a topic's stream. It returns any other stream as it is.
func decodeTopic(s *headwater.Stream) *headwater.Stream {
	if _, ok := partition.ParseID(s.Name()); ok {
		return partition.Records(s, partition.RecordsOptions{})
	}
	if strings.HasPrefix(s.Name(), topic.StreamPrefix) {
		return topic.Messages(s)
	}
	return s
}

// flagsToDecode returns the flags of read that print the records of a topic's stream, or "" for any other stream.
func flagsToDecode(name string) string {
	if id, ok := partition.ParseID(name); ok {
		return fmt.Sprintf("--topic %s --partition %d", display(id.Topic), id.Index)
	}
	if rest, ok := strings.CutPrefix(name, topic.StreamPrefix); ok {
		if parsed, err := topic.ParseName(rest); err == nil && parsed.Stream() == name {
			return "--topic " + display(parsed.String())
		}
	}
	return ""
}

// topicPartition is one stream of a topic. index is nil for a Pulsar topic that is not partitioned.
type topicPartition struct {
	stream live.Ref
	index  *int
}

// findTopic returns the partitions, in order, of the one topic that a name means.
func findTopic(ctx context.Context, store live.Store, name string) ([]topicPartition, error) {
	if bare, ok := strings.CutPrefix(name, kafkaScheme); ok {
		found, err := findKafkaTopic(ctx, store, bare)
		if err == nil && len(found) == 0 {
			err = outcome.New(outcome.NotFound, "there is no Kafka topic %s", display(bare))
		}
		return found, err
	}
	pulsarName, err := topic.ParseName(name)
	if err != nil {
		return nil, err
	}
	ofPulsar, err := findPulsarTopic(ctx, store, pulsarName)
	if err != nil {
		return nil, err
	}
	ofKafka, err := findKafkaTopic(ctx, store, name)
	switch {
	case err != nil:
		return nil, err
	case len(ofKafka) > 0 && len(ofPulsar) > 0:
		return nil, outcome.New(outcome.Invalid, "%s is both a Kafka topic and a Pulsar topic: choose with --topic %s%s or --topic %v", name, kafkaScheme, name, pulsarName)
	case len(ofKafka) == 0 && len(ofPulsar) == 0:
		return nil, outcome.New(outcome.NotFound, "there is no Kafka or Pulsar topic %s; a stream, even one that is offered as a topic, is read without --topic", display(name))
	}
	return append(ofKafka, ofPulsar...), nil
}

func findKafkaTopic(ctx context.Context, store live.Store, name string) (found []topicPartition, _ error) {
	if strings.Contains(name, "/") {
		return nil, nil
	}
	// A holder that serves only Pulsar cannot be asked for Kafka's topics, and need not be.
	page, err := store.List(ctx, headwater.ListRequest{Prefix: partition.StreamPrefix + name + "/", Limit: 1})
	if err != nil || len(page.Streams) == 0 {
		return nil, err
	}
	refs, err := store.KafkaTopic(ctx, name)
	if outcome.ClassOf(err) == outcome.NotFound {
		return nil, nil
	}
	for i, ref := range refs {
		found = append(found, topicPartition{ref, &i})
	}
	return found, err
}

func findPulsarTopic(ctx context.Context, store live.Store, name topic.Name) (found []topicPartition, _ error) {
	status, err := store.Status(ctx, live.Named(name.Stream()))
	if outcome.ClassOf(err) != outcome.NotFound {
		return []topicPartition{{stream: live.Ref{Name: live.Text(status.Name), ID: status.ID, Decoded: true}}}, err
	}
	req := headwater.ListRequest{Prefix: name.Stream() + pulsarPartitionMark}
	for {
		page, err := store.List(ctx, req)
		if err != nil {
			return nil, err
		}
		for _, s := range page.Streams {
			digits := strings.TrimPrefix(s.Name, req.Prefix)
			if index, err := strconv.Atoi(digits); err == nil && index >= 0 && strconv.Itoa(index) == digits {
				found = append(found, topicPartition{live.Ref{Name: live.Text(s.Name), ID: s.ID, Decoded: true}, &index})
			}
		}
		if page.Next == "" {
			slices.SortFunc(found, func(a, b topicPartition) int { return *a.index - *b.index })
			return found, nil
		}
		req.After = page.Next
	}
}

// checkAppendable returns the library's refusal of a plain append to an adapter's stream.
// Only a handle can be asked, so it asks one in memory: the real stream must not be created for that.
func checkAppendable(ctx context.Context, name string) error {
	if !live.IsAdapters(name) {
		return nil
	}
	opts := existing()
	opts.MustExist = false
	scratch, err := headwater.New(ctx, memory.New(), opts)
	if err != nil {
		return err
	}
	defer func() { _ = scratch.Close(ctx) }() // it holds nothing
	s, err := scratch.OpenOrCreate(ctx, name, stream.Config{})
	if err != nil {
		return err
	}
	return s.Check(stream.Batch{Entries: []stream.Entry{{}}})
}

// foreignOnRecord returns a finding for each stream in which an adapter has listed foreign entries that are not yet trimmed.
// It leaves out what it cannot read, which the diagnosis tells of.
func foreignOnRecord(ctx context.Context, store *headwater.Store) (findings []diagnosis.Finding) {
	for place, err := range store.Inspect().Places(ctx, 0) {
		if err != nil || place.Name != foreignBookmark || flagsToDecode(place.Stream) == "" {
			continue
		}
		if ranges, err := listedForeign(ctx, store, place.Stream); err == nil && len(ranges) > 0 {
			evidence := fmt.Sprintf("offsets %v are not in the protocol's format, and are stepped over", ranges[0])
			if len(ranges) > 1 {
				evidence += ", as are " + count(len(ranges)-1, "more range", "more ranges")
			}
			findings = append(findings, diagnosis.Finding{Bottleneck: diagnosis.ForeignEntry, Stream: place.Stream, Weight: int64(len(ranges)), Evidence: evidence})
		}
	}
	return findings
}

func listedForeign(ctx context.Context, store *headwater.Store, name string) (ranges []stream.Range, _ error) {
	s, err := store.Open(ctx, name)
	if err != nil {
		return nil, err
	}
	status, err := s.Status(ctx)
	if err != nil {
		return nil, err
	}
	place, err := s.Bookmarks().Load(ctx, foreignBookmark)
	if err != nil {
		return nil, err
	}
	err = json.Unmarshal(place.State, &ranges)
	return slices.DeleteFunc(ranges, func(r stream.Range) bool { return r.End <= status.Compacted.Start }), err
}
