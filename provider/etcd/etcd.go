// Package etcd implements [provider.Meta] on etcd 3.4 or later. The host makes the
// client, and closes it after the store.
//
// Give the client every member's endpoint. The provider opens one more connection with the
// client's settings, to a member that answers, and moves to another when that one fails, loses
// its leader or falls silent. The connection closes with the client, or within two minutes of its
// last use. A client whose KV or Watcher has been replaced, as by package namespace, is used as it
// is, and needs keep-alive to leave a silent member.
//
// A batch goes as nested transactions, about 120 to a request, and its requests go side
// by side. The server must allow the defaults of 128 operations and 1.5 MiB a request.
//
// Every append overwrites a key, and etcd keeps each version until it is compacted,
// which by default is never. Run it with --auto-compaction-retention, and a quota to
// suit. At the quota it refuses the writes with which GC would make room.
package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/headwater-log/headwater/internal/parallel"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// Options configures [New]. The zero value works.
type Options struct {
	_ [0]func() // not comparable, so that it can gain a field of any type

	// Prefix begins every key, followed by a zero byte, so that no store's keys lie
	// among another's. The default is "headwater".
	Prefix string
	// QuotaBytes is the server's --quota-backend-bytes, for servers before 3.6, which do not
	// tell. It only serves diagnosis. The default is etcd's, 2 GiB.
	QuotaBytes int64
}

const (
	maxOps, maxBytes = 128, 1400 << 10
	// requestsAtOnce makes one wave of a group of up to 15,000 streams.
	requestsAtOnce = 128
	// callTimeout bounds every call, with its wait for a member that can serve.
	callTimeout = 30 * time.Second
)

// New returns the provider. It makes no request.
func New(_ context.Context, client *clientv3.Client, opts Options) (provider.Meta, error) {
	if client == nil || opts.QuotaBytes < 0 || len(opts.Prefix) > 512 || strings.Contains(opts.Prefix, "\x00") {
		return nil, outcome.New(outcome.Invalid, "etcd needs a client, a quota that is not negative, and a prefix of at most 512 bytes, none of them zero")
	}
	prefix := cmp.Or(opts.Prefix, "headwater") + "\x00"
	return &meta{client: client, router: &router{client: client, probeKey: prefix}, prefix: prefix, quota: cmp.Or(opts.QuotaBytes, 2<<30)}, nil
}

type meta struct {
	client *clientv3.Client
	router *router
	pager  pager
	prefix string
	quota  int64
}

func (m *meta) Info() provider.Info {
	return provider.Info{Name: "etcd", Shared: true, Identify: m.identity, Hints: m.hints, Check: m.check, Snapshot: m.snapshot}
}

// identity has the cluster's ID, which outlasts any change of its members.
func (m *meta) identity(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	reply, err := m.router.read(ctx, clientv3.OpGet(m.prefix))
	if err != nil {
		return "", failure(err, "identifying")
	}
	return fmt.Sprintf("etcd cluster %x, prefix %s", reply.Get().Header.ClusterId, strings.TrimSuffix(m.prefix, "\x00")), nil
}

// atOneRevision runs a read of several requests, and runs it again if a compaction takes the revision of its first from under the rest.
func atOneRevision[T any](ctx context.Context, doing string, read func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	for tries := 1; ; tries++ {
		result, err := read(ctx)
		if err == nil {
			return result, nil
		}
		if !errors.Is(err, rpctypes.ErrCompacted) || !pause(ctx, tries) {
			return *new(T), failure(err, doing)
		}
	}
}

func (m *meta) Get(ctx context.Context, keys ...string) ([][]byte, error) {
	return atOneRevision(ctx, "reading", func(ctx context.Context) ([][]byte, error) { return m.get(ctx, keys) })
}

// get reads what does not fit in its first request at that request's revision.
func (m *meta) get(ctx context.Context, keys []string) ([][]byte, error) {
	values := make([][]byte, len(keys))
	get := func(from int, revision int64) (int64, error) {
		var ops []clientv3.Op
		for _, key := range keys[from:min(from+maxOps, len(keys))] {
			ops = append(ops, clientv3.OpGet(m.prefix+key, clientv3.WithRev(revision)))
		}
		reply, err := m.router.read(ctx, clientv3.OpTxn(nil, ops, nil))
		if err != nil {
			return 0, err
		}
		for i, r := range reply.Txn().Responses {
			if found := r.GetResponseRange().GetKvs(); len(found) > 0 {
				values[from+i] = found[0].Value
			}
		}
		return reply.Txn().Header.Revision, nil
	}
	revision, err := get(0, 0)
	var rest []int
	for from := maxOps; from < len(keys) && err == nil; from += maxOps {
		rest = append(rest, from)
	}
	errs := make([]error, len(rest))
	parallel.Each(requestsAtOnce, rest, func(from int) { _, errs[from/maxOps-1] = get(from, revision) })
	return values, cmp.Or(err, cmp.Or(errs...))
}

// Scan reads all the windows of a page at the revision of the first.
func (m *meta) Scan(ctx context.Context, start, end string, limit int) ([]provider.KV, error) {
	start = max(start, "\x00") // the prefix alone is Commit's own key
	if start >= end || limit <= 0 {
		return nil, nil
	}
	return atOneRevision(ctx, "scanning", func(ctx context.Context) ([]provider.KV, error) {
		return m.pageAt(ctx, new(int64), start, end, limit)
	})
}

