package kafka

import (
	"github.com/twmb/franz-go/pkg/kmsg"
)

// smallAnswer is the size up to which an answer is not charged to the budget. An idle connection may keep as much.
const smallAnswer = 64 << 10

// repeatable reports whether a request may be handled twice, and its first answer dropped.
func repeatable(key kmsg.Key) bool {
	switch key {
	case kmsg.Metadata, kmsg.FindCoordinator, kmsg.ListOffsets, kmsg.OffsetForLeaderEpoch,
		kmsg.DescribeConfigs, kmsg.DescribeGroups, kmsg.ConsumerGroupDescribe, kmsg.ListGroups, kmsg.OffsetFetch,
		kmsg.DescribeLogDirs, kmsg.DescribeProducers, kmsg.DescribeTransactions, kmsg.ListTransactions:
		return true
	default:
		return false
	}
}

// charge takes the budget for a large answer that has been encoded, unless a Fetch has taken it already.
//
// If there is no room, an answer that can be made again is dropped, and waits its turn. Any other
// goes out at once, because it would keep its memory while it waited.
func (c *conn) charge(r reply, frame *[]byte) error {
	size := int64(len(*frame))
	if size <= smallAnswer || r.held > 0 {
		return nil
	}
	fits := r.hold(size)
	if fits || !repeatable(kmsg.Key(r.key)) {
		return nil
	}
	*frame = nil
	var err error
	r.held, err = c.front.Out.Take(c.ctx, size)
	if err != nil {
		return err
	}
	res := r.finish()
	if res == nil { // its user has been removed meanwhile
		return r.hangUp
	}
	*frame = appendResponse(make([]byte, 0, size), r.header, res)
	return nil
}
