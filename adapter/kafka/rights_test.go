package kafka_test

import (
	"fmt"
	"maps"
	"net"
	"reflect"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/adapter/kafka"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/kafkatest"
	"github.com/headwater-log/headwater/stream"
)

func enforcing(o *kafka.Options) {
	o.Users = map[string]string{"root": "root's", "ann": "ann's"}
	o.Access = access.Options{Enforce: true, SuperUsers: []string{"root"}}
}

// as returns a connection on which a user has logged in, with the password "NAME's".
func (s *server) as(user string) net.Conn {
	s.Helper()
	conn := s.dial()
	check.Must(kafkatest.Ask[*kmsg.SASLHandshakeResponse](conn, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"}))(s)
	login := &kmsg.SASLAuthenticateRequest{Version: 2, SASLAuthBytes: []byte("\x00" + user + "\x00" + user + "'s")}
	coded(s, check.Must(kafkatest.Ask[*kmsg.SASLAuthenticateResponse](conn, login))(s).ErrorCode, nil)
	return conn
}

func (s *server) setRules(rules ...access.Rule) {
	s.Helper()
	check.OK(s, access.Update(s.Context(), s.store, func(p *access.Policy) error {
		p.Rules = rules
		return nil
	}))
	time.Sleep(2 * time.Second)
}

func may(op access.Operation, kind access.Kind, name string) access.Rule {
	return access.Rule{User: "ann", Operation: op, Kind: kind, Name: name}
}

// codesIn returns every error code of an answer, each once.
func codesIn(v reflect.Value) (codes []int16) {
	switch v.Kind() { //nolint:exhaustive // nothing else can hold one
	case reflect.Pointer:
		return codesIn(v.Elem())
	case reflect.Slice:
		for i := range v.Len() {
			codes = append(codes, codesIn(v.Index(i))...)
		}
	case reflect.Struct:
		for i := range v.NumField() {
			if f := v.Field(i); v.Type().Field(i).Name == "ErrorCode" && f.Int() != 0 {
				codes = append(codes, int16(f.Int()))
			}
			codes = append(codes, codesIn(v.Field(i))...)
		}
	}
	slices.Sort(codes)
	return slices.Compact(codes)
}

// guarded is a request, and the rules that together let it in. Without any one of them it gets the error of that rule's kind.
type guarded struct {
	req   kmsg.Request
	needs []access.Rule
}

// guardedRequests are about the topic t, the group g, which has an offset, and the transaction x, which p has open.
func guardedRequests(id [16]byte, p kafkatest.Producer) []guarded {
	topic := func(op access.Operation) access.Rule { return may(op, access.Topic, "t") }
	group := func(op access.Operation) access.Rule { return may(op, access.Group, "g") }
	txn := func(op access.Operation) access.Rule { return may(op, access.Transaction, "x") }
	cluster := func(op access.Operation) access.Rule { return may(op, access.Cluster, access.ClusterName) }
	needs := func(req kmsg.Request, rules ...access.Rule) guarded { return guarded{req, rules} }
	first, producer := []int32{0}, p.ID-1
	inTxn, byID := kafkatest.Produce("t", 0, p.Batch("b=2")), fetch("", 0)
	inTxn.TransactionID, byID.Version, byID.Topics[0].TopicID = new("x"), 13, id
	anyACL := kmsg.DeleteACLsRequestFilter{ResourceType: 1, ResourcePatternType: 1, Operation: 1, PermissionType: 1}
	return []guarded{
		needs(&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: new("t")}}}, topic(access.Describe)),
		needs(&kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{TopicID: id}}}, topic(access.Describe)),
		needs(&kmsg.MetadataRequest{Version: 12, AllowAutoTopicCreation: true, Topics: []kmsg.MetadataRequestTopic{{Topic: new("auto")}}},
			may(access.Describe, access.Topic, "auto"), may(access.Create, access.Topic, "auto")),
		needs(&kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: "g"}, group(access.Describe)),
		needs(&kmsg.FindCoordinatorRequest{Version: 4, CoordinatorType: 1, CoordinatorKeys: []string{"x"}}, txn(access.Describe)),
		needs(kafkatest.Produce("t", 0, kafkatest.Producer{}.Batch("b=2")), topic(access.Write)),
		needs(inTxn, topic(access.Write), txn(access.Write)),
		needs(fetch("t", 0), topic(access.Read)),
		needs(byID, topic(access.Read)),
		needs(&kmsg.ListOffsetsRequest{Version: 7, Topics: []kmsg.ListOffsetsRequestTopic{{Topic: "t", Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Timestamp: -1}}}}}, topic(access.Describe)),
		needs(&kmsg.OffsetForLeaderEpochRequest{Version: 4, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{{Topic: "t", Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{}}}}}, topic(access.Describe)),
		needs(&kmsg.DeleteRecordsRequest{Version: 2, Topics: []kmsg.DeleteRecordsRequestTopic{{Topic: "t", Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: 1}}}}}, topic(access.Delete)),
		needs(&kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: "t", Partitions: first}}}, topic(access.Read)),

		needs(kafkatest.Create("new", 1), may(access.Create, access.Topic, "new")),
		needs(&kmsg.DeleteTopicsRequest{Version: 5, TopicNames: []string{"t"}}, topic(access.Delete)),
		needs(&kmsg.DeleteTopicsRequest{Version: 6, Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: id}}}, topic(access.Delete)),
		needs(&kmsg.CreatePartitionsRequest{Version: 3, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: "t", Count: 2}}}, topic(access.Alter)),
		needs(&kmsg.DescribeConfigsRequest{Version: 4, Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: 2, ResourceName: "t"}}}, topic(access.DescribeConfigs)),
		needs(&kmsg.DescribeConfigsRequest{Version: 4, Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: 4, ResourceName: "0"}}}, cluster(access.DescribeConfigs)),
		needs(&kmsg.AlterConfigsRequest{Version: 2, Resources: []kmsg.AlterConfigsRequestResource{
			{ResourceType: 2, ResourceName: "t", Configs: []kmsg.AlterConfigsRequestResourceConfig{{Name: "retention.ms", Value: new("1")}}},
		}}, topic(access.AlterConfigs)),
		needs(&kmsg.IncrementalAlterConfigsRequest{Version: 1, Resources: []kmsg.IncrementalAlterConfigsRequestResource{
			{ResourceType: 2, ResourceName: "t", Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "retention.ms", Value: new("1")}}},
		}}, topic(access.AlterConfigs)),

		needs(&kmsg.JoinGroupRequest{Version: 3, Group: "g", SessionTimeoutMillis: 60_000, ProtocolType: "consumer", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range"}}}, group(access.Read)),
		needs(&kmsg.SyncGroupRequest{Version: 5, Group: "g"}, group(access.Read)),
		needs(&kmsg.HeartbeatRequest{Version: 4, Group: "g"}, group(access.Read)),
		needs(&kmsg.LeaveGroupRequest{Version: 5, Group: "g"}, group(access.Read)),
		needs(&kmsg.DescribeGroupsRequest{Version: 5, Groups: []string{"g"}}, group(access.Describe)),
		needs(joining([]string{"t"}, nil), group(access.Read), topic(access.Describe)),
		needs(&kmsg.ConsumerGroupDescribeRequest{Groups: []string{"g"}}, group(access.Describe)),
		needs(&kmsg.DeleteGroupsRequest{Version: 2, Groups: []string{"g"}}, group(access.Delete)),
		needs(kafkatest.Commit("g", "t", 0), group(access.Read), topic(access.Read)),
		needs(&kmsg.OffsetFetchRequest{Version: 1, Group: "g", Topics: []kmsg.OffsetFetchRequestTopic{{Topic: "t", Partitions: first}}}, group(access.Describe), topic(access.Describe)),
		needs(&kmsg.OffsetFetchRequest{Version: 7, Group: "g", Topics: []kmsg.OffsetFetchRequestTopic{{Topic: "t", Partitions: first}}}, group(access.Describe), topic(access.Describe)),
		needs(&kmsg.OffsetFetchRequest{Version: 8, Groups: []kmsg.OffsetFetchRequestGroup{{Group: "g", Topics: []kmsg.OffsetFetchRequestGroupTopic{{Topic: "t", Partitions: first}}}}},
			group(access.Describe), topic(access.Describe)),
		needs(&kmsg.OffsetDeleteRequest{Group: "g", Topics: []kmsg.OffsetDeleteRequestTopic{{Topic: "t", Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{}}}}}, group(access.Delete), topic(access.Read)),

		needs(&kmsg.InitProducerIDRequest{Version: 4, TransactionalID: new("x"), TransactionTimeoutMillis: 1000, ProducerID: -1, ProducerEpoch: -1}, txn(access.Write)),
		needs(&kmsg.AddPartitionsToTxnRequest{Version: 3, TransactionalID: "x", ProducerID: producer, Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: "t", Partitions: first}}},
			txn(access.Write), topic(access.Write)),
		needs(&kmsg.AddOffsetsToTxnRequest{Version: 3, TransactionalID: "x", ProducerID: producer, Group: "g"}, txn(access.Write), group(access.Read)),
		needs(&kmsg.TxnOffsetCommitRequest{Version: 3, TransactionalID: "x", ProducerID: producer, Group: "g", Generation: -1, Topics: []kmsg.TxnOffsetCommitRequestTopic{
			{Topic: "t", Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{}}},
		}}, txn(access.Write), group(access.Read), topic(access.Read)),
		needs(&kmsg.EndTxnRequest{Version: 3, TransactionalID: "x", ProducerID: producer, Commit: true}, txn(access.Write)),
		needs(&kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{"x"}}, txn(access.Describe)),

		needs(&kmsg.DescribeLogDirsRequest{Version: 4}, cluster(access.Describe)),
		needs(&kmsg.ListPartitionReassignmentsRequest{}, cluster(access.Describe)),
		needs(&kmsg.DescribeClientQuotasRequest{Version: 1}, cluster(access.DescribeConfigs)),
		needs(&kmsg.DescribeACLsRequest{Version: 3, ResourceType: 1, ResourcePatternType: 1, Operation: 1, PermissionType: 1}, cluster(access.Describe)),
		needs(&kmsg.CreateACLsRequest{Version: 3, Creations: []kmsg.CreateACLsRequestCreation{readACL("ann", "more")}}, cluster(access.Alter)),
		needs(&kmsg.DeleteACLsRequest{Version: 3, Filters: []kmsg.DeleteACLsRequestFilter{anyACL}}, cluster(access.Alter)),
		needs(&kmsg.DescribeUserSCRAMCredentialsRequest{}, cluster(access.Describe)),
		needs(upsertion("eve", "eve's"), cluster(access.Alter)),
	}
}

