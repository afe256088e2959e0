package console

import (
	"context"

	"github.com/headwater-log/headwater/adapter/kafka/partition"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// transaction is why a read-committed consumer is not given a record.
type transaction string

const (
	aborted   transaction = "aborted"
	stillOpen transaction = "open"
)

// isTransactional reports whether a well-formed record batch has a transaction's records, which a marker does not.
func isTransactional(batch []byte) bool {
	const lowAttributes, transactional, control = 22, 0x10, 0x20
	return batch[lowAttributes]&(transactional|control) == transactional
}

// markUncommitted sets the transaction of each row that is of a Kafka batch which has not committed.
// Below the compacted view's coverage it marks nothing, because there an aborted batch looks like a replaced one.
func (p *pager) markUncommitted(ctx context.Context, rows []row, coverage stream.Offset) error {
	records := partition.Records(p.stream, partition.RecordsOptions{})
	var batch stream.Range
	var state transaction
	for i := range rows {
		r := &rows[i]
		if r.batch == (stream.Range{}) || r.batch.Start < coverage {
			continue
		}
		if r.batch != batch {
			batch, state = r.batch, ""
			res, err := records.Read(ctx, stream.ReadRequest{From: r.At.offset, Until: batch.End, MaxEntries: 1})
			switch class := outcome.ClassOf(err); {
			case class == outcome.EndOfStream:
				state = stillOpen
			case err != nil && class != outcome.Trimmed:
				return err
			case err == nil && len(res.Entries) == 0 && res.Coverage <= batch.Start:
				state = aborted
			}
		}
		r.Transaction = state
	}
	return nil
}
