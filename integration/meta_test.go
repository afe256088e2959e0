package integration

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/etcd"
	"github.com/headwater-log/headwater/provider/postgres"
	"github.com/headwater-log/headwater/provider/providertest"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/stream"
)

func TestMetadataConformance(t *testing.T) {
	eachEngine(t, func(t *testing.T, s site) {
		providertest.TestMeta(t, func(t *testing.T) provider.Meta {
			s.Name = fresh() + `"; @'`
			return s.set(t).Meta
		})
	})
}

func TestTheFaultWorkloadOnSharedProviders(t *testing.T) {
	for _, engine := range engines {
		t.Run(engine, func(t *testing.T) {
			providertest.TestWorkload(t, func(t *testing.T) provider.Set { return newSite(t, engine).set(t) }, providertest.WorkloadOptions{Seeds: 3})
		})
	}
}

func put(key, value string) []provider.Txn {
	return []provider.Txn{{Then: []provider.KV{{Key: key, Value: []byte(value)}}}}
}

func TestALostReplyIsUnknownAndTheCommitIsNotSentAgain(t *testing.T) {
	eachEngine(t, func(t *testing.T, s site) {
		direct, p := s.set(t).Meta, newProxy(t, s.Meta)
		s.Meta = p.address
		meta := s.set(t).Meta
		check.OK(t, meta.Commit(t.Context(), put("warm", "v"))[0])
		p.doomed.Store(new(func(request []byte) bool { return bytes.Contains(request, []byte("doomed")) }))
		err := meta.Commit(t.Context(), put("k", "doomed"))[0]
		values, getErr := direct.Get(t.Context(), "k")
		check.OK(t, getErr)
		if outcome.Of(err) != outcome.MayHaveCommitted || string(values[0]) != "doomed" || p.dropped.Load() != 1 {
			t.Fatalf("sent %d times, stored %q, and answered %v", p.dropped.Load(), values[0], err)
		}

		// A deadline is no proof either.
		check.OK(t, meta.Commit(t.Context(), put("warm", "v"))[0])
		p.delay.Store(int64(300 * time.Millisecond))
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		err = meta.Commit(ctx, put("k", "slow"))[0]
		time.Sleep(time.Second)
		if values, _ := direct.Get(t.Context(), "k"); err == nil || (string(values[0]) == "slow" && outcome.Of(err) != outcome.MayHaveCommitted) {
			t.Fatalf("stored %q, and answered %v", values[0], err)
		}
	})
}

func TestCoordinationAcrossClients(t *testing.T) {
	eachEngine(t, func(t *testing.T, s site) {
		ctx := t.Context()
		a, b := openOn(t, s.set(t), headwater.Options{}).Namespace("ns"), openOn(t, s.set(t), headwater.Options{}).Namespace("ns")
		next, stop := iter.Pull2(b.Watch(ctx, ""))
		defer stop()
		_, err, _ := next()
		check.OK(t, err)
		lease, err := a.Acquire(ctx, "leader", coord.LeaseOptions{})
		check.OK(t, err)
		made, err := a.Commit(ctx, coord.Txn{Changes: []coord.Change{{Old: coord.Record{Key: "\x00k\xff"}, Blob: []byte("snapshot")}}, Lease: lease})
		check.OK(t, err)
		seen, err, _ := next()
		check.OK(t, err)
		blob, err := b.Blob(ctx, seen[0])
		check.OK(t, errors.Join(err, lease.Release(ctx)))
		later, err := b.Acquire(ctx, "leader", coord.LeaseOptions{})
		check.OK(t, err)
		_, err = a.Commit(ctx, coord.Txn{Changes: []coord.Change{{Old: made[0], Delete: true}}, Lease: lease})
		if string(blob) != "snapshot" || later.Term() != 2 || !errors.Is(err, outcome.Fenced) {
			t.Fatal(string(blob), later.Term(), err)
		}
	})
}

func TestPostgresRefusesWhatWouldBreakItsContract(t *testing.T) {
	s := newSite(t, "postgres")
	open := func(parameters, schema string) (*pgxpool.Pool, *postgres.Meta, error) {
		pool, err := pgxpool.New(t.Context(), s.database()+parameters)
		check.OK(t, err)
		t.Cleanup(pool.Close)
		meta, err := postgres.New(t.Context(), pool, postgres.Options{Schema: schema})
		if err == nil {
			t.Cleanup(meta.Close)
		}
		return pool, meta, err
	}
	if _, _, err := open("&default_transaction_isolation=serializable", s.Name); !errors.Is(err, outcome.Unsupported) {
		t.Error(err)
	}
	if _, _, err := open("", strings.Repeat("x", 64)); !errors.Is(err, outcome.Invalid) {
		t.Error(err)
	}
	pool, meta, err := open("", s.Name)
	check.OK(t, err)
	if _, readOnly, err := open("&default_transaction_read_only=on", s.Name); err != nil || outcome.Of(readOnly.Commit(t.Context(), put("k", "v"))[0]) != outcome.KnownNotCommitted {
		t.Errorf("a plain error is a certain failure, and an existing schema needs no write: %v", err)
	}

	troubles := func(statement string, want int) {
		for _, sql := range []string{statement, "SELECT pg_reload_conf()"} {
			check.OK(t, check.ErrOf(pool.Exec(t.Context(), sql)))
		}
		eventually(t, statement, func() bool { return len(meta.Info().Check(t.Context())) == want })
	}
	troubles("ALTER SYSTEM SET autovacuum = off", 1)
	troubles("ALTER SYSTEM RESET autovacuum", 0)
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for end := time.Now().Add(3 * time.Minute); !holds(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatalf("it never came about: %s", what)
		}
	}
}