// furnish makes what guardedRequests are about.
func (s *server) furnish() (id [16]byte, p kafkatest.Producer) {
	root := s.as("root")
	id = check.Must(kafkatest.Ask[*kmsg.CreateTopicsResponse](root, kafkatest.Create("t", 1)))(s).Topics[0].TopicID
	for _, req := range []kmsg.Request{kafkatest.Produce("t", 0, kafkatest.Producer{}.Batch("a=1")), kafkatest.Commit("g", "t", 1)} {
		check.Equal(s, len(codesIn(reflect.ValueOf(check.Must(kafkatest.Ask[kmsg.Response](root, req))(s)))), 0)
	}
	return id, check.Must(kafkatest.Begin(root, "x", "t", time.Hour))(s)
}

// state has all that a request could change: every stream's bounds, the topics' records and the policy.
func (s *server) state() (text string) {
	for _, status := range check.Must(s.store.List(s.Context(), headwater.ListRequest{}))(s).Streams {
		text += fmt.Sprintln(status.Name, status.Trim, status.End, status.Config)
	}
	for _, namespace := range []string{"kafka/topics", "access"} {
		for r, err := range s.store.Namespace(namespace).Scan(s.Context(), "") {
			text += fmt.Sprintln(r.Key, string(r.Value), err)
		}
	}
	return text
}

