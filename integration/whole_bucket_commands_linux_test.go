package integration

import (
	"io"
	"net/http"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/bucketstore"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

func (s wholeServer) get(path string) string {
	req := check.Must(http.NewRequestWithContext(s.t.Context(), http.MethodGet, s.httpURL+path, nil))(s.t)
	res, err := http.DefaultClient.Do(req)
	check.OK(s.t, err)
	defer func() { _ = res.Body.Close() }()
	body := string(check.Must(io.ReadAll(res.Body))(s.t))
	check.Equal(s.t, res.StatusCode, http.StatusOK, path, body)
	return body
}

func TestAWholeBucketTakesCommandsBesideABusyServer(t *testing.T) {
	t.Parallel()
	place := func() string {
		b := onSeaweedFS(t)
		return b.url(b.server.address)
	}
	o, backups, ctx := operator{t, command(t), t.TempDir(), place()}, place(), patiently(t)
	o.run("streams", "", 1, "no store")
	o.run("append orders", "placed\npaid\n", 0, `committed \[0, 2\)`)
	o.run("append secrets", "a secret\n", 0, `committed \[0, 1\)`)
	o.run("doctor", "", 0, "is healthy")

	server := startWhole(t, o.call, o.dir)
	producer := franz(t, server.kafka)
	createServed(ctx, t, producer, "load", 1, nil)
	acknowledged, stopLoad := produceNumbers(ctx, t, producer, "load")
	// step has the load move on before each command.
	step := func(line, input, pattern string) {
		t.Helper()
		was := acknowledged.Load()
		eventually(t, "the load moves on", func() bool { return acknowledged.Load() > was || t.Failed() })
		o.run(line, input, 0, pattern)
	}
	step("streams", "", `kafka/topics/load/(?s:.*)orders`)
	step("append orders", "sent\n", `committed \[2, 3\)`)
	step("trim orders --before 1", "", "orders starts at 1")
	step("stat orders", "", `offsets +\[1, 3\)`)
	step("read orders", "", "^paid\nsent\n$")
	step("access allow alice read topic load", "", "stored 1 rule")
	step("access list", "", "alice")
	step("delete secrets", "", "deleted secrets")
	step("gc --erase", "", "erased all that was deleted")
	backedUp := acknowledged.Load()
	step("backup --to "+backups, "", "backup 1")
	step("verify", "", ": 0 damaged")
	diagnosed, _ := o.command("doctor --json").Output() // a busy machine may well be a finding
	check.True(t, strings.Contains(string(diagnosed), `"health"`), string(diagnosed))
	check.True(t, strings.Contains(server.get("/console/"), "<html"))
	check.True(t, strings.Contains(server.get("/console/streams.json"), "orders"))
	check.True(t, strings.Contains(server.get("/metrics"), "\nheadwater_bucket_requests_total{"))

	sent := stopLoad()
	expectNumbers(t, franzConsume(ctx, t, franz(t, server.kafka, kgo.ConsumeTopics("load")), sent), 0)
	server.terminate()

	holds := func(o operator, records int64) {
		t.Helper()
		o.run("verify", "", 0, ": 0 damaged")
		o.run("read orders", "", 0, "^paid\nsent\n$")
		o.run("read secrets", "", 1, "not found")
		last := strconv.FormatInt(records-1, 10)
		o.run("read --topic load --format jsonl --limit 1 --from "+last, "", 0, `"offset":`+last+`,`)
	}
	restored, salvaged := o, o
	restored.dir, salvaged.dir = place(), filepath.Join(o.cwd, "salvaged")
	restored.run("restore --from "+backups, "", 0, "restored")
	holds(restored, backedUp)
	o.run("salvage salvaged", "", 0, "")
	holds(salvaged, int64(sent))
}

func TestAWholeBucketOpensFromItsURL(t *testing.T) {
	// With static credentials in its environment, the SDK looks no further.
	none := filepath.Join(t.TempDir(), "none")
	for name, value := range map[string]string{
		"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": bucketSecret, "AWS_SESSION_TOKEN": "", "AWS_PROFILE": "",
		"AWS_CONFIG_FILE": none, "AWS_SHARED_CREDENTIALS_FILE": none, "AWS_EC2_METADATA_DISABLED": "true",
	} {
		t.Setenv(name, value)
	}
	b, ctx := onSeaweedFS(t), t.Context()
	address := b.url(b.server.address)
	for _, value := range []string{"a", "b"} {
		store := check.Must(bucketstore.Open(ctx, address, bucketstore.Options{}))(t)
		s := check.Must(store.OpenOrCreate(ctx, "s", stream.Config{}))(t)
		check.Must(s.Append(ctx, stream.Entry{Value: []byte(value)}))(t)
		check.OK(t, store.Close(ctx))
	}
	reader := check.Must(bucketstore.Open(ctx, address, bucketstore.Options{Store: headwater.Options{Roles: headwater.RoleReader}}))(t)
	check.Equal(t, valuesIn(t, check.Must(reader.Open(ctx, "s"))(t)), "ab")
	check.OK(t, reader.Close(ctx))

	b.name = fresh()
	check.Refused(t, check.ErrOf(bucketstore.Open(ctx, b.url(b.server.address), bucketstore.Options{})), outcome.NotFound, "a missing bucket")
}