// pageAt reads a page at a revision. If that is zero, the first request sets it.
func (m *meta) pageAt(ctx context.Context, revision *int64, start, end string, limit int) ([]provider.KV, error) {
	return m.pager.page(start, end, limit, func(start, end string, limit int) ([]provider.KV, int, error) {
		reply, err := m.router.read(ctx, clientv3.OpGet(m.prefix+start,
			clientv3.WithRange(m.prefix+end), clientv3.WithLimit(int64(limit)), clientv3.WithRev(*revision)))
		if err != nil {
			return nil, 0, err
		}
		found := reply.Get()
		*revision = cmp.Or(*revision, found.Header.Revision)
		records := make([]provider.KV, len(found.Kvs))
		for i, kv := range found.Kvs {
			records[i] = provider.KV{Key: string(kv.Key[len(m.prefix):]), Value: kv.Value}
		}
		return records, int(found.Count), nil
	})
}

// snapshot reads every page at the revision of the first.
func (m *meta) snapshot(ctx context.Context, visit func(provider.KV) error) error {
	const limit = 1024
	end := strings.Repeat("\xff", provider.MaxKeyBytes+1)
	var revision int64
	for start := "\x00"; ; {
		call, cancel := context.WithTimeout(ctx, callTimeout)
		page, err := m.pageAt(call, &revision, start, end, limit)
		cancel()
		if errors.Is(err, rpctypes.ErrCompacted) {
			return outcome.Wrap(outcome.Conflict, err, "etcd has compacted the revision that was being read")
		}
		if err != nil {
			return failure(err, "scanning")
		}
		for _, kv := range page {
			if err := visit(kv); err != nil {
				return err
			}
		}
		if len(page) < limit {
			return nil
		}
		start = page[limit-1].Key + "\x00"
	}
}

// request is some of a batch's transactions, by their places in it.
type request struct {
	places []int
	ops    []clientv3.Op
	// The server's limit applies to the number of operations plus the longest list in any.
	longest, bytes int
}

func (m *meta) Commit(ctx context.Context, txns []provider.Txn) []error {
	if err := ctx.Err(); err != nil {
		return provider.FailAll(len(txns), failure(err, "writing to"))
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	results := make([]error, len(txns))
	var requests []*request
	for i, txn := range txns {
		results[i] = txn.Check()
		if results[i] != nil {
			continue
		}
		op, bytes := m.nested(txn)
		longest, n := max(len(txn.If), len(txn.Then)), len(requests)
		if n == 0 || len(requests[n-1].ops)+2+max(requests[n-1].longest, longest) > maxOps || requests[n-1].bytes+bytes > maxBytes {
			requests = append(requests, &request{})
		}
		r := requests[len(requests)-1]
		*r = request{append(r.places, i), append(r.ops, op), max(r.longest, longest), r.bytes + bytes}
	}
	parallel.Each(requestsAtOnce, requests, func(r *request) {
		// The server does not count nested puts against its quota. Without this one, a store could fill its disk.
		reply, err := m.router.write(ctx, clientv3.OpTxn(nil, append(r.ops, clientv3.OpPut(m.prefix, "")), nil))
		if err == nil && len(reply.Txn().Responses) != len(r.ops)+1 {
			err = outcome.Restate(outcome.New(outcome.Unavailable, "etcd's reply does not match the request"), outcome.MayHaveCommitted)
		}
		for i, place := range r.places {
			if err != nil {
				results[place] = err
			} else if !reply.Txn().Responses[i].GetResponseTxn().GetSucceeded() {
				results[place] = outcome.New(outcome.Conflict, "a condition failed")
			}
		}
	})
	return results
}

// nested returns a transaction as one operation, and about its encoded size.
func (m *meta) nested(txn provider.Txn) (op clientv3.Op, bytes int) {
	conditions, writes := make([]clientv3.Cmp, len(txn.If)), make([]clientv3.Op, len(txn.Then))
	for i, kv := range txn.If {
		if kv.Value == nil {
			conditions[i] = clientv3.Compare(clientv3.CreateRevision(m.prefix+kv.Key), "=", 0)
		} else {
			conditions[i] = clientv3.Compare(clientv3.Value(m.prefix+kv.Key), "=", string(kv.Value))
		}
	}
	for i, kv := range txn.Then {
		if kv.Value == nil {
			writes[i] = clientv3.OpDelete(m.prefix + kv.Key)
		} else {
			writes[i] = clientv3.OpPut(m.prefix+kv.Key, string(kv.Value))
		}
	}
	for _, kv := range slices.Concat(txn.If, txn.Then) {
		bytes += len(m.prefix) + len(kv.Key) + len(kv.Value) + 32
	}
	return clientv3.OpTxn(conditions, writes, nil), bytes
}

func (m *meta) Sweep(ctx context.Context, start, end string) error {
	if start >= end {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err := m.router.write(ctx, clientv3.OpDelete(m.prefix+start, clientv3.WithRange(m.prefix+end)))
	return err
}
