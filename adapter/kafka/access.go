package kafka

import "github.com/twmb/franz-go/pkg/kmsg"

// There are no ACLs and no quotas. These are the answers of a Kafka that has no authorizer, in which each user may do everything.

// The operations that each kind of resource has, as the protocol's sets of bits.
const (
	configOperations = 1<<kmsg.ACLOperationDescribe | 1<<kmsg.ACLOperationDescribeConfigs | 1<<kmsg.ACLOperationAlterConfigs

	groupOperations   int32 = configOperations | 1<<kmsg.ACLOperationRead | 1<<kmsg.ACLOperationDelete
	topicOperations   int32 = groupOperations | 1<<kmsg.ACLOperationWrite | 1<<kmsg.ACLOperationCreate | 1<<kmsg.ACLOperationAlter
	offeredOperations int32 = 1<<kmsg.ACLOperationRead | 1<<kmsg.ACLOperationDescribe | 1<<kmsg.ACLOperationDescribeConfigs
	clusterOperations int32 = configOperations | 1<<kmsg.ACLOperationCreate | 1<<kmsg.ACLOperationAlter |
		1<<kmsg.ACLOperationClusterAction | 1<<kmsg.ACLOperationIdempotentWrite
)

func (c *call) noACLs() (code int16, message *string) {
	return c.refused(refuse(securityDisabled, "there are no ACLs: each user may do everything"))
}

func (c *call) describeACLs(_ *kmsg.DescribeACLsRequest, res *kmsg.DescribeACLsResponse) {
	res.ErrorCode, res.ErrorMessage = c.noACLs()
}

func (c *call) createACLs(req *kmsg.CreateACLsRequest, res *kmsg.CreateACLsResponse) {
	code, message := c.noACLs()
	for range req.Creations {
		res.Results = append(res.Results, kmsg.CreateACLsResponseResult{ErrorCode: code, ErrorMessage: message})
	}
}

func (c *call) deleteACLs(req *kmsg.DeleteACLsRequest, res *kmsg.DeleteACLsResponse) {
	code, message := c.noACLs()
	for range req.Filters {
		res.Results = append(res.Results, kmsg.DeleteACLsResponseResult{ErrorCode: code, ErrorMessage: message})
	}
}

// describeClientQuotas answers with an empty list. A null one would mean an error.
func (c *call) describeClientQuotas(_ *kmsg.DescribeClientQuotasRequest, res *kmsg.DescribeClientQuotasResponse) {
	res.Entries = []kmsg.DescribeClientQuotasResponseEntry{}
}
