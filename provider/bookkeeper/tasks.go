package bookkeeper

import (
	"context"
	"sync"

	"github.com/headwater-log/headwater/outcome"
)

// tasks owns the provider's goroutines. Each must end soon after ctx does.
type tasks struct {
	ctx    context.Context
	cancel context.CancelFunc
	mu     sync.RWMutex // so that none starts once close is waiting
	wg     sync.WaitGroup
}

func newTasks() *tasks {
	t := &tasks{}
	t.ctx, t.cancel = context.WithCancel(context.Background())
	return t
}

// start runs a task, or fails with class Closed.
func (t *tasks) start(task func()) error {
	t.mu.RLock()
	defer t.mu.RUnlock()
	err := t.closed()
	if err == nil {
		t.wg.Go(task)
	}
	return err
}

func (t *tasks) closed() error {
	if t.ctx.Err() != nil {
		return outcome.New(outcome.Closed, "the BookKeeper provider is closed")
	}
	return nil
}

func (t *tasks) close() {
	t.mu.Lock()
	t.cancel()
	t.mu.Unlock()
	t.wg.Wait()
}
