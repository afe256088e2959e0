package kafka_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/kafkatest"
)

func readACL(user, topic string) kmsg.CreateACLsRequestCreation {
	return kmsg.CreateACLsRequestCreation{
		ResourceType: kmsg.ACLResourceTypeTopic, ResourceName: topic, ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
		Principal: "User:" + user, Host: "*", Operation: kmsg.ACLOperationRead, PermissionType: kmsg.ACLPermissionTypeAllow,
	}
}

func TestACLRequestsManageTheRulesForKafkaAndNoOthers(t *testing.T) {
	bubble(t, func(w *world) {
		s := w.start(0, enforcing)
		others := may(access.Read, access.PulsarTopic, "a/b/c")
		s.setRules(others)
		root, prefixed, group, named := s.as("root"), readACL("bob", "sh"), readACL("ann", "t"), readACL("ann", "t")
		prefixed.ResourcePatternType, prefixed.PermissionType, prefixed.Host = kmsg.ACLResourcePatternTypePrefixed, kmsg.ACLPermissionTypeDeny, "10.0.0.1"
		group.Principal, named.Host = "Group:ops", "example.com"
		creations := []kmsg.CreateACLsRequestCreation{readACL("ann", "shop"), group, prefixed, named, readACL("*", "*"), readACL("ann", "else")}
		for i, r := range check.Must(kafkatest.Ask[*kmsg.CreateACLsResponse](root, &kmsg.CreateACLsRequest{Version: 3, Creations: creations}))(w).Results {
			check.Equal(w, r.ErrorCode == kerr.InvalidRequest.Code, i == 1 || i == 3)
		}
		rules := func() []access.Rule { return check.Must(access.Load(w.Context(), s.store))(w).Rules }
		check.Equal(w, rules()[2], access.Rule{User: "bob", Deny: true, Operation: access.Read, Kind: access.Topic, Name: "sh", Prefix: true, Host: "10.0.0.1"})

		found := func(name *string, pattern kmsg.ACLResourcePatternType) (names []string) {
			req := &kmsg.DescribeACLsRequest{Version: 3, ResourceType: 1, ResourceName: name, ResourcePatternType: pattern, Operation: 1, PermissionType: 1}
			for _, r := range check.Must(kafkatest.Ask[*kmsg.DescribeACLsResponse](root, req))(w).Resources {
				names = append(names, r.ResourceName)
			}
			return names
		}
		check.Equal(w, found(nil, kmsg.ACLResourcePatternTypeMatch), []string{"shop", "sh", "*", "else"})
		check.Equal(w, found(new("shop"), kmsg.ACLResourcePatternTypeMatch), []string{"shop", "sh", "*"})
		check.Equal(w, found(new("shop"), kmsg.ACLResourcePatternTypeAny), []string{"shop"})
		check.Equal(w, found(nil, kmsg.ACLResourcePatternTypePrefixed), []string{"sh"})

		all := kmsg.DeleteACLsRequestFilter{ResourceType: 1, ResourcePatternType: 1, Operation: 1, PermissionType: 1}
		anns := all
		anns.Principal = new("User:ann")
		results := check.Must(kafkatest.Ask[*kmsg.DeleteACLsResponse](root, &kmsg.DeleteACLsRequest{Version: 3, Filters: []kmsg.DeleteACLsRequestFilter{anns, {}, all}}))(w).Results
		check.Equal(w, []int{len(results[0].MatchingACLs), len(results[1].MatchingACLs), len(results[2].MatchingACLs)}, []int{2, 0, 4})
		coded(w, results[1].ErrorCode, kerr.InvalidRequest)
		check.Equal(w, rules(), []access.Rule{others})
	})
}
