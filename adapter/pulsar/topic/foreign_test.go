package topic_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/snappy"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/internal/foreign"
	"github.com/headwater-log/headwater/adapter/pulsar/internal/wire"
	"github.com/headwater-log/headwater/adapter/pulsar/topic"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/stream"
	"github.com/headwater-log/headwater/wrap"
)

// intruders take five offsets. The second would decode, but for its key.
func intruders() []stream.Entry {
	return []stream.Entry{{Value: []byte("plain")}, {Key: []byte("k"), Value: entry(0, "a=foreign")}, {Span: 3}}
}

func (o *owner) scan(s *headwater.Stream, req stream.ScanRequest) (all []string, _ error) {
	for m, err := range topic.Messages(s).Scan(o.ctx, req) {
		if err != nil {
			return all, err
		}
		all = append(all, fmt.Sprintf("%d:%s=%s", m.Offset, m.Key, m.Value))
	}
	return all, nil
}

func (o *owner) reportsForeign(r stream.Range) {
	o.Helper()
	findings := o.Findings()
	check.Equal(o, len(findings), 1)
	check.Equal(o, findings[0].Bottleneck, diagnosis.ForeignEntry)
	check.True(o, strings.Contains(findings[0].Evidence, r.String()), findings[0].Evidence)
}

func (o *owner) backlogOnceStored(subscription string) int64 {
	time.Sleep(time.Second) // in the bubble, this lets the acks be stored
	return o.Stats().Subscriptions[subscription].Backlog
}

func asReader(opts *topic.ConsumerOptions) { opts.Subscription, opts.Durable = "reader", false }

func TestATopicStepsOverForeignEntriesAndReportsThem(t *testing.T) {
	bubble(t, func(o *owner) {
		first := o.add("a=1")
		o = o.load(intruders())
		check.Equal(o, o.add("b=2", "c=3").Entry, 6)
		for range 2 { // the second owner replays none of them
			o.reportsForeign(stream.Range{Start: 1, End: 6})
			c := o.subscribe(topic.Exclusive, asReader)
			o.gets(c, "a=1", "b=2", "c=3")
			check.OK(o, c.Seek(o.ctx, topic.Position{ID: topic.ID{Ledger: first.Ledger, Entry: 4}}, nil))
			o.gets(o.subscribe(topic.Exclusive, asReader), "b=2", "c=3")
			check.Equal(o, check.Must(o.scan(o.s, stream.ScanRequest{}))(o), []string{"0:a=1", "6:b=2", "6:c=3"})
			check.Equal(o, check.Must(o.scan(o.s, stream.ScanRequest{Reverse: true}))(o), []string{"6:c=3", "6:b=2", "0:a=1"})
			o = o.load(nil)
		}
		c := o.subscribe(topic.Shared)
		for _, m := range o.gets(c, "a=1", "b=2", "c=3") {
			check.OK(o, c.Ack(o.ctx, false, topic.Ack{ID: m.ID}))
		}
		check.Equal(o, o.backlogOnceStored("s"), 0)
		check.Class(o, o.CreateSubscription(o.ctx, foreign.Bookmark, topic.Earliest()), outcome.Invalid)

		o.compactNow()
		o.gets(o.subscribe(topic.Exclusive, asReader, func(opts *topic.ConsumerOptions) { opts.Compacted = true }), "a=1", "b=2", "c=3")
	})
}

func TestForeignEntriesAtTheEndAreNeitherLastNorBacklog(t *testing.T) {
	bubble(t, func(o *owner) {
		o.add("a=1", "b=2")
		check.OK(o, o.CreateSubscription(o.ctx, "idle", topic.Latest()))
		o = o.load(intruders())
		for range 2 {
			check.Equal(o, o.backlogOnceStored("idle"), 0)
			check.Equal(o, o.Stats().Last.Entry, 0)
			last := check.Must(o.subscribe(topic.Exclusive, asReader).Last(o.ctx))(o)
			check.Equal(o, []int64{last.Entry, int64(last.BatchIndex)}, []int64{0, 1})
			o = o.load(nil)
		}
		o.add("c=3")
		check.Equal(o, o.Stats().Last.Entry, 6)

		check.OK(o, o.DeleteSubscription(o.ctx, "idle", false))
		check.Must(o.s.Trim(o.ctx, 6))(o)
		check.Equal(o, len(o.load(nil).Findings()), 0)
	})
}

