package postgres

import (
	"context"
	"encoding/hex"
	"slices"
	"sync"
	"time"

	"github.com/headwater-log/headwater/provider"
)

const (
	// maxPayload is just under the server's limit on a notification.
	maxPayload = 7900
	// maxPending bounds the keys that wait to be announced. The rest are left to polling.
	maxPending = 100_000
	// announceEvery is the least time between announcements.
	announceEvery = 5 * time.Millisecond
)

// notifier announces changed keys after their commit, and many at a time. A NOTIFY inside
// the commit would make all the server's commits take turns, and could fail them.
type notifier struct {
	mu      sync.Mutex
	pending map[string]struct{}
	wake    chan struct{}
	stop    context.CancelFunc
	done    chan struct{}
}

func startNotifier(notify func(payloads []string)) *notifier {
	ctx, stop := context.WithCancel(context.Background())
	n := &notifier{pending: map[string]struct{}{}, wake: make(chan struct{}, 1), stop: stop, done: make(chan struct{})}
	flush := func() {
		if payloads := n.take(); len(payloads) > 0 {
			notify(payloads)
		}
	}
	go func() {
		defer close(n.done)
		for ; ctx.Err() == nil; time.Sleep(announceEvery) {
			select {
			case <-n.wake:
			case <-ctx.Done():
			}
			flush()
		}
		flush()
	}()
	return n
}

// announceTxn announces the first key that a transaction writes, and each that it both compares and writes.
// Those are the records that anybody waits for, and a joint commit has several.
func (n *notifier) announceTxn(txn provider.Txn) {
	for i, write := range txn.Then {
		if i == 0 || slices.ContainsFunc(txn.If, func(kv provider.KV) bool { return kv.Key == write.Key }) {
			n.announce(write.Key)
		}
	}
}

func (n *notifier) announce(key string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.pending) < maxPending {
		n.pending[key] = struct{}{}
	}
	select {
	case n.wake <- struct{}{}:
	default:
	}
}

// take returns the pending keys as the payloads of notifications.
func (n *notifier) take() (payloads []string) {
	n.mu.Lock()
	keys := n.pending
	n.pending = map[string]struct{}{}
	n.mu.Unlock()
	for key := range keys {
		if len(payloads) == 0 || len(payloads[len(payloads)-1])+2*len(key) >= maxPayload {
			payloads = append(payloads, "")
		}
		payloads[len(payloads)-1] += hex.EncodeToString([]byte(key)) + " "
	}
	return payloads
}

func (n *notifier) close() {
	n.stop()
	<-n.done
}
