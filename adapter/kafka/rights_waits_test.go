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
