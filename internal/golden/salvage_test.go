package golden

import (
	"archive/zip"
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/headwater-log/headwater/consume"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/salvage"
	"github.com/headwater-log/headwater/stream"
)

// withSnapshot is a store that has a snapshot of its catalog.
const withSnapshot = "testdata/format-1-snapshot.zip"

func salvaged(t *testing.T, dir string) (*host, salvage.Report) {
	to := t.TempDir()
	report := check.Must(salvage.IntoDir(t.Context(), salvage.Source{Dir: dir}, to, salvage.Options{}))(t)
	h := open(t, to)
	h.verify()
	return h, report
}

func TestWriteASnapshot(t *testing.T) {
	if *target == "" {
		t.Skip("it needs -write")
	}
	dir := t.TempDir()
	at(t, written, func(t *testing.T) {
		w := &writer{host: &host{T: t, ctx: t.Context()}, dir: dir}
		w.session(func() {
			s := w.create("named", stream.Config{Profile: stream.ObjectAsync})
			w.add("named", "a")
			w.add("named", "b")
			check.OK(t, check.ErrOf(s.Trim(w.ctx, 1)))
			check.Must(consume.Open(w.ctx, s, "reader", consume.CursorOptions{Start: consume.Newest()}))(t).Close()
		})
	})
	var archive bytes.Buffer
	z := zip.NewWriter(&archive)
	check.OK(t, z.AddFS(os.DirFS(dir)))
	check.OK(t, z.Close())
	saveArchive(t, &archive)
}

func TestAStoredSnapshotIsRead(t *testing.T) {
	dir := filepath.Join(unpack(t, withSnapshot), "store")
	check.OK(t, os.RemoveAll(filepath.Join(dir, "meta")))
	check.OK(t, os.RemoveAll(filepath.Join(dir, "logs")))
	h, report := salvaged(t, dir)
	check.True(t, report.Whole() && report.AsOf.Year() == written.Year())
	check.Equal(t, h.entries("named", stream.Committed), []string{"1 'b'"})
	check.Equal(t, check.Must(consume.List(h.ctx, h.stream("named")))(t), []consume.Status{{Name: "reader", Watermark: 2, End: 2}})
}

func TestFormat1IsSalvagedWholeWithItsBrokers(t *testing.T) {
	h, report := salvaged(t, filepath.Join(unpack(t, format1), "store"))
	check.True(t, report.Whole())
	h.checkStreams(false)
	b := h.serve()
	defer b.close()
	b.checkKafka(false)
	b.checkPulsar(false)
}

func TestFormat1WithoutItsMetadataIsSalvagedByID(t *testing.T) {
	dir := filepath.Join(unpack(t, format1), "store")
	ids := map[string]stream.ID{}
	original := open(t, filepath.Join(unpack(t, format1), "store"))
	for name := range streams() {
		ids[name] = original.stream(name).ID()
	}
	check.OK(t, os.RemoveAll(filepath.Join(dir, "meta")))
	h, report := salvaged(t, dir)
	check.False(t, report.Whole())
	for _, name := range []string{"ledger-async-object", "ledger-sync-object", "ledger-only", "shapes", "shapes/rewritten é", "large", "swept"} {
		i := slices.IndexFunc(report.Streams, func(s salvage.Stream) bool { return s.ID == ids[name] })
		check.Equal(t, h.entries(report.Streams[i].Name, stream.Committed), streams()[name], name)
	}
}
