package topic_test

import (
	"testing"
	"time"

	"github.com/headwater-log/headwater/adapter/pulsar/topic"
	"github.com/headwater-log/headwater/consume"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
)

func TestASubscriptionStepsOverLosses(t *testing.T) {
	bubble(t, func(o *owner) {
		storetest.Lose(o, o.set, o.s, func() { o.add("a=1") })
		o.add("b=1")
		storetest.Lose(o, o.set, o.s, func() { o.add("c=1") })
		o.crash()
		o = o.successor(1)
		o.gets(o.subscribe(topic.Exclusive), "b=1")
		time.Sleep(time.Minute)
		status := check.Must(consume.List(o.ctx, o.s))(o)[0]
		check.Equal(o, status.Watermark, 1)
		check.Equal(o, status.Lag, 1)
	})
}
