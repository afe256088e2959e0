package integration

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/bookkeeper"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/provider/postgres"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/stream"
)

func copyRecords(t *testing.T, to, from provider.Meta) {
	records, err := from.Scan(t.Context(), "\x00", "\xff\xff", 10_000)
	check.OK(t, err)
	for _, kv := range records {
		check.OK(t, to.Commit(t.Context(), []provider.Txn{{Then: []provider.KV{kv}}})[0])
	}
}

func (s site) psql(t *testing.T, database, script string) {
	psql := exec.CommandContext(t.Context(), "psql", "-v", "ON_ERROR_STOP=1", fmt.Sprintf("postgres://test:testsecret@%s/%s", s.Meta, database))
	psql.Stdin = strings.NewReader(script)
	output(t, psql, true, "")
}

// restoreElsewhere returns the URL of a copy of the metadata: in a second database, or under a second prefix.
func (s site) restoreElsewhere(t *testing.T) string {
	if s.Engine == "etcd" {
		copied := s
		copied.Name = fresh()
		copyRecords(t, copied.set(t).Meta, s.set(t).Meta)
		return copied.url()
	}
	dump, err := exec.CommandContext(t.Context(), "pg_dump", "--schema", s.Name, fmt.Sprintf("postgres://test:testsecret@%s/postgres", s.Meta)).Output()
	check.OK(t, err)
	database := "drill_" + fresh()
	s.psql(t, "postgres", "CREATE DATABASE "+database)
	s.psql(t, database, string(dump))
	return strings.Replace(s.url(), "/postgres?", "/"+database+"?", 1)
}

func TestARestoreDrillDeletesNothingUntilItAdopts(t *testing.T) {
	call := command(t)
	eachEngine(t, func(t *testing.T, s site) {
		on := func(meta string, args ...string) *exec.Cmd {
			cmd := call(append(args, "--meta", meta, "--objects", s.bucketURL())...)
			cmd.Stdin = strings.NewReader("paid\n")
			return cmd
		}
		original := s.url()
		output(t, on(original, "append", "s"), true, "committed [0, 1)")
		drill := s.restoreElsewhere(t)

		output(t, on(drill, "materialize", "--no-grace"), true, "published 1 generation")
		output(t, on(drill, "gc", "--no-grace", "--delete-orphans"), false, "deleted 0 of")
		output(t, on(drill, "doctor"), false, "not_owner")
		output(t, on(drill, "append", "s"), true, "committed [1, 2)")
		output(t, on(original, "verify"), true, "0 damaged")
		output(t, on(original, "read", "s"), true, "paid")

		output(t, on(drill, "adopt"), true, "resolved not_owner")
		output(t, on(original, "delete", "s"), true, "deleted")
		output(t, on(original, "gc", "--no-grace", "--delete-orphans"), false, "another has adopted")
		output(t, on(original, "doctor"), false, "not_owner")
		output(t, on(drill, "gc", "--no-grace"), true, "deleted 4 of") // both appends, and the generations of each that it has merged
		output(t, on(drill, "read", "s"), true, "paid\npaid\n")
		output(t, on(drill, "doctor"), true, "is healthy")
	})
}

func TestACopyLeavesTheOwnersLedgersAlone(t *testing.T) {
	ctx, set := t.Context(), withLedgers(takeBookKeeper(t).open(t, bookkeeper.Options{}))
	manual := headwater.Options{Materialize: materialize.Options{Manual: true}, GC: gc.Options{Manual: true}}
	tidy := func(store *headwater.Store) (deleted int64, err error) {
		if s, err := store.Open(ctx, "s"); err == nil {
			check.OK(t, s.Delete(ctx))
		}
		report, err := store.Collect(ctx, gc.PassOptions{NoGrace: true})
		return report.Deleted, err
	}
	original := openOn(t, set, manual)
	s, err := original.Create(ctx, "s", stream.Config{Profile: stream.LedgerOnly})
	check.OK(t, err)
	check.OK(t, check.ErrOf(s.Append(ctx, stream.Entry{})))
	check.OK(t, original.Roll(ctx))
	copied := set
	copied.Meta = memory.New().Meta
	copyRecords(t, copied.Meta, set.Meta)
	drill := openOn(t, copied, manual)

	if deleted, err := tidy(drill); deleted != 0 || outcome.ClassOf(err) != outcome.NotOwner {
		t.Fatalf("the copy deleted %d ledgers: %v", deleted, err)
	}
	check.OK(t, check.ErrOf(original.Verify(ctx, read.VerifyOptions{})))
	check.OK(t, drill.Adopt(ctx))
	if deleted, err := tidy(original); deleted != 0 || outcome.ClassOf(err) != outcome.NotOwner {
		t.Fatalf("the former owner deleted %d ledgers: %v", deleted, err)
	}
	if deleted, err := tidy(drill); deleted != 1 || err != nil {
		t.Fatalf("the new owner deleted %d ledgers: %v", deleted, err)
	}
}

func TestAPostgresFailoverOrAnotherRoleKeepsTheIdentity(t *testing.T) {
	s, ctx := newSite(t, "postgres"), t.Context()
	identity := func(url string) string {
		pool, err := pgxpool.New(ctx, url)
		check.OK(t, err)
		defer pool.Close()
		meta, err := postgres.New(ctx, pool, postgres.Options{Schema: s.Name})
		check.OK(t, err)
		defer meta.Close()
		identity, err := meta.Info().Identify(ctx)
		check.OK(t, err)
		return identity
	}
	want, role := identity(s.database()), "plain_"+fresh()
	s.psql(t, "postgres", fmt.Sprintf("CREATE ROLE %s LOGIN PASSWORD 'testsecret'; GRANT USAGE ON SCHEMA %q TO %[1]s; VACUUM FULL %[2]q.records", role, s.Name))
	if got := identity(strings.Replace(s.database(), "test:", role+":", 1)); got != want {
		t.Errorf("a role without privileges sees %q, not %q", got, want)
	}
	promoted, standby := startStandby(t, "postgres://test:testsecret@"+s.Meta), s
	promoted.promote()
	standby.Meta = promoted.address
	if got := identity(standby.database()); got != want {
		t.Errorf("the promoted standby is %q, not %q", got, want)
	}

	standby.psql(t, "postgres", "REVOKE EXECUTE ON FUNCTION pg_control_system FROM PUBLIC")
	if got := identity(strings.Replace(standby.database(), "test:", role+":", 1)); !strings.HasPrefix(got, "PostgreSQL system 0, database ") {
		t.Errorf("a role that may not ask for the system's identifier sees %q", got)
	}
}