func TestEveryRequestIsRefusedWithoutEachOfItsRightsAndChangesNothing(t *testing.T) {
	errors := map[access.Kind]*kerr.Error{
		access.Topic: kerr.TopicAuthorizationFailed, access.Group: kerr.GroupAuthorizationFailed,
		access.Transaction: kerr.TransactionalIDAuthorizationFailed, access.Cluster: kerr.ClusterAuthorizationFailed,
	}
	// Anybody may send the first four. The listings have a test of their own.
	covered := []kmsg.Key{kmsg.ApiVersions, kmsg.SASLHandshake, kmsg.SASLAuthenticate, kmsg.DescribeCluster, kmsg.ListGroups, kmsg.ListTransactions}
	for i, c := range guardedRequests([16]byte{}, kafkatest.Producer{}) {
		covered = append(covered, kmsg.Key(c.req.Key()))
		t.Run(kmsg.NameForKey(c.req.Key()), func(t *testing.T) {
			bubble(t, func(w *world) {
				s := w.start(0, enforcing)
				c, ann := guardedRequests(s.furnish())[i], s.as("ann")
				codes := func() []int16 {
					return codesIn(reflect.ValueOf(check.Must(kafkatest.Ask[kmsg.Response](ann, c.req))(w)))
				}
				for _, lacking := range c.needs {
					var rules []access.Rule // for everything else
					for _, kind := range slices.Sorted(maps.Keys(errors)) {
						if kind != access.Cluster {
							rules = append(rules, may(access.All, kind, access.Any))
						}
					}
					if lacking.Kind == access.Cluster {
						rules = append(rules, may(access.All, access.Cluster, access.ClusterName))
					}
					lacking.Deny = true
					s.setRules(append(rules, lacking)...)
					before := s.state()
					check.Equal(w, codes(), []int16{errors[lacking.Kind].Code}, fmt.Sprint(lacking))
					check.Equal(w, s.state(), before)
				}
				s.setRules(c.needs...)
				got := codes()
				for _, denial := range errors {
					if slices.Contains(got, denial.Code) {
						w.Fatalf("it got %v with all its rights", got)
					}
				}
			})
		})
	}
	bubble(t, func(w *world) {
		for _, api := range ask[*kmsg.ApiVersionsResponse](w.start(0), &kmsg.ApiVersionsRequest{}).ApiKeys {
			if !slices.Contains(covered, kmsg.Key(api.ApiKey)) {
				w.Errorf("%s is advertised, and not covered", kmsg.NameForKey(api.ApiKey))
			}
		}
	})
}

