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

func inbox(id int32) string { return fmt.Sprintf("to/%d/", id) }

func letter(to int32, kind string, from int32, id string) coord.Record {
	return coord.Record{Key: fmt.Sprintf("%s%s/%d/%s", inbox(to), kind, from, id)}
}

// Call has a member of a view answer a question of up to [coord.MaxValueBytes]. It gives up
// once that view is replaced. The question may then still be answered, at any later time.
func (n *Node) Call(ctx context.Context, v *View, to int32, question []byte) ([]byte, error) {
	id, reply := rand.Text(), make(chan []byte, 1)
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
	sent, err := n.mail.Commit(call, coord.Txn{Changes: []coord.Change{{Old: letter(to, ask, n.Self.ID, id), Value: question}}})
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

// discard deletes a letter. One that stays is deleted when its addressee next starts.
func (n *Node) discard(ctx context.Context, r coord.Record, with ...coord.Change) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, _ = n.mail.Commit(ctx, coord.Txn{Changes: append(with, coord.Change{Old: r, Delete: true})})
}

// Answer serves the other members' calls, and takes in the answers to this one's, until Leave.
func (n *Node) Answer(handle func(ctx context.Context, question []byte) []byte) {
	slots := make(chan struct{}, maxAnswering)
	open := func(r coord.Record) {
		defer func() { <-slots }()
		var with []coord.Change
		if parts := strings.Split(r.Key, "/"); len(parts) == 5 && parts[2] == ask {
			ctx, cancel := context.WithTimeout(n.ctx, callTimeout)
			defer cancel()
			from, _ := strconv.ParseInt(parts[3], 10, 32) // only servers write these
			with = append(with, coord.Change{Old: letter(int32(from), answer, n.Self.ID, parts[4]), Value: handle(ctx, r.Value)})
		} else {
			n.mu.Lock()
			select {
			case n.waiting[parts[len(parts)-1]] <- r.Value:
			default:
			}
			n.mu.Unlock()
		}
		n.discard(n.ctx, r, with...)
	}
	n.wg.Go(func() {
		Watch(n.ctx, n.mail, inbox(n.Self.ID), func(records []coord.Record, _ bool) {
			for _, r := range records {
				if r.Exists() {
					slots <- struct{}{}
					n.wg.Go(func() { open(r) })
				}
			}
		})
	})
}
