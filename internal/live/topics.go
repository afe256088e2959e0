package live

import (
	"context"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// KafkaTopic implements [Store].
func (l Local) KafkaTopic(ctx context.Context, name string) ([]Ref, error) {
	if l.OpenTopic == nil {
		return nil, errNoTopics("OpenTopic")
	}
	partitions, err := l.OpenTopic(ctx, l.Store, name)
	refs := make([]Ref, len(partitions))
	for i, s := range partitions {
		refs[i] = Ref{Name: Text(s.Name()), ID: s.ID(), Decoded: true}
	}
	return refs, err
}

// KafkaTopic implements [Store].
func (c *Client) KafkaTopic(ctx context.Context, name string) ([]Ref, error) {
	return ask[[]Ref](ctx, c, "kafka-topic", Text(name))
}

func (l Local) decoded(s *headwater.Stream) (*headwater.Stream, error) {
	if l.Decode != nil {
		s = l.Decode(s)
	}
	if s == nil || !s.IsDecoded() {
		return nil, errNoTopics("Decode")
	}
	return s, nil
}

func errNoTopics(option string) error {
	return outcome.New(outcome.Unsupported, "to read this topic, the program that has the store open must set control.Options.%s", option)
}

// pastGaps returns the first offset within some bounds that has an entry, or may yet have one.
func pastGaps(ctx context.Context, s *headwater.Stream, sel Selection) (stream.Offset, error) {
	req := stream.ReadRequest{From: sel.From, View: sel.View, MaxEntries: 1}
	for req.From < sel.Until {
		res, err := s.Read(ctx, req)
		switch {
		case outcome.ClassOf(err) == outcome.EndOfStream:
			return req.From, nil
		case err != nil:
			return req.From, err
		case len(res.Entries) > 0:
			return max(req.From, res.Entries[0].Offset), nil
		case res.Next <= req.From:
			return req.From, nil
		}
		req.From = res.Next
	}
	return req.From, nil
}