func TestAForeignEntrysHeadersAreNotAProducers(t *testing.T) {
	bubble(t, func(o *owner) {
		check.Must(o.send(o.ctx, "p", entry(0, "a=1")))(o)
		claim := []stream.Header{{Name: "from", Value: []byte("p")}, {Name: "range", Value: []byte{0, 9}}}
		o = o.load([]stream.Entry{{Value: []byte("plain"), Headers: claim}})
		check.Equal(o, check.Must(o.send(o.ctx, "p", entry(0, "a=1")))(o).Entry, -1)
		_, sequence, err := check.Must(o.Producer(topic.ProducerOptions{Name: "p"}))(o).Ready(o.ctx)
		check.OK(o, err)
		check.Equal(o, sequence, 0)
	})
}

func TestForeignEntriesThatASnapshotHasPassedUnlistedAreFound(t *testing.T) {
	bubble(t, func(o *owner) {
		o.add("a=1")
		o = o.load(intruders())
		o.add("b=2")
		check.OK(o, o.Close(o.ctx))
		// The first release kept no list.
		list := check.Must(o.s.Bookmarks().Take(o.ctx, foreign.Bookmark, coord.TakeOptions{}))(o)
		check.OK(o, list.Delete(o.ctx))
		check.Equal(o, check.Must(o.scan(o.s, stream.ScanRequest{}))(o), []string{"0:a=1", "6:b=2"})
		o = o.successor(0)
		o.gets(o.subscribe(topic.Exclusive), "a=1", "b=2")
		o.reportsForeign(stream.Range{Start: 1, End: 6})
	})
}

func TestEntriesThatAProcessCannotDecodeAreNotTakenForForeign(t *testing.T) {
	for what, hidesHeaders := range map[string]bool{"values": false, "values and headers": true} {
		t.Run(what, func(t *testing.T) {
			bubble(t, func(o *owner) {
				o.add("a=1")
				o.add("b=2")
				check.OK(o, o.Close(o.ctx))
				// This is how entries look to a process that lacks the wrapper which decrypts them.
				lacking := wrap.Wrapper{Read: func(ctx context.Context, s wrap.Stream, req stream.ReadRequest, next read.Resolver) (stream.ReadResult, error) {
					res, err := next.Read(ctx, s.ID, req)
					for i := range res.Entries {
						res.Entries[i].Value = []byte("ciphertext")
						if hidesHeaders {
							res.Entries[i].Headers = nil
						}
					}
					return res, err
				}}
				store := check.Must(headwater.New(o.ctx, o.set, headwater.Options{Wrappers: []wrap.Wrapper{lacking}}))(o)
				defer func() { check.OK(o, store.Close(o.ctx)) }()
				s := check.Must(store.Open(o.ctx, name.Stream()))(o)
				for from := range stream.Offset(2) {
					check.Class(o, check.ErrOf(o.scan(s, stream.ScanRequest{From: from})), outcome.Damaged)
				}
				o.Topic = check.Must(topic.Open(o.ctx, store, name, topic.Options{}))(o)
				defer func() { check.OK(o, o.Close(o.ctx)) }()
				check.Class(o, check.ErrOf(o.subscribe(topic.Exclusive).Receive(o.ctx)), outcome.Damaged)
				check.Equal(o, o.backlogOnceStored("s"), 2)
				check.Equal(o, len(o.Findings()), 0)
			})
		})
	}
}

func TestMessagesOpensACompressedBatch(t *testing.T) {
	bubble(t, func(o *owner) {
		const snappyCodec = 4
		single := func(key, value string, details wire.SingleDetails) []byte {
			return append(wire.AppendSized(nil, wire.Append(wire.Append(nil, &wire.Single{Key: &key, Size: int32(len(value))}), &details)), value...)
		}
		plain := append(single("a", "1", wire.SingleDetails{Properties: []wire.KeyValue{{Key: "p", Value: "q"}}}), single("b", "", wire.SingleDetails{NullValue: true})...)
		m := wire.Metadata{Count: new(int32(2)), Compression: snappyCodec, PlainSize: uint32(len(plain)), PublishTime: 9000}
		check.Must(o.send(o.ctx, "", wire.Entry(wire.Append(nil, &m), snappy.Encode(nil, plain))))(o)
		var got []string
		for m, err := range topic.Messages(o.s).Entries(o.ctx, stream.Oldest) {
			check.OK(o, err)
			got = append(got, fmt.Sprintf("%d %d %s=%s %t %s", m.Offset, m.Time.Unix(), m.Key, m.Value, m.Value == nil, m.Headers))
		}
		check.Equal(o, got, []string{"0 9 a=1 false [{p q} {headwater.batch-index 0}]", "0 9 b= true [{headwater.batch-index 1}]"})
	})
}
