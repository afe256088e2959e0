package coord

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"time"

	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/outcome"
)

const (
	// A watch scans again when it is told of a commit, but rests for as long as a scan takes.
	// It also scans every pollEvery, or every pollBehindHints while hints are coming or no other process can commit.
	pollEvery, pollBehindHints = time.Second, 10 * time.Second
)

// Watch yields first all the records whose keys have a prefix, which may be none, and then
// those that have changed, in byte order. One that was deleted does not exist. Changes
// coalesce, and a transaction's may come in two parts. It waits out a provider's failures and, once it has
// yielded, damage, which is a finding meanwhile. Any other error ends the sequence.
// Each look scans the whole prefix, so keep that to thousands of records.
func (n *Namespace) Watch(ctx context.Context, prefix string) iter.Seq2[[]Record, error] {
	return func(yield func([]Record, error) bool) {
		e, woken := n.e, make(chan struct{}, 1)
		defer e.watch(woken, n.name)()
		var known map[string]uint64
		for {
			start := time.Now()
			changed, now, err := n.changes(ctx, prefix, known)
			rest := time.Since(start)
			err = cmp.Or(ctx.Err(), err)
			// A watch that has worked outlasts credentials that are being replaced.
			renewable := known != nil && outcome.ClassOf(err) == outcome.Denied
			// These records were sound before, so the damage may be to the transfer alone.
			if known != nil && outcome.ClassOf(err) == outcome.Damaged {
				e.opts.Recorder.Note(diagnosis.Finding{Bottleneck: diagnosis.Damage, Operation: "watch"},
					outcome.Wrap(outcome.Damaged, err, "a watch of namespace %q is waiting", n.name))
			} else if ctx.Err() != nil || (err != nil && !outcome.Retryable(err) && !renewable) {
				yield(nil, outcome.Restate(err, outcome.KnownNotCommitted))
				return
			}
			poll := pollEvery
			if err == nil {
				if (known == nil || len(changed) > 0) && !yield(changed, nil) {
					return
				}
				known = now
				if e.opts.Alone || e.isHinted() {
					poll = pollBehindHints
				}
			}
			wait.Sleep(ctx, min(rest, pollEvery))
			select {
			case <-woken:
			case <-time.After(poll):
			case <-ctx.Done():
			case <-e.ctx.Done():
			}
		}
	}
}

// changes compares the records with the nonces that are known of them, and returns their nonces now.
func (n *Namespace) changes(ctx context.Context, prefix string, known map[string]uint64) (changed []Record, now map[string]uint64, err error) {
	now = make(map[string]uint64, len(known))
	for r, err := range n.Scan(ctx, prefix) {
		if err != nil {
			return nil, nil, err
		}
		now[r.Key] = r.stored.Nonce
		if known[r.Key] != r.stored.Nonce {
			changed = append(changed, r)
		}
	}
	for key := range known {
		if now[key] == 0 {
			changed = append(changed, Record{Key: key})
		}
	}
	slices.SortFunc(changed, func(a, b Record) int { return cmp.Compare(a.Key, b.Key) })
	return changed, now, nil
}

func (e *Engine) watch(woken chan struct{}, namespace string) (stop func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.watches[woken] = namespace
	if !e.listening && e.ctx.Err() == nil {
		e.listening = true
		e.wg.Go(func() {
			e.cat.ListenToHostRecords(e.ctx, e.wake, func(live bool) {
				e.mu.Lock()
				e.hinted = live
				e.mu.Unlock()
				e.wake("")
			})
		})
	}
	return func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		delete(e.watches, woken)
	}
}

func (e *Engine) isHinted() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.hinted
}

// wake has the watches of a namespace look again, or with "" all of them.
func (e *Engine) wake(namespace string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for woken, watched := range e.watches {
		if namespace == "" || watched == namespace {
			select {
			case woken <- struct{}{}:
			default:
			}
		}
	}
}