func TestARequestThatHasNoRuleIsDeniedEvenToASuperUser(t *testing.T) {
	bubble(t, func(w *world) {
		s := w.start(0, enforcing)
		s.ForgetRight(kmsg.CreateTopics)
		time.Sleep(2 * time.Second)
		before := s.state()
		check.True(w, check.ErrOf(kafkatest.Ask[kmsg.Response](s.as("root"), kafkatest.Create("t", 1))) != nil)
		check.Equal(w, s.state(), before)
	})
}

func TestListingsLeaveOutWhatAUserMayNotSee(t *testing.T) {
	bubble(t, func(w *world) {
		s := w.start(0, enforcing)
		s.furnish()
		ann := s.as("ann")
		shown := func() []int {
			offsets := check.Must(kafkatest.Ask[*kmsg.OffsetFetchResponse](ann, &kmsg.OffsetFetchRequest{Version: 8, Groups: []kmsg.OffsetFetchRequestGroup{{Group: "g"}}}))(w)
			txn := check.Must(kafkatest.Ask[*kmsg.DescribeTransactionsResponse](ann, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{"x"}}))(w)
			return []int{
				len(check.Must(kafkatest.Ask[*kmsg.MetadataResponse](ann, &kmsg.MetadataRequest{}))(w).Topics),
				len(offsets.Groups[0].Topics), len(txn.TransactionStates[0].Topics),
				len(check.Must(kafkatest.Ask[*kmsg.ListGroupsResponse](ann, &kmsg.ListGroupsRequest{}))(w).Groups),
				len(check.Must(kafkatest.Ask[*kmsg.ListTransactionsResponse](ann, &kmsg.ListTransactionsRequest{DurationFilterMillis: -1}))(w).TransactionStates),
			}
		}
		check.Equal(w, shown(), []int{0, 0, 0, 0, 0})
		others := []access.Rule{may(access.Read, access.Group, "g"), may(access.Write, access.Transaction, "x")}
		s.setRules(others...)
		check.Equal(w, shown(), []int{0, 0, 0, 1, 1})
		s.setRules(append(others, may(access.Write, access.Topic, "t"))...)
		check.Equal(w, shown(), []int{1, 1, 1, 1, 1})
		asked := &kmsg.MetadataRequest{Version: 12, IncludeTopicAuthorizedOperations: true, Topics: []kmsg.MetadataRequestTopic{{Topic: new("t")}}}
		check.Equal(w, check.Must(kafkatest.Ask[*kmsg.MetadataResponse](ann, asked))(w).Topics[0].AuthorizedOperations, 1<<kmsg.ACLOperationWrite|1<<kmsg.ACLOperationDescribe)
	})
}

