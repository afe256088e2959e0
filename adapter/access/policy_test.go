package access_test

import (
	"encoding/binary"
	"fmt"
	"log/slog"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider/faults"
)

// policyRecord begins the policy's key in the catalog.
const policyRecord = "u\x06access"

func TestABadChangeIsRefusedWhole(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n, good := w.Open(), allow("ann", access.Read, "t")
		with := func(change func(*access.Rule)) func(*access.Policy) error {
			return func(p *access.Policy) error {
				bad := good
				change(&bad)
				p.Rules = []access.Rule{good, bad}
				return nil
			}
		}
		for i, change := range []func(*access.Policy) error{
			with(func(r *access.Rule) { r.User = "" }),
			with(func(r *access.Rule) { r.Name = "\xff" }),
			with(func(r *access.Rule) { r.Kind = "Topic" }),
			with(func(r *access.Rule) { r.Operation = "" }),
			with(func(r *access.Rule) { r.Host = "example.com" }),
			with(func(r *access.Rule) { r.Kind = access.Cluster }),
			with(func(r *access.Rule) { r.Name, r.Prefix = "*", true }),
			with(func(r *access.Rule) { r.Kind, r.Name = access.PulsarTopic, "persistent://a/b/c" }),
			with(func(r *access.Rule) { r.Kind, r.Name = access.PulsarTopic, "orders" }),
			with(func(r *access.Rule) { r.Kind, r.Name = access.PulsarTopic, "a/b/c-partition-0" }),
			func(p *access.Policy) error { return p.SetPassword("*", "x") },
			func(p *access.Policy) error { return p.SetPassword("a:b", "x") },
			func(p *access.Policy) error { return p.SetPassword("ann", "") },
		} {
			check.Equal(w, outcome.ClassOf(access.Update(w.Context(), n.Store, change)), outcome.Invalid, fmt.Sprint(i))
		}
		check.Equal(w, outcome.ClassOf(access.Update(w.Context(), n.Store, func(p *access.Policy) error {
			for i := range access.MaxRules + 1 {
				p.Rules = append(p.Rules, allow("ann", access.Read, fmt.Sprint(i)))
			}
			return nil
		})), outcome.TooLarge)
		check.Equal(w, check.Must(access.Load(w.Context(), n.Store))(w), access.Policy{})
	})
}

func TestConcurrentUpdatesLoseNothingAndStoreNoPassword(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		var wg sync.WaitGroup
		for i := range 8 {
			n := w.Open()
			wg.Go(func() {
				update(n, func(p *access.Policy) {
					p.Rules = append(p.Rules, allow("ann", access.Read, fmt.Sprint(i)), allow("ann", access.Read, "same"))
				})
			})
		}
		wg.Wait()
		n := w.Open()
		update(n, func(p *access.Policy) { check.OK(w, p.SetPassword("cy", "plain text")) })
		check.Equal(w, len(check.Must(access.Load(w.Context(), n.Store))(w).Rules), 9)
		stored := string(check.Must(n.Namespace("access").Get(w.Context(), "policy"))(w).Value)
		check.True(w, strings.Contains(stored, `"cy"`) && !strings.Contains(stored, "plain text"))
	})
}

func TestAGateOutlastsAnOutageAndClosesOnAPolicyThatIsLostOrUnreadable(t *testing.T) {
	for name, change := range map[string]coord.Change{"lost": {Delete: true}, "unreadable": {Value: []byte(`{"until":1}`)}} {
		t.Run(name, func(t *testing.T) {
			storetest.Run(t, func(w *storetest.World) {
				n, ctx := w.Open(), w.Context()
				update(n, func(p *access.Policy) { p.On, p.Rules = true, []access.Rule{allow("ann", access.Read, "t")} })
				g := gateOf(n, access.Options{SuperUsers: []string{"root"}})
				ann, root := logIn(w, g, "ann"), logIn(w, g, "root")
				n.Inject(func(faults.Call) faults.Fault { return faults.Fault{Kind: faults.Fail} })
				time.Sleep(time.Minute)
				check.True(w, ann.May(access.Read, access.Topic, "t"))
				n.Inject(nil)

				ns := n.Namespace("access")
				change.Old = check.Must(ns.Get(ctx, "policy"))(w)
				check.Must(ns.Commit(ctx, coord.Txn{Changes: []coord.Change{change}}))(w)
				time.Sleep(time.Minute)
				check.Equal(w, []bool{ann.May(access.Read, access.Topic, "t"), root.May(access.Read, access.Topic, "t")}, []bool{false, true})
				request := httptest.NewRequestWithContext(ctx, "GET", "/", nil)
				request.SetBasicAuth("root", "root's secret")
				check.True(w, check.Must(g.LogInHTTP(request))(w).May(access.Read, access.Topic, "t"))
				check.OK(w, access.Clear(ctx, n.Store))
				check.Equal(w, check.Must(access.Load(ctx, n.Store))(w), access.Policy{On: true})
			})
		})
	}
}

func TestAClosedGateAllowsNothing(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		update(n, func(p *access.Policy) { p.On, p.Rules = true, []access.Rule{allow("ann", access.Read, "t")} })
		g := gateOf(n, access.Options{})
		before := logIn(w, g, "ann")
		g.Close()
		update(n, func(p *access.Policy) { p.Rules = nil })
		time.Sleep(time.Minute)
		for _, ann := range []*access.Session{before, logIn(w, g, "ann")} {
			check.False(w, ann.Valid() || ann.May(access.Read, access.Topic, "t"))
		}
	})
}

