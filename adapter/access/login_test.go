package access_test

import (
	"context"
	"crypto/pbkdf2"
	"crypto/sha256"
	"crypto/sha512"
	"errors"
	"hash"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
)

func TestStoredUsersComeAndGoWithoutARestart(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		g, unasked := gateOf(n, access.Options{StoredUsers: true}), gateOf(n, access.Options{})
		set := func(change func(*access.Policy)) {
			update(n, change)
			time.Sleep(3 * time.Second)
		}
		admits := func(g *access.Gate, c access.Credentials) bool { return check.ErrOf(g.LogIn(w.Context(), c)) == nil }
		set(func(p *access.Policy) {
			check.OK(w, errors.Join(p.SetPassword("cy", "cy's secret"), p.SetPassword("ann", "planted")))
		})
		cy := logIn(w, g, "cy")
		check.True(w, admits(g, access.Credentials{Token: "cy:cy's secret"}))
		check.False(w, admits(g, access.Credentials{Token: "cy's secret"}))
		check.False(w, admits(g, access.Credentials{User: "ann", Password: "planted"}))
		check.False(w, admits(g, access.Credentials{User: "nobody"}))
		check.False(w, admits(unasked, access.Credentials{Token: "cy:cy's secret"}))

		set(func(p *access.Policy) { check.OK(w, p.SetPassword("cy", "new")) })
		check.True(w, cy.Valid())
		check.False(w, admits(g, access.Credentials{User: "cy", Password: "cy's secret"}))
		set(func(p *access.Policy) {
			delete(p.Users, "cy")
			check.OK(w, p.SetPassword("cy", "another's"))
		})
		check.False(w, cy.Valid() || cy.May(access.Read, access.Topic, "t"))
	})
}

func TestWhoNeedsNoLogin(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		g := access.NewGate(n.Store, "test", nil, access.Options{})
		defer g.Close()
		check.True(w, g.Admit(access.Client{}) == nil) // before it knows the policy
		check.OK(w, g.Ready(w.Context()))
		anybody := g.Admit(access.Client{})
		check.True(w, anybody.May(access.Delete, access.Topic, "t"))
		update(n, func(p *access.Policy) {
			p.On, p.Rules = true, []access.Rule{allow("*", access.Read, "t"), allow("CN=ann", access.Write, "t")}
		})
		time.Sleep(3 * time.Second)
		check.False(w, anybody.Valid() || anybody.May(access.Read, access.Topic, "t") || g.Admit(access.Client{}) != nil)
		check.True(w, g.Admit(access.Client{Subject: "CN=ann"}).May(access.Write, access.Topic, "t"))
		check.False(w, g.Admit(access.Client{Subject: "CN=bob"}).May(access.Write, access.Topic, "t"))
		check.True(w, gateOf(n, access.Options{}).Admit(access.Client{Subject: "CN=ann"}) == nil) // where there are passwords
	})
}

func TestATokenThatTwoUsersShareIsNobodys(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		for enforce, want := range map[bool]bool{false: true, true: false} {
			g := access.NewGate(w.Open().Store, "test", map[string]string{"root": "x", "ann": "x"}, access.Options{Enforce: enforce})
			check.OK(w, g.Ready(w.Context()))
			check.Equal(w, check.ErrOf(g.LogIn(w.Context(), access.Credentials{Token: "x"})) == nil, want)
			g.Close()
		}
	})
}

func TestAUserWhosePasswordIsEmptyCannotLogIn(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		// A host gets these from environment variables that are not set.
		g := access.NewGate(w.Open().Store, "test", map[string]string{"root": "", "": ""}, access.Options{})
		defer g.Close()
		check.OK(w, g.Ready(w.Context()))
		admitted := []bool{g.Admit(access.Client{}) != nil}
		for _, c := range []access.Credentials{{}, {User: "root"}, {Token: "root:"}} {
			admitted = append(admitted, check.ErrOf(g.LogIn(w.Context(), c)) == nil)
		}
		_, prove := g.Challenge(access.Client{}, "root", access.SCRAM256)
		admitted = append(admitted, check.ErrOf(prove(w.Context(), func() bool { return true })) == nil)
		check.Equal(w, admitted, make([]bool, 5))
	})
}

// A Kafka client salts a new password itself, so the server stores the verifier without seeing that it is of an empty one.
func TestAStoredUserWhosePasswordIsEmptyCannotLogIn(t *testing.T) {
	for m, hash := range map[access.Mechanism]func() hash.Hash{access.SCRAM256: sha256.New, access.SCRAM512: sha512.New} {
		storetest.Run(t, func(w *storetest.World) {
			n, salt := w.Open(), []byte("sixteen bytes...")
			salted := check.Must(pbkdf2.Key(hash, "", salt, access.MinIterations, hash().Size()))(w)
			update(n, func(p *access.Policy) { p.SetVerifier("cy", m, m.Verifier(salted, salt, access.MinIterations)) })
			g := gateOf(n, access.Options{StoredUsers: true})
			var admitted []bool
			for _, c := range []access.Credentials{{User: "cy"}, {Token: "cy:"}, {User: "cy", Password: "\x00"}} {
				admitted = append(admitted, check.ErrOf(g.LogIn(w.Context(), c)) == nil)
			}
			_, prove := g.Challenge(access.Client{}, "cy", m)
			admitted = append(admitted, check.ErrOf(prove(w.Context(), func() bool { return true })) == nil)
			check.Equal(w, admitted, make([]bool, 4))
		})
	}
}

