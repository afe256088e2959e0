package access

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
)

// Request is what a user asks to do.
type Request struct {
	User      string
	Host      netip.Addr
	Operation Operation
	Kind      Kind
	Name      string
	// Some asks whether there is any resource of the kind to which the user may do it. Name is then empty.
	Some bool
}

// Session is one client that has been let in. Its answers follow the policy as that changes. It is safe for concurrent use.
type Session struct {
	gate *Gate
	// user is empty if nobody has logged in. id is that of a stored user.
	user, id string
	host     netip.Addr
	super    bool
}

func (g *Gate) newSession(c Client, user, id string) *Session {
	return &Session{gate: g, user: user, id: id, host: c.Host, super: user != "" && slices.Contains(g.opts.SuperUsers, user)}
}

// Valid is false once the session's user has been removed, or permissions are on and it has no user, or its gate is closed. End its connection then.
func (s *Session) Valid() bool { return s.validIn(s.gate.view.Load()) }

func (s *Session) validIn(v *view) bool {
	if s.gate.closed.Load() {
		return false
	}
	if s.id != "" {
		return v.users[s.user].ID == s.id && (v.enforces || s.gate.opts.StoredUsers)
	}
	return s.user != "" || !v.enforces
}

// May reports whether the user may do something. It is for leaving things out of a listing, and so notes no denial.
func (s *Session) May(op Operation, kind Kind, name string) bool {
	return s.decide(&Request{Operation: op, Kind: kind, Name: name})
}

// MaySome reports whether there is some resource of a kind to which the user may do something.
func (s *Session) MaySome(op Operation, kind Kind) bool {
	return s.decide(&Request{Operation: op, Kind: kind, Some: true})
}

// Check is May for something that the client has asked for. A denial is class Refused, and is counted and logged.
func (s *Session) Check(op Operation, kind Kind, name string) error {
	if s.May(op, kind, name) {
		return nil
	}
	s.gate.report("permission", &Request{User: s.user, Host: s.host, Operation: op, Kind: kind, Name: name})
	return outcome.New(outcome.Refused, "user %.200q may not %s %s %.300q", s.user, op, kind, name)
}

// decide is the one place where a request is allowed.
func (s *Session) decide(r *Request) bool {
	v := s.gate.view.Load()
	r.User, r.Host = s.user, s.host
	switch {
	case !s.validIn(v):
		return false
	case !v.enforces || s.super:
		return true
	case s.gate.opts.Authorize != nil:
		return s.gate.askHost(*r)
	}
	return v.rules.allows(r)
}

func (g *Gate) askHost(r Request) (allowed bool) {
	return g.callHost("Authorize", func() { allowed = g.opts.Authorize(r) }) && allowed
}

// callHost reports whether the host's function has returned. The value of a panic is left out, because it may hold a password.
func (g *Gate) callHost(what string, call func()) (returned bool) {
	defer func() {
		if value := recover(); value != nil {
			err := outcome.New(outcome.Panicked, "%s panicked with a %T", what, value)
			g.store.Recorder().Log().Error("the host's code panicked", "error", err)
			g.store.Recorder().Note(diagnosis.Finding{Bottleneck: diagnosis.HostPanic, Operation: g.labels.Protocol}, err)
		}
	}()
	call()
	return true
}

// report counts a denial, and logs up to ten a second.
func (g *Gate) report(reason metrics.Word, r *Request) {
	rec, labels := g.store.Recorder(), g.labels
	labels.Kind = reason
	rec.Add(metrics.Denials, 1, labels)
	now, quiet := time.Now().UnixNano(), g.quietUntil.Load()
	if now < quiet || !g.quietUntil.CompareAndSwap(quiet, now+int64(time.Second/10)) {
		g.unlogged.Add(1)
		return
	}
	log := rec.Log().With("protocol", labels.Protocol, "user", fmt.Sprintf("%.200s", r.User), "host", r.Host, "unlogged_before", g.unlogged.Swap(0))
	if r.Operation == "" {
		log.Warn("a login was refused")
		return
	}
	log.Warn("a request was denied", "operation", r.Operation, "kind", r.Kind, "name", fmt.Sprintf("%.300s", r.Name))
}
