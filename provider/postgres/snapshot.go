package postgres

import (
	"context"
	"errors"
	"time"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// snapshot reads every record with one statement, which sees one moment. The rows are passed on as they come.
func (m *Meta) snapshot(ctx context.Context, visit func(provider.KV) error) error {
	reading, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	// The whole may take any time, so the limit is on the wait for each row.
	silence := time.AfterFunc(callTimeout, func() {
		stop(outcome.New(outcome.Timeout, "PostgreSQL has sent nothing for %v", callTimeout))
	})
	defer silence.Stop()
	var key, value []byte
	all := statement{
		// A standby gives no rows, so another connection can be tried.
		sql:  `SELECT key, value FROM ` + m.schema + `.records WHERE NOT pg_is_in_recovery() ORDER BY key`,
		into: []any{&key, &value},
		eachRow: func() {
			if reading.Err() != nil {
				return
			}
			silence.Stop()
			if err := visit(provider.KV{Key: string(key), Value: value}); err != nil {
				stop(err)
			}
			silence.Reset(callTimeout)
		},
	}
	err := m.transactUnbounded(reading, "reading", all)
	for tries := m.pool.Stat().MaxConns(); tries > 0 && errors.Is(err, errStandby); tries-- {
		err = m.transactUnbounded(reading, "reading", all)
	}
	switch {
	case ctx.Err() != nil:
		return outcome.Restate(ctx.Err(), outcome.KnownNotCommitted)
	case reading.Err() != nil:
		return context.Cause(reading)
	case err != nil:
		return outcome.Restate(err, outcome.KnownNotCommitted)
	}
	return nil
}
