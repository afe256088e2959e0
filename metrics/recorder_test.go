package metrics_test

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	sdk "go.opentelemetry.io/otel/sdk/metric"

	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/stream"
)

func TestTheCatalogueFollowsOpenTelemetrysNaming(t *testing.T) {
	name, unit := regexp.MustCompile(`^headwater(\.[a-z]+(_[a-z]+)*)+$`), regexp.MustCompile(`^(s|By|\{[a-z]+\})$`)
	catalogue := metrics.Catalogue()
	for i, d := range catalogue {
		clash := slices.ContainsFunc(catalogue[:i], func(o metrics.Definition) bool {
			return strings.HasPrefix(o.Name+".", d.Name+".") || strings.HasPrefix(d.Name, o.Name+".") // a name is not also a namespace
		})
		if clash || !name.MatchString(d.Name) || !unit.MatchString(d.Unit) || d.Help == "" || strings.HasSuffix(d.Name, "total") || strings.HasSuffix(d.Name, "bytes") {
			t.Errorf("instrument %d is %+v", i, d)
		}
	}
}

func TestRedact(t *testing.T) {
	for _, text := range []string{
		"dial postgres://app:HUSH@db:5432/x", "postgres://app:HU/SH#HUSH@db/x", "host=db password=HUSH sslmode=x", "password = 'HUSH HUSH'",
		"GET https://h/k?X-Amz-Credential=HUSH%2F&X-Amz-Signature=HUSH&X-Amz-Security-Token=HUSH", "https://h/c?sv=1&sig=HUSH", "https://h/?key=HUSH",
		"AccountName=a;AccountKey=HUSH==;Suffix=x", "Authorization: Bearer HUSH", `map[Authorization:[Basic HUSH]]`, "X-Api-Key: HUSH",
		`{"client_secret": "HUSH"}`, "<AWSAccessKeyId>HUSH</AWSAccessKeyId>", "AWS_SECRET_ACCESS_KEY=HUSH",
		"Authorization: Token HUSH", "Authorization: AWS HUSH:HUSH", "password: HUSH", "{User:bob Password:HUSH}", `Config{Password:"HUSH"}`,
		"aws_secret_access_key: HUSH", `{\"password\":\"HUSH\"}`, "bob:HUSH@tcp(db)/x",
	} {
		if got := metrics.Redact(text); strings.Contains(got, "HUSH") || !strings.Contains(got, "REDACTED") {
			t.Errorf("%q became %q", text, got)
		}
	}
	for _, text := range []string{`stream "orders": offsets [0, 5) in object-00ff`, "dial tcp 127.0.0.1:2379: refused", "https://h:9000/b/k?uploads=1", `catalog key "h\x01"`,
		`stream "api-key": a newer writer has it`, `stream "secret": it is sealed`, "open /data/by-key: permission denied", "http://minio:9000/bucket/a@b",
	} {
		if got := metrics.Redact(text); got != text {
			t.Errorf("%q became %q", text, got)
		}
	}
}

func TestBadOptionsAreRefused(t *testing.T) {
	for _, opts := range []metrics.Options{{MaxStreams: -1}, {Window: -time.Second}, {SlowObjects: -1}} {
		if _, err := metrics.New(metrics.Sinks{}, opts); !errors.Is(err, outcome.Invalid) {
			t.Errorf("%+v: %v", opts, err)
		}
	}
}

type nothing struct{ provider.Meta }

func (nothing) Get(context.Context, ...string) ([][]byte, error) { return nil, nil }

// BenchmarkRecord records what one group does, with the SDK on. It must report no allocations.
func BenchmarkRecord(b *testing.B) {
	record := recording(b)
	b.ReportAllocs()
	for b.Loop() {
		record()
	}
}

func TestRecordingAllocatesNothing(t *testing.T) {
	if n := testing.AllocsPerRun(1000, recording(t)); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func recording(t testing.TB) func() {
	rec, err := metrics.New(metrics.Sinks{MeterProvider: sdk.NewMeterProvider(sdk.WithReader(sdk.NewManualReader()))}, metrics.Options{})
	if err != nil {
		t.Fatal(err)
	}
	meta, ctx := rec.Wrap(provider.Set{Meta: nothing{memory.New().Meta}}).Meta, t.Context()
	return func() {
		_, span := rec.Span(ctx, "headwater.append", "s")
		rec.Add(metrics.Appends, 64, metrics.Labels{Profile: stream.LedgerOnly, Outcome: outcome.KnownCommitted})
		rec.Since(metrics.WALDuration, rec.Start(), metrics.Labels{Kind: metrics.Word("ledger")})
		rec.Add(metrics.ReadEvents, 1, metrics.Labels{Kind: outcome.ReadEndOfStream})
		_, err := meta.Get(ctx)
		span.End(err)
	}
}
