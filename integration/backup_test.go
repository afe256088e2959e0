package integration

import (
	"context"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/backup"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/bookkeeper"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/stream"
)

// backUpUnderLoad takes two backups to a bucket, while appends, retention and GC run
// without a pause and with no grace. It restores the second to some providers, and checks it.
func backUpUnderLoad(t *testing.T, store *headwater.Store, to provider.Set) {
	ctx := patiently(t)
	value := func(offset stream.Offset) []byte { return storetest.Noise(byte(offset), 1<<10) }
	load, stop := context.WithCancel(ctx)
	var wg sync.WaitGroup
	defer wg.Wait()
	defer stop()
	var streams []*headwater.Stream
	for name, retention := range map[string]stream.Retention{"kept": {}, "trimmed": {Bytes: 2 << 10}} {
		s := check.Must(store.Create(ctx, name, stream.Config{Retention: retention}))(t)
		streams = append(streams, s)
		wg.Go(func() {
			for offset := stream.Offset(0); check.ErrOf(s.Append(load, stream.Entry{Value: value(offset)})) == nil; offset++ {
				time.Sleep(5 * time.Millisecond)
			}
		})
	}
	var deleted atomic.Int64
	wg.Go(func() {
		for load.Err() == nil { // a pass may fail as it is stopped, and the count shows that they worked
			_, _ = store.Materialize(load, materialize.PassOptions{NoGrace: true})
			_ = store.Roll(load)
			report, _ := store.Collect(load, gc.PassOptions{NoGrace: true})
			deleted.Add(report.Deleted)
			time.Sleep(50 * time.Millisecond)
		}
	})
	place := check.Must(objectsIn(t, client(endpoint(t), "testsecret"), newBucket(t), ""))(t)
	acknowledged := map[string]stream.Offset{}
	for range 2 {
		was := deleted.Load()
		eventually(t, "retention and GC have worked", func() bool {
			trimmed := false
			for _, s := range streams {
				status := check.Must(s.Status(ctx))(t)
				acknowledged[s.Name()], trimmed = status.End, trimmed || status.Trim > 0
			}
			return trimmed && deleted.Load() > was
		})
		check.Must(store.BackupTo(ctx, place, backup.Options{Keep: 1}))(t)
	}
	stop()

	check.Equal(t, check.Must(backup.Restore(ctx, place, to, backup.RestoreOptions{}))(t).Backup.Number, 2)
	restored := openOn(t, to, manual())
	check.Must(restored.Collect(ctx, gc.PassOptions{NoGrace: true}))(t)
	check.Must(restored.Verify(ctx, read.VerifyOptions{}))(t)
	for name, end := range acknowledged {
		s := check.Must(restored.Open(ctx, name))(t)
		next := check.Must(s.Status(ctx))(t).Trim
		for entry, err := range s.Entries(ctx, next) {
			check.OK(t, err)
			check.Equal(t, entry.Value, value(next))
			next++
		}
		check.True(t, next >= end, name)
		check.Equal(t, check.Must(s.Append(ctx, stream.Entry{}))(t).Range.Start, next)
	}
}

func TestBackupsUnderLoadRestoreToOtherServers(t *testing.T) {
	t.Parallel()
	t.Run("a directory with a bucket", func(t *testing.T) {
		s, opts := newSite(t, "etcd"), manual()
		opts.Objects = newSite(t, "etcd").set(t).Objects
		store := check.Must(headwater.Open(t.Context(), t.TempDir(), opts))(t)
		defer func() { check.OK(t, store.Close(t.Context())) }()
		backUpUnderLoad(t, store, s.set(t))
	})
	for from, to := range map[string]string{"etcd": "postgres", "postgres": "etcd"} {
		t.Run(from, func(t *testing.T) {
			backUpUnderLoad(t, openOn(t, newSite(t, from).set(t), manual()), newSite(t, to).set(t))
		})
	}
}

func (t bookKeeperTest) backupAndRestore() {
	from, to := newSite(t, "etcd").set(t), newSite(t, "postgres").set(t)
	from.Ledgers, to.Ledgers = t.open(t, bookkeeper.Options{}), t.open(t, bookkeeper.Options{})
	store := openOn(t, from, manual())
	only := check.Must(store.Create(t.Context(), "only in ledgers", storetest.LedgerOnly))(t)
	for _, size := range []int{1, 200, 1} { // frames of less and more than one of BookKeeper's entries
		check.Must(only.Append(t.Context(), storetest.Kibibytes(1, size)...))(t)
	}
	backUpUnderLoad(t.T, store, to)
	back := check.Must(openOn(t, to, manual()).Open(t.Context(), only.Name()))(t)
	all := func(s *headwater.Stream) []stream.Entry {
		return (&storetest.Handle{Stream: s, World: &storetest.World{TB: t}}).All(stream.Committed)
	}
	storetest.CheckEntries(t, all(back), all(only))
}

func TestADirectoryMovesToPostgresAndS3WithItsGroupsAndSubscriptions(t *testing.T) {
	t.Parallel()
	s, call, ctx := newSite(t, "postgres"), command(t), patiently(t)
	dir, place := filepath.Join(t.TempDir(), "store"), newSite(t, "postgres").bucketURL()
	address := fmt.Sprint("127.0.0.1:", steadyPort(t))
	member := func() *kgo.Client {
		return franz(t, address, kgo.ConsumerGroup("billing"), kgo.ConsumeTopics("orders"), kgo.DisableAutoCommit())
	}
	subscription := pulsar.ConsumerOptions{Type: pulsar.Shared, AckWithResponse: true}

	server := startPulsar(t, "--store", dir, "--kafka", address)
	producer := franz(t, address)
	createServed(ctx, t, producer, "orders", 1, nil)
	franzProduce(ctx, t, producer, "orders", "before", 3)
	output(t, call("backup", "--store", dir, "--to", place), true, "made backup 1")
	consumer := member()
	check.OK(t, consumer.CommitRecords(ctx, franzConsume(ctx, t, consumer, 3)[1]))
	consumer.Close()
	producer.Close()
	u := newPulsarUser(t, server)
	c := u.consumer(subscription)
	ids := u.send("a", "b", "c")
	u.ack(c, u.expect(c, "a", "b", "c")[1])
	u.client.Close()
	server.terminate()

	output(t, call("backup", "--store", dir, "--to", place), true, "made backup 2")
	output(t, call("restore", "--from", place, "--meta", s.url(), "--objects", s.bucketURL()), true, "restored backup 2")

	u = newPulsarUser(t, startPulsar(t, "--meta", s.url(), "--objects", s.bucketURL(), "--kafka", address))
	defer u.client.Close()
	u.send("d")
	check.Equal(t, placeOf(u.expect(u.consumer(subscription), "a", "c", "d")[0].ID()), placeOf(ids[0]))
	franzProduce(ctx, t, franz(t, address), "orders", "after", 1)
	consumer = member()
	defer consumer.Close()
	check.Equal(t, byPosition(t, franzConsume(ctx, t, consumer, 2)), map[position]string{{0, 2}: compressible("before", 2), {0, 3}: compressible("after", 0)})
}
