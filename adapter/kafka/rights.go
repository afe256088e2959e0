package kafka

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/adapter/internal/front"
)

// right stands between a request and its handler while permissions are on. It puts refusals in the response, takes what it has
// refused out of the request, and calls serve for the rest, if there is to be any. Handlers append to the response.
type right func(c *call, req kmsg.Request, res kmsg.Response, serve func(kmsg.Request))

// by makes a right of a function that may change its request, which is a shallow copy, because a request can be handled twice.
func by[Req any, Res kmsg.Response, P interface {
	*Req
	kmsg.Request
}](judge func(c *call, req P, res Res, serve func())) right {
	return func(c *call, request kmsg.Request, response kmsg.Response, serve func(kmsg.Request)) {
		given, _ := request.(P)
		res, _ := response.(Res)
		req := P(new(*given))
		judge(c, req, res, func() { serve(req) })
	}
}

// open is the right of a request that anybody may make.
func open(_ *call, req kmsg.Request, _ kmsg.Response, serve func(kmsg.Request)) { serve(req) }

// rights has what each API needs, which is what Kafka's own asks for. Produce is pipelined, and asks produceRefusal itself.
func rights() map[kmsg.Key]right {
	return map[kmsg.Key]right{
		kmsg.ApiVersions:      open,
		kmsg.SASLHandshake:    open,
		kmsg.SASLAuthenticate: open,
		kmsg.DescribeCluster:  open,
		kmsg.Metadata:         by((*call).mayMetadata),
		kmsg.FindCoordinator:  by((*call).mayFindCoordinator),

		kmsg.Fetch:                by((*call).mayFetch),
		kmsg.ListOffsets:          by((*call).mayListOffsets),
		kmsg.OffsetForLeaderEpoch: by((*call).mayOffsetForLeaderEpoch),
		kmsg.DeleteRecords:        by((*call).mayDeleteRecords),
		kmsg.DescribeProducers:    by((*call).mayDescribeProducers),

		kmsg.CreateTopics:            by((*call).mayCreateTopics),
		kmsg.DeleteTopics:            by((*call).mayDeleteTopics),
		kmsg.CreatePartitions:        by((*call).mayCreatePartitions),
		kmsg.DescribeConfigs:         by((*call).mayDescribeConfigs),
		kmsg.AlterConfigs:            by((*call).mayAlterConfigs),
		kmsg.IncrementalAlterConfigs: by((*call).mayIncrementalAlterConfigs),

		kmsg.JoinGroup:      by((*call).mayJoinGroup),
		kmsg.SyncGroup:      by((*call).maySyncGroup),
		kmsg.Heartbeat:      by((*call).mayHeartbeat),
		kmsg.LeaveGroup:     by((*call).mayLeaveGroup),
		kmsg.DescribeGroups: by((*call).mayDescribeGroups),
		kmsg.ListGroups:     by((*call).mayListGroups),
		kmsg.DeleteGroups:   by((*call).mayDeleteGroups),
		kmsg.OffsetCommit:   by((*call).mayOffsetCommit),
		kmsg.OffsetFetch:    by((*call).mayOffsetFetch),
		kmsg.OffsetDelete:   by((*call).mayOffsetDelete),

		kmsg.ConsumerGroupHeartbeat: by((*call).mayConsumerGroupHeartbeat),
		kmsg.ConsumerGroupDescribe:  by((*call).mayConsumerGroupDescribe),

		kmsg.InitProducerID:       by((*call).mayInitProducerID),
		kmsg.AddPartitionsToTxn:   by((*call).mayAddPartitionsToTxn),
		kmsg.AddOffsetsToTxn:      by((*call).mayAddOffsetsToTxn),
		kmsg.TxnOffsetCommit:      by((*call).mayTxnOffsetCommit),
		kmsg.EndTxn:               by((*call).mayEndTxn),
		kmsg.DescribeTransactions: by((*call).mayDescribeTransactions),
		kmsg.ListTransactions:     by((*call).mayListTransactions),

		kmsg.DescribeLogDirs:              by((*call).mayDescribeLogDirs),
		kmsg.ListPartitionReassignments:   by((*call).mayListPartitionReassignments),
		kmsg.DescribeClientQuotas:         by((*call).mayDescribeClientQuotas),
		kmsg.DescribeACLs:                 by((*call).mayDescribeACLs),
		kmsg.CreateACLs:                   by((*call).mayCreateACLs),
		kmsg.DeleteACLs:                   by((*call).mayDeleteACLs),
		kmsg.DescribeUserSCRAMCredentials: by((*call).mayDescribeUsers),
		kmsg.AlterUserSCRAMCredentials:    by((*call).mayAlterUsers),
	}
}

