package access

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"slices"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/outcome"
)

// These bound a policy, which every server holds whole.
const MaxRules, MaxUsers, maxPolicyBytes = 100_000, 10_000, 64 << 20

// The policy is one record, so that every change is atomic, and no server sees half of one.
const namespace, policyKey = "access", "policy"

// Policy is what a store keeps about access.
type Policy struct {
	// On has every server of the store enforce the rules, whatever its own options say.
	On    bool            `json:"on,omitempty"`
	Rules []Rule          `json:"rules,omitempty"`
	Users map[string]User `json:"users,omitempty"`
}

// User is one whose password the store can verify, and does not hold.
type User struct {
	// ID tells a user from an earlier one of the same name, whose connections have ended. An update sets it.
	ID        string                 `json:"id"`
	Verifiers map[Mechanism]Verifier `json:"verifiers"`
}

// SetPassword adds a user, or changes one's password.
func (p *Policy) SetPassword(user, password string) error {
	if password == "" || len(password) > maxNameBytes {
		return outcome.New(outcome.Invalid, "a password is from 1 to %d bytes", maxNameBytes)
	}
	for _, m := range mechanisms {
		p.SetVerifier(user, m, m.verifier(password, []byte(rand.Text()), MinIterations))
	}
	return nil
}

// SetVerifier adds a user, or changes the verifier of one mechanism.
func (p *Policy) SetVerifier(user string, m Mechanism, v Verifier) {
	if p.Users == nil {
		p.Users = map[string]User{}
	}
	if p.Users[user].Verifiers == nil {
		p.Users[user] = User{Verifiers: map[Mechanism]Verifier{}}
	}
	p.Users[user].Verifiers[m] = v
}

// tidy drops repeated rules and users who have no verifier, and checks the rest.
func (p *Policy) tidy() (err error) {
	seen := make(map[Rule]bool, len(p.Rules))
	p.Rules = slices.DeleteFunc(p.Rules, func(r Rule) bool {
		repeated := seen[r]
		seen[r], err = true, cmp.Or(err, r.Check())
		return repeated
	})
	for name, u := range p.Users {
		u.ID = cmp.Or(u.ID, rand.Text())
		p.Users[name], err = u, cmp.Or(err, CheckUser(name))
		for m, v := range u.Verifiers {
			err = cmp.Or(err, v.Check(m))
		}
		if len(u.Verifiers) == 0 {
			delete(p.Users, name)
		}
	}
	switch {
	case len(p.Rules) > MaxRules:
		return outcome.Exceeds("the number of rules", int64(len(p.Rules)), MaxRules)
	case len(p.Users) > MaxUsers:
		return outcome.Exceeds("the number of users", int64(len(p.Users)), MaxUsers)
	}
	return err
}

// CheckUser returns class Invalid for a name that a stored user cannot have.
func CheckUser(name string) error {
	if name == Any || bytes.ContainsAny([]byte(name), ":\x00") { // a login gives the name and the password with one of those between
		return outcome.New(outcome.Invalid, "a user's name is not %s, and has no colon or zero byte", Any)
	}
	return checkName("user", name)
}

// Load returns a store's policy, which is empty if none has been stored.
func Load(ctx context.Context, store *headwater.Store) (Policy, error) {
	p, _, err := load(ctx, store.Namespace(namespace))
	return p, err
}

// get reads a damaged record once more, because the damage may be to the transfer alone.
func get(ctx context.Context, ns *coord.Namespace) (coord.Record, error) {
	r, err := ns.Get(ctx, policyKey)
	if outcome.ClassOf(err) == outcome.Damaged {
		return ns.Get(ctx, policyKey)
	}
	return r, err
}

// isUnreadable reports whether a read has failed for what is stored, and not for an outage.
func isUnreadable(r coord.Record, err error) bool {
	class := outcome.ClassOf(err)
	return class == outcome.NewerFormat || (class == outcome.Damaged && r.Exists())
}

func load(ctx context.Context, ns *coord.Namespace) (p Policy, r coord.Record, err error) {
	var text []byte
	for {
		r, err = get(ctx, ns)
		if err != nil || !r.Exists() {
			return p, r, err
		}
		text = r.Value
		if len(text) == 0 {
			text, err = ns.Blob(ctx, r)
		}
		if outcome.ClassOf(err) != outcome.Conflict {
			break
		}
	}
	if err != nil {
		return p, r, err
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields() // one could narrow a rule
	if err := decoder.Decode(&p); err != nil || p.tidy() != nil {
		return Policy{}, r, outcome.New(outcome.NewerFormat, "the stored access policy is not one that this release understands")
	}
	return p, r, nil
}

// Update has change edit the policy, and stores the result, all or nothing. It calls change again if another update
// comes between. Every server follows within seconds. After MayHaveCommitted, load the policy or repeat the update.
func Update(ctx context.Context, store *headwater.Store, change func(*Policy) error) error {
	return update(ctx, store, func(p *Policy, _ bool) error { return change(p) })
}

// update also tells change whether the store has a policy.
func update(ctx context.Context, store *headwater.Store, change func(p *Policy, stored bool) error) error {
	ns := store.Namespace(namespace)
	for {
		p, old, err := load(ctx, ns)
		if err == nil {
			err = change(&p, old.Exists())
		}
		if err != nil {
			return err
		}
		if err := save(ctx, ns, old, &p); outcome.ClassOf(err) != outcome.Conflict || !wait.Sleep(ctx, time.Millisecond) {
			return err
		}
	}
}

// Clear removes every rule and user, and turns permissions on. Unlike an update, it does not need to read them.
func Clear(ctx context.Context, store *headwater.Store) error {
	ns := store.Namespace(namespace)
	old, err := get(ctx, ns)
	if err != nil && !old.Exists() { // a damaged record comes with its error
		return err
	}
	return save(ctx, ns, old, &Policy{On: true})
}

func save(ctx context.Context, ns *coord.Namespace, old coord.Record, p *Policy) error {
	if err := p.tidy(); err != nil {
		return err
	}
	text, _ := json.Marshal(p) // these types always encode
	change := coord.Change{Old: old, Value: text}
	switch {
	case len(text) > maxPolicyBytes:
		return outcome.Exceeds("the policy's size", int64(len(text)), maxPolicyBytes)
	case len(text) > coord.MaxValueBytes:
		change.Value, change.Blob = nil, text
	}
	_, err := ns.Commit(ctx, coord.Txn{Changes: []coord.Change{change}})
	return err
}
