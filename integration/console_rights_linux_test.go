package integration

import (
	"testing"

	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/console"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/stream"
)

func TestTheConsoleOfAUserWithFewRights(t *testing.T) {
	t.Parallel()
	store := directoryStore(t)
	for _, name := range []string{"mine", "seen", "hidden"} {
		check.Must(check.Must(store.Create(t.Context(), name, stream.Config{}))(t).Append(t.Context(), storetest.Texts("in "+name)...))(t)
	}
	setRules := func(more ...access.Rule) {
		check.OK(t, access.Update(t.Context(), store, func(p *access.Policy) error {
			p.On, p.Rules = true, append(more,
				access.Rule{User: "ann", Operation: access.Read, Kind: access.Stream, Name: "mine"},
				access.Rule{User: "ann", Operation: access.Describe, Kind: access.Stream, Name: "seen"})
			return nil
		}))
	}
	setRules()
	m := mountConsole(t, store, console.Options{ShowEntries: true, Users: map[string]string{"ann": "right"}})
	m.logInAs("ann", "right")
	m.open(m.url)
	m.see("tbody a", "mine")
	check.Equal(t, m.texts("tbody a"), []string{"mine", "seen"})
	check.Equal(t, m.texts("nav a"), []string{"Streams", "Entries"})
	m.click("tbody a", "mine")
	m.click("a.button", "Browse entries")
	m.see(".entries", "in mine")
	m.show("entries", "stream", "seen")
	m.see(".trouble", "may not read")
	m.show("consumers")
	m.see(".trouble", "may not describe cluster")

	setRules(access.Rule{User: "ann", Operation: access.Describe, Kind: access.Cluster, Name: access.ClusterName})
	m.click("nav a", "Overview")
	m.see(".verdict", "")
	setRules()
	m.see("tbody a", "mine")
}
