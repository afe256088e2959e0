package console

import (
	"context"
	"iter"
	"slices"
	"strings"

	"github.com/headwater-log/headwater/adapter/kafka/partition"
	"github.com/headwater-log/headwater/adapter/pulsar/topic"
	"github.com/headwater-log/headwater/consume"
	"github.com/headwater-log/headwater/inspect"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// maxDetailed is how many streams have their cursors' states loaded in one listing, which takes several reads for each.
// A place in a later stream is taken for a cursor, and all that is past its offset counts as lag.
const maxDetailed = 1000

// kind is who keeps a place in a stream.
type kind string

const (
	cursor       kind = "cursor"
	subscription kind = "subscription" // Pulsar's
	group        kind = "group"        // Kafka's
	hold         kind = "hold"
	bookmark     kind = "bookmark" // a host's own
)

// place is where someone is in one stream. For a Kafka group, Stream is a topic, and there is no offset.
type place struct {
	Kind   kind          `json:"kind"`
	Name   string        `json:"name"`
	Stream string        `json:"stream"`
	Offset stream.Offset `json:"offset"`
	Lag    int64         `json:"lag"`
	// HoldsTrim says that retention waits for it.
	HoldsTrim bool `json:"holds_trim"`
}

// places yields the places in one stream, or with 0, in all. It leaves out those that the adapters keep for themselves.
func (c *Console) places(ctx context.Context, id stream.ID) iter.Seq2[place, error] {
	return func(yield func(place, error) bool) {
		var listed string // the stream that cursors are of
		var cursors []consume.Status
		var detailed int
		for stored, err := range c.inspector.Places(ctx, id) {
			if err == nil && isCheckpoint(&stored) {
				continue
			}
			if detailed == maxDetailed && listed != stored.Stream {
				stored.HasState = false
			}
			if err == nil && stored.HasState && listed != stored.Stream {
				listed = stored.Stream
				detailed++
				cursors, err = c.cursorsOf(ctx, listed)
			}
			if err != nil {
				yield(place{}, err)
				return
			}
			if !yield(placeOf(&stored, cursors), nil) {
				return
			}
		}
	}
}

func isCheckpoint(p *inspect.Place) bool {
	listsForeign := p.Name == "headwater-foreign-entries"
	return ((p.Name == "kafka-checkpoint" || listsForeign) && strings.HasPrefix(p.Stream, partition.StreamPrefix)) ||
		((p.Name == "pulsar-checkpoint" || listsForeign) && strings.HasPrefix(p.Stream, topic.StreamPrefix))
}

// cursorsOf leaves out what is damaged, or has just been deleted.
func (c *Console) cursorsOf(ctx context.Context, name string) (cursors []consume.Status, err error) {
	s, err := c.store.Open(ctx, name)
	if err == nil {
		cursors, err = consume.List(ctx, s)
	}
	if class := outcome.ClassOf(err); class == outcome.Damaged || class == outcome.NotFound {
		return cursors, nil
	}
	return cursors, err
}

// placeOf needs the stream's cursors for a place that has state. That says which later offsets are
// acknowledged, and so do not count as lag. A bookmark whose state is anything else is no cursor.
func placeOf(stored *inspect.Place, cursors []consume.Status) place {
	p := place{
		Kind: cursor, Name: stored.Name, Stream: stored.Stream, Offset: stored.Offset,
		Lag: max(int64(stored.End-stored.Offset), 0), HoldsTrim: !stored.Loose,
	}
	if !stored.Bookmark {
		p.Kind = hold
	}
	if stored.HasState {
		i, found := slices.BinarySearchFunc(cursors, p.Name, func(s consume.Status, name string) int { return strings.Compare(s.Name, name) })
		if found {
			p.Offset, p.Lag = cursors[i].Watermark, cursors[i].Lag
		} else {
			p.Kind = bookmark
		}
	}
	if p.Kind == cursor && strings.HasPrefix(p.Stream, topic.StreamPrefix) {
		p.Kind = subscription
	}
	return p
}
