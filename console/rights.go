package console

import (
	"context"
	"net/url"
	"strconv"
	"strings"

	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/adapter/kafka/partition"
	"github.com/headwater-log/headwater/adapter/pulsar/topic"
	"github.com/headwater-log/headwater/inspect"
	"github.com/headwater-log/headwater/outcome"
)

// need returns class Refused unless a user may make a request. It reads nothing, so its answer is the same whether or not a stream exists.
type need func(*access.Session, url.Values) error

// needOf says what each route needs. It returns nil for one that nobody may use.
func needOf(route string) need {
	switch route {
	case "session.json", "streams.json": // these answer with only what the user may see
		return func(*access.Session, url.Values) error { return nil }
	case "overview.json", "consumers.json", "storage.json", "root.json":
		return func(s *access.Session, _ url.Values) error {
			return s.Check(access.Describe, access.Cluster, access.ClusterName)
		}
	case "stream.json":
		return onStream(access.Describe)
	case "entries.json", "entry.bin":
		return onStream(access.Read)
	}
	return nil
}

// onStream goes by the name, because that is all by which a route finds a stream. An ID only confirms what the name has found.
func onStream(op access.Operation) need {
	return func(s *access.Session, query url.Values) error {
		kind, name := resourceOf(query.Get("stream"))
		return s.Check(op, kind, name)
	}
}

func permit(s *access.Session, route string, query url.Values) error {
	check := needOf(route)
	if check == nil {
		return outcome.New(outcome.Refused, "no right lets a user ask for %s", route)
	}
	return check(s, query)
}

// resourceOf returns what the rules call a stream. All the partitions of a topic are one resource.
func resourceOf(stream string) (access.Kind, string) {
	if id, ok := partition.ParseID(stream); ok {
		return access.Topic, id.Topic
	}
	name, ok := strings.CutPrefix(stream, topic.StreamPrefix)
	if !ok {
		return access.Stream, stream
	}
	const mark = "-partition-"
	if at := strings.LastIndex(name, mark); at >= 0 && !strings.HasSuffix(name[:at], "/") {
		if _, err := strconv.ParseUint(name[at+len(mark):], 10, 31); err == nil { // as the Pulsar server reads it
			name = name[:at]
		}
	}
	return access.PulsarTopic, name
}

// sessionKey finds the user's session in the context of a route.
type sessionKey struct{}

func sessionOf(ctx context.Context) *access.Session {
	s, _ := ctx.Value(sessionKey{}).(*access.Session) // ServeHTTP gives every route one
	return s
}

// abilities tells the page which of its screens are of use.
type abilities struct {
	ShowEntries bool `json:"show_entries"`
	// WholeStore says that the user may see the overview, the consumers and the storage.
	WholeStore bool `json:"whole_store"`
}

func (c *Console) session(ctx context.Context, _ url.Values) (abilities, error) {
	return abilities{c.opts.ShowEntries, sessionOf(ctx).May(access.Describe, access.Cluster, access.ClusterName)}, c.unlessClosed(nil)
}

// search finds the streams that the user may describe. It reads on until it has a page and one more, or has reached the end.
// So Next is a name on the page, and neither it nor the page's length depends on the streams that are hidden.
func (c *Console) search(ctx context.Context, req inspect.SearchRequest) (inspect.SearchResult, error) {
	session := sessionOf(ctx)
	if !c.gate.Enforces() && session.Valid() {
		return c.inspector.Search(ctx, req)
	}
	var page inspect.SearchResult
	size := req.Limit
	req.Limit++
	for {
		found, err := c.inspector.Search(ctx, req)
		if err != nil { // its text may name a hidden stream
			return inspect.SearchResult{}, outcome.New(outcome.ClassOf(err), "the streams could not be listed")
		}
		for _, s := range found.Streams {
			kind, name := resourceOf(s.Name)
			if !session.May(access.Describe, kind, name) {
				continue
			}
			if len(page.Streams) == size {
				page.Next = page.Streams[size-1].Name
				return page, nil
			}
			page.Streams = append(page.Streams, s)
		}
		if found.Next == "" {
			return page, nil
		}
		req.After, req.Limit = found.Next, 0 // which is as many as a search gives
	}
}
