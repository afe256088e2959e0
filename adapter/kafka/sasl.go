package kafka

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/xdg-go/scram"

	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/adapter/internal/front"
)

const plain = "PLAIN"

// login is a connection's progress in SASL.
type login struct {
	// client is set at the first request, and session with done.
	client  *access.Client
	session *access.Session
	done    bool
	by      time.Time
	// mechanism is set by the handshake. After one of version 0, messages come bare, with no header.
	mechanism string
	bare      bool
	scram     *scram.ServerConversation
	// prove is set once SCRAM's first message has named a user.
	prove func(context.Context, func() bool) (*access.Session, error)
}

// checkLogin comes before each request. It lets in a client that needs no login, and ends one whose user has been removed.
func (c *conn) checkLogin() error {
	l := &c.login
	if l.client == nil {
		l.client = new(front.ClientOf(c.net))
		l.session = c.front.Gate.Admit(*l.client)
		l.done = l.session != nil
	}
	if l.done && !l.session.Valid() {
		return front.Unauthenticated
	}
	return nil
}

func (c *call) handshake(req *kmsg.SASLHandshakeRequest, res *kmsg.SASLHandshakeResponse) {
	if !c.login.done || c.login.mechanism != "" {
		res.SupportedMechanisms = []string{plain, string(access.SCRAM256), string(access.SCRAM512)}
	}
	switch l := &c.login; {
	case l.done || l.mechanism != "":
		res.ErrorCode = c.note(illegalSASLState)
	case !slices.Contains(res.SupportedMechanisms, req.Mechanism):
		res.ErrorCode, c.hangUp = c.note(unsupportedMechanism), front.Unauthenticated
	default:
		l.mechanism, l.bare = req.Mechanism, req.Version == 0
	}
}

func (c *call) authenticate(req *kmsg.SASLAuthenticateRequest, res *kmsg.SASLAuthenticateResponse) {
	if c.login.done || c.login.mechanism == "" {
		res.ErrorCode = c.note(illegalSASLState)
		return
	}
	answer, ok := c.login.step(c.ctx, c.front.Gate, string(req.SASLAuthBytes))
	res.SASLAuthBytes = answer
	if !ok {
		res.ErrorCode, res.ErrorMessage = c.refused(refuse(authenticationFailed, "the name or the password is wrong"))
		c.hangUp = front.Unauthenticated
	}
}

func (c *conn) authenticateBare(ctx context.Context, message []byte) error {
	answer, ok := c.login.step(ctx, c.front.Gate, string(message))
	if !ok {
		return front.Unauthenticated
	}
	c.expect(idleTimeout)
	return c.send(kbin.AppendBytes(nil, answer))
}

// step takes one message. Why a login has failed is not the client's business.
func (l *login) step(ctx context.Context, gate *access.Gate, message string) (answer []byte, ok bool) {
	defer func() {
		l.done = l.session != nil
		l.bare = l.bare && !l.done
	}()
	switch {
	case l.mechanism == plain:
		if parts := strings.Split(message, "\x00"); len(parts) == 3 && (parts[0] == "" || parts[0] == parts[1]) {
			l.session, _ = gate.LogIn(ctx, access.Credentials{Client: *l.client, User: parts[1], Password: parts[2]})
		}
		return nil, l.session != nil
	case l.scram == nil:
		return l.challenge(gate, message)
	}
	l.session, _ = l.prove(ctx, func() bool {
		text, err := l.scram.Step(message)
		answer = []byte(text)
		return err == nil && l.scram.Valid()
	})
	if l.session == nil {
		return nil, false
	}
	return answer, true
}

// challenge answers SCRAM's first message.
func (l *login) challenge(gate *access.Gate, message string) (answer []byte, ok bool) {
	mechanism, hash := access.Mechanism(l.mechanism), scram.SHA256
	if mechanism == access.SCRAM512 {
		hash = scram.SHA512
	}
	server, _ := hash.NewServer(func(name string) (scram.StoredCredentials, error) { // it cannot fail
		var v access.Verifier
		v, l.prove = gate.Challenge(*l.client, name, mechanism)
		return scram.StoredCredentials{KeyFactors: scram.KeyFactors{Salt: string(v.Salt), Iters: v.Iterations}, StoredKey: v.StoredKey, ServerKey: v.ServerKey}, nil
	})
	l.scram = server.NewConversation()
	text, err := l.scram.Step(message)
	if err != nil || (l.scram.AuthzID() != "" && l.scram.AuthzID() != l.scram.Username()) {
		return nil, false
	}
	return []byte(text), true
}
