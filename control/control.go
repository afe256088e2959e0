// Package control lets the headwater command work on a directory while your program has it open.
//
// Only one process can open a directory, so the command would be refused. After [Serve] it asks
// your process instead, with the same --store DIR, over a Unix socket in that directory. Only the
// user that your program runs as, and root, can use the socket. Nothing listens on a network.
//
// The commands run on your [headwater.Store], and so through its wrappers and within its roles.
// They fence none of its writers: see [headwater.Stream.AppendAsGuest]. They fence a consumer only with --force.
package control

import (
	"context"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/internal/live"
	"github.com/headwater-log/headwater/provider"
)

// Options configures [Serve]. The zero value works.
type Options struct {
	_ [0]func() // not comparable, so that it can gain a field of any type

	// PrepareErase is called before gc --erase erases the store. If the store has Kafka's streams,
	// give it kafka.PrepareErase. Without that the command reports that its erasure is not complete.
	PrepareErase func(context.Context, *headwater.Store) error
	// OpenBucket opens the bucket that backup --to names by its URL, and done is called when the
	// backup has ended. Without it, the command can back up only to a directory.
	OpenBucket func(ctx context.Context, url string) (bucket provider.Objects, done func(), err error)
	// OpenTopic and Decode let read --topic work. OpenTopic calls kafka.OpenTopic, and only Kafka's topics need it.
	// Decode returns partition.Records of a Kafka partition's stream, or topic.Messages of a Pulsar topic's.
	OpenTopic func(ctx context.Context, store *headwater.Store, name string) ([]*headwater.Stream, error)
	Decode    func(*headwater.Stream) *headwater.Stream
}

// Serve starts answering the headwater command, and returns. It goes on until the store is closed:
// [headwater.Store.Close] gives the commands in progress two seconds to finish, and removes the socket.
//
// It is class Unsupported for a store from [headwater.New], and on systems other than Linux, macOS
// and FreeBSD. A second call on one store is class Exists. After an error the store works as before.
func Serve(store *headwater.Store, opts Options) error {
	local := live.Local{Store: store, Prepare: opts.PrepareErase, OpenBucket: opts.OpenBucket, OpenTopic: opts.OpenTopic, Decode: opts.Decode}
	return live.Serve(local, live.Resident)
}
