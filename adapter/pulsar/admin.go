package pulsar

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/adapter/pulsar/topic"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/outcome"
)

// request is an administrator's. name is its topic's, or in a namespace stands for one there.
type request struct {
	*Server
	*http.Request
	ctx     context.Context
	pattern string // its route's
	name    topic.Name
	session *access.Session
}

// nothing is the answer of a request that has none.
type nothing *struct{}

// Admin serves Pulsar's REST paths under /admin/v2/ and /lookup/v2/, to the server's users. Any server of a cluster answers for every topic.
// Once the server is closed, they answer with status 503.
//
// A foreign web page can change nothing, and read no message: see [adapter.Options.CheckOrigin] and [adapter.Options.CheckHost].
// Unless a login is needed it admits every other request, even if the Pulsar listener requires client certificates:
// those guard only that listener. Mount it behind a check of your own then.
func (s *Server) Admin() http.Handler {
	mux := &routes{}
	route(s, mux, "GET"+domainPath, (*request).listTopics)
	route(s, mux, "GET"+domainPath+"/partitioned", (*request).listPartitioned)
	route(s, mux, "PUT"+topicPath, func(r *request) (nothing, error) { return nil, r.createAtOwner(r.ctx, r.name, 0) })
	route(s, mux, "DELETE"+topicPath, func(r *request) (nothing, error) { return nil, r.deleteTopic(0) })
	route(s, mux, "GET"+topicPath+"/partitions", (*request).getPartitions)
	route(s, mux, "PUT"+topicPath+"/partitions", (*request).putPartitions)
	route(s, mux, "POST"+topicPath+"/partitions", (*request).putPartitions)
	route(s, mux, "DELETE"+topicPath+"/partitions", (*request).deletePartitioned)
	route(s, mux, "GET"+topicPath+"/stats", func(r *request) (stats, error) { return r.stats(0) })
	route(s, mux, "GET"+topicPath+"/partitioned-stats", (*request).partitionedStats)
	route(s, mux, "GET"+topicPath+"/subscriptions", (*request).subscriptions)
	route(s, mux, "PUT"+topicPath+"/subscription/{subscription}", (*request).subscribe)
	route(s, mux, "DELETE"+topicPath+"/subscription/{subscription}", func(r *request) (nothing, error) { return nil, r.toAll(order{Verb: deleteSubscription}) })
	route(s, mux, "PUT"+topicPath+"/compaction", func(r *request) (nothing, error) { return nil, r.toAll(order{Verb: compact}) })
	route(s, mux, "GET"+topicPath+"/compaction", (*request).compaction)
	route(s, mux, "GET /lookup/v2/topic/{domain}/{tenant}/{namespace}/{topic}", func(r *request) (broker, error) { return r.brokerOf(r.name) })
	route(s, mux, "GET"+namespacePath+"/topics", (*request).listTopics)
	route(s, mux, "GET"+schemaPath, (*request).getSchema)
	route(s, mux, "GET"+schemaPath+"/{version}", (*request).getSchema)
	route(s, mux, "DELETE"+schemaPath, (*request).deleteSchema)
	route(s, mux, "PUT"+topicPath+"/unload", func(r *request) (nothing, error) { return nil, r.toAll(order{Verb: unload}) })
	route(s, mux, "POST"+topicPath+"/terminate", (*request).terminate)
	route(s, mux, "POST"+topicPath+"/terminate/partitions", (*request).terminatePartitions)
	route(s, mux, "GET"+topicPath+"/ledger/{ledger}/entry/{entry}", (*request).getMessage)
	route(s, mux, "GET /admin/v2/tenants", (*request).listTenants)
	route(s, mux, "GET /admin/v2/namespaces/{tenant}", (*request).listNamespaces)
	for _, scope := range []string{tenantPath, namespacePath} {
		route(s, mux, "PUT"+scope, (*request).createScope)
		route(s, mux, "DELETE"+scope, (*request).deleteScope)
	}
	s.routeDeduplication(mux)
	s.routeGrants(mux)
	return mux
}

