package pulsar_test

import (
	"testing"
	"testing/synctest"

	"github.com/headwater-log/headwater/adapter/pulsar/internal/wire"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/provider/memory"
)

const marker = "MARKER"

// produceTyped gives a topic a schema and a message.
func (s *server) produceTyped(name string) {
	c := s.connect()
	c.write(wire.Frame(wire.TypeProducer, &wire.Producer{Topic: name, ID: 1, Schema: &wire.Schema{Type: 1, Data: []byte(marker)}}, 0))
	next[wire.ProducerSuccess](c, wire.TypeProducerSuccess)
	c.write(send(0))
	next[wire.SendReceipt](c, wire.TypeSendReceipt)
}

// furnish gives a topic every kind of record that one can have.
func (s *server) furnish(name string) {
	s.produceTyped("a/b/" + name)
	s.expect(204, "PUT", "/"+name+"/subscription/"+marker, "")
	s.expect(204, "POST", "/"+name+"/deduplicationEnabled", "true")
	s.expect(200, "POST", "/"+name+"/terminate", "")
}

func TestWhatAnAdministratorDeletesLeavesNoRecord(t *testing.T) {
	// Each case plants the marker, and returns how to delete it.
	for name, plant := range map[string]func(s *server) func(){
		"a topic": func(s *server) func() {
			s.furnish(marker)
			return func() { s.deleteByForce(marker) }
		},
		"a topic whose deletion stopped halfway": func(s *server) func() {
			s.furnish(marker)
			s.expect(204, "PUT", "/"+marker+"/unload", "")
			check.OK(s, check.Must(s.store.Open(s.Context(), "pulsar/topics/a/b/"+marker))(s).Delete(s.Context()))
			return func() { s.expect(404, "DELETE", "/"+marker, "") }
		},
		"a partitioned topic": func(s *server) func() {
			s.expect(204, "PUT", "/"+marker+"/partitions", "2")
			s.produceTyped("a/b/" + marker + "-partition-0")
			s.expect(200, "POST", "/"+marker+"/terminate/partitions", "")
			s.expect(404, "DELETE", "/"+marker, "")
			s.setting(200, "GET", "schemas/a/b/"+marker+"/schema", "") // that was not a plain topic's
			return func() { s.expect(204, "DELETE", "/"+marker+"/partitions?force=true", "") }
		},
		"a subscription": func(s *server) func() {
			s.expect(204, "PUT", "/t/subscription/"+marker, "")
			return func() { s.expect(204, "DELETE", "/t/subscription/"+marker, "") }
		},
		"a schema": func(s *server) func() {
			s.produceTyped("a/b/t")
			return func() { s.setting(200, "DELETE", "schemas/a/b/t/schema?force=true", "") }
		},
		"a namespace": func(s *server) func() {
			s.setting(204, "PUT", "namespaces/a/"+marker, "")
			s.setting(204, "POST", "namespaces/a/"+marker+"/deduplication", "false")
			return func() { s.setting(204, "DELETE", "namespaces/a/"+marker, "") }
		},
		"a tenant": func(s *server) func() {
			s.setting(204, "PUT", "tenants/"+marker, "")
			s.setting(204, "POST", "namespaces/"+marker+"/n/deduplication", "false")
			return func() { s.setting(204, "DELETE", "tenants/"+marker, "") }
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := &storetest.World{TB: t, Set: memory.New()}
				s := start(t, w.Set, 0, nil)
				mentions := func() []string {
					check.Must(s.store.Collect(t.Context(), gc.PassOptions{PurgeNow: true, NoGrace: true}))(t)
					return w.Mentions(s.store, marker)
				}
				remove := plant(s)
				check.True(t, len(mentions()) > 0)
				remove()
				check.Equal(t, mentions(), nil)
			})
		})
	}
}

func TestDeletingANamespaceKeepsTheSettingOfOneWithALongerName(t *testing.T) {
	bubble(t, func(s *server) {
		s.setting(204, "PUT", "namespaces/a/n", "")
		s.setting(204, "POST", "namespaces/a/nn/deduplication", "false")
		s.setting(204, "DELETE", "namespaces/a/n", "")
		check.Equal(s, s.setting(200, "GET", "namespaces/a/nn/deduplication", ""), "false")
	})
}
