package front

import (
	"context"
	"sync"

	"github.com/headwater-log/headwater/outcome"
)

// Ending is a server's shutdown, which happens once and outlasts a caller's patience. The zero value is ready.
type Ending struct {
	once sync.Once
	done chan struct{}
}

// Await starts end, unless an earlier call has, and waits for it or for ctx.
func (e *Ending) Await(ctx context.Context, end func()) error {
	e.once.Do(func() {
		e.done = make(chan struct{})
		go func() {
			defer close(e.done)
			end()
		}()
	})
	select {
	case <-e.done:
		return nil
	case <-ctx.Done():
		return outcome.Restate(ctx.Err(), outcome.MayHaveCommitted)
	}
}
