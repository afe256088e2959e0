package access

import (
	"net/netip"
	"slices"
)

// index has the rules by user and kind, so that a decision costs a few lookups however many there are.
type index map[owner]*ruleSet

type owner struct {
	user string
	kind Kind
}

type ruleSet struct {
	names, prefixes map[string][]effect
	// lengths are those of the prefixes, rising.
	lengths []int
}

type effect struct {
	operation Operation
	deny      bool
	// host is the zero value for any.
	host netip.Addr
}

func indexOf(rules []Rule) index {
	x := index{}
	for _, r := range rules {
		set := x[owner{r.User, r.Kind}]
		if set == nil {
			set = &ruleSet{names: map[string][]effect{}, prefixes: map[string][]effect{}}
			x[owner{r.User, r.Kind}] = set
		}
		into := set.names
		if r.Prefix {
			into = set.prefixes
			if i, found := slices.BinarySearch(set.lengths, len(r.Name)); !found {
				set.lengths = slices.Insert(set.lengths, i, len(r.Name))
			}
		}
		host, _ := netip.ParseAddr(r.Host) // it has been checked, and none gives the zero value
		into[r.Name] = append(into[r.Name], effect{r.Operation, r.Deny, plainAddress(host)})
	}
	return x
}

func plainAddress(a netip.Addr) netip.Addr { return a.Unmap().WithZone("") }

// verdict sums up the rules that apply to a request.
type verdict struct{ allowed, denied bool }

func (v *verdict) add(effects []effect, r *Request) {
	for _, e := range effects {
		if e.operation.covers(r.Operation, e.deny) && (!e.host.IsValid() || e.host == r.Host) {
			v.allowed, v.denied = v.allowed || !e.deny, v.denied || e.deny
		}
	}
}

func (x index) setsOf(r *Request) [2]*ruleSet {
	return [2]*ruleSet{x[owner{r.User, r.Kind}], x[owner{Any, r.Kind}]}
}

func (x index) allows(r *Request) bool {
	if r.Some {
		return x.allowsSome(*r)
	}
	var v verdict
	for _, set := range x.setsOf(r) {
		if set == nil {
			continue
		}
		v.add(set.names[r.Name], r)
		v.add(set.names[Any], r)
		for _, n := range set.lengths {
			if n > len(r.Name) {
				break
			}
			v.add(set.prefixes[r.Name[:n]], r)
		}
	}
	return v.allowed && !v.denied
}

// allowsSome tries one name for each rule. For a prefix, that is a name which only the rules for shorter prefixes can also match.
func (x index) allowsSome(r Request) bool {
	const unnamed = "\xff" // which is not UTF-8, and so is in no rule
	r.Some = false
	for _, set := range x.setsOf(&r) {
		if set == nil {
			continue
		}
		for r.Name = range set.names {
			if x.allows(&r) {
				return true
			}
		}
		for prefix := range set.prefixes {
			r.Name = prefix + unnamed
			if x.allows(&r) {
				return true
			}
		}
	}
	return false
}
