package kafka

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/headwater-log/headwater/stream"
)

// call is one request, as its handler sees it.
type call struct {
	*conn
	ctx      context.Context
	clientID string
	// code is the first error in the answer, and held what the answer has taken of the budget.
	code int16
	held int64
	// batches, if set, has those of a Fetch. The budget covers only what is in it, so no wait may keep it.
	batches *[]byte
	// recheck is closed once the permissions that the request was let in by have changed.
	recheck <-chan struct{}
	// hangUp ends the connection after the answer.
	hangUp error
	// cursors is set once allCursors has read them.
	cursors map[string]map[part]stream.Offset
}

// note records an error code for the metrics, and returns it.
func (c *call) note(code int16) int16 {
	if c.code == 0 {
		c.code = code
	}
	return code
}

func (c *call) refused(r *refusal) (code int16, message *string) {
	code, message = r.fields()
	return c.note(code), message
}

type api struct {
	min, max int16
	// handle fills in the response. It is nil for Produce, which is pipelined.
	handle func(*call, kmsg.Request, kmsg.Response)
}

// on makes an API of a handler that fills in its response.
func on[Req kmsg.Request, Res kmsg.Response](min, max int16, handle func(*call, Req, Res)) api {
	return api{min, max, func(c *call, request kmsg.Request, response kmsg.Response) {
		req, _ := request.(Req)
		res, _ := response.(Res)
		handle(c, req, res)
	}}
}

// apis are all that is served, and so all that is advertised.
func apis() map[int16]api {
	byKey := map[int16]api{}
	for key, a := range map[kmsg.Key]api{
		kmsg.ApiVersions:      on(0, 4, (*call).apiVersions),
		kmsg.SASLHandshake:    on(0, 1, (*call).handshake),
		kmsg.SASLAuthenticate: on(0, 2, (*call).authenticate),
		kmsg.Metadata:         on(0, 12, (*call).metadata),
		kmsg.DescribeCluster:  on(0, 1, (*call).describeCluster),
		kmsg.FindCoordinator:  on(0, 4, (*call).findCoordinator),

		kmsg.Produce:              {min: 3, max: 11},
		kmsg.Fetch:                on(4, 15, (*call).fetch),
		kmsg.ListOffsets:          on(1, 7, (*call).listAllOffsets),
		kmsg.OffsetForLeaderEpoch: on(2, 4, (*call).offsetForLeaderEpoch),
		kmsg.DeleteRecords:        on(0, 2, (*call).deleteRecords),

		kmsg.CreateTopics:            on(0, 7, (*call).createTopics),
		kmsg.DeleteTopics:            on(0, 6, (*call).deleteTopics),
		kmsg.CreatePartitions:        on(0, 3, (*call).createPartitions),
		kmsg.DescribeConfigs:         on(0, 4, (*call).describeConfigs),
		kmsg.AlterConfigs:            on(0, 2, (*call).alterConfigs),
		kmsg.IncrementalAlterConfigs: on(0, 1, (*call).incrementalAlterConfigs),

		kmsg.JoinGroup:      on(0, 9, (*call).joinGroup),
		kmsg.SyncGroup:      on(0, 5, (*call).syncGroup),
		kmsg.Heartbeat:      on(0, 4, (*call).heartbeat),
		kmsg.LeaveGroup:     on(0, 5, (*call).leaveGroup),
		kmsg.DescribeGroups: on(0, 6, (*call).describeGroups),
		kmsg.ListGroups:     on(0, 5, (*call).listGroups),
		kmsg.DeleteGroups:   on(0, 2, (*call).deleteGroups),
		kmsg.OffsetCommit:   on(1, 9, (*call).offsetCommit),
		kmsg.OffsetFetch:    on(1, 9, (*call).offsetFetch),
		kmsg.OffsetDelete:   on(0, 0, (*call).offsetDelete),

		kmsg.ConsumerGroupHeartbeat: on(0, 1, (*call).consumerGroupHeartbeat),
		kmsg.ConsumerGroupDescribe:  on(0, 1, (*call).consumerGroupDescribe),

		kmsg.InitProducerID:     on(0, 5, (*call).initProducerID),
		kmsg.AddPartitionsToTxn: on(0, 3, (*call).addPartitionsToTxn),
		kmsg.AddOffsetsToTxn:    on(0, 4, (*call).addOffsetsToTxn),
		kmsg.TxnOffsetCommit:    on(0, 4, (*call).txnOffsetCommit),
		kmsg.EndTxn:             on(0, 4, (*call).endTxn),

		kmsg.DescribeProducers:          on(0, 0, (*call).describeProducers),
		kmsg.DescribeTransactions:       on(0, 0, (*call).describeTransactions),
		kmsg.ListTransactions:           on(0, 2, (*call).listTransactions),
		kmsg.DescribeLogDirs:            on(0, 4, (*call).describeLogDirs),
		kmsg.ListPartitionReassignments: on(0, 0, (*call).listPartitionReassignments),
		kmsg.DescribeClientQuotas:       on(0, 1, (*call).describeClientQuotas),
		kmsg.DescribeACLs:               on(0, 3, (*call).describeACLs),
		kmsg.CreateACLs:                 on(0, 3, (*call).createACLs),
		kmsg.DeleteACLs:                 on(0, 3, (*call).deleteACLs),

		kmsg.DescribeUserSCRAMCredentials: on(0, 0, (*call).describeUsers),
		kmsg.AlterUserSCRAMCredentials:    on(0, 0, (*call).alterUsers),
	} {
		byKey[key.Int16()] = a
	}
	return byKey
}

func (c *call) apiVersions(_ *kmsg.ApiVersionsRequest, res *kmsg.ApiVersionsResponse) {
	for _, key := range slices.Sorted(maps.Keys(c.apis)) {
		a := c.apis[key]
		if key == kmsg.Produce.Int16() { // librdkafka compresses only if this is 0, so Kafka says so too
			a.min = 0
		}
		res.ApiKeys = append(res.ApiKeys, kmsg.ApiVersionsResponseApiKey{ApiKey: key, MinVersion: a.min, MaxVersion: a.max})
	}
}