// routes knows its patterns.
type routes struct {
	// roles has the paths that end in a namespace's role. One mux would refuse them beside a topic's, since a role can have any name.
	roles, rest http.ServeMux
	patterns    []string
}

func (m *routes) add(pattern string, handle http.HandlerFunc) {
	mux := &m.rest
	if strings.HasSuffix(pattern, namespacePath+"/permissions/{role}") {
		mux = &m.roles
	}
	mux.Handle(pattern, handle)
	m.patterns = append(m.patterns, pattern)
}

func (m *routes) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	mux := &m.rest
	if _, pattern := m.roles.Handler(r); pattern != "" {
		mux = &m.roles
	}
	mux.ServeHTTP(w, r)
}

func route[T any](s *Server, mux *routes, pattern string, handle func(*request) (T, error)) {
	mux.add(pattern, func(w http.ResponseWriter, req *http.Request) {
		start := s.rec.Start()
		ctx, cancel := context.WithTimeout(req.Context(), requestTimeout)
		defer cancel()
		r := &request{Server: s, Request: req, ctx: ctx, pattern: pattern}
		var answer T
		err := r.admit()
		if err == nil {
			answer, err = handle(r)
		}
		// A gate that has closed meanwhile denies and hides everything, which a client would take as final.
		if req.Method == http.MethodGet || req.Method == http.MethodHead || outcome.ClassOf(err) == outcome.Refused {
			err = cmp.Or(r.checkOpen(), err)
		}
		s.measure("Admin", start, err)
		if own, serves := any(answer).(http.Handler); serves && err == nil { // an answer that is not JSON
			own.ServeHTTP(w, req)
			return
		}
		body, _ := json.Marshal(answer) // these types always encode
		w.Header().Set("Content-Type", "application/json")
		if err != nil {
			body, _ = json.Marshal(map[string]string{"reason": reportOf(err).Reason})
			w.WriteHeader(reportOf(err).Status)
		} else if string(body) == "null" {
			w.WriteHeader(http.StatusNoContent)
			return
		}
		_, _ = w.Write(body) // it fails only if the client has gone
	})
}

// admit finds the request's user and topic, and returns why it may not go on.
func (r *request) admit() (err error) {
	if err := r.checkOpen(); err != nil {
		return err
	}
	if foreign := r.opts.CheckOrigin(r.Request); foreign != nil {
		return &report{Status: http.StatusForbidden, Reason: foreign.Error()}
	}
	if err := r.logIn(); err != nil {
		return err
	}
	domain, local := cmp.Or(r.PathValue("domain"), "persistent"), r.PathValue("topic")
	if local == "" { // a client lists both domains, and there is nothing in the other
		domain, local = "persistent", "any"
	}
	r.name, err = r.parse(domain + "://" + cmp.Or(r.PathValue("tenant"), "any") + "/" + cmp.Or(r.PathValue("namespace"), "any") + "/" + local)
	if err != nil {
		return err
	}
	return r.permit()
}

// checkOpen refuses once the server is closed, because its gate then no longer follows the policy.
func (r *request) checkOpen() error {
	if r.Server.ctx.Err() != nil {
		return &report{Status: http.StatusServiceUnavailable, Reason: "the server is closed"}
	}
	return nil
}

// prefix returns what the names in the request's namespace begin with, and whether it can have any.
func (r *request) prefix() (string, bool) {
	persistent := cmp.Or(r.PathValue("domain"), "persistent") == "persistent" && r.URL.Query().Get("mode") != "NON_PERSISTENT"
	return r.PathValue("tenant") + "/" + r.PathValue("namespace") + "/", persistent
}

func (r *request) listTopics() (list []string, err error) {
	var names []topic.Name
	if prefix, ok := r.prefix(); ok {
		names, err = r.list(r.ctx, prefix)
	}
	list = []string{}
	for _, name := range names {
		if sees(r.session, name) {
			list = append(list, name.String())
		}
	}
	return list, err
}

