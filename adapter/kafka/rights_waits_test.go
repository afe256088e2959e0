package kafka_test

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/adapter/kafka"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/kafkatest"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
)

// These tests are of the places where a client can make its request wait while its user loses a right.

func smallBudget(o *kafka.Options) { o.InflightBytes = 100_000 }

func (s *server) update(change func(*access.Policy) error) {
	s.Helper()
	check.OK(s, access.Update(s.Context(), s.store, change))
	time.Sleep(2 * time.Second)
}

func removeUsers(p *access.Policy) error {
	clear(p.Users)
	return nil
}

// takeBudget makes the topic t with two partitions, and leaves unread an answer that has most of smallBudget.
func (s *server) takeBudget() (giveBack func()) {
	root := s.as("root")
	for _, req := range []kmsg.Request{kafkatest.Create("t", 2), kafkatest.Produce("t", 0, anyone.Batch("a="+strings.Repeat("v", 90_000)))} {
		check.Equal(s, len(codesIn(reflect.ValueOf(check.Must(kafkatest.Ask[kmsg.Response](root, req))(s)))), 0)
	}
	check.Must(root.Write(kafkatest.Frame(fetch("t", 0))))(s)
	time.Sleep(time.Second)
	return func() { check.OK(s, root.Close()) }
}

func TestAFetchThatWaitsForTheBudgetReadsOnlyWhatItStillMay(t *testing.T) {
	read := may(access.Read, access.Topic, "t")
	for name, c := range map[string]struct {
		after    []access.Rule
		timesOut bool
		want     []int16
		served   string
	}{
		"revoked":                 {want: []int16{kerr.TopicAuthorizationFailed.Code}},
		"revoked, with no budget": {want: []int16{kerr.TopicAuthorizationFailed.Code}, timesOut: true},
		"another rule changes":    {after: []access.Rule{read, may(access.Read, access.Group, "g")}, served: "0"},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(w *world) {
				s := w.start(0, enforcing, smallBudget)
				s.setRules(read)
				giveBack, ann, root := s.takeBudget(), s.as("ann"), s.as("root")
				answered := make(chan *kmsg.FetchResponse)
				go func() {
					res, _ := kafkatest.Ask[*kmsg.FetchResponse](ann, fetchAll("t", 2, 1<<20))
					answered <- res
				}()
				synctest.Wait()
				s.setRules(c.after...)
				check.Must(kafkatest.Ask[kmsg.Response](root, kafkatest.Produce("t", 1, anyone.Batch("b=secret"))))(w)
				if !c.timesOut {
					giveBack()
				}
				res, served := <-answered, ""
				for _, p := range res.Topics[0].Partitions {
					if len(p.RecordBatches) > 0 {
						served += fmt.Sprint(p.Partition)
					}
				}
				check.Equal(w, served, c.served)
				check.True(w, slices.Equal(codesIn(reflect.ValueOf(res)), c.want))
			})
		})
	}
}

func TestAnAnswerThatWaitsForTheBudgetIsNotMadeForARemovedUser(t *testing.T) {
	bubble(t, func(w *world) {
		s := w.start(0, enforcing, smallBudget)
		s.update(func(p *access.Policy) error { return p.SetPassword("cy", "cy's") })
		giveBack, cy := s.takeBudget(), s.as("cy")
		large := &kmsg.DescribeGroupsRequest{Version: 5, Groups: slices.Repeat([]string{"g"}, 10_000)}
		check.Must(cy.Write(kafkatest.Frame(large)))(w)
		synctest.Wait()
		s.update(removeUsers)
		giveBack()
		hungUp(w, cy)
	})
}

