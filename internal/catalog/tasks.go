package catalog

import (
	"bytes"
	"context"
	"iter"
	"slices"

	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

// Task is the rewriting of some streams' ranges into one object. It spares workers
// from repeating each other's work; which output counts is decided by the layouts.
type Task struct {
	Stored
	Counter uint64
	State   outcome.TaskState
	// Owner is the lease of the worker that has it.
	Owner uint64
	// Output is the verified object, from TaskOutputReady on.
	Output RootID
	// Tries counts its failures, Class is the last, and NotBefore is when to try again.
	Tries     uint32
	Class     outcome.Class
	NotBefore int64
	Parts     []Part
}

// Work is what a part of a task does.
type Work uint8

const (
	Build   Work = iota + 1 // commits into the next generation
	Rewrite                 // generations into one, or a damaged one from its fallback
	Compact                 // the compacted view into a new generation of it
)

// MaxParts keeps a task within a metadata value.
const MaxParts = 1000

// Part is one stream's share of a task.
type Part struct {
	Stream stream.ID
	Work   Work
	stream.Range
	// Base is the newest generation that the plan knew of, in any view. For a Compact that covers nothing
	// new it may be the newest compacted one. The first release leaves it 0 for Rewrite.
	Base uint64
	// For Compact: Rules stands for the settings when it was planned. Tombstones below
	// DropBelow go, and Tombstones says that the output has some.
	Rules      uint32
	DropBelow  stream.Offset
	Tombstones bool
}

func (*Task) Kind() byte { return kindTask }

func (t *Task) Fields(c *format.Codec) {
	format.Uint(c, &t.Counter)
	format.Uint(c, &t.State)
	format.Fixed(c, &t.Owner)
	format.Fixed(c, &t.Output)
	format.Uint(c, &t.Tries)
	format.Uint(c, &t.Class)
	format.Fixed(c, &t.NotBefore)
	format.List(c, &t.Parts, func(p *Part, c *format.Codec) {
		format.Fixed(c, &p.Stream)
		format.Uint(c, &p.Work)
		format.Uint(c, &p.Start)
		format.Uint(c, &p.End)
		format.Uint(c, &p.Base)
		format.Uint(c, &p.Rules)
		format.Uint(c, &p.DropBelow)
		format.Bool(c, &p.Tombstones)
	})
}

// NewTask returns a task that is not yet stored.
func NewTask(owner uint64) Task { return Task{Stored: at(key(kindTask, NewID())), Owner: owner} }

// Tasks yields every task.
func (c *Catalog) Tasks(ctx context.Context) iter.Seq2[Task, error] {
	return all[Task](ctx, c, under(kindTask))
}

// Running reports whether a worker that has one of some leases is still working on the task.
func (t *Task) Running(leases []Lease, now int64) bool {
	return !t.Waiting() && slices.ContainsFunc(leases, func(l Lease) bool { return l.ID() == t.Owner && l.Expires > now })
}

// Waiting reports whether the task has failed, and waits to be tried again.
func (t *Task) Waiting() bool {
	return t.State == outcome.TaskRetryWait || t.State == outcome.TaskFailed
}

// MoveTask stores a task in a new state, or removes it if that is a last one.
// Class Conflict means that another worker has changed it.
func (c *Catalog) MoveTask(ctx context.Context, t *Task, state outcome.TaskState) error {
	txn := provider.Txn{If: []provider.KV{t.KV}}
	t.Counter++
	t.State = state
	if state == outcome.TaskPublished || state == outcome.TaskCancelled {
		t.KV = t.Delete()
	} else {
		put(t)
	}
	txn.Then = []provider.KV{t.KV}
	err := c.Apply(ctx, txn)
	if outcome.Of(err) == outcome.MayHaveCommitted {
		// The reply was lost. If the record is now what was sent, the move has applied.
		now := Task{Stored: at(t.KV.Key)}
		readErr := c.getSure(ctx, &now)
		if readErr == nil && bytes.Equal(now.KV.Value, t.KV.Value) {
			return nil
		}
	}
	return err
}
