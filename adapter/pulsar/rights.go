package pulsar

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/adapter/internal/front"
	"github.com/headwater-log/headwater/adapter/pulsar/internal/wire"
	"github.com/headwater-log/headwater/adapter/pulsar/topic"
	"github.com/headwater-log/headwater/outcome"
)

// A command that names a topic is checked as it takes the name. Every other acts on a producer or a consumer, whose right is held.

// right is an operation on a topic.
type right struct {
	op    access.Operation
	topic topic.Name
}

// resourceOf returns the name that rules have for a topic, which is the same for all its partitions.
func resourceOf(name topic.Name) string {
	base, _ := partitionOf(name)
	if strings.HasSuffix(string(base), "/") { // "a/b/-partition-0" is no partition of the namespace "a/b/"
		return string(name)
	}
	return string(base)
}

func sees(s *access.Session, name topic.Name) bool {
	return s.May(access.Describe, access.PulsarTopic, resourceOf(name))
}

func permit(s *access.Session, op access.Operation, name topic.Name) error {
	return denial(s.Check(op, access.PulsarTopic, resourceOf(name)))
}

// denial gives a session's refusal the code that clients know.
func denial(err error) error {
	if err == nil {
		return nil
	}
	return outcome.Wrap(outcome.Refused, wire.AuthorizationError, "%v", err)
}

// logIn takes a token, or the name and password of the method "basic", which are written as a token is.
func (c *conn) logIn(req *wire.Connect) bool {
	client := front.ClientOf(c.net)
	c.session = c.front.Gate.Admit(client)
	if c.session == nil && (req.AuthMethod == "token" || req.AuthMethod == "basic") {
		ctx, cancel := context.WithTimeout(c.ctx, requestTimeout)
		defer cancel()
		c.session, _ = c.front.Gate.LogIn(ctx, access.Credentials{Client: client, Token: string(req.AuthData)}) // why not is not the client's business
	}
	if c.session != nil {
		c.spawn(c.keepRights)
	}
	return c.session != nil
}

// topicFor parses the name of a topic to which the user must be allowed to do something.
func (c *conn) topicFor(op access.Operation, text string) (topic.Name, error) {
	name, err := c.parse(text)
	if err != nil {
		return name, err
	}
	return name, permit(c.session, op, name)
}

// topicHeld is topicFor for a producer or a consumer, which needs the right until its goroutine ends.
// That can be long after its client has let go of it, if the client leaves a write unread, and it keeps its place in the topic meanwhile.
func (c *conn) topicHeld(by *attachment, op access.Operation, text string) (topic.Name, error) {
	// With the lock, either this sees a change of the policy, or keepRights sees this right.
	c.mu.Lock()
	defer c.mu.Unlock()
	name, err := c.topicFor(op, text)
	if err != nil {
		return name, err
	}
	r := right{op, name}
	c.held[r]++
	by.holds = &r
	return name, nil
}

// dropRight gives up the right that an attachment holds, if it has one.
func (c *conn) dropRight(of *attachment) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if r := of.holds; r != nil {
		c.held[*r]--
		if c.held[*r] == 0 {
			delete(c.held, *r)
		}
	}
}

// keepRights ends the connection once its user has been removed, or has lost a right that is held. The client attaches
// again what it still may, and is told why not for the rest. The protocol has no way to tell it of that unasked.
func (c *conn) keepRights() {
	const askHostEvery = 5 * time.Second
	for {
		changed := c.front.Gate.Changed()
		if !c.hasRights() {
			c.hangUp(front.Unauthenticated)
			return
		}
		var again <-chan time.Time
		if c.opts.Access.Authorize != nil {
			again = time.After(askHostEvery)
		}
		select {
		case <-changed:
		case <-again:
		case <-c.ctx.Done():
			return
		}
	}
}

func (c *conn) hasRights() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for r := range c.held {
		if permit(c.session, r.op, r.topic) != nil {
			return false
		}
	}
	return c.session.Valid()
}

// ownAsUser is ownForClient that creates the topic only for a user who may.
func (c *conn) ownAsUser(ctx context.Context, name topic.Name, create bool) (*topic.Topic, error) {
	allowed := c.session.May(access.Create, access.PulsarTopic, resourceOf(name))
	t, err := c.ownForClient(ctx, name, create && allowed)
	if outcome.ClassOf(err) == outcome.NotFound && create && !allowed && !c.opts.NoAutoCreate {
		return nil, cmp.Or(permit(c.session, access.Create, name), err)
	}
	return t, err
}
