package gc_test

import (
	"context"
	"testing"
	"time"

	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/outcome"
)

// fakePasses finds no work, and returns what a function does.
type fakePasses struct {
	gc.Collector
	pass func() error
}

func (f fakePasses) Collect(context.Context, gc.PassOptions) (gc.Report, error) {
	return gc.Report{}, f.pass()
}

func TestAFailedPassIsSoonTriedAgain(t *testing.T) {
	for class, want := range map[outcome.Class][]int{
		outcome.Unavailable: {1, 3, 7, 15, 31, 32, 34, 38, 46, 62},
		outcome.Damaged:     {1, 3, 7, 15, 31, 63}, // which would only fail again
	} {
		t.Run(class.String(), func(t *testing.T) {
			storetest.Run(t, func(w *storetest.World) {
				var seconds []int
				start := time.Now()
				pass := func() error {
					now := int(time.Since(start).Seconds())
					seconds = append(seconds, now)
					if now >= 30 && now < 40 {
						return outcome.New(class, "an outage")
					}
					return nil
				}
				e := check.Must(gc.New(w.Context(), w.Set, gc.Options{Wrap: func(next gc.Collector) gc.Collector { return fakePasses{next, pass} }}))(w)
				time.Sleep(70 * time.Second)
				check.OK(w, e.Close(w.Context()))
				check.Equal(w, seconds, want, "when passes ran")
			})
		})
	}
}