func TestAnIdempotentProducerNeedsToWriteToSomeTopic(t *testing.T) {
	bubble(t, func(w *world) {
		s := w.start(0, enforcing)
		ann, req := s.as("ann"), &kmsg.InitProducerIDRequest{Version: 4, ProducerID: -1, ProducerEpoch: -1}
		coded(w, check.Must(kafkatest.Ask[*kmsg.InitProducerIDResponse](ann, req))(w).ErrorCode, kerr.ClusterAuthorizationFailed)
		s.setRules(may(access.Write, access.Topic, "t"))
		coded(w, check.Must(kafkatest.Ask[*kmsg.InitProducerIDResponse](ann, req))(w).ErrorCode, nil)
	})
}

func TestARevocationReachesALongPollOnAnotherServerThatLacksTheOption(t *testing.T) {
	bubble(t, func(w *world) {
		s := w.start(0, enforcing, offering("own/"))
		forgetful := w.start(1, offering("own/"), func(o *kafka.Options) { o.Users = map[string]string{"ann": "ann's"} })
		own := s.stream("own/t", stream.Config{})
		time.Sleep(10 * time.Second)
		s.setRules(may(access.Read, access.Topic, "own.t"))
		ann, poll := forgetful.as("ann"), fetch("own.t", 0)
		poll.MinBytes, poll.MaxWaitMillis = 1, 120_000
		go func() {
			time.Sleep(time.Second)
			s.setRules()
			_, _ = own.Append(w.Context(), record("a", "1"))
		}()
		got := check.Must(kafkatest.Ask[*kmsg.FetchResponse](ann, poll))(w).Topics[0].Partitions[0]
		check.Equal(w, len(got.RecordBatches), 0)
		coded(w, got.ErrorCode, nil)
		coded(w, check.Must(kafkatest.Ask[*kmsg.FetchResponse](ann, poll))(w).Topics[0].Partitions[0].ErrorCode, kerr.TopicAuthorizationFailed)
		time.Sleep(time.Minute)
	})
}

