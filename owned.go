package headwater

import (
	"strconv"
	"strings"

	"github.com/headwater-log/headwater/outcome"
)

// checkNotOwned refuses a plain append to a stream that an adapter keeps in its own format. The adapter would step
// over the entry, and its clients would never see it. Importing the adapters for their names would link them into every host.
func (s *Stream) checkNotOwned() error {
	if !strings.HasPrefix(s.name, "kafka/") && !strings.HasPrefix(s.name, "pulsar/") {
		return nil
	}
	parts := strings.Split(s.name, "/")
	_, err := strconv.ParseUint(parts[len(parts)-1], 10, 31)
	numbered := err == nil
	var remedy string
	switch kind := parts[0] + "/" + parts[1]; {
	case kind == "kafka/topics" && len(parts) == 5 && len(parts[3]) == 32 && numbered:
		remedy = "it is a partition of Kafka topic " + parts[2] + ": produce with a Kafka client, or in Go with kafka.Server.Produce"
	case (kind == "kafka/groups" || kind == "kafka/transactions") && len(parts) == 3 && numbered:
		remedy = "it holds the state of a Kafka coordinator: change that with a Kafka client"
	case kind == "pulsar/topics" && len(parts) >= 5:
		remedy = "it is a Pulsar topic: produce with a Pulsar client, or in Go with package adapter/pulsar/topic"
	default:
		return nil
	}
	return s.about(outcome.New(outcome.Invalid, "%s", remedy))
}
