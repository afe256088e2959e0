package consume_test

import (
	"testing"

	"github.com/headwater-log/headwater/consume"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
)

func TestAConsumerStepsOverLosses(t *testing.T) {
	withNode(t, func(n *node) {
		n.add("a")
		storetest.Lose(n, n.Set, n.s, func() { n.add("bc") })
		n.add("d")
		storetest.Lose(n, n.Set, n.s, func() { n.add("e") })
		d, _ := n.other().desk(consume.Options{})
		finish(d.got(0, 3)...)
		n.watermark(5)
		check.Equal(n, n.stored().Lag, 0)
	})
}

func TestACursorsWatermarkPassesALossAndNothingElse(t *testing.T) {
	withNode(t, func(n *node) {
		n.add("a")
		storetest.Lose(n, n.Set, n.s, func() { n.add("bc") })
		n.add("def")
		c := n.cursor(consume.CursorOptions{})
		check.OK(n, c.Ack(n.ctx, storetest.Span(3, 4), storetest.Span(5, 6)))
		n.watermark(0)
		check.OK(n, c.Ack(n.ctx, storetest.Span(0, 1)))
		n.watermark(4)
	})
}
