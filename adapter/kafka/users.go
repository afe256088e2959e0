package kafka

import (
	"cmp"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/headwater-log/headwater/adapter/access"
)

// scramMechanisms is indexed by the protocol's numbers.
var scramMechanisms = []access.Mechanism{1: access.SCRAM256, access.SCRAM512}

// noStoredUsers refuses while they are not let in. Any client could otherwise leave itself a login for the day when they are.
func (c *call) noStoredUsers() *refusal {
	if c.front.Gate.HasStoredUsers() {
		return nil
	}
	return refuse(securityDisabled, "this server does not let in the users that the store keeps")
}

func (c *call) describeUsers(req *kmsg.DescribeUserSCRAMCredentialsRequest, res *kmsg.DescribeUserSCRAMCredentialsResponse) {
	var policy access.Policy
	if c.noStoredUsers() == nil {
		var err error
		policy, err = access.Load(c.ctx, c.store)
		res.ErrorCode, res.ErrorMessage = c.refused(c.trouble(err))
	}
	var names []string
	times := map[string]int{}
	for _, u := range req.Users {
		names = append(names, u.Name)
		times[u.Name]++
	}
	if len(names) == 0 {
		names = slices.Sorted(maps.Keys(policy.Users))
	}
	for _, name := range distinct(names) {
		out := kmsg.DescribeUserSCRAMCredentialsResponseResult{User: name}
		for number, m := range scramMechanisms {
			if v, found := policy.Users[name].Verifiers[m]; found && times[name] <= 1 {
				out.CredentialInfos = append(out.CredentialInfos, kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo{Mechanism: int8(number), Iterations: int32(v.Iterations)})
			}
		}
		switch {
		case res.ErrorCode != 0:
			return
		case times[name] > 1:
			out.ErrorCode, out.ErrorMessage = c.refused(refuse(duplicateResource, "the user is named twice"))
		case len(out.CredentialInfos) == 0:
			out.ErrorCode, out.ErrorMessage = c.refused(refuse(resourceNotFound, "the store keeps no such user"))
		}
		res.Results = append(res.Results, out)
	}
}

func usersOf(req *kmsg.AlterUserSCRAMCredentialsRequest) (names []string) {
	for _, d := range req.Deletions {
		names = append(names, d.Name)
	}
	for _, u := range req.Upsertions {
		names = append(names, u.Name)
	}
	return distinct(names)
}

// userChange sets one verifier, or with none deletes one.
type userChange struct {
	mechanism access.Mechanism
	verifier  *access.Verifier
}

// userChanges has what a request asks for each user, and why some of them cannot have it.
type userChanges struct {
	asked   map[string][]userChange
	invalid map[string]*refusal
}

func (c *call) changesOf(req *kmsg.AlterUserSCRAMCredentialsRequest) userChanges {
	all := userChanges{map[string][]userChange{}, map[string]*refusal{}}
	add := func(name string, number int8, verifier func(access.Mechanism) *access.Verifier) *refusal {
		if number <= 0 || int(number) >= len(scramMechanisms) {
			return refuse(unsupportedMechanism, "there is no SCRAM mechanism %d", number)
		}
		m := scramMechanisms[number]
		change, err := userChange{m, verifier(m)}, access.CheckUser(name)
		if change.verifier != nil {
			err = cmp.Or(err, change.verifier.Check(m))
		}
		switch _, own := c.opts.Users[name]; {
		case err != nil:
			return refuse(unacceptableCredential, "%v", err)
		case own && change.verifier != nil:
			return refuse(unacceptableCredential, "the server has a user of that name in its own settings")
		case len(all.asked[name]) > 0: // even for another mechanism, as in Kafka
			return refuse(duplicateResource, "a request changes only one credential of a user")
		}
		all.asked[name] = append(all.asked[name], change)
		return nil
	}
	for _, d := range req.Deletions {
		all.invalid[d.Name] = cmp.Or(all.invalid[d.Name], add(d.Name, d.Mechanism, func(access.Mechanism) *access.Verifier { return nil }))
	}
	for _, u := range req.Upsertions {
		all.invalid[u.Name] = cmp.Or(all.invalid[u.Name], add(u.Name, u.Mechanism, func(m access.Mechanism) *access.Verifier {
			return new(m.Verifier(u.SaltedPassword, u.Salt, int(u.Iterations)))
		}))
	}
	return all
}

// apply makes all of each user's changes or none, and returns why it has made none for some.
func (all userChanges) apply(p *access.Policy) map[string]*refusal {
	missing := map[string]*refusal{}
	for name, changes := range all.asked {
		if slices.ContainsFunc(changes, func(c userChange) bool {
			return c.verifier == nil && p.Users[name].Verifiers[c.mechanism].Iterations == 0
		}) {
			missing[name] = refuse(resourceNotFound, "the user has no such credential")
		}
		if all.invalid[name] != nil || missing[name] != nil {
			continue
		}
		for _, c := range changes {
			if c.verifier == nil {
				delete(p.Users[name].Verifiers, c.mechanism)
			} else {
				p.SetVerifier(name, c.mechanism, *c.verifier)
			}
		}
	}
	return missing
}

func (c *call) alterUsers(req *kmsg.AlterUserSCRAMCredentialsRequest, res *kmsg.AlterUserSCRAMCredentialsResponse) {
	changes, off := c.changesOf(req), c.noStoredUsers()
	var missing map[string]*refusal
	var unstored *refusal
	if off == nil {
		unstored = c.changePolicy(func(p *access.Policy) { missing = changes.apply(p) })
	}
	for _, name := range usersOf(req) {
		out := kmsg.AlterUserSCRAMCredentialsResponseResult{User: name}
		out.ErrorCode, out.ErrorMessage = c.refused(cmp.Or(off, changes.invalid[name], unstored, missing[name]))
		res.Results = append(res.Results, out)
	}
}
