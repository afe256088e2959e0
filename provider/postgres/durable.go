package postgres

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/headwater-log/headwater/outcome"
)

// A primary normally shows a commit only after its synchronous standbys have it. But it shows one
// early if the wait is cancelled, if the backend is terminated, or if the server restarts. A
// failover can then take that commit back, after a reader has acted on it.
//
// So where there are such standbys, every transaction writes to the WAL, a read too. Its commit then
// waits until they have the WAL up to that point, which holds all that it could see. A former primary
// has lost its standbys, so the same wait keeps it from answering with stale records.

const (
	// awaitsStandbys is whether a commit of this session waits for standbys. The closing statement raises off to on.
	awaitsStandbys = `(current_setting('synchronous_standby_names') <> '' AND current_setting('synchronous_commit') <> 'local')`

	// opening begins each transaction. It is a statement of its own, so that the next one takes its snapshot
	// after the server has said that it is a primary. The setting lets the commit's warning through.
	opening = `SELECT pg_is_in_recovery(), set_config('client_min_messages', 'warning', true)`

	// closing ends each transaction, with barrier as its last column. It reads the settings after
	// the other statements have run, because a reload can name a standby while they wait for a lock.
	closing = `SELECT ` + awaitsStandbys + `,
		CASE WHEN current_setting('synchronous_commit') = 'off' THEN set_config('synchronous_commit', 'on', true) END, `

	// barrier is the write. Taking a transaction ID is not enough, because a commit that wrote no WAL does not wait.
	barrier = `CASE WHEN ` + awaitsStandbys + ` AND NOT pg_is_in_recovery() THEN pg_logical_emit_message(true, 'headwater', '') END`
)

var errStandby = errors.New("the server is a standby, whose reads may be stale; with several hosts in the URL, add target_session_attrs=primary")

func errNoBarrier() error {
	return outcome.New(outcome.Unsupported, "PostgreSQL has synchronous standbys, and reads can wait for them only if the role may execute pg_logical_emit_message")
}

// transact runs statements as one transaction. It returns nil only if they ran on a primary, and
// all that they read and wrote is as durable as that server makes anything.
func (m *Meta) transact(ctx context.Context, doing string, statements ...statement) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return m.transactUnbounded(ctx, doing, statements...)
}

// transactUnbounded is transact for a caller that ends ctx itself if the server falls silent.
func (m *Meta) transactUnbounded(ctx context.Context, doing string, statements ...statement) error {
	var x exchange
	var standby, replicated, waited bool
	first := statement{sql: opening, into: []any{&standby, nil}, eachRow: func() { x.spoiled = standby }}
	last := statement{sql: closing + barrier, into: []any{&replicated, nil, nil}}
	if !m.mayAwaitStandbys {
		last.sql = closing + "NULL"
	}
	x.statements = slices.Concat([]statement{first}, statements, []statement{last})
	x.onCommit = func() {
		waited = replicated && !standby
		if waited {
			m.standbyWait.begin()
		}
	}
	err := m.run(ctx, &x)
	if waited {
		m.standbyWait.end()
	}
	result := outcome.MayHaveCommitted
	if err != nil && x.provesAbort(err) {
		result = outcome.KnownNotCommitted
	}
	switch {
	case standby:
		err = failure(errStandby, doing)
	case err != nil:
		err = m.explained(failure(err, doing))
	case replicated && !m.mayAwaitStandbys:
		err = errNoBarrier()
	case x.warning != nil:
		err = failure(x.warning, doing)
	default:
		m.standbyWait.confirm()
		return nil
	}
	return outcome.Restate(err, result)
}

func (m *Meta) write(ctx context.Context, statements ...statement) error {
	return m.transact(ctx, "writing to", statements...)
}

// read is for a statement that changes nothing. A standby runs it too, so restart is called
// to forget its rows before it is tried on another connection.
func (m *Meta) read(ctx context.Context, s statement, restart func()) error {
	err := m.transact(ctx, "reading", s)
	// Each try ends one connection to a standby, and after a failover the pool can be full of them.
	for tries := m.pool.Stat().MaxConns(); tries > 0 && errors.Is(err, errStandby); tries-- {
		restart()
		err = m.transact(ctx, "reading", s)
	}
	if err != nil {
		return outcome.Restate(err, outcome.KnownNotCommitted)
	}
	return nil
}

// provesAbort reports whether nothing was sent, or the server refused one of the statements with a plain
// error. These prove nothing: a pooler's word that it has lost the server (08), the server's word that it
// does not know (40003), and its own troubles (57P, 58, XX).
func (x *exchange) provesAbort(err error) bool {
	if !x.sent {
		return true
	}
	reply, answered := errors.AsType[*pgconn.PgError](err)
	if !answered || reply.SeverityUnlocalized != "ERROR" || x.committing() {
		return false
	}
	return !slices.ContainsFunc([]string{"08", "40003", "57P", "58", "XX"}, func(class string) bool { return strings.HasPrefix(reply.Code, class) })
}

// These are SQLSTATEs, or a class of them.
const diskFull, insufficientPrivilege, invalidAuthorization = "53100", "42501", "28"

func failure(err error, doing string) *outcome.Error {
	class := outcome.ClassOf(err)
	switch code := codeOf(err); {
	case code == diskFull:
		class = outcome.NoSpace
	case code == insufficientPrivilege, strings.HasPrefix(code, invalidAuthorization):
		class = outcome.Denied
	}
	return outcome.Wrap(class, err, "%s PostgreSQL", doing)
}

// codeOf returns the SQLSTATE of an error from the server, and "" for any other.
func codeOf(err error) string {
	if reply, answered := errors.AsType[*pgconn.PgError](err); answered {
		return reply.Code
	}
	return ""
}

// explained adds to a failure that the standbys are not answering, if that is so. The call itself
// may only have waited for a connection or a lock that a waiting commit has.
func (m *Meta) explained(err *outcome.Error) *outcome.Error {
	if trouble := m.standbyWait.trouble(); trouble != "" {
		err.Detail += ", while " + trouble
	}
	return err
}
