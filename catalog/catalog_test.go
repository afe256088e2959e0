package catalog_test

import (
	"bytes"
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headwater-log/headwater/catalog"
	"github.com/headwater-log/headwater/erase"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/scrub"
	"github.com/headwater-log/headwater/stream"
	"github.com/headwater-log/headwater/wal"
)

// No test of this package imports package headwater. TestTheEnginesAloneLinkNoPebble holds that.
func TestAStreamsWholeLifeOnTheEnginesAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, set := t.Context(), memory.New()
		streams := check.Must(catalog.Open(ctx, set))(t)
		reader := check.Must(read.New(ctx, set, read.Options{}))(t)
		appender := check.Must(wal.New(ctx, set, wal.Options{}))(t)
		materializer := check.Must(materialize.New(ctx, set, materialize.Options{Source: reader, Manual: true}))(t)
		collector := check.Must(gc.New(ctx, set, gc.Options{Manual: true}))(t)
		for _, closeEngine := range []func(context.Context) error{reader.Close, materializer.Close, collector.Close, appender.Close} {
			defer func() { check.OK(t, closeEngine(ctx)) }()
		}

		id := check.Must(streams.Create(ctx, "prices", stream.Config{Compaction: stream.Compaction{Enabled: true}}))(t)
		check.Equal(t, check.Must(streams.Lookup(ctx, "prices"))(t), id)
		check.Refused(t, check.ErrOf(streams.Create(ctx, "prices", stream.Config{})), outcome.Exists)
		entries := func(view stream.View) (texts []string) {
			for e, err := range reader.Scan(ctx, id, stream.ScanRequest{From: stream.Oldest, View: view}) {
				check.OK(t, err)
				texts = append(texts, fmt.Sprintf("%d %s=%s", e.Offset, e.Key, e.Value))
			}
			return texts
		}
		collect := func() gc.Inventory {
			check.Must(collector.Collect(ctx, gc.PassOptions{NoGrace: true}))(t)
			return check.Must(collector.Collect(ctx, gc.PassOptions{NoGrace: true}))(t).Inventory
		}

		w := check.Must(appender.NewWriter(ctx, id, wal.WriterOptions{}))(t)
		for _, price := range [][2]string{{"tea", "1"}, {"jam", "2"}, {"tea", "3"}} {
			check.Must(w.Append(ctx, stream.Entry{Key: []byte(price[0]), Value: []byte(price[1])}))(t)
		}
		all := []string{"0 tea=1", "1 jam=2", "2 tea=3"}
		check.Equal(t, entries(stream.Committed), all)

		check.OK(t, appender.Roll(ctx))
		check.Equal(t, collect().Ledgers, 1, "the ledger is the only copy")
		check.Must(materializer.Materialize(ctx, materialize.PassOptions{NoGrace: true}))(t)
		check.Equal(t, collect().Ledgers, 0, "objects have replaced it")
		check.Equal(t, entries(stream.Committed), all)
		check.Equal(t, entries(stream.Compacted), all[1:])

		check.Equal(t, check.Must(streams.Trim(ctx, id, 2))(t), 2)
		check.Equal(t, entries(stream.Committed), all[2:])
		check.OK(t, streams.Reconfigure(ctx, id, stream.Config{}))
		check.OK(t, streams.Seal(ctx, id))
		check.Refused(t, check.ErrOf(w.Append(ctx, stream.Entry{})), outcome.Sealed)
		status := check.Must(streams.Status(ctx, id))(t)
		check.Equal(t, stream.Range{Start: status.Trim, End: status.End}, stream.Range{Start: 2, End: 3})
		check.False(t, status.Config.Compaction.Enabled)

		check.OK(t, streams.Delete(ctx, id))
		check.Refused(t, check.ErrOf(streams.Lookup(ctx, "prices")), outcome.NotFound)
		check.Refused(t, check.ErrOf(reader.Read(ctx, id, stream.ReadRequest{From: 2})), outcome.NotFound)
		check.OK(t, appender.Roll(ctx))
		check.Equal(t, collect().Bytes, 0, "all the space is given back")
	})
}

func TestListGoesThroughPagesInOrder(t *testing.T) {
	ctx := t.Context()
	streams := check.Must(catalog.Open(ctx, memory.New()))(t)
	check.Must(streams.Create(ctx, "other", stream.Config{}))(t)
	var want, got []string
	for i := range 1001 {
		want = append(want, fmt.Sprintf("shop/%04d", i))
		check.Must(streams.Create(ctx, want[i], stream.Config{}))(t)
	}
	for status, err := range streams.List(ctx, "shop/") {
		check.OK(t, err)
		got = append(got, status.Name)
	}
	check.Equal(t, got, want)
}

func TestTheEnginesAloneScrubAndErase(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, set := t.Context(), memory.New()
		streams := check.Must(catalog.Open(ctx, set))(t)
		reader := check.Must(read.New(ctx, set, read.Options{}))(t)
		appender := check.Must(wal.New(ctx, set, wal.Options{}))(t)
		materializer := check.Must(materialize.New(ctx, set, materialize.Options{Source: reader, Manual: true}))(t)
		collector := check.Must(gc.New(ctx, set, gc.Options{Manual: true}))(t)
		eraser := check.Must(erase.New(ctx, set, erase.Options{Materializer: materializer, Collector: collector, Roll: appender.Roll}))(t)
		scrubber := check.Must(scrub.New(ctx, set, reader, scrub.Options{Interval: scrub.MinInterval}))(t)
		for _, closeEngine := range []func(context.Context) error{reader.Close, materializer.Close, collector.Close, appender.Close, eraser.Close, scrubber.Close} {
			defer func() { check.OK(t, closeEngine(ctx)) }()
		}
		objectsWith := func(text string) (keys []string) {
			page, _, err := set.Objects.List(ctx, "", "", 1000)
			check.OK(t, err)
			for _, object := range page {
				data := make([]byte, object.Size)
				check.OK(t, set.Objects.Read(ctx, object.Key, 0, data))
				if bytes.Contains(data, []byte(text)) {
					keys = append(keys, object.Key)
				}
			}
			return keys
		}

		id := check.Must(streams.Create(ctx, "people", stream.Config{Profile: stream.ObjectAsync}))(t)
		w := check.Must(appender.NewWriter(ctx, id, wal.WriterOptions{}))(t)
		check.Must(w.Append(ctx, stream.Entry{Value: []byte("forgotten")}, stream.Entry{Value: []byte("kept")}))(t)
		check.Must(streams.Trim(ctx, id, 1))(t)
		check.Equal(t, len(objectsWith("forgotten")), 1)
		check.True(t, check.Must(eraser.Erase(ctx, erase.PassOptions{}))(t).Complete)
		check.Equal(t, objectsWith("forgotten"), nil)

		check.Equal(t, check.Must(scrubber.Diagnose(ctx))(t), nil)
		check.OK(t, set.Objects.Delete(ctx, objectsWith("kept")[0]))
		time.Sleep(time.Hour)
		check.Equal(t, len(check.Must(scrubber.Diagnose(ctx))(t)), 1)
	})
}
