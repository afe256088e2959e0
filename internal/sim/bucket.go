package sim

import (
	"context"
	"slices"
	"strings"

	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/bucketlog"
	"github.com/headwater-log/headwater/provider/faults"
)

// This file is for runs on a bucket alone. Each node then has a log of its own, so all of them fight to write.

// providers returns those of a node that is starting.
func (n *node) providers() provider.Set {
	if n.r.Bucket == nil {
		return n.r.Set
	}
	log, err := bucketlog.Open(n.r.ctx, n.beneath.Objects, bucketlog.Options{})
	if err != nil {
		n.r.fail("the log does not open: %w", err)
		return n.r.Set
	}
	n.log = log
	return log.Set()
}

func (n *node) closeLog(ctx context.Context) {
	if n.log != nil {
		n.log.Close(ctx)
	}
}

// logSurvives reports whether the log is meant to survive a fault. It does not read back what it
// stores, and believes "not found" of one of its objects unless the bucket says that of all of them.
func logSurvives(c faults.Call, kind faults.Kind, inOutage bool) bool {
	switch {
	case !strings.HasPrefix(c.Key, bucketlog.Prefix):
		return true
	case kind == faults.Corrupt:
		return c.Op != provider.ObjectPut
	case kind == faults.Vanish:
		return c.Op != provider.ObjectRead || inOutage
	}
	return true
}

// trimLog has a node raise the floor, and delete beneath it at once, so that whoever is slow finds its next object gone.
func (r *run) trimLog(d dice) {
	ctx, cancel := r.deadline(d)
	defer cancel()
	_ = r.nodes[d.IntN(len(r.nodes))].Load().faulty.Meta.Info().Shrink(ctx) // under faults it may fail
}

// listObjects returns the store's objects, past the faults, and without those of a log.
func (r *run) listObjects() (objects []provider.Object, err error) {
	for token := ""; ; {
		page, next, err := r.Set.Objects.List(r.ctx, "", token, 1000)
		objects = append(objects, slices.DeleteFunc(page, func(o provider.Object) bool { return strings.HasPrefix(o.Key, bucketlog.Prefix) })...)
		if err != nil || next == "" {
			return objects, err
		}
		token = next
	}
}
