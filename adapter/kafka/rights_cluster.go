package kafka

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/headwater-log/headwater/adapter/access"
)

func (c *call) mayDescribeLogDirs(_ *kmsg.DescribeLogDirsRequest, res *kmsg.DescribeLogDirsResponse, serve func()) {
	unless(c.lacksOnCluster(access.Describe), &res.ErrorCode, serve)
}

func (c *call) mayListPartitionReassignments(_ *kmsg.ListPartitionReassignmentsRequest, res *kmsg.ListPartitionReassignmentsResponse, serve func()) {
	unless(c.lacksOnCluster(access.Describe), &res.ErrorCode, serve)
}

func (c *call) mayDescribeClientQuotas(_ *kmsg.DescribeClientQuotasRequest, res *kmsg.DescribeClientQuotasResponse, serve func()) {
	unless(c.lacksOnCluster(access.DescribeConfigs), &res.ErrorCode, serve)
}

func (c *call) mayDescribeACLs(_ *kmsg.DescribeACLsRequest, res *kmsg.DescribeACLsResponse, serve func()) {
	unless(c.lacksOnCluster(access.Describe), &res.ErrorCode, serve)
}

func (c *call) mayDescribeUsers(_ *kmsg.DescribeUserSCRAMCredentialsRequest, res *kmsg.DescribeUserSCRAMCredentialsResponse, serve func()) {
	unless(c.lacksOnCluster(access.Describe), &res.ErrorCode, serve)
}

func (c *call) mayCreateACLs(req *kmsg.CreateACLsRequest, res *kmsg.CreateACLsResponse, serve func()) {
	code := c.lacksOnCluster(access.Alter)
	if code == 0 {
		serve()
		return
	}
	res.Results = slices.Repeat([]kmsg.CreateACLsResponseResult{{ErrorCode: code}}, len(req.Creations))
}

func (c *call) mayDeleteACLs(req *kmsg.DeleteACLsRequest, res *kmsg.DeleteACLsResponse, serve func()) {
	code := c.lacksOnCluster(access.Alter)
	if code == 0 {
		serve()
		return
	}
	res.Results = slices.Repeat([]kmsg.DeleteACLsResponseResult{{ErrorCode: code}}, len(req.Filters))
}

func (c *call) mayAlterUsers(req *kmsg.AlterUserSCRAMCredentialsRequest, res *kmsg.AlterUserSCRAMCredentialsResponse, serve func()) {
	code := c.lacksOnCluster(access.Alter)
	if code == 0 {
		serve()
		return
	}
	for _, name := range usersOf(req) {
		res.Results = append(res.Results, kmsg.AlterUserSCRAMCredentialsResponseResult{User: name, ErrorCode: code})
	}
}
