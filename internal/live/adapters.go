package live

import (
	"strings"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// The names of the adapters' streams begin with these. Importing the adapters for them would link both into every host.
const kafkaPrefix, pulsarPrefix = "kafka/", "pulsar/"

// IsAdapters reports whether a name is among those that the adapters use.
func IsAdapters(name string) bool {
	return strings.HasPrefix(name, kafkaPrefix) || strings.HasPrefix(name, pulsarPrefix)
}

// CheckIndexable returns why a stream of some name and settings cannot have a key index, or nil if it can.
func CheckIndexable(name string, config stream.Config) error {
	if IsAdapters(name) {
		return outcome.About(outcome.New(outcome.Unsupported,
			"a Kafka or Pulsar stream cannot index its keys, because they are inside its entries"), name)
	}
	config.IndexKeys = true
	return outcome.About(config.Check(), name)
}

// change is something that a command does to a stream, with how a protocol's clients do the same.
type change struct{ kafka, pulsar string }

var (
	appending     = change{"produce with a Kafka client", "produce with a Pulsar client"}
	trimming      = change{"use Kafka's DeleteRecords or retention settings", "use Pulsar's admin API or retention settings"}
	deleting      = change{"delete the topic or group with a Kafka client", "delete the topic with Pulsar's admin API"}
	movingCursors = change{"change a group's offsets with a Kafka client", "reset or delete the subscription with Pulsar's admin API"}
)

// spareAdapters refuses a change to an adapter's stream. A running adapter keeps that stream's state in memory, and reads every entry as its own format.
func (s *server) spareAdapters(name Text, c change) error {
	var protocol, remedy string
	switch {
	case s.holder.Tenure == Passing: // it runs no adapter, so the command may do what it could on its own
		return nil
	case strings.HasPrefix(string(name), kafkaPrefix):
		protocol, remedy = "Kafka", c.kafka
	case strings.HasPrefix(string(name), pulsarPrefix):
		protocol, remedy = "Pulsar", c.pulsar
	default:
		return nil
	}
	return outcome.About(outcome.New(outcome.Unsupported,
		"it belongs to the %s server, which a change from outside would corrupt while %v has the store open: %s", protocol, s.holder, remedy), string(name))
}