func output(t *testing.T, cmd *exec.Cmd, wantOK bool, want string) {
	t.Helper()
	out, err := cmd.CombinedOutput()
	if text := string(out); (err == nil) != wantOK || !strings.Contains(text, want) || strings.Contains(text, "testsecret") || strings.Contains(text, "wrongsecret") {
		t.Fatalf("%q: %v, and no %q in: %s", cmd.Args[1:], err, want, out)
	} else if strings.Contains(text, " DEBUG ") {
		t.Fatalf("%q shows a library's log: %s", cmd.Args[1:], out)
	}
}

func TestEveryCommandOnASharedStore(t *testing.T) {
	call := command(t)
	eachEngine(t, func(t *testing.T, s site) {
		on := func(args ...string) *exec.Cmd {
			cmd := call(append(args, "--meta", s.url(), "--objects", s.bucketURL())...)
			cmd.Stdin = strings.NewReader("a\nb\n")
			return cmd
		}
		output(t, on("streams"), false, "holds no store")
		output(t, on("append", "s"), true, "committed [0, 2)")

		follower := on("read", "s", "--follow", "--from", "1")
		pipe, err := follower.StdoutPipe()
		check.OK(t, errors.Join(err, follower.Start()))
		output(t, on("append", "s"), true, "committed [2, 4)")
		lines := bufio.NewScanner(pipe)
		for _, want := range []string{"b", "a", "b"} {
			if !lines.Scan() || lines.Text() != want {
				t.Fatalf("the follower printed %q, not %q", lines.Text(), want)
			}
		}
		check.OK(t, errors.Join(follower.Process.Signal(os.Interrupt), follower.Wait()))

		for _, step := range [][]string{
			{"object-async", "streams"}, {"object-async", "stat", "s"}, {"published 1 generation", "materialize", "--no-grace"}, {"0 damaged", "verify"},
			{"3", "trim", "s", "--before", "3"}, {"b\n", "read", "s"}, {"is healthy", "doctor"}, {"deleted 2 of", "gc"}, {"generation 1", "gc", "explain"},
			{"deleted", "delete", "s"}, {"verified rate", "bench", "--duration", "1s", "--fault", "lost-replies@200ms+200ms"},
		} {
			output(t, on(step[1:]...), true, step[0])
		}
		output(t, on("backup", t.TempDir()), false, "unsupported")
		fromEnv := call("streams", "--objects", s.bucketURL())
		fromEnv.Env = append(fromEnv.Env, "HEADWATER_META="+s.url())
		output(t, fromEnv, true, "NAME")
		if s.Engine == "postgres" {
			output(t, call("streams", "--objects", s.bucketURL(), "--meta", strings.Replace(s.url(), "testsecret", "wrongsecret", 1)), false, "authentication failed")
		}
	})
}

