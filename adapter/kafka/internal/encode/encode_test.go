package encode_test

import (
	"math"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/headwater-log/headwater/adapter/kafka/internal/encode"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/stream"
)

func consume(t *testing.T, batches []byte, from int64) ([]*kgo.Record, int64) {
	t.Helper()
	opts := kgo.ProcessFetchPartitionOpts{Offset: from, IsolationLevel: kgo.ReadCommitted()}
	fetched, next := kgo.ProcessFetchPartition(opts, &kmsg.FetchResponseTopicPartition{RecordBatches: batches}, kgo.DefaultDecompressor(), nil)
	check.OK(t, fetched.Err)
	return fetched.Records, next
}

func TestAClientReadsWhatIsEncoded(t *testing.T) {
	now := time.Unix(1_800_000_000, 123_456_789)
	entries := []stream.Entry{
		{Offset: 5, Time: now, Key: []byte("k"), Value: make([]byte, 20_000), Headers: []stream.Header{{Name: "h", Value: []byte("v")}, {Name: "null"}}},
		{Offset: 6, Time: now.Add(-time.Hour), Key: []byte{}, Value: []byte{}},
		{Offset: 900, Time: now.Add(time.Hour)},
	}
	b := encode.Begin(nil)
	for i := range entries {
		check.True(t, b.Add(&entries[i], entries[i].Offset, math.MaxInt))
	}
	batch := b.End()
	batches := encode.AppendGap(batch, 999)
	check.Equal(t, len(batches)-len(batch), encode.GapBytes)
	records, next := consume(t, batches, 5)
	check.Equal(t, next, 1000)
	check.Equal(t, len(records), len(entries))
	for i, r := range records {
		e := entries[i]
		check.Equal(t, []int64{r.Offset, r.Timestamp.UnixMilli()}, []int64{int64(e.Offset), e.Time.UnixMilli()})
		check.Equal(t, [][]byte{r.Key, r.Value}, [][]byte{e.Key, e.Value})
		check.Equal(t, []bool{r.Key == nil, r.Value == nil}, []bool{e.Key == nil, e.Value == nil})
	}
	check.Equal(t, records[0].Headers, []kgo.RecordHeader{{Key: "h", Value: []byte("v")}, {Key: "null"}})
}

func TestABatchTakesItsFirstRecordWhateverTheLimit(t *testing.T) {
	e := stream.Entry{Time: time.Unix(1, 0), Value: make([]byte, 100)}
	b := encode.Begin(nil)
	check.True(t, b.Add(&e, 0, 1))
	check.False(t, b.Add(&e, 1, len(b.Bytes)+100))
	check.False(t, b.Add(&e, math.MaxInt32+1, math.MaxInt))
	records, _ := consume(t, b.End(), 0)
	check.Equal(t, len(records), 1)
}