func TestAChangeOfThePolicyThatLosesARaceToItsUsersRevocationIsRefused(t *testing.T) {
	for _, req := range []kmsg.Request{
		&kmsg.CreateACLsRequest{Version: 3, Creations: []kmsg.CreateACLsRequestCreation{readACL("ann", "more")}}, upsertion("eve", "eve's"),
	} {
		t.Run(kmsg.NameForKey(req.Key()), func(t *testing.T) {
			bubble(t, func(w *world) {
				s, other := w.start(0, enforcing), w.start(1, enforcing)
				other.setRules(may(access.Alter, access.Cluster, access.ClusterName))
				s.Inject(func(c faults.Call) (f faults.Fault) {
					if c.Op == provider.MetaCommit && strings.Contains(fmt.Sprintf("%+v", c.Txns), "policy") {
						f.Delay = 5 * time.Second
					}
					return f
				})
				ann, answered := s.as("ann"), make(chan kmsg.Response)
				go func() {
					res, _ := kafkatest.Ask[kmsg.Response](ann, req)
					answered <- res
				}()
				time.Sleep(time.Second)
				other.setRules()
				check.Equal(w, codesIn(reflect.ValueOf(<-answered)), []int16{kerr.ClusterAuthorizationFailed.Code})
				p := check.Must(access.Load(w.Context(), other.store))(w)
				check.Equal(w, len(p.Rules)+len(p.Users), 0)
			})
		})
	}
}

func TestARequestThatComesSlowlyOrWaitsBehindAnUnreadAnswerIsJudgedAfterwards(t *testing.T) {
	produce, ahead := kafkatest.Frame(kafkatest.Produce("t", 0, anyone.Batch("b=2"))), kafkatest.Frame(&kmsg.ApiVersionsRequest{})
	remove := kafkatest.Frame(&kmsg.DeleteTopicsRequest{Version: 5, TopicNames: []string{"t"}})
	for name, c := range map[string]struct {
		before, after []byte
		answers       int
	}{
		"a slow Produce":         {produce[:len(produce)-1], produce[len(produce)-1:], 1},
		"a slow DeleteTopics":    {remove[:len(remove)-1], remove[len(remove)-1:], 1},
		"a Produce behind":       {slices.Concat(ahead, produce), nil, 2},
		"a DeleteTopics behind":  {slices.Concat(ahead, remove), nil, 2},
		"one behind a Produce's": {slices.Concat(kafkatest.Frame(kafkatest.Produce("unknown", 0, nil)), remove), nil, 2},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(w *world) {
				s := w.start(0, enforcing)
				s.furnish()
				s.setRules(may(access.All, access.Topic, "t"))
				ann := s.as("ann")
				check.Must(ann.Write(c.before))(w)
				synctest.Wait()
				s.setRules()
				before := s.state()
				if c.after != nil {
					check.Must(ann.Write(c.after))(w)
				}
				for range c.answers {
					check.Must(kafkatest.Read(ann))(w)
				}
				check.Equal(w, s.state(), before)
			})
		})
	}
}

func TestAnUnrelatedRuleDoesNotDisturbARebalance(t *testing.T) {
	bubble(t, func(w *world) {
		s := w.start(0, enforcing, func(o *kafka.Options) { o.InitialRebalanceDelay = 30 * time.Second })
		read := may(access.Read, access.Group, "g")
		s.setRules(read)
		ann, join := s.as("ann"), joinRequest("", nil)
		join.Version = 3 // which needs no member ID first
		go func() {
			time.Sleep(10 * time.Second)
			s.setRules(read, may(access.Read, access.Topic, "t"))
		}()
		got := check.Must(kafkatest.Ask[*kmsg.JoinGroupResponse](ann, join))(w)
		time.Sleep(time.Minute)
		coded(w, got.ErrorCode, nil)
		check.Equal(w, len(got.Members), 1)
	})
}

func TestARemovedUsersIdleConnectionEndsAtItsNextRequestOrItsIdleTimeout(t *testing.T) {
	bubble(t, func(w *world) {
		s := w.start(0, enforcing)
		s.update(func(p *access.Policy) error { return p.SetPassword("cy", "cy's") })
		asks, silent := s.as("cy"), s.as("cy")
		s.update(removeUsers)
		check.Must(asks.Write(kafkatest.Frame(&kmsg.ApiVersionsRequest{})))(w)
		hungUp(w, asks)
		time.Sleep(10 * time.Minute)
		hungUp(w, silent)
	})
}
