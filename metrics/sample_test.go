package metrics_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/headwater-log/headwater/adapter/kafka"
	"github.com/headwater-log/headwater/consume"
	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/kafkatest"
	"github.com/headwater-log/headwater/internal/servertest"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/internal/wiring"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/stream"
)

func samplesOf(r *metrics.Recorder, instruments ...metrics.Instrument) []metrics.Sample {
	return slices.DeleteFunc(r.Sample(), func(s metrics.Sample) bool { return !slices.Contains(instruments, s.Instrument) })
}

func TestSamplesTellOfConsumersWithoutAMeterProvider(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		rec := n.Recorder()
		b := servertest.Kafka(n, kafka.Options{})
		b.Ask(kafkatest.Produce("t", 0, kafkatest.Producer{}.Batch("a=1", "b=2", "c=3")))
		b.Ask(kafkatest.Commit("behind", "t", 1))
		b.Ask(kafkatest.Commit("level", "t", 3))
		admin, _ := servertest.Pulsar(n)
		admin("PUT", "persistent/a/b/t/subscription/sub")
		c := servertest.Consume(n.Stream("s", storetest.LedgerOnly), "ahhhfab", consume.Options{Workers: 3, Backoff: time.Hour}, servertest.ByKey)
		rec.Sample()
		time.Sleep(10 * time.Second)

		check.Equal(w, samplesOf(rec, metrics.Running, metrics.Queued, metrics.LargestShard, metrics.CursorLag, metrics.GroupLag), []metrics.Sample{
			{Instrument: metrics.Running, Cursor: "c", Value: 1},
			{Instrument: metrics.Queued, Cursor: "c", Value: 3},
			{Instrument: metrics.LargestShard, Cursor: "c", Value: 3},
			{Instrument: metrics.CursorLag, Stream: "s", Cursor: "c", Value: 4},
			{Instrument: metrics.CursorLag, Stream: "pulsar/topics/a/b/t", Cursor: "sub"},
			{Instrument: metrics.GroupLag, Stream: "t", Cursor: "behind", Kind: "0", Value: 2},
			{Instrument: metrics.GroupLag, Stream: "t", Cursor: "level", Kind: "0"},
		})
		check.Equal(w, n.Health().Lag.Readers, []diagnosis.ReaderLag{
			{Name: "c", Stream: "s", Offsets: 4}, {Name: "behind", Stream: "t", Group: true, Offsets: 2},
			{Name: "level", Stream: "t", Group: true}, {Name: "sub", Stream: "pulsar/topics/a/b/t"},
		})
		check.OK(w, c.Close(w.Context()))

		// With no sample, nothing is measured and nothing goes stale. The odd second falls between two turns of the server's loop.
		time.Sleep(2*time.Minute + time.Second)
		check.Equal(w, samplesOf(rec, metrics.GroupLag), []metrics.Sample{})
	})
}

func TestADiagnosisStartsTheCountOfWhatIsNotMaterialized(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", stream.Config{})
		s.Add("abc", "de")
		check.True(w, n.Health().Lag.Unmaterialized == nil)
		check.Equal(w, *n.Diagnosis().Lag.Unmaterialized, diagnosis.Unmaterialized{Offsets: 2, Bytes: 5})
		s.Add("f")
		time.Sleep(time.Second)
		check.Equal(w, *n.Health().Lag.Unmaterialized, diagnosis.Unmaterialized{Offsets: 3, Bytes: 6, Age: time.Second})
		n.Retire()
		check.Equal(w, *n.Health().Lag.Unmaterialized, diagnosis.Unmaterialized{})

		s.Add("g")
		other := w.Open()
		check.OK(w, other.Stream("s", stream.Config{}).Delete(w.Context()))
		other.Retire()
		check.Equal(w, *n.Diagnosis().Lag.Unmaterialized, diagnosis.Unmaterialized{})
	})
}

func TestSamplesAreBoundedAndLoseNothing(t *testing.T) {
	rec, err := metrics.New(metrics.Sinks{}, metrics.Options{})
	check.OK(t, err)
	const streams = 5000
	for i, d := range metrics.Catalogue() {
		instrument := metrics.Instrument(i)
		if instrument != metrics.CursorLag && (d.Type != metrics.Gauge || d.Unit != "s") {
			continue
		}
		stop := rec.Observe(func(g *metrics.Gauges) {
			for n := range int64(streams) {
				g.Cursor(instrument, fmt.Sprint(n), "c", n*7%streams)
			}
		})
		samples := samplesOf(rec, instrument)
		rest := metrics.Sample{Instrument: instrument, Value: 3999} // of an age, the highest
		if instrument == metrics.CursorLag {
			rest.Value = 3999 * 4000 / 2
			check.Equal(t, len(rec.Wiring(wiring.Key{}).Lag().Readers), 10)
		}
		stop()
		check.Equal(t, len(samples), 1001)
		check.Equal(t, [2]int64{samples[0].Value, samples[999].Value}, [2]int64{4999, 4000})
		check.Equal(t, samples[1000], rest)
	}
}
