package erase

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// Data that is deleted at some time is gone once an erasure that began after that time is complete.
// So the bound holds for as long as the last complete erasure began less than Within ago. The store
// records when that was, so that processes share the work and a restart does not put it off.
// Until there is one, the bound counts from when the first was due. That is recorded too, or restarts would hide a missed bound.
const recordNamespace, lastRecord, firstRecord = "headwater/erase", "last", "first"

// firstLook is when an engine first looks at that record, so that a process which only opens the store for a moment does no erasing.
const firstLook = 5 * time.Second

// history is what an engine knows of past erasures.
type history struct {
	started time.Time // when the engine was, on the monotonic clock

	mu sync.Mutex
	// began is when the last complete erasure did, or zero if none is known of.
	began time.Time
	// firstDue is when the store's first erasure in the background was due, or zero. It counts only while began is zero.
	firstDue time.Time
	// err is why the last erasure of this engine was not complete, or why it cannot tell of others'.
	err error
}

// keepBound erases whenever half of Within has passed, until the engine is closed.
func (e *Engine) keepBound() {
	within := e.opts.Within
	for pause := firstLook; wait.Sleep(e.ctx, pause); {
		began, err := e.recall(e.ctx)
		if err == nil && began.IsZero() {
			e.recallFirstDue(e.ctx)
		}
		age := time.Duration(e.cat.Now() - began.UnixNano())
		switch {
		case err != nil:
			pause = min(within/16, time.Minute)
		case !began.IsZero() && age < within/2:
			pause = min(within/2-age, within/8)
		case e.opts.Manual:
			pause = min(within/16, time.Minute)
		default:
			_, err = e.erase(e.ctx, &run{PassOptions: PassOptions{Patience: within / 8}})
			pause = within / 16
		}
		if err != nil && e.ctx.Err() == nil {
			e.opts.Recorder.Log().Warn("an erasure is not complete, and will be tried again", "error", err)
		}
	}
}

// recall reads when the last complete erasure began. A record that makes no sense, or that
// a clock which ran ahead has dated, counts as none.
func (e *Engine) recall(ctx context.Context) (time.Time, error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	_, began, err := e.readRecord(ctx, lastRecord)
	h := &e.history
	h.mu.Lock()
	defer h.mu.Unlock()
	if err != nil {
		h.err = err
	} else if began.After(h.began) {
		h.began, h.err = began, nil
	}
	if catalog.Ahead(h.began.UnixNano(), e.cat.Now()) { // this clock has been set back
		h.began = time.Time{}
	}
	return h.began, err
}

// recallFirstDue reads when the first erasure was due, which is now if nobody has recorded that. After a failure, the next look tries again.
func (e *Engine) recallFirstDue(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	record, due, err := e.readRecord(ctx, firstRecord)
	if err != nil {
		return
	}
	if due.IsZero() && !e.opts.Manual {
		e.writeRecord(ctx, record, time.Unix(0, e.cat.Now()).UTC())
	}
	h := &e.history
	h.mu.Lock()
	defer h.mu.Unlock()
	h.firstDue = due
}

func (e *Engine) readRecord(ctx context.Context, name string) (record catalog.HostRecord, at time.Time, err error) {
	records := []catalog.HostRecord{catalog.NewHostRecord(recordNamespace, name)}
	err = e.cat.ReadHostRecords(ctx, records)
	if err != nil && outcome.ClassOf(records[0].Err) != outcome.Damaged {
		return record, at, err
	}
	if at.UnmarshalText(records[0].Value) != nil || catalog.Ahead(at.UnixNano(), e.cat.Now()) {
		at = time.Time{}
	}
	return records[0], at, nil
}

// writeRecord replaces a record, unless it has changed. Each caller can do without the write.
func (e *Engine) writeRecord(ctx context.Context, record catalog.HostRecord, at time.Time) {
	var txn provider.Txn
	record.Replace(&txn, &catalog.HostRecord{Value: at.AppendFormat(nil, time.RFC3339Nano)}, nil)
	_ = e.cat.Apply(ctx, txn)
}

// remember notes how an erasure has ended. If the record cannot be stored, the next erasure only comes sooner.
func (e *Engine) remember(ctx context.Context, began time.Time, err error) {
	h := &e.history
	h.mu.Lock()
	h.err = err
	if err == nil {
		h.began = began
	}
	h.mu.Unlock()
	if err != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	record, recorded, err := e.readRecord(ctx, lastRecord)
	if err == nil && began.After(recorded) {
		e.writeRecord(ctx, record, began)
	}
}

// age returns for how long deleted data may have stayed, and the last failure. Before the first
// complete erasure, that time counts from when the first was due, or from the engine's start if that is earlier.
func (e *Engine) age() (time.Duration, error) {
	h := &e.history
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case !h.began.IsZero():
		return time.Duration(e.cat.Now() - h.began.UnixNano()), h.err
	case !h.firstDue.IsZero():
		return max(time.Duration(e.cat.Now()-h.firstDue.UnixNano()), time.Since(h.started)), h.err
	default:
		return time.Since(h.started), h.err
	}
}

// Diagnose returns, without I/O, a finding if deleted data may have stayed for longer than Options.Within.
func (e *Engine) Diagnose() []diagnosis.Finding {
	age, err := e.age()
	if e.opts.Within == 0 || age <= e.opts.Within {
		return nil
	}
	evidence := fmt.Sprintf("no erasure that began in the last %v is complete, and the bound is %v", age.Round(time.Second), e.opts.Within)
	if err != nil {
		evidence += "; the last try ended with: " + err.Error()
	}
	return []diagnosis.Finding{{Bottleneck: diagnosis.EraseOverdue, Class: outcome.ClassOf(err), Weight: int64(age), Evidence: evidence}}
}

func (e *Engine) observe(g *metrics.Gauges) {
	if e.opts.Within != 0 {
		age, _ := e.age()
		g.Set(metrics.EraseOverdue, int64(max(age-e.opts.Within, 0)), metrics.Labels{})
	}
}
