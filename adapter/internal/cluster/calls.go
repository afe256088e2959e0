package cluster

import (
	"context"
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/outcome"
)

// A call between servers is a record, so they need no network or credentials between them.
// The question is "to/<callee>/ask/<caller>/<ID>". The transaction that deletes it writes the
// answer, "to/<caller>/answer/<callee>/<ID>", which the caller deletes.
const (
	ask, answer = "ask", "answer"
	callTimeout = 10 * time.Second
	// maxAnswering bounds the calls that a server works on at once.
	maxAnswering = 256
)

// inbox returns the prefix of the records that are addressed to a server.
func inbox(id int32) string { return fmt.Sprintf("to/%d/", id) }

// callRecord returns the absent record of a question or an answer.
func callRecord(to int32, kind string, from int32, id string) coord.Record {
	return coord.Record{Key: fmt.Sprintf("%s%s/%d/%s", inbox(to), kind, from, id)}
}

// Call has a member of a view answer a question of up to [coord.MaxValueBytes]. It gives up
// once that view is replaced. The question may then still be answered, at any later time.
func (n *Node) Call(ctx context.Context, v *View, to int32, question []byte) ([]byte, error) {
	id := rand.Text()
	reply := make(chan []byte, 1)
	n.mu.Lock()
	n.waiting[id] = reply
	n.mu.Unlock()
	defer func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.waiting, id)
	}()
	call, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	sent, err := n.calls.Commit(call, coord.Txn{Changes: []coord.Change{{Old: callRecord(to, ask, n.Self.ID, id), Value: question}}})
	if err != nil {
		return nil, err
	}
	select {
	case value := <-reply:
		return value, nil
	case <-v.replaced:
	case <-call.Done():
	}
	n.discard(ctx, sent[0])
	return nil, outcome.Restate(outcome.New(outcome.Unavailable, "node %d did not answer", to), outcome.MayHaveCommitted)
}

// discard deletes a question or an answer, in one transaction with some other changes.
// If that fails, the record is dealt with when the server that it is addressed to next starts.
func (n *Node) discard(ctx context.Context, r coord.Record, with ...coord.Change) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, _ = n.calls.Commit(ctx, coord.Txn{Changes: append(with, coord.Change{Old: r, Delete: true})})
}

// emptyInbox deletes the calls that are addressed to a server which has left the view, and may never start again.
// They name topics and transactions, and their callers give up with that view.
func (n *Node) emptyInbox(ctx context.Context, id int32) {
	for r, err := range n.calls.Scan(ctx, inbox(id)) {
		if err == nil {
			n.discard(ctx, r)
		}
	}
}

// Answer serves the other members' calls, and takes in the answers to this one's, until Leave.
func (n *Node) Answer(handle func(ctx context.Context, question []byte) []byte) {
	slots := make(chan struct{}, maxAnswering)
	n.wg.Go(func() {
		Watch(n.ctx, n.calls, inbox(n.Self.ID), func(records []coord.Record, _ bool) {
			for _, r := range records {
				if !r.Exists() {
					continue
				}
				slots <- struct{}{}
				n.wg.Go(func() {
					defer func() { <-slots }()
					n.receive(r, handle)
				})
			}
		})
	})
}

// receive answers a question, or passes an answer on to the call that waits for it. Either way it deletes the record.
func (n *Node) receive(r coord.Record, handle func(ctx context.Context, question []byte) []byte) {
	parts := strings.Split(r.Key, "/") // "to", this server, the kind, the sender, the call's ID
	id := parts[len(parts)-1]
	if len(parts) == 5 && parts[2] == ask {
		ctx, cancel := context.WithTimeout(n.ctx, callTimeout)
		defer cancel()
		from, _ := strconv.ParseInt(parts[3], 10, 32) // only servers write these
		reply := coord.Change{Old: callRecord(int32(from), answer, n.Self.ID, id), Value: handle(ctx, r.Value)}
		n.discard(n.ctx, r, reply)
		return
	}
	n.mu.Lock()
	select {
	case n.waiting[id] <- r.Value:
	default: // the call has given up, or has its answer already
	}
	n.mu.Unlock()
	n.discard(n.ctx, r)
}
