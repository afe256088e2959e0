package live

import (
	"context"
	"maps"
	"slices"

	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/outcome"
)

// Policy is an [access.Policy] without its verifiers.
type Policy struct {
	On    bool          `json:"on"`
	Users []string      `json:"users"`
	Rules []access.Rule `json:"rules"`
}

// AccessChange is an edit of the policy that can be sent. Its names must be UTF-8.
type AccessChange struct {
	// Clear is [access.Clear], and the other fields are then not used.
	Clear bool  `json:",omitzero"`
	On    *bool `json:",omitzero"`
	// Add may repeat rules that are there. To Revoke one that is not is class NotFound.
	Add, Revoke []access.Rule `json:",omitzero"`
	User        *UserChange   `json:",omitzero"`
}

// UserChange gives a stored user new verifiers. With none, it removes the user.
type UserChange struct {
	Name      string
	Verifiers map[access.Mechanism]access.Verifier
	// New says that there must be no such user yet. Otherwise there must be one.
	New bool
}

// AccessResult tells of the policy after a change.
type AccessResult struct {
	On    bool `json:"on"`
	Users int  `json:"users"`
	Rules int  `json:"rules"`
	// Changed is false if the policy was already as the change would have it.
	Changed bool `json:"changed"`
}

// Access implements [Store].
func (l Local) Access(ctx context.Context) (Policy, error) {
	p, err := access.Load(ctx, l.Store)
	return Policy{On: p.On, Users: append([]string{}, slices.Sorted(maps.Keys(p.Users))...), Rules: append([]access.Rule{}, p.Rules...)}, err
}

// Access implements [Store].
func (c *Client) Access(ctx context.Context) (Policy, error) {
	return ask[Policy](ctx, c, "access", none{})
}

// ChangeAccess implements [Store].
func (l Local) ChangeAccess(ctx context.Context, change AccessChange) (result AccessResult, err error) {
	if change.Clear {
		return AccessResult{On: true, Changed: true}, access.Clear(ctx, l.Store)
	}
	err = access.Update(ctx, l.Store, func(p *access.Policy) error {
		changed, err := change.apply(p)
		result = AccessResult{On: p.On, Users: len(p.Users), Rules: len(p.Rules), Changed: changed}
		return err
	})
	return result, err
}

// ChangeAccess implements [Store].
func (c *Client) ChangeAccess(ctx context.Context, change AccessChange) (AccessResult, error) {
	return tell[AccessResult](ctx, c, "change-access", change)
}

func (c *AccessChange) apply(p *access.Policy) (changed bool, _ error) {
	if c.On != nil && p.On != *c.On {
		p.On, changed = *c.On, true
	}
	for _, r := range c.Revoke {
		i := slices.Index(p.Rules, r)
		if i < 0 {
			return false, outcome.New(outcome.NotFound,
				"there is no such rule for %s, so nothing was revoked: its user, kind, name, prefix, host and effect must all match", r.Operation)
		}
		p.Rules, changed = slices.Delete(p.Rules, i, i+1), true
	}
	for _, r := range c.Add {
		if !slices.Contains(p.Rules, r) {
			p.Rules, changed = append(p.Rules, r), true
		}
	}
	if c.User != nil {
		return true, c.User.apply(p)
	}
	return changed, nil
}

func (u *UserChange) apply(p *access.Policy) error {
	_, exists := p.Users[u.Name]
	switch {
	case exists && u.New:
		return outcome.New(outcome.Exists, "there is a stored user %.200q already", u.Name)
	case !exists && !u.New:
		return outcome.New(outcome.NotFound, "there is no stored user %.200q", u.Name)
	case len(u.Verifiers) == 0:
		delete(p.Users, u.Name)
	}
	for m, v := range u.Verifiers {
		p.SetVerifier(u.Name, m, v)
	}
	return nil
}
