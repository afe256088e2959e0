// Package postgres implements [provider.Meta] on PostgreSQL 12 or later, in a schema that
// it makes. The host makes the pool, and closes it after the store and then the provider.
//
// Each call is one transaction and one round trip, and leaves nothing in its session, so the pool
// may lead through a pooler. It must reach the primary: if its URL has several hosts, add
// target_session_attrs=primary, connect_timeout=3 and pool_ping_timeout=2s.
//
// Where the server has synchronous standbys, no call returns what they do not have, so a
// failover to one loses nothing. After a failover to an asynchronous standby, acknowledged
// appends can be missing.
package postgres

import (
	"cmp"
	"context"
	"hash/crc32"
	"strings"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// Options configures [New]. The zero value works.
type Options struct {
	_ [0]func() // not comparable, so that it can gain a field of any type

	// Schema holds one store. The default is "headwater".
	Schema string
	// MustExist refuses a schema that is not there, instead of making it.
	MustExist bool
	// NoHints keeps the provider from using LISTEN and NOTIFY, so that followers poll. Set it in all
	// of a store's processes or in none: one that listens hears late of the commits of one that has it.
	// A pooler does not need it, because the provider listens only where that works.
	NoHints bool
}

// Meta is the provider. It is safe for concurrent use.
type Meta struct {
	pool   *pgxpool.Pool
	schema string // quoted
	// space keeps this schema's advisory locks, and its notifications, apart from others'.
	space int32

	// mayAwaitStandbys says that the role may call the function by which a read waits for standbys.
	mayAwaitStandbys bool
	standbyWait      standbyWait

	// notifier is nil without hints.
	notifier *notifier
	// cannotListen is set once it has been found that notifications do not arrive.
	cannotListen atomic.Bool

	// closed keeps abandoned calls from holding up the closing of the pool.
	closed atomic.Bool
}

// New makes the schema if need be, and returns the provider. ctx covers only that.
func New(ctx context.Context, pool *pgxpool.Pool, opts Options) (*Meta, error) {
	schema := cmp.Or(opts.Schema, "headwater")
	if pool == nil || len(schema) > 63 || strings.Contains(schema, "\x00") || schema == "$user" { // the server would take those for others
		return nil, outcome.New(outcome.Invalid, "PostgreSQL needs a pool, and a schema name of at most 63 bytes, none of them zero, that is not $user")
	}
	m := &Meta{pool: pool, schema: pgx.Identifier{schema}.Sanitize(), space: hash("headwater " + schema)}
	if err := m.prepare(ctx, schema, opts.MustExist); err != nil {
		m.Close()
		return nil, err
	}
	if !opts.NoHints {
		m.notifier = startNotifier(m.notify)
	}
	return m, nil
}

// Info implements [provider.Meta].
func (m *Meta) Info() provider.Info {
	info := provider.Info{Name: "postgres", Shared: true, Identify: m.identity, Check: m.check, Snapshot: m.snapshot}
	if m.notifier != nil {
		info.Hints = m.hints
	}
	return info
}

// Close announces the last changes. It leaves the pool open, and may be repeated.
func (m *Meta) Close() {
	m.closed.Store(true)
	if m.notifier != nil {
		m.notifier.close()
	}
}

func hash(text string) int32 { return int32(crc32.ChecksumIEEE([]byte(text)) >> 1) }
