package access_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/outcome"
)

// byTheBook is Kafka's description of its authorizer, with no index.
func byTheBook(rules []access.Rule, user string, op access.Operation, kind access.Kind, name string) (allowed bool) {
	implying := map[access.Operation][]access.Operation{
		access.Describe: {access.Read, access.Write, access.Delete, access.Alter}, access.DescribeConfigs: {access.AlterConfigs},
	}
	for _, r := range rules {
		named := r.Name == name || r.Name == "*" || (r.Prefix && strings.HasPrefix(name, r.Name))
		if !named || r.Kind != kind || (r.User != user && r.User != "*") || (r.Host != "" && r.Host != "10.0.0.1") {
			continue
		}
		exact := r.Operation == op || r.Operation == access.All
		if r.Deny && exact {
			return false
		}
		allowed = allowed || (!r.Deny && (exact || slices.Contains(implying[op], r.Operation)))
	}
	return allowed
}

func pick[T any](rng *rand.Rand, of ...T) T { return of[rng.IntN(len(of))] }

func TestDecisionsAreThoseOfKafkasAuthorizer(t *testing.T) {
	ops := []access.Operation{access.Read, access.Write, access.Create, access.Delete, access.Alter, access.Describe, access.DescribeConfigs, access.AlterConfigs}
	names := []string{"a", "ab", "abc", "b", "*", "", "az", "abz", "abcz", "bz", "z"}
	storetest.Run(t, func(w *storetest.World) {
		g, rng := gateOf(w.Open(), access.Options{Enforce: true}), rand.New(rand.NewPCG(1, 1))
		ann, outcomes := logIn(w, g, "ann"), map[bool]int{}
		for range 300 {
			var rules []access.Rule
			for range rng.IntN(12) {
				r := allow(pick(rng, "ann", "ann", "bob", "*"), pick(rng, append(ops, access.All, access.All)...), pick(rng, names[:5]...))
				r.Kind, r.Host = pick(rng, access.Topic, access.Topic, access.Group), pick(rng, "", "", "10.0.0.1", "10.0.0.2")
				r.Deny, r.Prefix = rng.IntN(3) == 0, r.Name != "*" && rng.IntN(2) == 0
				rules = append(rules, r)
			}
			check.OK(w, g.Update(w.Context(), func(p *access.Policy) error {
				p.Rules = slices.Clone(rules)
				return nil
			}))
			for _, op := range ops {
				some := false
				for _, name := range names {
					want := byTheBook(rules, "ann", op, access.Topic, name)
					if ann.May(op, access.Topic, name) != want {
						w.Fatalf("%s on %q should be %v by %+v", op, name, want, rules)
					}
					some = some || want
					outcomes[want]++
				}
				if ann.MaySome(op, access.Topic) != some {
					w.Fatalf("%s on some topic should be %v by %+v", op, some, rules)
				}
			}
		}
		check.True(w, min(outcomes[true], outcomes[false]) > 1000)
	})
}

func TestPermissionsAreOffUntilAskedForAndThenReachEveryProcess(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		g, other := gateOf(w.Open(), access.Options{SuperUsers: []string{"root"}}), w.Open()
		ann, root := logIn(w, g, "ann"), logIn(w, g, "root")
		after := func(change func(*access.Policy)) []bool {
			update(other, change)
			time.Sleep(3 * time.Second)
			return []bool{ann.May(access.Read, access.Topic, "t"), root.May(access.Read, access.Topic, "t")}
		}
		check.Equal(w, after(func(p *access.Policy) { p.Rules = []access.Rule{allow("bob", access.Read, "t")} }), []bool{true, true})
		check.Equal(w, after(func(p *access.Policy) { p.On = true }), []bool{false, true})
		for _, name := range []string{"t", "u"} { // each is too large for a record
			check.Equal(w, after(func(p *access.Policy) {
				p.Rules = []access.Rule{allow("ann", access.Read, name)}
				for i := range 10_000 {
					p.Rules = append(p.Rules, allow("ann", access.Read, fmt.Sprint(i)))
				}
			}), []bool{name == "t", true})
		}
		check.Equal(w, after(func(p *access.Policy) { p.On = false }), []bool{true, true})
	})
}

func TestTheHostsAuthorizerDecidesAndItsPanicDenies(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		update(n, func(p *access.Policy) { p.Rules = []access.Rule{allow("ann", access.All, "*")} })
		ann := logIn(w, gateOf(n, access.Options{Authorize: func(r access.Request) bool {
			if r.Name == "bad" {
				panic("host")
			}
			return r.Name == r.User && r.Host.String() == "10.0.0.1"
		}}), "ann")
		for name, want := range map[string]bool{"ann": true, "bob": false, "bad": false} {
			check.Equal(w, ann.May(access.Read, access.Topic, name), want, name)
		}
	})
}

func TestDenialsAreLoggedWithoutSecrets(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		var log bytes.Buffer
		g := gateOf(w.Open(func(o *headwater.Options) { o.Logger = slog.New(slog.NewTextHandler(&log, nil)) }), access.Options{Enforce: true})
		ann := logIn(w, g, "ann")
		for range 100 {
			check.Equal(w, outcome.ClassOf(ann.Check(access.Read, access.Topic, "t\nforged")), outcome.Refused)
		}
		for _, c := range []access.Credentials{{User: "ann", Password: "wrong secret"}, {User: "ann's secret", Password: "ann"}, {Token: "ann:wrong secret"}} {
			time.Sleep(time.Second)
			check.Equal(w, outcome.ClassOf(check.ErrOf(g.LogIn(w.Context(), c))), outcome.Refused)
		}
		text := log.String()
		check.Equal(w, []int{strings.Count(text, "was denied"), strings.Count(text, "login was refused"), strings.Count(text, "unlogged_before=99")}, []int{1, 3, 1})
		check.False(w, strings.Contains(text, "secret") || strings.Contains(text, "\nforged"))
	})
}
