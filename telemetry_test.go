package headwater_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/stream"
)

// decisions takes a store through its work while one method fails with some text, and returns all that it decided.
func decisions(t *testing.T, failing provider.Op, kind faults.Kind, text string) (said []string) {
	bubble(t, func(w *world) {
		m := newMeters()
		n, ctx := w.open(m.option, func(o *headwater.Options) { o.Metrics.Name = "n" }), w.Context()
		s := n.stream("s", stream.Config{})
		say := func(step func() error) {
			synctest.Wait() // or what the last call set off could take the fault
			n.once(op(failing), faults.Fault{Kind: kind, Err: errors.New(text)})
			err := step()
			n.Inject(nil)
			time.Sleep(1300 * time.Millisecond) // past the gauges' first survey, which must not take a fault
			said = append(said, fmt.Sprint(outcome.Of(err), outcome.ClassOf(err), outcome.Retryable(err), len(w.objects()), len(w.ledgers()), len(w.records(rootKeys))))
			for _, f := range n.diagnose().Findings {
				said = append(said, fmt.Sprint(f.Bottleneck, f.Class))
			}
		}
		read := func() error { return second(s.Read(ctx, stream.ReadRequest{})) }
		say(func() error { return second(s.Append(ctx, texts("a")...)) })
		say(read)
		say(func() error { return second(n.Materialize(ctx, materialize.PassOptions{})) })
		say(read)
		n.retire()
		n.collect()
		ok(w, s.Delete(ctx))
		say(func() error { return second(n.Collect(ctx, gc.PassOptions{NoGrace: true})) })
		for _, p := range m.points(w) {
			if strings.HasSuffix(p.name, "events") || strings.HasSuffix(p.name, "quarantines") || !p.has("!error.type") {
				said = append(said, p.String())
			}
		}
		slices.Sort(said[5:])
	})
	return said
}

func TestAnErrorsTextChangesNoDecision(t *testing.T) {
	for _, failing := range outcome.All[provider.Op]() {
		for _, kind := range []faults.Kind{faults.Fail, faults.LoseRequest, faults.LoseReply} {
			plain := decisions(t, failing, kind, "something broke")
			for _, text := range []string{"timeout: context deadline exceeded", "404 not found: NoSuchKey"} {
				if got := decisions(t, failing, kind, text); !slices.Equal(got, plain) {
					t.Errorf("%v, fault %d, %q:\n%q\nbut otherwise\n%q", failing, kind, text, got, plain)
				}
			}
		}
	}
}

func tracing(spans *tracetest.SpanRecorder) (trace.Tracer, option) {
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
	return provider.Tracer("host"), func(o *headwater.Options) { o.TracerProvider = provider }
}

// lineage returns each ended span as the names from its root down.
func lineage(spans *tracetest.SpanRecorder) (paths []string) {
	byID := map[trace.SpanID]sdktrace.ReadOnlySpan{}
	for _, s := range spans.Started() {
		byID[s.SpanContext().SpanID()] = s
	}
	for _, s := range spans.Ended() {
		var path string
		for at := s; at != nil; at = byID[at.Parent().SpanID()] {
			path = strings.TrimPrefix(at.Name(), "headwater.") + " " + path
		}
		if s.Status().Code == codes.Error {
			path += s.Status().Description
		}
		paths = append(paths, strings.TrimSpace(path))
	}
	return paths
}

func TestSpansFollowACallDownToItsProviders(t *testing.T) {
	eachWAL(t, func(w *world, config stream.Config) {
		spans := tracetest.NewSpanRecorder()
		tracer, traced := tracing(spans)
		n := w.open(traced)
		ctx, host := tracer.Start(w.Context(), "host")
		s := n.stream("s", config)
		writer := s.writer(0)
		ok(w, second(writer.Append(ctx, texts("a")...)))
		future, err := writer.Submit(ctx, stream.Batch{Entries: texts("b"), ExpectedEnd: new(stream.Offset)})
		ok(w, err)
		_, _ = future.Wait(ctx)
		_, _ = writer.Append(ctx)
		_, _ = writer.Append(w.within(time.Nanosecond), texts("c")...)
		_, _ = s.Read(ctx, stream.ReadRequest{})
		time.Sleep(time.Minute)
		n.retire()
		n.collect()
		host.End()
		ok(w, n.Close(w.Context()))

		write := map[bool]string{true: "ledger.append", false: "object.put"}[config.Profile.UsesLedgers()]
		paths := lineage(spans)
		for _, want := range []string{
			"host append append.group " + write, "host append append.group meta.commit", "host append offset_conflict", "host append invalid",
			"host read meta.get", "materialize.task object.put", "gc.pass meta.scan", "create meta.commit",
		} {
			if !slices.Contains(paths, want) {
				w.Errorf("no %q in %q", want, paths)
			}
		}
		equal(w, len(spans.Started()), len(paths))
	})
}

func TestSecretsAndUserDataReachNoSink(t *testing.T) {
	bubble(t, func(w *world) {
		var logs bytes.Buffer
		m, spans := newMeters(), tracetest.NewSpanRecorder()
		_, traced := tracing(spans)
		n := w.open(background, m.option, traced, func(o *headwater.Options) { o.Logger = slog.New(slog.NewJSONHandler(&logs, nil)) })
		leak := errors.New(`Put "https://admin:HUSH1@bucket.example/k?X-Amz-Signature=HUSH2&X-Amz-Credential=HUSH3": password=HUSH4 refused`)
		n.always(op(provider.ObjectPut, provider.ObjectList), faults.Fault{Kind: faults.Fail, Err: leak})
		for i, config := range []stream.Config{{}, objectWAL} {
			_, _ = n.stream(fmt.Sprint(i), config).Append(w.Context(), stream.Entry{Key: []byte("HUSH5"), Value: []byte("HUSH6")})
		}
		time.Sleep(45 * time.Second)
		report, err := json.Marshal(n.diagnose())
		ok(w, err)
		labels := fmt.Sprint(m.points(w))
		ok(w, n.Close(w.Context()))
		for _, s := range spans.Ended() {
			labels += fmt.Sprint(s.Name(), s.Attributes(), s.Status(), s.Events())
		}
		for _, text := range []string{logs.String(), string(report)} {
			equal(w, []bool{strings.Contains(text, "bucket.example/k"), strings.Contains(text, "HUSH")}, []bool{true, false})
		}
		equal(w, strings.Contains(labels, "bucket.example") || strings.Contains(labels, "HUSH"), false)
	})
}
