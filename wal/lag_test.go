package wal_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/stream"
)

// outrun returns a stream that is at its limit of lag, and whose materializer takes a second for each build.
func outrun(w *storetest.World, options ...storetest.Option) (*storetest.Node, *storetest.Handle) {
	n := w.Open(append(options, storetest.Background, func(o *headwater.Options) {
		o.Append.MaxLagBytes, o.Materialize.GenerationBytes = 8<<10, 2<<10
	})...)
	n.Always(storetest.Op(provider.ObjectPut), faults.Fault{Delay: time.Second})
	s := n.Stream("s", stream.Config{})
	for range 4 {
		s.MustAppend(storetest.Kibibytes(1, 1)...)
	}
	time.Sleep(5 * time.Second)
	for range 8 {
		s.MustAppend(storetest.Kibibytes(1, 1)...)
	}
	return n, s
}

func TestAppendsThatOutrunTheMaterializerAreHeldToItsPace(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n, s := outrun(w)
		for range 100 {
			s.MustAppend(storetest.Kibibytes(1, 1)...)
			status := s.MustStatus()
			check.True(w, status.End-status.Materialized <= 8)
		}
		check.Equal(w, n.Activity().Slowest, diagnosis.Materialize)
	})
}

func TestAppendsAreRefusedOnceTheMaterializerHasStopped(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n, s := outrun(w)
		n.Always(storetest.Op(provider.ObjectPut), faults.Fault{Kind: faults.Fail})
		var err error
		began := time.Now()
		for err == nil {
			_, err = s.Append(w.Context(), storetest.Kibibytes(1, 1)...)
		}
		check.Refused(w, err, outcome.Lagging)
		check.True(w, time.Since(began) < 20*time.Second)
		began = time.Now()
		check.Refused(w, check.ErrOf(s.Append(w.Context(), storetest.Texts("x")...)), outcome.Lagging)
		check.Equal(w, time.Since(began), 0)
	})
}

func TestTheWaitForTheMaterializerEnds(t *testing.T) {
	for name, c := range map[string]struct {
		failFast, closes bool
		within, took     time.Duration
		want             outcome.Class
	}{
		"at once with FailFast": {failFast: true, within: time.Minute, want: outcome.Lagging},
		"with the context":      {within: 250 * time.Millisecond, took: 250 * time.Millisecond, want: outcome.Lagging},
		"at Close":              {closes: true, within: time.Minute, took: 100 * time.Millisecond, want: outcome.Closed},
	} {
		t.Run(name, func(t *testing.T) {
			storetest.Run(t, func(w *storetest.World) {
				n, s := outrun(w, func(o *headwater.Options) { o.Append.FailFast = c.failFast })
				var closing sync.WaitGroup
				defer closing.Wait()
				if c.closes {
					closing.Go(func() {
						time.Sleep(time.Millisecond)
						n.MustClose()
					})
				}
				began := time.Now()
				check.Refused(w, check.ErrOf(s.Append(w.Within(c.within), storetest.Texts("x")...)), c.want)
				check.Equal(w, time.Since(began), c.took)
			})
		})
	}
}

func TestABusyAppenderStarvesNoOtherAtTheLimitOfLag(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		_, s := outrun(w)
		var busy sync.WaitGroup
		defer busy.Wait()
		busy.Go(func() {
			for range 100 {
				s.MustAppend(storetest.Kibibytes(1, 1)...)
			}
		})
		time.Sleep(50 * time.Millisecond) // so that it looks between the other's reads of the layout
		_, err := s.Append(w.Within(10*time.Second), storetest.Texts("x")...)
		check.OK(w, err)
	})
}

func TestAWaitForTheMaterializerThatItsContextEndsSaysSo(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		_, s := outrun(w)
		_, err := s.Append(w.Within(250*time.Millisecond), storetest.Texts("x")...)
		check.Refused(w, err, outcome.Lagging)
		check.True(w, errors.Is(err, context.DeadlineExceeded))
	})
}
