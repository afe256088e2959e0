package backup

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/spool"
	"github.com/headwater-log/headwater/provider"
)

const (
	// workers is how many copies are made at a time.
	workers = 6
	// A copy of a ledger's commits is ended once it has packBytes, or packCommits.
	packBytes, packCommits = 8 << 20, 8192
)

// plan sorts copies and uses by root. A root's copies come first, and then its uses, by position.
//
//	root (8 bytes) | 0 | the copy's key
//	root (8 bytes) | 1 | position (8 bytes) | the record's key  →  the record's value
type plan struct{ *spool.Spool }

const copyTag, useTag, tagAt, useKeyAt = 0, 1, 8, 17

func (p plan) addCopy(c copyName) error {
	key := append(binary.BigEndian.AppendUint64(nil, uint64(c.root)), copyTag)
	return p.Add(provider.KV{Key: string(key) + c.key()})
}

func (p plan) addUse(u *catalog.Use) error {
	key := append(binary.BigEndian.AppendUint64(make([]byte, 0, 64), uint64(u.Root)), useTag)
	key = append(binary.BigEndian.AppendUint64(key, uint64(u.Pos)), u.Key...)
	return p.Add(provider.KV{Key: string(key), Value: u.Value})
}

// task is the uses that go in one copy: all those of an object, or some consecutive commits of a ledger.
type task struct {
	root catalog.RootID
	uses []catalog.Use
	size int64
	// found is the copies that may serve. They all have the same end.
	found []copyName
	// last says that no later task is of the same root.
	last bool
}

// takes reports whether the next use belongs in the task. covered says that some copy's range has it.
func (t *task) takes(u *catalog.Use, covered bool) bool {
	switch {
	case u.Root != t.root:
		return false
	case t.root.Kind() == catalog.Object:
		return true
	case len(t.found) > 0:
		return u.Pos < t.found[0].end
	}
	return !covered && t.size < packBytes && len(t.uses) < packCommits
}

// digest stands for the uses: which records they are, the checksums that they hold, and the trims that excuse some of those.
func (t *task) digest() uint64 {
	h := sha256.New()
	for i := range t.uses {
		h.Write([]byte(t.uses[i].Key))
		h.Write(t.uses[i].Value)
		if trim := t.uses[i].Trim; trim > 0 {
			h.Write(binary.BigEndian.AppendUint64(nil, uint64(trim)))
		}
	}
	return binary.BigEndian.Uint64(h.Sum(nil))
}

// reaching returns those of a root's copies that may hold a use, and that reach furthest.
// A restore sees only the copies that its backup chose, and this rule leads it to the same ones.
func reaching(copies []copyName, u *catalog.Use) (found []copyName) {
	for _, c := range copies {
		switch {
		case c.root != u.Root:
		case c.root.Kind() == catalog.Ledger && (u.Pos < c.start || u.Pos >= c.end):
		case len(found) == 0 || c.end > found[0].end:
			found = []copyName{c}
		case c.end == found[0].end:
			found = append(found, c)
		}
	}
	return found
}

// divide calls emit with each task, in order.
func (p plan) divide(emit func(*task) error) error {
	var copies []copyName // of one root
	var t *task
	for kv, err := range p.All() {
		if err != nil {
			return err
		}
		if kv.Key[tagAt] == copyTag {
			c, _ := parseCopyName(kv.Key[tagAt+1:]) // addCopy wrote it
			copies = append(slices.DeleteFunc(copies, func(old copyName) bool { return old.root != c.root }), c)
			continue
		}
		u, err := catalog.UseOf(provider.KV{Key: kv.Key[useKeyAt:], Value: kv.Value})
		if err != nil {
			return err
		}
		found := reaching(copies, &u)
		if t != nil && !t.takes(&u, len(found) > 0) {
			t.last = t.root != u.Root
			if err := emit(t); err != nil {
				return err
			}
			t = nil
		}
		if t == nil {
			t = &task{root: u.Root, found: found}
		}
		t.uses = append(t.uses, u)
		t.size += u.Size
	}
	if t == nil {
		return nil
	}
	t.last = true
	return emit(t)
}

// buffers are a worker's own. They keep their memory from one task to the next.
type buffers struct{ window, pack []byte }

// sized returns a buffer with a length, whose bytes are unspecified.
func sized(buffer *[]byte, size int64) []byte {
	if int64(cap(*buffer)) < size {
		*buffer = make([]byte, size+size/16) // the next is often a little larger
	}
	*buffer = (*buffer)[:size]
	return *buffer
}

// run does the tasks, several at a time, until the first error. It calls started for each, in order, before do.
func (p plan) run(ctx context.Context, started func(*task), do func(context.Context, *task, *buffers) error) error {
	group, ctx := errgroup.WithContext(ctx)
	tasks := make(chan *task)
	for range workers {
		group.Go(func() error {
			var own buffers
			for t := range tasks {
				if err := do(ctx, t, &own); err != nil {
					return err
				}
			}
			return nil
		})
	}
	group.Go(func() error {
		defer close(tasks)
		return p.divide(func(t *task) error {
			started(t)
			select {
			case tasks <- t:
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		})
	})
	return group.Wait()
}
