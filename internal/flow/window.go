package flow

import (
	"iter"
	"time"
)

// The lengths of windows: for work that callers wait for, and for background work, which comes seldom.
const (
	Short = 10 * time.Second
	Long  = 2 * time.Minute
)

const slots = 10

// Window keeps a T for each tenth of the recent past. Times are nanoseconds by any one
// clock. If that jumps, the window starts afresh. It is not safe for concurrent use.
type Window[T any] struct {
	// step is the length of a slot.
	step, began int64
	slots       [slots]struct {
		number int64
		value  T
	}
}

// Init sets the window's length, and the time before which nothing was measured.
func (w *Window[T]) Init(length time.Duration, now int64) {
	w.step, w.began = int64(length/slots), now
}

// At returns the value for the present.
func (w *Window[T]) At(now int64) *T {
	number := now / w.step
	slot := &w.slots[uint64(number)%slots]
	if slot.number != number {
		var empty T
		slot.number, slot.value = number, empty
	}
	return &slot.value
}

// Recent yields the values that are within the window.
func (w *Window[T]) Recent(now int64) iter.Seq[*T] {
	return func(yield func(*T) bool) {
		for i := range w.slots {
			age := now/w.step - w.slots[i].number
			if age >= 0 && age < slots && !yield(&w.slots[i].value) {
				return
			}
		}
	}
}

// Span returns the time that those values cover. It is at least a second, so that the first piece of work is no high rate.
func (w *Window[T]) Span(now int64) time.Duration {
	span := (slots-1)*w.step + now%w.step
	if now >= w.began {
		span = min(span, now-w.began)
	}
	return max(time.Duration(span), time.Second)
}