func (r *request) listPartitioned() ([]string, error) {
	list := []string{}
	if prefix, ok := r.prefix(); ok {
		for record, err := range r.partitioned().Scan(r.ctx, prefix) {
			if err != nil {
				return nil, err
			}
			if name := topic.Name(record.Key); sees(r.session, name) {
				list = append(list, name.String())
			}
		}
	}
	return list, nil
}

type metadata struct {
	Partitions int `json:"partitions"`
}

// getPartitions tells a client that may create the topic by using it that it has none.
func (r *request) getPartitions() (m metadata, err error) {
	mayCreate, _ := strconv.ParseBool(r.URL.Query().Get("checkAllowAutoCreation")) // anything else is no
	m.Partitions, _, err = r.partitions(r.ctx, r.name)
	if err == nil && m.Partitions == 0 && (r.opts.NoAutoCreate || !mayCreate) {
		_, err = r.store.Open(r.ctx, r.name.Stream())
	}
	return m, err
}

// decode reads a request's body, which may be empty. The client decides how long that takes, so its right is then checked again.
func decode[T any](r *request, into *T) error {
	if err := json.NewDecoder(io.LimitReader(r.Body, 1<<20)).Decode(into); err != nil && !errors.Is(err, io.EOF) {
		return outcome.Wrap(outcome.Invalid, err, "the request's body")
	}
	return r.permit()
}

// putPartitions takes a number, or a topic's metadata.
func (r *request) putPartitions() (nothing, error) {
	var body json.RawMessage
	var m metadata
	if err := decode(r, &body); err != nil {
		return nil, err
	}
	if json.Unmarshal(body, &m.Partitions) != nil && json.Unmarshal(body, &m) != nil {
		return nil, outcome.New(outcome.Invalid, "the request's body is the number of partitions")
	}
	return nil, r.setPartitions(r.ctx, r.name, m.Partitions, r.Method == http.MethodPost)
}

func (r *request) order(o order, name topic.Name) order {
	o.Topic, o.Subscription = name, r.PathValue("subscription")
	o.Force, _ = strconv.ParseBool(r.URL.Query().Get("force")) // anything else is no
	return o
}

// each gives an order to the topic, or to each of some partitions. It is not an error that only some of those have what it names.
func (r *request) each(partitions int, o order, got func(topic.Name, topic.Stats)) error {
	if partitions == 0 {
		stats, err := r.give(r.ctx, r.order(o, r.name))
		got(r.name, stats)
		return err
	}
	if err := r.inUse(partitions, r.order(o, r.name)); err != nil {
		return err
	}
	var mu sync.Mutex
	var spared error
	var done bool
	err := eachPartition(r.name, partitions, func(_ int, name topic.Name) error {
		stats, err := r.give(r.ctx, r.order(o, name))
		mu.Lock()
		defer mu.Unlock()
		if err == nil {
			done = true
			got(name, stats)
		} else if status := reportOf(err).Status; status == http.StatusNotFound || status == http.StatusConflict {
			spared, err = err, nil
		}
		return err
	})
	if err == nil && !done {
		return spared
	}
	return err
}

// inUse refuses a deletion that one partition would, before any other has carried it out.
func (r *request) inUse(partitions int, o order) (refusal error) {
	if o.Force || (o.Verb != deleteTopic && o.Verb != deleteSubscription) {
		return nil
	}
	// A partition that does not answer now still decides for itself.
	_ = r.each(partitions, order{Verb: getStats}, func(name topic.Name, of topic.Stats) {
		busy := o.Verb == deleteTopic && len(of.Producers) > 0
		for subscription, s := range of.Subscriptions {
			busy = busy || (len(s.Consumers) > 0 && (o.Verb == deleteTopic || subscription == o.Subscription))
		}
		if busy {
			refusal = outcome.New(outcome.Invalid, "%v has producers or consumers", name)
		}
	})
	return refusal
}