// SCRAM needs only the salted password, so an empty one of those is no secret either.
func TestAStoredUserWhoseSaltedPasswordIsEmptyCannotLogIn(t *testing.T) {
	for _, m := range []access.Mechanism{access.SCRAM256, access.SCRAM512} {
		for _, salted := range [][]byte{nil, make([]byte, 32)} {
			storetest.Run(t, func(w *storetest.World) {
				n := w.Open()
				update(n, func(p *access.Policy) {
					p.SetVerifier("cy", m, m.Verifier(salted, []byte("salt"), access.MinIterations))
				})
				_, prove := gateOf(n, access.Options{StoredUsers: true}).Challenge(access.Client{}, "cy", m)
				check.True(w, check.ErrOf(prove(w.Context(), func() bool { return true })) != nil)
			})
		}
	}
}

func TestTheHostAuthenticatesWhomTheServerDoesNotKnow(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		g := gateOf(w.Open(), access.Options{Enforce: true, SuperUsers: []string{"dee"}, Authenticate: func(_ context.Context, c access.Credentials) (string, error) {
			switch c.Token {
			case "signed":
				return "dee", nil
			case "bad":
				panic("host")
			case "nameless":
				return "", nil
			}
			return "dee", errors.New("no")
		}})
		check.True(w, check.Must(g.LogIn(w.Context(), access.Credentials{Token: "signed"}))(w).May(access.Read, access.Topic, "t"))
		for _, token := range []string{"bad", "nameless", "other"} {
			check.True(w, check.ErrOf(g.LogIn(w.Context(), access.Credentials{Token: token})) != nil)
		}
		logIn(w, g, "ann")
	})
}

func TestRepeatedWrongLoginsAreSlowedHoweverManyComeAtOnce(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		var mu sync.Mutex
		checked := 0
		g := gateOf(w.Open(), access.Options{Authenticate: func(context.Context, access.Credentials) (string, error) {
			mu.Lock()
			defer mu.Unlock()
			checked++
			return "", errors.New("no")
		}})
		wrong := access.Credentials{Client: access.ClientAt("10.0.0.1:1", nil), User: "ann", Password: "guess"}
		for range 10 {
			_, _ = g.LogIn(w.Context(), wrong)
		}
		var wg sync.WaitGroup
		for range 1000 {
			wg.Go(func() { _, _ = g.LogIn(w.Context(), wrong) })
		}
		wg.Wait()
		check.True(w, checked > 10 && checked <= 22)
		start := time.Now()
		logIn(w, g, "ann")
		check.Equal(w, time.Since(start), time.Second, "the right password's wait")
		start = time.Now()
		logIn(w, g, "ann")
		check.Equal(w, time.Since(start), 0)
	})
}

func TestGuessesThatBeginBeforeAnyHasFailedTakeTurnsToo(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		g := gateOf(w.Open(), access.Options{Authenticate: func(_ context.Context, c access.Credentials) (string, error) {
			time.Sleep(time.Second)
			if c.Password != "right" {
				return "", errors.New("no")
			}
			return c.User, nil
		}})
		// try begins a login every millisecond, and returns how many are let in.
		try := func(guesses []string) int64 {
			var wg sync.WaitGroup
			var admitted atomic.Int64
			for _, guess := range guesses {
				time.Sleep(time.Millisecond)
				wg.Go(func() {
					if check.ErrOf(g.LogIn(w.Context(), access.Credentials{User: "dee", Password: guess})) == nil {
						admitted.Add(1)
					}
				})
			}
			wg.Wait()
			return admitted.Load()
		}
		start := time.Now()
		check.Equal(w, try(slices.Repeat([]string{"right"}, 500)), 500)
		check.Equal(w, time.Since(start), 1500*time.Millisecond, "right passwords wait for nothing")
		check.Equal(w, try(append(slices.Repeat([]string{"wrong"}, 500), "right")), 0)
	})
}

func TestAPasswordIsTriedOnEachOfAUsersVerifiers(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		update(n, func(p *access.Policy) { // as Kafka's requests do, which set one mechanism at a time
			var other access.Policy
			check.OK(w, errors.Join(p.SetPassword("cy", "first"), other.SetPassword("cy", "second")))
			p.SetVerifier("cy", access.SCRAM512, other.Users["cy"].Verifiers[access.SCRAM512])
		})
		g := gateOf(n, access.Options{StoredUsers: true})
		for password, want := range map[string]bool{"first": true, "second": true, "third": false} {
			check.Equal(w, check.ErrOf(g.LogIn(w.Context(), access.Credentials{User: "cy", Password: password})) == nil, want, password)
		}
	})
}

func TestClientsWithAnOldTokenDoNotHoldUpTheirNeighbours(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		g := gateOf(w.Open(), access.Options{})
		var wg sync.WaitGroup
		for range 100 {
			wg.Go(func() { _, _ = g.LogIn(w.Context(), access.Credentials{Token: "old"}) })
			time.Sleep(10 * time.Millisecond)
		}
		_, err := g.LogIn(w.Context(), access.Credentials{Token: "ann's secret"})
		check.OK(w, err)
		wg.Wait()
	})
}

func TestASCRAMLoginCannotEndWithAPasswordThatHasBeenChangedSinceItBegan(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		set := func(user, password string) {
			update(n, func(p *access.Policy) { check.OK(w, p.SetPassword(user, password)) })
			time.Sleep(2 * time.Second)
		}
		set("cy", "old")
		g := gateOf(n, access.Options{StoredUsers: true})
		for _, changed := range []string{"dee", "cy"} {
			_, prove := g.Challenge(access.Client{}, "cy", access.SCRAM256)
			set(changed, "new")
			check.Equal(w, check.ErrOf(prove(w.Context(), func() bool { return true })) == nil, changed != "cy")
		}
	})
}
