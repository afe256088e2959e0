package bucketlog_test

import (
	"strings"
	"testing"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/bucketlog"
	"github.com/headwater-log/headwater/provider/faults"
)

const (
	firstFloor  = "/floor/0000000000000001"
	secondFloor = "/floor/0000000000000002"
)

// hiding is a proxy in front of GCS that answers 404 to each GET of a key that has one of some texts.
func hiding(texts ...string) func(faults.Call) faults.Fault {
	return func(c faults.Call) faults.Fault {
		for _, text := range texts {
			if c.Op == provider.ObjectRead && strings.Contains(c.Key, text) {
				return faults.Fault{Kind: faults.Vanish}
			}
		}
		return faults.Fault{}
	}
}

func TestAHiddenObjectIsNoRollback(t *testing.T) {
	for _, c := range []struct {
		name   string
		hidden []string
		// passed says that a second floor has passed the standby.
		passed bool
	}{
		{name: "the last object", hidden: []string{"/log/"}},
		{name: "the known floor and its snapshot", hidden: []string{firstFloor, "/snapshot/"}},
		{name: "a floor that has been replaced", hidden: []string{firstFloor}, passed: true},
		{name: "the floor that covers the last object", hidden: []string{secondFloor}, passed: true},
	} {
		t.Run(c.name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, bucket provider.Objects) {
				first, standby := start(t, bucket), start(t, bucket)
				first.count(0, 2)
				first.trim()
				first.count(2, 4)
				check.Equal(t, standby.get("n"), "4")
				if c.passed {
					first.count(4, 6)
					first.trim()
				}
				standby.beneath.Inject(hiding(c.hidden...))
				check.Refused(t, standby.swap("k", "", "v"), outcome.Unavailable)
				standby.beneath.Inject(nil)
				check.OK(t, standby.swap("k", "", "v"))
			})
		})
	}
}

func TestAHiddenObjectIsNoDamage(t *testing.T) {
	for _, c := range []struct {
		name   string
		floors int
		hidden string
	}{
		{"the ID", 0, "/id"},
		{"an object", 0, "/log/0000000000000002"},
		{"the snapshot", 1, "/snapshot/"},
		{"the only floor", 1, firstFloor},
		{"the latest floor", 2, secondFloor},
		{"every floor", 2, "/floor/"},
	} {
		t.Run(c.name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, bucket provider.Objects) {
				p := start(t, bucket)
				for n := range c.floors {
					p.count(n, n+1)
					p.trim()
				}
				p.count(c.floors, 5)
				proxy := faults.Wrap(provider.Set{Objects: bucket})
				proxy.Inject(hiding(c.hidden))
				check.Refused(t, check.ErrOf(bucketlog.Open(t.Context(), proxy.Objects, bucketlog.Options{})), outcome.Unavailable)
			})
		})
	}
}

func TestAHiddenFrameIsNotLost(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		p := start(t, bucket)
		w := check.Must(p.Ledgers.Create(t.Context(), 1, 1<<20))(t)
		check.OK(t, w.Append(t.Context(), []byte("frame")))
		p.trim()
		p.beneath.Inject(hiding("/log/"))
		check.Class(t, p.Ledgers.Read(t.Context(), 1, 0, make([]byte, 5)), outcome.Unavailable)
		check.OK(t, bucket.Delete(t.Context(), keysIn(t, bucket, "/log/")[0]))
		check.Class(t, p.Ledgers.Read(t.Context(), 1, 0, make([]byte, 5)), outcome.NotFound)
	})
}

// withKeptEnd returns a holder, and a standby whose last object has a frame, and so outlasts a trim.
func withKeptEnd(t *testing.T, bucket provider.Objects) (first, standby *process) {
	first, standby = start(t, bucket), start(t, bucket)
	w := check.Must(first.Ledgers.Create(t.Context(), 1, 1<<20))(t)
	check.OK(t, w.Append(t.Context(), []byte("frame")))
	check.Equal(t, standby.get("n"), "")
	return first, standby
}

func TestAHiddenFloorDoesNotLetAClaimCount(t *testing.T) {
	for name, claim := range map[string]faults.Fault{"answered": {}, "unanswered": {Kind: faults.LoseReply}} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, bucket provider.Objects) {
				first, standby := withKeptEnd(t, bucket)
				standby.once(provider.ObjectPut, "/log/", claim, func() {
					first.count(0, 5)
					first.trim()
					standby.beneath.Inject(hiding(firstFloor))
				})
				check.Refused(t, standby.swap("k", "", "v"), outcome.Unavailable)
				standby.beneath.Inject(nil)
				check.OK(t, standby.swap("k", "", "v"))
				check.Equal(t, start(t, bucket).get("k"), "v")
			})
		})
	}
}

func TestAClaimDoesNotFollowAnObjectThatAHiddenFloorLetIn(t *testing.T) {
	for name, hidden := range map[string][]string{"still hidden": {firstFloor}, "shown again": nil} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, bucket provider.Objects) {
				first, standby := withKeptEnd(t, bucket)
				paused := start(t, bucket)
				paused.once(provider.ObjectPut, "/log/", faults.Fault{Kind: faults.LandLate}, nil)
				check.Refused(t, paused.swap("k", "", "v"), outcome.Unavailable)
				first.count(0, 1)
				first.trim()
				check.Equal(t, paused.beneath.Land(t.Context()), 1, "it takes the place of the floor's own object")
				standby.beneath.Inject(hiding(firstFloor))
				check.Equal(t, standby.get("n"), "")

				standby.beneath.Inject(hiding(hidden...))
				check.Equal(t, outcome.Of(standby.swap("n", "", "stale")), outcome.KnownNotCommitted)
				check.Equal(t, start(t, bucket).get("n"), "1")
			})
		})
	}
}
