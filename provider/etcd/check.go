package etcd

import (
	"cmp"
	"context"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/headwater-log/headwater/outcome"
)

// check looks at the quota and at compaction. What the client may not ask, it passes over.
func (m *meta) check(ctx context.Context) (troubles []*outcome.Error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	if alarms, err := m.client.AlarmList(ctx); err == nil && slices.ContainsFunc(alarms.Alarms, func(a *etcdserverpb.AlarmMember) bool {
		return a.Alarm == etcdserverpb.AlarmType_NOSPACE
	}) {
		troubles = append(troubles, outcome.New(outcome.NoSpace,
			"etcd is at its quota, and refuses every put, GC's too: compact it, defragment it, and disarm the alarm"))
	}
	var fullest *clientv3.StatusResponse
	for _, endpoint := range m.client.Endpoints() {
		if status, err := m.client.Status(ctx, endpoint); err == nil && (fullest == nil || status.DbSize > fullest.DbSize) {
			fullest = status
		}
	}
	if fullest == nil {
		return troubles
	}
	quota, revision := cmp.Or(fullest.DbSizeQuota, m.quota), fullest.Header.Revision
	if fullest.DbSizeInUse >= quota/4 {
		if _, err := m.client.Get(ctx, m.prefix, clientv3.WithRev(revision/2)); err == nil {
			troubles = append(troubles, outcome.New(outcome.Unavailable,
				"etcd uses %d of its %d MiB, and has not compacted even the first half of its %d revisions: set --auto-compaction-retention",
				fullest.DbSizeInUse>>20, quota>>20, revision))
		}
	}
	if fullest.DbSize >= quota/5*4 {
		troubles = append(troubles, outcome.New(outcome.Unavailable,
			"etcd's file takes %d of its %d MiB, with %d in use: compact and defragment it, or raise --quota-backend-bytes",
			fullest.DbSize>>20, quota>>20, fullest.DbSizeInUse>>20))
	}
	return troubles
}