func TestALongPollDoesNotOutlastTheHostsLeave(t *testing.T) {
	bubble(t, func(w *world) {
		var revoked atomic.Bool
		s := w.start(0, offering("own/"), func(o *kafka.Options) {
			o.Users = map[string]string{"ann": "ann's"}
			o.Access.Authorize = func(access.Request) bool { return !revoked.Load() }
		})
		own := s.stream("own/t", stream.Config{})
		time.Sleep(10 * time.Second)
		ann, poll := s.as("ann"), fetch("own.t", 0)
		poll.MinBytes, poll.MaxWaitMillis = 1, 120_000
		go func() {
			time.Sleep(time.Second)
			revoked.Store(true)
			time.Sleep(10 * time.Second)
			_, _ = own.Append(w.Context(), record("a", "1"))
		}()
		got := check.Must(kafkatest.Ask[*kmsg.FetchResponse](ann, poll))(w).Topics[0].Partitions[0]
		time.Sleep(time.Minute)
		check.Equal(w, len(got.RecordBatches), 0)
		coded(w, got.ErrorCode, nil)
		coded(w, check.Must(kafkatest.Ask[*kmsg.FetchResponse](ann, poll))(w).Topics[0].Partitions[0].ErrorCode, kerr.TopicAuthorizationFailed)
	})
}

func TestARebalanceTellsNothingToAMemberThatHasLostItsRightMeanwhile(t *testing.T) {
	bubble(t, func(w *world) {
		s := w.start(0, enforcing, func(o *kafka.Options) { o.InitialRebalanceDelay = 30 * time.Second })
		s.setRules(may(access.Read, access.Group, "g"))
		ann, root, join := s.as("ann"), s.as("root"), joinRequest("", nil)
		join.Version = 3 // which needs no member ID first
		go func() {
			time.Sleep(10 * time.Second)
			s.setRules()
			_, _ = kafkatest.Ask[*kmsg.JoinGroupResponse](root, join)
		}()
		got := check.Must(kafkatest.Ask[*kmsg.JoinGroupResponse](ann, join))(w)
		time.Sleep(time.Minute)
		check.Equal(w, len(got.Members), 0)
		coded(w, got.ErrorCode, kerr.GroupAuthorizationFailed)
	})
}

func joining(topics []string, pattern *string) *kmsg.ConsumerGroupHeartbeatRequest {
	return &kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: "g", MemberID: "m", RebalanceTimeoutMillis: 60_000, SubscribedTopicNames: topics, SubscribedTopicRegex: pattern,
		Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}
}

func TestAPatternAndAGroupsDescriptionShowOnlyWhatAUserMaySee(t *testing.T) {
	bubble(t, func(w *world) {
		s := w.start(0, enforcing)
		id, _ := s.furnish()
		check.Must(kafkatest.Ask[kmsg.Response](s.as("root"), kafkatest.Create("hidden", 1)))(w)
		s.setRules(may(access.Read, access.Group, "g"), may(access.Read, access.Topic, "t"))
		ann := s.as("ann")
		assigned := check.Must(kafkatest.Ask[*kmsg.ConsumerGroupHeartbeatResponse](ann, joining(nil, new(".*"))))(w).Assignment.Topics
		check.Equal(w, assigned, []kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic{{TopicID: id, Partitions: []int32{0}}})
		describe := func() kmsg.ConsumerGroupDescribeResponseGroup {
			return check.Must(kafkatest.Ask[*kmsg.ConsumerGroupDescribeResponse](ann, &kmsg.ConsumerGroupDescribeRequest{Groups: []string{"g"}}))(w).Groups[0]
		}
		check.Equal(w, len(describe().Members), 1)
		s.setRules(may(access.Read, access.Group, "g"))
		coded(w, describe().ErrorCode, kerr.TopicAuthorizationFailed)
		check.Equal(w, len(describe().Members), 0)
	})
}
