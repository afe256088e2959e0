package postgres

import (
	"context"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/headwater-log/headwater/outcome"
)

// schemaSQL runs with the schema's quoted name for each @.
//
// The function is a whole batch. Its first statement takes a lock for each key, present
// or not, so that the later ones, which each see all that has committed by then, act on
// what cannot change until the commit. The function's name has a version, so that
// processes of two versions can share a schema.
const schemaSQL = `
CREATE SCHEMA IF NOT EXISTS @;
CREATE TABLE IF NOT EXISTS @.records (key bytea PRIMARY KEY, value bytea NOT NULL)
	WITH (fillfactor = 80, autovacuum_vacuum_scale_factor = 0.02);
CREATE OR REPLACE FUNCTION @.commit_v1(
	space int, locks int[], exclusive bool[],
	if_txns int[], if_keys bytea[], if_values bytea[], then_txns int[], then_keys bytea[], then_values bytea[]
) RETURNS int[] LANGUAGE plpgsql SET search_path = @, pg_temp SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $body$
DECLARE
	failed int[];
BEGIN
	IF current_setting('transaction_isolation') <> 'read committed' THEN
		RAISE 'Headwater needs default_transaction_isolation to be read committed' USING ERRCODE = 'feature_not_supported';
	ELSIF current_setting('synchronous_commit') = 'off' THEN
		PERFORM set_config('synchronous_commit', 'on', true);
	END IF;
	PERFORM CASE WHEN l.exclusive THEN pg_advisory_xact_lock(space, l.id) ELSE pg_advisory_xact_lock_shared(space, l.id) END
		FROM unnest(locks, exclusive) l(id, exclusive);
	failed := ARRAY(SELECT DISTINCT c.txn FROM unnest(if_txns, if_keys, if_values) c(txn, key, value)
		WHERE c.value IS DISTINCT FROM (SELECT r.value FROM records r WHERE r.key = c.key));
	DELETE FROM records WHERE key = ANY (ARRAY(SELECT w.key FROM unnest(then_txns, then_keys, then_values) w(txn, key, value)
		WHERE w.value IS NULL AND w.txn NOT IN (SELECT unnest(failed))));
	INSERT INTO records SELECT w.key, w.value FROM unnest(then_txns, then_keys, then_values) w(txn, key, value)
		WHERE w.value IS NOT NULL AND w.txn NOT IN (SELECT unnest(failed))
		ON CONFLICT (key) DO UPDATE SET value = excluded.value;
	RETURN failed;
END $body$`

// prepare makes the schema, unless it is there. Then it needs no right to create anything.
func (m *Meta) prepare(ctx context.Context, schema string, mustExist bool) error {
	var ready, standby bool
	var isolation string
	err := m.pool.QueryRow(ctx, `SELECT to_regproc($1) IS NOT NULL, pg_is_in_recovery(), current_setting('transaction_isolation')`,
		m.schema+".commit_v1").Scan(&ready, &standby, &isolation)
	switch {
	case err != nil:
		return failure(err, "reaching")
	case standby:
		return outcome.New(outcome.Unsupported, "this PostgreSQL server is a standby, whose reads may be stale")
	case isolation != "read committed":
		return outcome.New(outcome.Unsupported, "the pool's default isolation is %s, and must be read committed", isolation)
	case ready:
		return nil
	case mustExist:
		return outcome.New(outcome.NotFound, "schema %q holds no store", schema)
	}
	if err := pgx.BeginFunc(ctx, m.pool, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `SELECT pg_advisory_xact_lock($1, $2)`, m.space, wholeStore)
		if err == nil {
			_, err = tx.Exec(ctx, strings.ReplaceAll(schemaSQL, "@", m.schema))
		}
		return err
	}); err != nil {
		return failure(err, "making schema "+schema+" in")
	}
	return nil
}
