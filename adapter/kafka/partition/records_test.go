package partition_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/kafka/partition"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/kafkatest"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/stream"
	"github.com/headwater-log/headwater/wal"
	"github.com/headwater-log/headwater/wrap"
)

// reader returns the partition's stream, in a process that only reads.
func (l *leader) reader(wrappers ...wrap.Wrapper) *headwater.Stream {
	store := check.Must(headwater.New(l.ctx, l.set, headwater.Options{Roles: headwater.RoleReader, Wrappers: wrappers}))(l)
	l.Cleanup(func() { _ = store.Close(context.Background()) })
	return check.Must(store.Open(l.ctx, id.Stream()))(l)
}

func (l *leader) records(opts partition.RecordsOptions) *headwater.Stream {
	return partition.Records(l.reader(), opts)
}

func scanned(t testing.TB, s *headwater.Stream, req stream.ScanRequest) (texts []string) {
	t.Helper()
	for e, err := range s.Scan(t.Context(), req) {
		check.OK(t, err)
		texts = append(texts, kafkatest.Text(&e))
	}
	return texts
}

// checkRecords reads in every way.
func checkRecords(t testing.TB, s *headwater.Stream, want []string) {
	t.Helper()
	check.Equal(t, scanned(t, s, stream.ScanRequest{From: stream.Oldest}), want, "a scan")
	var got []string
	for from := stream.Oldest; ; {
		res, err := s.Read(t.Context(), stream.ReadRequest{From: from, MaxEntries: 2})
		if outcome.ClassOf(err) == outcome.EndOfStream {
			break
		}
		check.OK(t, err)
		check.True(t, len(res.Entries) <= 2)
		for i := range res.Entries {
			got = append(got, kafkatest.Text(&res.Entries[i]))
		}
		from = res.Next
	}
	check.Equal(t, got, want, "reads")
}

func TestRecordsAreReadInEveryCodecAndFromInsideABatch(t *testing.T) {
	bubble(t, plain, func(l *leader) {
		value := strings.Repeat("v", 200)
		for _, codec := range []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()} {
			l.add(producer{Codec: codec}, 0, "a="+value, "gone", "="+value)
			time.Sleep(time.Second)
		}
		s, want := l.records(partition.RecordsOptions{}), l.committed()
		check.Equal(l, len(want), 15)
		checkRecords(l, s, want)
		check.Equal(l, scanned(l, s, stream.ScanRequest{From: 4, Until: 8}), want[4:8])
		backwards := scanned(l, s, stream.ScanRequest{From: 4, Until: 8, Reverse: true})
		slices.Reverse(backwards)
		check.Equal(l, backwards, want[4:8])
		check.Equal(l, check.Must(s.OffsetAt(l.ctx, time.Now().Add(-2*time.Second)))(l), 9)
		check.OK(l, l.Err()) // its leader has not been fenced
	})
}

func TestAFollowerWaitsForATransactionsEnd(t *testing.T) {
	bubble(t, plain, func(l *leader) {
		first, second := producer{ID: 1, Transactional: true}, producer{ID: 2, Transactional: true}
		l.add(producer{}, 0, "a=1")
		l.add(first, 1, "b=aborted")
		l.add(second, 1, "c=2")
		l.add(producer{}, 0, "d=3")
		ctx, cancel := context.WithCancel(l.ctx)
		defer cancel()
		s, seen := l.records(partition.RecordsOptions{}), make(chan string, 10)
		go func() {
			for e, err := range s.Follow(ctx, 0) {
				if err == nil {
					seen <- kafkatest.Text(&e)
				}
			}
		}()
		news := func() (texts []string) {
			time.Sleep(5 * time.Second)
			synctest.Wait()
			for len(seen) > 0 {
				texts = append(texts, <-seen)
			}
			return texts
		}
		check.Equal(l, news(), []string{"0:a=1"})
		checkRecords(l, l.records(partition.RecordsOptions{Uncommitted: true}), []string{"0:a=1", "1:b=aborted", "2:c=2", "3:d=3"})
		l.mark(second, 1, true)
		check.Equal(l, len(news()), 0)
		l.mark(first, 1, false)
		check.Equal(l, news(), []string{"2:c=2", "3:d=3"})
	})
}

// intrude appends as the first release let any host do.
func (l *leader) intrude(entries ...stream.Entry) {
	s := check.Must(l.store.Open(l.ctx, id.Stream()))(l)
	w := check.Must(s.NewWriter(l.ctx, wal.WriterOptions{Adapter: true, Term: check.Must(s.Status(l.ctx))(l).Term}))(l)
	check.Must(w.Append(l.ctx, entries...))(l)
}

func TestAPartitionStepsOverForeignEntriesAndReportsThem(t *testing.T) {
	for name, config := range map[string]partition.Config{"plain": plain, "compacted": compacted} {
		t.Run(name, func(t *testing.T) {
			bubble(t, config, func(l *leader) {
				l.add(producer{}, 0, "a=1")
				check.OK(l, l.Checkpoint(l.ctx))
				l.intrude(stream.Entry{Value: []byte("no batch")}, stream.Entry{Key: []byte("k"), Value: producer{}.Batch("x=1")}, stream.Entry{Span: 3})
				checkRecords(l, l.records(partition.RecordsOptions{}), []string{"0:a=1"})
				l = l.successor(1)
				check.Equal(l, l.add(producer{}, 0, "b=2"), 6)
				for epoch := range int32(2) { // the second leader replays none of them
					check.Equal(l, l.committed(), []string{"0:a=1", "6:b=2"})
					checkRecords(l, l.records(partition.RecordsOptions{}), l.committed())
					check.True(l, strings.Contains(fmt.Sprint(l.Findings()), stream.Range{Start: 1, End: 6}.String()))
					l.compact()
					l = l.successor(2 + epoch)
				}
			})
		})
	}
}

func TestAConsumerPassesAForeignEntryAtTheEnd(t *testing.T) {
	bubble(t, plain, func(l *leader) {
		l.add(producer{}, 0, "a=1")
		l.intrude(stream.Entry{Value: []byte("no batch")})
		l = l.successor(1)
		check.Equal(l, l.committed(), []string{"0:a=1"})
		check.Equal(l, l.Offsets().LastStable, 2)
	})
}

func TestBatchesThatAProcessCannotDecodeAreNotTakenForForeign(t *testing.T) {
	bubble(t, plain, func(l *leader) {
		l.add(producer{}, 0, "a=1")
		check.OK(l, l.Checkpoint(l.ctx))
		l.add(producer{}, 0, "b=2")
		// This is how entries look to a process that lacks the wrapper which decrypts them.
		s := partition.Records(l.reader(wrap.Wrapper{Read: func(ctx context.Context, s wrap.Stream, req stream.ReadRequest, next read.Resolver) (stream.ReadResult, error) {
			res, err := next.Read(ctx, s.ID, req)
			for i := range res.Entries {
				res.Entries[i].Value = []byte("ciphertext")
			}
			return res, err
		}}), partition.RecordsOptions{})
		for from := range stream.Offset(2) {
			_, err := s.Read(l.ctx, stream.ReadRequest{From: from})
			check.Equal(l, outcome.ClassOf(err), outcome.Damaged)
		}
	})
}
