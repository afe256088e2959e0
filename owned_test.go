package headwater_test

import (
	"strings"
	"testing"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
	"github.com/headwater-log/headwater/wal"
)

func TestAPlainAppendToAnAdaptersStreamIsRefusedAndFencesNobody(t *testing.T) {
	for name, remedy := range map[string]string{
		"kafka/topics/orders/" + strings.Repeat("0a", 16) + "/3": "kafka.Server.Produce",
		"kafka/groups/7":                     "Kafka client",
		"kafka/transactions/0":               "Kafka client",
		"pulsar/topics/public/default/order": "Pulsar client",
	} {
		storetest.Run(t, func(w *storetest.World) {
			n, ctx := w.Open(), w.Context()
			s := n.Stream(name, stream.Config{})
			owner := check.Must(s.NewWriter(ctx, wal.WriterOptions{Adapter: true}))(w)
			batch := stream.Batch{Entries: []stream.Entry{{Value: []byte("v")}}}
			for _, err := range []error{
				check.ErrOf(s.AppendBatch(ctx, batch)), s.Check(batch), check.ErrOf(s.NewWriter(ctx, wal.WriterOptions{})),
				check.ErrOf(s.AppendAsGuest(ctx, batch.Entries...)), check.ErrOf(s.AsGuest(ctx, batch.Entries...)), s.Reclaim(ctx),
				check.ErrOf(n.Commit(ctx, headwater.Txn{Appends: []headwater.Append{{Stream: s.Stream, Batch: batch}}})),
			} {
				check.Equal(w, outcome.ClassOf(err), outcome.Invalid, name)
				check.Equal(w, outcome.Of(err), outcome.KnownNotCommitted)
				check.True(w, strings.Contains(err.Error(), remedy))
			}
			check.Equal(w, check.Must(owner.AppendBatch(ctx, batch))(w).Range, stream.Range{End: 1})
		})
	}
}

func TestAHostsOwnStreamMayBeNamedAfterKafka(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		for _, name := range []string{"kafka/", "kafka/mirror", "kafka/topics/orders", "kafka/groups/a", "pulsar/topics/x"} {
			s := n.Stream(name, stream.Config{})
			s.Add("a")
			check.Equal(w, s.MustStatus().End, 1)
		}
	})
}