func (r *request) toAll(o order) error {
	partitions, _, err := r.partitions(r.ctx, r.name)
	if err != nil {
		return err
	}
	return r.each(partitions, o, func(topic.Name, topic.Stats) {})
}

func (r *request) subscribe() (nothing, error) {
	latest := topic.Latest()
	start := struct {
		Ledger int64 `json:"ledgerId"`
		Entry  int64 `json:"entryId"`
	}{latest.Ledger, latest.Entry}
	if replicated, _ := strconv.ParseBool(r.URL.Query().Get("replicated")); replicated {
		return nil, r.unsupported("replication")
	}
	if err := decode(r, &start); err != nil {
		return nil, err
	}
	return nil, r.toAll(order{Verb: createSubscription, Start: topic.ID(start)})
}

// deleteTopic deletes the topic or its partitions, and then its schemas, unless those are a partitioned topic's.
// It does the second step even if the topic has gone, so that a repeat finishes a deletion that failed halfway.
func (r *request) deleteTopic(partitions int) error {
	err := r.each(partitions, order{Verb: deleteTopic}, func(topic.Name, topic.Stats) {})
	if _, index := partitionOf(r.name); index >= 0 || (err != nil && reportOf(err).Status != http.StatusNotFound) {
		return err
	}
	var absent error // a plain topic that had gone is still reported as not found
	if err != nil && partitions == 0 {
		absent = err
		if count, _, err := r.partitions(r.ctx, r.name); err != nil || count > 0 {
			return cmp.Or(err, absent)
		}
	}
	return cmp.Or(errors.Join(r.remove(r.schemaRecords()), r.remove(r.deduplicationRecords())), absent)
}

func (r *request) remove(ns *coord.Namespace) error { return removeRecord(r.ctx, ns, r.name) }

func (r *request) mustBePartitioned() (int, error) {
	partitions, _, err := r.partitions(r.ctx, r.name)
	if err == nil && partitions == 0 {
		err = outcome.New(outcome.NotFound, "%v is not a partitioned topic", r.name)
	}
	return partitions, err
}

// deletePartitioned removes the record last, so that it can be repeated.
func (r *request) deletePartitioned() (nothing, error) {
	partitions, err := r.mustBePartitioned()
	if err == nil {
		err = r.deleteTopic(partitions)
	}
	if err == nil {
		err = r.remove(r.partitioned())
	}
	return nil, err
}

func (r *request) subscriptions() ([]string, error) {
	partitions, _, err := r.partitions(r.ctx, r.name)
	if err != nil {
		return nil, err
	}
	all, err := r.stats(partitions)
	return append([]string{}, slices.Sorted(maps.Keys(all.Subscriptions))...), err
}

func (r *request) partitionedStats() (stats, error) {
	partitions, err := r.mustBePartitioned()
	if err != nil {
		return stats{}, err
	}
	return r.stats(partitions)
}

func (r *request) stats(partitions int) (stats, error) {
	all := newStats()
	if partitions > 0 {
		all.Metadata, all.Partitions = &metadata{partitions}, map[string]stats{}
	}
	err := r.each(partitions, order{Verb: getStats}, func(name topic.Name, of topic.Stats) {
		all.add(&of)
		if partitions > 0 {
			one := newStats()
			one.add(&of)
			all.Partitions[name.String()] = one
		}
	})
	return all, err
}

// compaction is RUNNING for as long as the compacted view does not reach the end.
func (r *request) compaction() (map[string]string, error) {
	s, err := r.store.Open(r.ctx, r.name.Stream())
	if err != nil {
		return nil, err
	}
	status, err := s.Status(r.ctx)
	state := "SUCCESS"
	if !status.Config.Compaction.Enabled {
		state = "NOT_RUN"
	} else if status.Compacted.End < status.End {
		state = "RUNNING"
		r.compactNow()
	}
	return map[string]string{"status": state, "lastError": ""}, err
}
