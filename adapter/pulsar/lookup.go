package pulsar

import (
	"context"
	"net"
	"strconv"
	"strings"

	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/adapter/pulsar/internal/wire"
	"github.com/headwater-log/headwater/adapter/pulsar/topic"
	"github.com/headwater-log/headwater/outcome"
)

func (c *conn) partitionedMetadata(ctx context.Context, req *wire.PartitionedMetadata) ([]byte, error) {
	name, err := c.topicFor(access.Describe, req.Topic)
	var count int
	if err == nil {
		count, _, err = c.partitions(ctx, name)
	}
	if err == nil && count == 0 && (c.opts.NoAutoCreate || !orTrue(req.MayCreate)) {
		_, err = c.store.Open(ctx, name.Stream())
	}
	res := wire.PartitionedMetadataResponse{Request: req.Request, Partitions: uint32(count)}
	if err != nil {
		f := failure(req.Request, err)
		res.Failed, res.Code, res.Message = true, &f.Code, &f.Message
	}
	return wire.Frame(wire.TypePartitionedMetadataResponse, &res, 0), err
}

func orTrue(flag *bool) bool { return flag == nil || *flag }

// broker is where a topic's owner listens, as an HTTP lookup tells it.
type broker struct {
	node   int32
	URL    string `json:"brokerUrl"`
	TLSURL string `json:"brokerUrlTls"`
}

func (s *Server) brokerOf(name topic.Name) (broker, error) {
	owner := s.node.View().Owner(name.Stream())
	if owner.ID < 0 {
		return broker{}, outcome.New(outcome.Unavailable, "the cluster has no servers")
	}
	address := net.JoinHostPort(owner.Host, strconv.Itoa(int(owner.Port)))
	b := broker{node: owner.ID, URL: "pulsar://" + address}
	if s.front.TLS != nil {
		b.TLSURL = "pulsar+ssl://" + address
	}
	return b, nil
}

// lookup sends a client to a topic's owner. One that has been sent here already is not sent round again.
func (c *conn) lookup(_ context.Context, req *wire.Lookup) ([]byte, error) {
	const redirect, connect, failed = 0, 1, 2
	name, err := c.topicFor(access.Describe, req.Topic)
	var owner broker
	if err == nil {
		owner, err = c.brokerOf(name)
	}
	res := wire.LookupResponse{Request: req.Request, Response: connect, Authoritative: true, URL: &owner.URL}
	if owner.TLSURL != "" {
		res.TLSURL = &owner.TLSURL
	}
	if err != nil {
		f := failure(req.Request, err)
		res = wire.LookupResponse{Request: req.Request, Response: failed, Code: &f.Code, Message: &f.Message}
	} else if owner.node != c.opts.Node && !req.Authoritative {
		res.Response = redirect
	}
	return wire.Frame(wire.TypeLookupResponse, &res, 0), err
}

// topicsOfNamespace leaves patterns to the client, which is told that they were not applied.
func (c *conn) topicsOfNamespace(ctx context.Context, req *wire.Topics) ([]byte, error) {
	const nonPersistent = 1
	res := wire.TopicsResponse{Request: req.Request}
	if _, err := topic.ParseName(req.Namespace + "/t"); err != nil || strings.Contains(req.Namespace, "://") {
		return result(req.Request, outcome.New(outcome.Invalid, "a namespace is tenant/name"))
	}
	if req.Mode == nonPersistent {
		return result(req.Request, c.unsupported("non_persistent_topics"))
	}
	names, err := c.list(ctx, req.Namespace+"/")
	if err != nil {
		return result(req.Request, err)
	}
	for _, name := range names {
		if sees(c.session, name) {
			res.Topics = append(res.Topics, name.String())
		}
	}
	return wire.Frame(wire.TypeTopicsResponse, &res, 0), nil
}
