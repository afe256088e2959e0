package bookkeeper

import (
	"context"
	"io"
	"net"
	"testing"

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
