package postgres

import (
	"context"
	"encoding/hex"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

const (
	// maxPayload is just under the server's limit on a notification.
	maxPayload = 7900
	// maxPending bounds the keys that wait to be announced. The rest are left to polling.
	maxPending = 100_000
	// announceEvery is the least time between announcements.
	announceEvery = 5 * time.Millisecond
)

// herald announces changed keys after their commit, and many at a time. A NOTIFY inside
// the commit would make all the server's commits take turns, and could fail them.
type herald struct {
	mu      sync.Mutex
	pending map[string]struct{}
	wake    chan struct{}
	stop    context.CancelFunc
	done    chan struct{}
}

func (m *Meta) channel() string { return fmt.Sprint("headwater_", m.space) }

func (h *herald) announce(key string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.pending) < maxPending {
		h.pending[key] = struct{}{}
	}
	select {
	case h.wake <- struct{}{}:
	default:
	}
}

func (m *Meta) startHerald() {
	ctx, stop := context.WithCancel(context.Background())
	m.herald = herald{pending: map[string]struct{}{}, wake: make(chan struct{}, 1), stop: stop, done: make(chan struct{})}
	go func() {
		defer close(m.done)
		for ; ctx.Err() == nil; time.Sleep(announceEvery) {
			select {
			case <-m.wake:
			case <-ctx.Done():
			}
			m.notify()
		}
		m.notify()
	}()
}

func (m *Meta) notify() {
	m.mu.Lock()
	keys := m.pending
	m.pending = map[string]struct{}{}
	m.mu.Unlock()
	var payloads []string
	for key := range keys {
		if n := len(payloads); n == 0 || len(payloads[n-1])+2*len(key) >= maxPayload {
			payloads = append(payloads, "")
		}
		payloads[len(payloads)-1] += hex.EncodeToString([]byte(key)) + " "
	}
	if len(payloads) > 0 {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		_, _ = m.pool.Exec(ctx, `SELECT pg_notify($1, payload) FROM unnest($2::text[]) payload`, m.channel(), payloads) // polling is behind it
	}
}

// Close announces the last changes. It leaves the pool open, and may be repeated.
func (m *Meta) Close() {
	m.stop()
	<-m.done
}

// hints listens on a connection of its own, which it takes out of the pool.
func (m *Meta) hints(ctx context.Context, prefix string, hint func(key string)) error {
	pooled, err := m.pool.Acquire(ctx)
	if err != nil {
		return failure(err, "reaching")
	}
	conn := pooled.Hijack()
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = conn.Close(ctx) // it has only listened
	}()
	if _, err := conn.Exec(ctx, "LISTEN "+pgx.Identifier{m.channel()}.Sanitize()); err != nil {
		return failure(err, "listening to")
	}
	for hint(""); ; {
		quiet, cancel := context.WithTimeout(ctx, callTimeout)
		n, err := conn.WaitForNotification(quiet)
		if cancel(); err != nil && ctx.Err() == nil && pgconn.Timeout(err) { // nothing has changed, or the connection is dead
			ping, cancel := context.WithTimeout(ctx, callTimeout)
			n, err = &pgconn.Notification{}, conn.Ping(ping)
			cancel()
		}
		if err != nil {
			return failure(err, "listening to")
		}
		for word := range strings.FieldsSeq(n.Payload) {
			if key, err := hex.DecodeString(word); err == nil && strings.HasPrefix(string(key), prefix) {
				hint(string(key))
			}
		}
	}
}