// This etcd is the test's own, with TLS, a password, a small quota and no compaction.
func TestDoctorReportsEtcdsQuotaAndCompaction(t *testing.T) {
	const quota, address, peer = 16 << 20, "127.0.0.1:12479", "http://127.0.0.1:12480"
	s, call, dir, ctx := newSite(t, "etcd"), command(t), t.TempDir(), t.Context()
	server := exec.CommandContext(ctx, "etcd", "--data-dir", dir, "--auto-tls", "--listen-client-urls", "https://"+address, "--advertise-client-urls", "https://"+address,
		"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", "default="+peer, "--quota-backend-bytes", fmt.Sprint(quota))
	check.OK(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() })
	cert := filepath.Join(dir, "fixtures", "client", "cert.pem")
	connect := func(user, password string) (c *clientv3.Client) {
		eventually(t, "etcd starts", func() bool {
			config, err := transport.TLSInfo{TrustedCAFile: cert}.ClientConfig()
			if err == nil {
				c, err = clientv3.New(clientv3.Config{Endpoints: []string{"https://" + address}, TLS: config, Logger: zap.NewNop(), Username: user, Password: password})
			}
			return err == nil
		})
		t.Cleanup(func() { _ = c.Close() })
		return c
	}
	c := connect("", "")
	check.OK(t, errors.Join(check.ErrOf(c.UserAdd(ctx, "root", "testsecret")), check.ErrOf(c.RoleAdd(ctx, "root")), check.ErrOf(c.UserGrantRole(ctx, "root", "root")), check.ErrOf(c.AuthEnable(ctx))))
	c = connect("root", "testsecret")
	on := func(password string, args ...string) *exec.Cmd {
		cmd := call(append(args, "--meta", fmt.Sprintf("etcd://root:%s@%s?cacert=%s&quota=%d", password, address, cert, quota), "--objects", s.bucketURL())...)
		cmd.Stdin = strings.NewReader("a\n")
		return cmd
	}
	output(t, on("wrongsecret", "streams"), false, "authentication failed")
	output(t, on("testsecret", "append", "s"), true, "committed [0, 1)")
	output(t, on("testsecret", "doctor"), true, "is healthy")

	meta, err := etcd.New(t.Context(), c, etcd.Options{Prefix: "filler"})
	check.OK(t, err)
	fill := func() error { return meta.Commit(ctx, put("hot", strings.Repeat("v", 60_000)))[0] }
	for range 100 {
		check.OK(t, fill())
	}
	time.Sleep(time.Second) // it counts its space as it flushes
	output(t, on("testsecret", "doctor"), false, "has not compacted")
	for i := 0; err == nil && i < 2*quota/60_000; i++ {
		err = fill()
	}
	if !errors.Is(err, outcome.NoSpace) || outcome.Of(err) != outcome.MayHaveCommitted {
		t.Fatal(err)
	}
	output(t, on("testsecret", "doctor"), false, "1. critical: storage_full, provider etcd")
	output(t, on("testsecret", "read", "s"), true, "a\n")

	// Doing as it says mends the store.
	now, err := c.Get(ctx, "any")
	check.OK(t, err)
	check.OK(t, errors.Join(check.ErrOf(c.Compact(ctx, now.Header.Revision, clientv3.WithCompactPhysical())), check.ErrOf(c.Defragment(ctx, "https://"+address)), check.ErrOf(c.AlarmDisarm(ctx, &clientv3.AlarmMember{}))))
	output(t, on("testsecret", "append", "s"), true, "committed [1, 2)")
	output(t, on("testsecret", "doctor"), true, "is healthy")
}

// This follows docs/backup.md for the servers' own tools: no collector runs, the metadata is dumped, and then the bucket is copied.
func TestABackupUnderLoadRestores(t *testing.T) {
	s, ctx := newSite(t, "postgres"), t.Context()
	set := s.set(t)
	store := openOn(t, set, headwater.Options{Roles: headwater.RoleWriter | headwater.RoleMaterializer, Materialize: materialize.Options{Interval: 100 * time.Millisecond, FallbackWindow: 1}})
	live, err := store.Create(ctx, "s", stream.Config{})
	check.OK(t, err)
	var acknowledged atomic.Int64
	var wg sync.WaitGroup
	load, stop := context.WithCancel(ctx)
	defer wg.Wait()
	defer stop()
	wg.Go(func() {
		for check.ErrOf(live.Append(load, stream.Entry{Value: fmt.Append(nil, acknowledged.Load())})) == nil {
			acknowledged.Add(1)
		}
	})
	eventually(t, "appends", func() bool { return acknowledged.Load() > 20 })
	before, server := acknowledged.Load(), fmt.Sprintf("postgres://test:testsecret@%s/", s.Meta)
	dump, err := exec.CommandContext(ctx, "pg_dump", "--schema", s.Name, server+"postgres").Output()
	check.OK(t, err)
	copied := s
	copied.Bucket = newBucket(t)
	restored := copied.set(t)
	objects, _, err := set.Objects.List(ctx, "", "", 1000)
	check.OK(t, err)
	for _, object := range objects {
		data := make([]byte, object.Size)
		check.OK(t, set.Objects.Read(ctx, object.Key, 0, data))
		check.OK(t, restored.Objects.Put(ctx, object.Key, provider.Body(data)))
	}
	stop()
	check.OK(t, store.Close(ctx))

	psql := exec.CommandContext(ctx, "psql", "-v", "ON_ERROR_STOP=1", server+"postgres")
	psql.Stdin = strings.NewReader(fmt.Sprintf("DROP SCHEMA %q CASCADE;\n%s", s.Name, dump))
	output(t, psql, true, "CREATE FUNCTION")
	again := openOn(t, copied.set(t), headwater.Options{MustExist: true})
	check.OK(t, check.ErrOf(again.Verify(ctx, read.VerifyOptions{})))
	back, err := again.Open(ctx, "s")
	check.OK(t, err)
	var count int64
	for entry, err := range back.Entries(ctx, 0) {
		check.OK(t, err)
		if string(entry.Value) != fmt.Sprint(count) {
			t.Fatalf("entry %d is %q", count, entry.Value)
		}
		count++
	}
	check.OK(t, check.ErrOf(back.Append(ctx, stream.Entry{})))
	if count < before {
		t.Fatalf("%d entries are back, of %d acknowledged before the dump", count, before)
	}
}
