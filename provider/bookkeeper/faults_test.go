package bookkeeper

import (
	"context"
	"io"
	"net"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headwater-log/headwater/outcome"
)

// A caller that gives up because something else is damaged must not hear that this ledger is.
func TestACancelledReadSaysNothingOfTheLedger(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	defer cancel(nil)
	bookie := serve(t, func(conn net.Conn) {
		cancel(outcome.New(outcome.Damaged, "another ledger"))
		_, _ = io.Copy(io.Discard, conn)
	})
	l := openOn(t, fakeZooKeeper(map[string]*net.TCPAddr{"a": bookie}), Options{})
	l.remember(1, &metadata{writeQuorum: 1, fragments: []fragment{{bookies: []string{"a"}}}})
	if err := l.Read(ctx, 1, 0, make([]byte, 1)); outcome.ClassOf(err) != outcome.Canceled {
		t.Fatal(err)
	}
}

func TestABookieUnderTwoNamesIsNotTwoCopies(t *testing.T) {
	empty := func(conn net.Conn) {
		for request, err := readPacket(conn); err == nil; request, err = readPacket(conn) {
			header, _ := message(request).pick(1)
			_, _ = conn.Write(sized(header[0].whole, message{}.int(2, int64(noLedger))))
		}
	}
	shared := serve(t, empty)
	bookies := map[string]*net.TCPAddr{"gone": shared, "heir": shared, "b": serve(t, empty), "c": serve(t, empty)}
	chosen, err := openOn(t, fakeZooKeeper(bookies), Options{WriteQuorum: 4, AckQuorum: 2}).bookies.choose(t.Context(), 1)
	var names []string
	for _, c := range chosen {
		names = append(names, c.bookie)
	}
	if slices.Sort(names); err != nil || !slices.Equal(names, []string{"b", "c"}) {
		t.Fatal(names, err)
	}
}

func TestAnExpiredSessionLeavesNoSocket(t *testing.T) {
	var told atomic.Bool
	hungUp := make(chan struct{})
	openOn(t, func(conn net.Conn) {
		if told.Swap(true) {
			fakeZooKeeper(nil)(conn)
			return
		}
		_, _ = conn.Write(handshake(0, 0))
		_, _ = io.Copy(io.Discard, conn)
		close(hungUp)
	}, Options{})
	select {
	case <-hungUp:
	case <-time.After(10 * time.Second):
		t.Fatal("it is still open")
	}
}

func TestAGarbledHandshakeCostsOnlyItsConnection(t *testing.T) {
	for name, garbled := range map[string][]byte{
		"a web server":    []byte("HTTP/1.1 400 Bad Request\r\n\r\n"),
		"a huge password": sized(four(0), four(15_000), four(0), four(1), four(1<<30)),
		"no timeout":      handshake(0, 1),
		"nothing":         sized(),
	} {
		t.Run(name, func(t *testing.T) {
			var told atomic.Bool
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			openOn(t, func(conn net.Conn) {
				if told.Swap(true) {
					fakeZooKeeper(nil)(conn)
					return
				}
				_, _ = readPacket(conn)
				_, _ = conn.Write(garbled)
			}, Options{})
			if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > 64<<20 {
				t.Fatalf("it took %d MiB", (after.TotalAlloc-before.TotalAlloc)>>20)
			}
		})
	}
}
