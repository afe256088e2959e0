package partition_test

import (
	"context"
	"fmt"
	"hash/crc32"
	"log"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/kafka/partition"
	"github.com/headwater-log/headwater/provider/memory"
)

// A producer's retry gets its original offset, even from the next leader.
func Example() {
	ctx := context.Background()
	store, err := headwater.New(ctx, memory.New(), headwater.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = store.Close(ctx) }()
	id, config := partition.ID{Topic: "orders", TopicID: [16]byte{1}}, partition.Config{}
	if err := partition.Create(ctx, store, id, 0, config); err != nil {
		log.Fatal(err)
	}

	// A broker takes these bytes from a Produce request.
	record := kmsg.Record{Value: []byte("placed")}
	record.Length = int32(len(record.AppendTo(nil)) - 1)
	sent := kmsg.RecordBatch{Magic: 2, ProducerID: 7, NumRecords: 1, Records: record.AppendTo(nil)}
	data := sent.AppendTo(nil)
	sent.Length, sent.CRC = int32(len(data[12:])), int32(crc32.Checksum(data[21:], crc32.MakeTable(crc32.Castagnoli)))

	for epoch := range int32(2) {
		leader, err := partition.Open(ctx, store, id, epoch, config)
		if err != nil {
			log.Fatal(err)
		}
		batch, err := config.Validate(sent.AppendTo(nil))
		if err != nil {
			log.Fatal(err)
		}
		pending, err := leader.Submit(ctx, batch, 0)
		if err != nil {
			log.Fatal(err)
		}
		offset, err := pending.Wait(ctx)
		fmt.Printf("leader %d: error code %d, offset %d, high watermark %d\n", epoch, partition.Code(err), offset, leader.Offsets().HighWatermark)
		if err := leader.Close(ctx); err != nil {
			log.Fatal(err)
		}
	}
	// Output:
	// leader 0: error code 0, offset 0, high watermark 1
	// leader 1: error code 0, offset 0, high watermark 1
}