// permit answers a request as far as its user may make it. One whose API has no right ends the connection, and gets no answer.
func (c *call) permit(req kmsg.Request) kmsg.Response {
	res := req.ResponseKind()
	serve := func(req kmsg.Request) { c.apis[req.Key()].handle(c, req, res) }
	c.recheck = c.front.Gate.Changed()
	switch judge := c.rights[kmsg.Key(req.Key())]; {
	case c.login.done && !c.login.session.Valid(): // a client can make a request take minutes to get here
		c.hangUp = front.Unauthenticated
		return nil
	case !c.front.Gate.Enforces():
		serve(req)
	case judge == nil:
		c.hangUp = fmt.Errorf("%w: API %d has no rule for who may use it", front.Unsupported, req.Key())
		return nil
	default:
		judge(c, req, res, serve)
	}
	return res
}

// lacks returns the error code for a user who may not do something, or 0.
func (c *call) lacks(op access.Operation, kind access.Kind, name string) int16 {
	if c.login.session.Check(op, kind, name) == nil {
		return 0
	}
	switch kind {
	case access.Topic:
		return c.note(topicForbidden)
	case access.Group:
		return c.note(groupForbidden)
	case access.Transaction:
		return c.note(transactionForbidden)
	default:
		return c.note(clusterForbidden)
	}
}

func (c *call) lacksOnCluster(op access.Operation) int16 {
	return c.lacks(op, access.Cluster, access.ClusterName)
}

// sees reports whether a listing may show a resource.
func (c *call) sees(kind access.Kind, name string) bool {
	return c.login.session.May(access.Describe, kind, name)
}

// unless serves a request that is refused as a whole, unless there is a code. It stores that in the response.
func unless(code int16, into *int16, serve func()) {
	*into = code
	if code == 0 {
		serve()
	}
}

// sift leaves in a request's list the items for which judge returns 0, and has refuse answer each of the others. The list is never made nil.
func sift[T any](items *[]T, judge func(*T) int16, refuse func(item *T, code int16)) {
	*items = slices.DeleteFunc(slices.Clone(*items), func(item T) bool {
		code := judge(&item)
		if code != 0 {
			refuse(&item, code)
		}
		return code != 0
	})
}

// The operations that each kind of resource has.
var (
	groupOperations   = []access.Operation{access.Describe, access.DescribeConfigs, access.AlterConfigs, access.Read, access.Delete}
	topicOperations   = slices.Concat(groupOperations, []access.Operation{access.Write, access.Create, access.Alter})
	offeredOperations = []access.Operation{access.Describe, access.DescribeConfigs, access.Read}
	clusterOperations = []access.Operation{
		access.Describe, access.DescribeConfigs, access.AlterConfigs, access.Create, access.Alter, access.ClusterAction, access.IdempotentWrite,
	}
)

// authorized returns those of some operations that the user may do, as the protocol's set of bits.
func (c *call) authorized(ops []access.Operation, kind access.Kind, name string) (bits int32) {
	if !c.sees(kind, name) {
		return 0
	}
	for _, op := range ops {
		if c.login.session.May(op, kind, name) {
			bits |= 1 << slices.Index(aclOperations, op)
		}
	}
	return bits
}
