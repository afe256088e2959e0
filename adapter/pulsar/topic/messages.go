package topic

import (
	"context"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// Messages returns a handle on a topic's stream whose scans give its messages, as [Unpack] does. See [headwater.Stream.Decoded].
// It needs no owner, disturbs none, and writes nothing. It steps over foreign entries.
//
// The messages of a batch share its offset, so an offset cannot say how much of a batch has been read.
// So the handle is not for package consume.
func Messages(s *headwater.Stream) *headwater.Stream {
	if s.IsDecoded() {
		return s
	}
	return s.Decoded(decoder{foreignIn(s)})
}

type decoder struct{ foreign foreignEntries }

func (d decoder) Decode(ctx context.Context, e headwater.Encoded, records []stream.Entry) ([]stream.Entry, stream.Offset, error) {
	isForeign, err := d.foreign.has(ctx, &e.Entry)
	if err != nil {
		return records, e.From, err
	}
	if isForeign {
		s := d.foreign.s
		s.Store().Recorder().Note(diagnosis.Finding{Bottleneck: diagnosis.ForeignEntry, Stream: s.Name(), Operation: "read"},
			outcome.New(outcome.Invalid, "the entry at offset %d is not one of Pulsar's, and was stepped over", e.Offset))
		return records, e.End(), nil
	}
	messages, err := Unpack(e.Entry)
	return append(records, messages...), e.End(), err
}
