package integration

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/crypto"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/pulsar/topic"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/stream"
)

func TestUnpackReturnsWhatPulsarsGoClientSent(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	server := startPulsar(t, "--store", dir)
	plain := newPulsarUser(t, server)
	chunked, encrypted := plain.on("chunked"), plain.on("encrypted")
	for _, u := range []pulsarUser{plain, chunked, encrypted} {
		u.hold()
	}
	began := time.Now().Truncate(time.Millisecond)
	want := sendInEachCodec(plain)
	const large = "a message that takes two chunks"
	chunker := chunked.producer(pulsar.ProducerOptions{EnableChunking: true, DisableBatching: true, ChunkMaxMessageSize: 20})
	check.Must(chunker.Send(chunked.ctx, pulsarMessages(large)[0]))(t)
	encrypted.publish(encrypted.producer(pulsar.ProducerOptions{Encryption: pulsarEncryption(t), BatchingMaxPublishDelay: time.Hour}), pulsarMessages("a", "b")...)
	plain.client.Close()
	server.terminate()

	store := check.Must(headwater.Open(t.Context(), dir, headwater.Options{}))(t)
	defer func() { check.OK(t, store.Close(context.Background())) }()
	unpacked := func(u pulsarUser) (messages []stream.Entry) {
		s := check.Must(store.Open(u.ctx, check.Must(topic.ParseName(u.topic))(t).Stream()))(t)
		for e, err := range s.Entries(u.ctx, 0) {
			check.OK(t, err)
			for _, m := range check.Must(topic.Unpack(e))(t) {
				check.False(t, m.Time.Before(began) || m.Time.After(time.Now()), "the publish time")
				m.Time = time.Time{}
				messages = append(messages, m)
			}
		}
		return messages
	}
	got := unpacked(plain)
	check.Equal(t, len(got), len(want))
	for i := range want {
		check.Equal(t, got[i], want[i])
	}
	check.Equal(t, unpacked(chunked), []stream.Entry{
		{Offset: 0, Span: 1, Value: []byte(large[:20]), Headers: []stream.Header{{Name: "headwater.chunk", Value: []byte("1 of 2")}}},
		{Offset: 1, Span: 1, Value: []byte(large[20:]), Headers: []stream.Header{{Name: "headwater.chunk", Value: []byte("2 of 2")}}},
	})
	got = unpacked(encrypted)
	check.Equal(t, len(got), 1)
	check.Equal(t, got[0].Headers, []stream.Header{{Name: "headwater.encrypted", Value: []byte("2 messages")}})
}

// sendInEachCodec returns what it has sent as Unpack should return it, but for the times.
func sendInEachCodec(u pulsarUser) (sent []stream.Entry) {
	for _, codec := range []pulsar.CompressionType{pulsar.NoCompression, pulsar.LZ4, pulsar.ZLib, pulsar.ZSTD, pulsar.SNAPPY} {
		for _, batched := range []bool{false, true} {
			text := []byte(strings.Repeat(fmt.Sprint("codec ", codec), 100))
			p := u.producer(pulsar.ProducerOptions{CompressionType: codec, DisableBatching: !batched, BatchingMaxPublishDelay: time.Hour})
			ids := u.publish(p,
				&pulsar.ProducerMessage{Key: "k", Payload: text, Properties: map[string]string{"p": "v"}, EventTime: time.UnixMilli(1_700_000_000_500)},
				&pulsar.ProducerMessage{Key: "null"},
				&pulsar.ProducerMessage{Payload: []byte{}},
			)
			for i, m := range []stream.Entry{
				{Key: []byte("k"), Value: text, Headers: []stream.Header{{Name: "p", Value: []byte("v")}, {Name: "headwater.event-time", Value: []byte("2023-11-14T22:13:20.5Z")}}},
				{Key: []byte("null")},
				{Value: []byte{}},
			} {
				m.Offset, m.Span = stream.Offset(ids[i].EntryID()), 1
				if batched {
					m.Headers = append(m.Headers, stream.Header{Name: "headwater.batch-index", Value: fmt.Append(nil, ids[i].BatchIdx())})
				}
				sent = append(sent, m)
			}
		}
	}
	return sent
}

func pulsarEncryption(t *testing.T) *pulsar.ProducerEncryptionInfo {
	key := check.Must(rsa.GenerateKey(rand.Reader, 1024))(t)
	public := check.Must(x509.MarshalPKIXPublicKey(&key.PublicKey))(t)
	path := filepath.Join(t.TempDir(), "public.pem")
	check.OK(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: public}), 0o600))
	return &pulsar.ProducerEncryptionInfo{KeyReader: crypto.NewFileKeyReader(path, ""), Keys: []string{"key"}}
}
