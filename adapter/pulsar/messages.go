package pulsar

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/headwater-log/headwater/adapter/pulsar/internal/wire"
	"github.com/headwater-log/headwater/adapter/pulsar/topic"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// messageID is an ID as the REST paths have it.
type messageID struct {
	Ledger    int64 `json:"ledgerId"`
	Entry     int64 `json:"entryId"`
	Partition int   `json:"partitionIndex"`
}

func messageIDOf(name topic.Name, id topic.ID) messageID {
	_, index := partitionOf(name)
	return messageID{id.Ledger, id.Entry, index}
}

// giveToOne gives an order that makes no sense for a partitioned topic as a whole.
func (r *request) giveToOne(v verb) (topic.Stats, error) {
	partitions, _, err := r.partitions(r.ctx, r.name)
	if err != nil {
		return topic.Stats{}, err
	}
	if partitions > 0 {
		return topic.Stats{}, outcome.New(outcome.Unsupported, "%v is partitioned: name one of its partitions", r.name)
	}
	return r.give(r.ctx, order{Verb: v, Topic: r.name})
}

func (r *request) terminate() (messageID, error) {
	if err := r.node.Raise(r.ctx, adminFormat); err != nil {
		return messageID{}, err
	}
	stats, err := r.giveToOne(terminate)
	return messageIDOf(r.name, stats.Last), err
}

// terminatePartitions returns the last ID of each, by its index.
func (r *request) terminatePartitions() (map[int]messageID, error) {
	partitions, err := r.mustBePartitioned()
	if err == nil {
		err = r.node.Raise(r.ctx, adminFormat)
	}
	if err != nil {
		return nil, err
	}
	last := map[int]messageID{}
	err = r.each(partitions, order{Verb: terminate}, func(name topic.Name, stats topic.Stats) {
		id := messageIDOf(name, stats.Last)
		last[id.Partition] = id
	})
	return last, err
}

// message is an entry as an answer: its payload is the body, and its metadata is in headers.
type message struct {
	header  http.Header
	payload []byte
}

func (m *message) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	for name, values := range m.header {
		w.Header()[name] = values
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	_, _ = w.Write(m.payload) // it fails only if the client has gone
}

// getMessage reads the entry here, since it may be too large for a call between servers.
func (r *request) getMessage() (*message, error) {
	if foreign := r.opts.CheckHost(r.Request); foreign != nil {
		return nil, &report{Status: http.StatusForbidden, Reason: foreign.Error()}
	}
	ledger, ledgerErr := strconv.ParseInt(r.PathValue("ledger"), 10, 64)
	entry, entryErr := strconv.ParseInt(r.PathValue("entry"), 10, 64)
	if ledgerErr != nil || entryErr != nil {
		return nil, outcome.New(outcome.Invalid, "a message's ledger and entry are numbers")
	}
	// The stream is opened first, so that it cannot be that of a later topic than the ledger's.
	s, openErr := r.store.Open(r.ctx, r.name.Stream())
	stats, err := r.giveToOne(getStats)
	if err != nil {
		return nil, err
	}
	if openErr != nil {
		return nil, openErr
	}
	missing := outcome.New(outcome.NotFound, "%v has no message %d:%d", r.name, ledger, entry)
	if ledger != stats.Last.Ledger || entry < 0 || entry > stats.Last.Entry {
		return nil, missing
	}
	req := stream.ReadRequest{From: stream.Offset(entry), Until: stream.Offset(entry + 1)}
	res, err := s.Read(r.ctx, req)
	if outcome.ClassOf(err) == outcome.Trimmed { // compaction may have kept it
		req.View = stream.Compacted
		res, err = s.Read(r.ctx, req)
	}
	if outcome.ClassOf(err) == outcome.Trimmed || (err == nil && len(res.Entries) == 0) {
		return nil, missing
	}
	if err != nil {
		return nil, err
	}
	found, err := messageOf(topic.ID{Ledger: ledger, Entry: entry}, res.Entries[0].Value)
	if err == nil && res.Entries[0].Key == nil {
		return found, nil
	}
	// A foreign entry has no messages, and is no error.
	for _, scanErr := range topic.Messages(s).Scan(r.ctx, stream.ScanRequest{From: req.From, Until: req.Until}) {
		return nil, cmp.Or(err, scanErr, error(missing))
	}
	return nil, missing
}

func messageOf(id topic.ID, data []byte) (*message, error) {
	var m wire.Metadata
	var details wire.Details
	metadata, payload, ok := wire.Open(data)
	if !ok || wire.Decode(metadata, &m) != nil || wire.Decode(metadata, &details) != nil {
		return nil, outcome.New(outcome.Damaged, "entry %d is not one of Pulsar's", id.Entry)
	}
	header := http.Header{}
	set := func(name, value string) { header["X-Pulsar-"+name] = []string{value} } // in Pulsar's own spelling
	date := func(millis int64) string { return time.UnixMilli(millis).UTC().Format(time.RFC3339Nano) }
	properties, _ := json.Marshal(mapOf(details.Properties)) // strings always encode
	set("Message-ID", fmt.Sprintf("%d:%d", id.Ledger, id.Entry))
	set("PROPERTY", string(properties))
	set("producer-name", m.Producer)
	set("sequence-id", fmt.Sprint(m.Sequence))
	set("publish-time", date(m.PublishTime))
	if details.EventTime != 0 {
		set("event-time", date(details.EventTime))
	}
	if m.DeliverAt != 0 {
		set("deliver-at-time", date(m.DeliverAt))
	}
	if m.Key != nil {
		set("partition-key", *m.Key)
		set("partition-key-b64-encoded", strconv.FormatBool(m.KeyInBase64))
	}
	if len(m.EncryptionKeys) > 0 || m.Chunks > 1 { // neither can be opened here
		return &message{header, payload}, nil
	}
	if m.Count != nil {
		set("num-batch-message", fmt.Sprint(*m.Count))
	}
	payload, err := topic.Payload(data)
	return &message{header, payload}, err
}
