package bucketlog

import (
	"context"
	"strings"
	"time"

	"github.com/headwater-log/headwater/internal/wait"
)

const (
	// While anybody listens, the provider polls for the next object. It waits a tenth of the time since another process
	// last wrote, from minPoll to maxPoll. The holder expects nobody else to, and waits for holderPoll.
	minPoll, maxPoll, holderPoll = 200 * time.Millisecond, time.Second, 5 * time.Second
	// maxHints bounds the keys that wait for one listener. Beyond it, the listener is told that it may have missed any.
	maxHints = 1 << 16
)

// listener is one call of hints. Provider.mu guards its keys.
type listener struct {
	prefix string
	// keys are those that have changed, and "" if some may have been missed.
	keys map[string]struct{}
	wake chan struct{}
}

func (p *Provider) hints(ctx context.Context, prefix string, hint func(key string)) error {
	l := &listener{prefix: recordKind + prefix, keys: map[string]struct{}{}, wake: make(chan struct{}, 1)}
	p.mu.Lock()
	p.listeners[l] = struct{}{}
	p.mu.Unlock()
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.listeners, l)
	}()
	signal(p.listening)
	hint("")
	for {
		select {
		case <-l.wake:
		case <-ctx.Done():
			return ctx.Err()
		case <-p.ctx.Done():
			return errClosed()
		}
		p.mu.Lock()
		keys := l.keys
		l.keys = map[string]struct{}{}
		p.mu.Unlock()
		for key := range keys {
			hint(key)
		}
	}
}

// tellListeners passes on the changes of some objects, or with nil that any record may have changed. The caller holds mu.
func (p *Provider) tellListeners(headers []*header) {
	if len(headers) == 0 || headers[len(headers)-1].Writer != p.writer {
		p.followedAt = time.Now()
	}
	for l := range p.listeners {
		for _, h := range headers {
			for i := range h.changes {
				if key := h.changes[i].key; strings.HasPrefix(key, l.prefix) && len(l.keys) < maxHints {
					l.keys[key[len(recordKind):]] = struct{}{}
				}
			}
		}
		if headers == nil || len(l.keys) >= maxHints {
			l.keys[""] = struct{}{}
		}
		if len(l.keys) > 0 {
			signal(l.wake)
		}
	}
}

// poll catches up with other processes while anybody listens. It proves nothing, so one request will do.
func (p *Provider) poll() {
	for p.ctx.Err() == nil {
		p.mu.Lock()
		before, heard := p.replica.Load(), len(p.listeners) > 0
		pause := min(max(time.Since(p.followedAt)/10, minPoll), maxPoll)
		if p.holds() && pause == maxPoll {
			pause = holderPoll
		}
		p.mu.Unlock()
		if !heard {
			select {
			case <-p.listening:
			case <-p.ctx.Done():
			}
			continue
		}
		if !wait.Sleep(p.ctx, pause) || p.replica.Load() != before {
			continue
		}
		found := true
		if before.log != 0 {
			found, _ = p.bucket.has(p.ctx, before.log.key(objectsFolder, before.at.Seq+1)) // the engines poll behind the hints, and report failures
		}
		if found {
			_, _ = p.current(p.ctx)
		}
	}
}
