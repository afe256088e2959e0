package pulsar

import (
	"maps"
	"slices"
	"strings"

	"github.com/headwater-log/headwater/adapter/pulsar/topic"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/outcome"
)

// Any namespace can be used without being created. It is listed if it has been created, or has a topic.
// The key of its record is "tenant/namespace/", and that of a tenant's is "tenant/".
func (s *Server) namespaceRecords() *coord.Namespace { return s.store.Namespace("pulsar/namespaces") }

const defaultNamespace = "public/default/"

// children returns the parts that follow a prefix, up to the next slash, in the names of the namespaces and topics that count.
func (r *request) children(prefix string, counts func(name string) bool) ([]string, error) {
	found := map[string]bool{}
	note := func(name string) {
		rest, under := strings.CutPrefix(name, prefix)
		if child, _, _ := strings.Cut(rest, "/"); under && child != "" && !found[child] && counts(name) {
			found[child] = true
		}
	}
	note(defaultNamespace)
	for _, records := range []*coord.Namespace{r.namespaceRecords(), r.partitioned()} {
		for record, err := range records.Scan(r.ctx, prefix) {
			if err != nil {
				return nil, err
			}
			note(record.Key)
		}
	}
	topics, err := r.list(r.ctx, prefix)
	for _, name := range topics {
		note(string(name))
	}
	return append([]string{}, slices.Sorted(maps.Keys(found))...), err
}

func (r *request) listTenants() ([]string, error) { return r.children("", r.sees) }

func (r *request) sees(name string) bool { return sees(r.session, topic.Name(name)) }

func (r *request) listNamespaces() ([]string, error) {
	prefix := r.PathValue("tenant") + "/"
	names, err := r.children(prefix, r.sees)
	for i, name := range names {
		names[i] = prefix + name
	}
	return names, err
}

// scope returns the key of the namespace that the path names, or else of its tenant.
func (r *request) scope() string {
	if namespace := r.PathValue("namespace"); namespace != "" {
		return r.PathValue("tenant") + "/" + namespace + "/"
	}
	return r.PathValue("tenant") + "/"
}

// createScope creates a namespace or a tenant. It ignores the policies and roles in the request's body.
func (r *request) createScope() (nothing, error) {
	record, err := r.namespaceRecords().Get(r.ctx, r.scope())
	if err != nil {
		return nil, err
	}
	if record.Exists() || strings.HasPrefix(defaultNamespace, r.scope()) {
		return nil, outcome.New(outcome.Exists, "%s exists", r.scope())
	}
	_, err = r.namespaceRecords().Commit(r.ctx, coord.Txn{Changes: []coord.Change{{Old: record, Value: []byte("{}")}}})
	return nil, err
}

// deleteScope deletes a namespace or a tenant that is empty. It never deletes a topic.
func (r *request) deleteScope() (nothing, error) {
	children, err := r.children(r.scope(), func(string) bool { return true })
	if err != nil {
		return nil, err
	}
	if len(children) > 0 || r.scope() == defaultNamespace {
		return nil, outcome.New(outcome.Conflict, "%s is not empty, or is the default namespace", r.scope())
	}
	if err := r.removeSettings(); err != nil {
		return nil, err
	}
	record, err := r.namespaceRecords().Get(r.ctx, r.scope())
	if err != nil {
		return nil, err
	}
	if !record.Exists() {
		return nil, outcome.New(outcome.NotFound, "there is no %s", r.scope())
	}
	_, err = r.namespaceRecords().Commit(r.ctx, coord.Txn{Changes: []coord.Change{{Old: record, Delete: true}}})
	return nil, err
}

// removeSettings removes the deduplication settings of a namespace, or of a tenant's namespaces. One can
// have a setting without having been created.
func (r *request) removeSettings() error {
	settings := r.deduplicationRecords()
	for record, err := range settings.Scan(r.ctx, strings.TrimSuffix(r.scope(), "/")) {
		if err == nil && strings.HasPrefix(record.Key+"/", r.scope()) {
			_, err = settings.Commit(r.ctx, coord.Txn{Changes: []coord.Change{{Old: record, Delete: true}}})
		}
		if err != nil {
			return err
		}
	}
	return nil
}