func TestAGateClosesOnADamagedRecordAndClearReplacesIt(t *testing.T) {
	for _, on := range []bool{true, false} { // the damaged write may be the one that turned them on
		storetest.Run(t, func(w *storetest.World) {
			n, ctx := w.Open(), w.Context()
			update(n, func(p *access.Policy) { p.On, p.Rules = on, []access.Rule{allow("ann", access.Read, "t")} })
			g := gateOf(n, access.Options{SuperUsers: []string{"root"}})
			ann, root, sound := logIn(w, g, "ann"), logIn(w, g, "root"), w.Records(policyRecord)[0]
			reads := func() []bool {
				time.Sleep(15 * time.Second)
				synctest.Wait()
				return []bool{ann.May(access.Read, access.Topic, "t"), root.May(access.Read, access.Topic, "t")}
			}
			n.Inject(func(faults.Call) faults.Fault { return faults.Fault{Kind: faults.Corrupt} })
			check.Equal(w, reads(), []bool{true, true}, "while only the transfers are damaged")
			n.Inject(nil)

			w.Spoil(sound)
			check.Equal(w, reads(), []bool{false, true}, "damaged")
			w.Put(sound)
			check.Equal(w, reads(), []bool{true, true}, "put back")

			w.Spoil(sound)
			check.Class(w, access.Update(ctx, n.Store, func(*access.Policy) error { return nil }), outcome.Damaged)
			late := access.NewGate(n.Store, "test", passwords, access.Options{})
			defer late.Close()
			check.Class(w, late.Ready(ctx), outcome.Damaged)
			check.OK(w, access.Clear(ctx, n.Store))
			check.Equal(w, check.Must(access.Load(ctx, n.Store))(w), access.Policy{On: true})
			check.OK(w, late.Ready(ctx))
			check.Equal(w, reads(), []bool{false, true}, "cleared")
		})
	}
}

func TestAGateClosesOnARecordOfALaterVersionAndClearLeavesIt(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		update(n, func(p *access.Policy) { p.On, p.Rules = true, []access.Rule{allow("ann", access.Read, "t")} })
		ann, later := logIn(w, gateOf(n, access.Options{}), "ann"), w.Records(policyRecord)[0]
		later.Value = []byte{'u', 99}
		later.Value = binary.LittleEndian.AppendUint32(later.Value, format.Checksum(later.Value))
		w.Put(later)
		time.Sleep(15 * time.Second)
		check.False(w, ann.May(access.Read, access.Topic, "t"))
		check.Class(w, access.Clear(w.Context(), n.Store), outcome.NewerFormat)
		check.Equal(w, w.Records(policyRecord)[0], later)
	})
}

func TestMendingALostPolicyDoesNotTurnPermissionsOff(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n, ctx := w.Open(), w.Context()
		update(n, func(p *access.Policy) { p.On = true })
		g := gateOf(n, access.Options{})
		ann, ns := logIn(w, g, "ann"), n.Namespace("access")
		reads := func() []bool {
			time.Sleep(3 * time.Second)
			return []bool{ann.May(access.Read, access.Topic, "t"), ann.May(access.Read, access.Topic, "u")}
		}
		check.Must(ns.Commit(ctx, coord.Txn{Changes: []coord.Change{{Old: check.Must(ns.Get(ctx, "policy"))(w), Delete: true}}}))(w)
		check.Equal(w, reads(), []bool{false, false})

		update(n, func(p *access.Policy) { p.Rules = []access.Rule{allow("ann", access.Read, "t")} })
		check.Equal(w, reads(), []bool{true, false})
		check.OK(w, g.Update(ctx, func(*access.Policy) error { return nil }))
		check.True(w, gateOf(n, access.Options{}).Enforces()) // as after a restart

		update(n, func(p *access.Policy) { p.On = false })
		check.Equal(w, reads(), []bool{true, true})
	})
}

func TestAnUpdateThatIsFirstToMissThePolicyDoesNotTurnPermissionsOff(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n, ctx := w.Open(), w.Context()
		update(n, func(p *access.Policy) { p.On = true })
		g := gateOf(n, access.Options{})
		time.Sleep(time.Second / 2)
		w.Wipe("u") // of which no watch is told
		check.OK(w, g.Update(ctx, func(*access.Policy) error { return nil }))
		check.True(w, g.Enforces() && check.Must(access.Load(ctx, n.Store))(w).On)
	})
}

// No gate can tell this from a change that turns permissions off.
func TestAPolicyThatIsLostAndBegunAgainUnseenIsLoggedAndEnforceOutlastsIt(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		var log strings.Builder
		n := w.Open(func(o *headwater.Options) { o.Logger = slog.New(slog.NewTextHandler(&log, nil)) })
		update(n, func(p *access.Policy) { p.On = true })
		gateOf(n, access.Options{})
		enforcing := gateOf(n, access.Options{Enforce: true})
		time.Sleep(time.Second / 2)
		w.Wipe("u")
		update(n, func(p *access.Policy) { p.Rules = []access.Rule{allow("ann", access.Read, "t")} })
		time.Sleep(15 * time.Second)
		synctest.Wait()
		check.True(w, enforcing.Enforces())
		check.Equal(w, strings.Count(log.String(), "permissions have gone off"), 1)
	})
}
