//go:build linux || darwin || freebsd

package main

import (
	"context"
	"encoding/json"
	"strings"
	"testing"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/live"
	"github.com/headwater-log/headwater/internal/storetest"
)

// access runs a line of the access command, which must succeed. It returns the output, and then any warnings.
func (s shell) access(input, line string) string {
	s.Helper()
	out, errs, code := s.run(input, strings.Fields("access "+line)...)
	check.Equal(s, code, 0, line, errs)
	return out + errs
}

// eachWayAfresh runs a test on an empty store that nobody has open, and on another through its holder.
func eachWayAfresh(t *testing.T, test func(s shell)) {
	t.Run("directly", func(t *testing.T) {
		s := newShell(t)
		storetest.OpenDir(t, s.dir).MustClose()
		test(s)
	})
	t.Run("through a holder", func(t *testing.T) {
		s := newShell(t)
		s.hold()
		test(s)
	})
}

func TestTheLifeOfAPolicy(t *testing.T) {
	eachWayAfresh(t, func(s shell) {
		s.same(s.access("", "list"), "permissions are off\nstored users: (none)\nthere are no rules\n")
		s.same(s.access("", "list --json"), "{\n  \"on\": false,\n  \"users\": [],\n  \"rules\": []\n}\n")
		s.matches(s.access("", "allow ann Read,WRITE,read topic shop. --prefix"), "^stored 2 rules\n.*permissions are off, so the rules have no effect")
		s.matches(s.access("", "on"), "^permissions are on\n.*the store has no users")
		s.same(s.access("secret\n", "user add ann"), "added user ann\n")
		s.same(s.access("", "on"), "permissions were on already\n")
		s.same(s.access("", "allow ann read topic shop. --prefix --host *"), "the policy has that already\n")
		s.same(s.access("", "deny * describe_configs cluster --host 10.0.0.1"), "stored 1 rule\n")
		s.matches(s.access("", "list"), `^permissions are on\nstored users: ann\nEFFECT .*\n`+
			`allow +ann +read +topic +shop\. +true +\*\nallow +ann +write +topic +shop\. +true +\*\n`+
			`deny +\* +describe-configs +cluster +kafka-cluster +false +10\.0\.0\.1\n$`)

		s.fails("", "no such rule for delete", "access", "revoke", "ann", "read,delete", "topic", "shop.", "--prefix")
		s.fails("", "no such rule", "access", "revoke", "*", "describe-configs", "cluster", "--host", "10.0.0.1")
		s.same(s.access("", "revoke * describe-configs cluster --host 10.0.0.1 --deny"), "revoked 1 rule\n")
		s.same(s.access("", "revoke ann write topic shop. --prefix --json"), "{\n  \"on\": true,\n  \"users\": 1,\n  \"rules\": 1,\n  \"changed\": true\n}\n")
		var listed live.Policy
		decoder := json.NewDecoder(strings.NewReader(s.access("", "list --json")))
		decoder.DisallowUnknownFields()
		check.OK(s, decoder.Decode(&listed))
		check.Equal(s, listed, live.Policy{On: true, Users: []string{"ann"}, Rules: []access.Rule{
			{User: "ann", Operation: access.Read, Kind: access.Topic, Name: "shop.", Prefix: true},
		}})
		s.matches(s.access("", "deny ann read PulsarTopic a/b/*"), `the \* in a/b/\* matches only a \*`)

		s.fails("other\n", `a stored user "ann" already`, "access", "user", "add", "ann")
		s.fails("other\n", `no stored user "bob"`, "access", "user", "password", "bob")
		s.fails("", `no stored user "bob"`, "access", "user", "remove", "bob")
		s.matches(s.access("", "user remove ann"), "^removed user ann\n.*the store has no users")
		s.matches(s.access("", "off"), "^permissions are off\n.*--permissions still enforces")
		s.matches(s.access("secret", "user add bob"), "^added user bob\n.*permissions are off, so this has no effect")

		s.fails("", "confirm it with --force", "access", "clear")
		s.matches(s.access("", "list"), "^permissions are off\nstored users: bob\nEFFECT")
		s.matches(s.access("", "clear --force"), "^removed every rule.*\n.*the store has no users")
		s.same(s.access("", "list"), "permissions are on\nstored users: (none)\nthere are no rules\n")
	})
}

func TestAccessWarnsOfARuleThatCoversLessThanItSeemsTo(t *testing.T) {
	s := newShell(t)
	s.access("secret\n", "user add ann")
	s.access("", "on")
	s.matches(s.access("", "deny User:ann read topic t"), "without User:")
	s.matches(s.access("", "deny ann,bob read topic t"), "one user")
	s.matches(s.access("", "deny ann read topic t,u"), "one name")
	s.matches(s.access("", "deny ann read pulsar-topic a/b/"), "none of its topics")
	s.matches(s.access("", "deny ann all pulsar-topic a/"), "none of its topics")
	s.matches(s.access("", "deny ann read pulsar-topic a/b/t-partition- --prefix"), "no partition")
	s.matches(s.access("", "deny ann read pulsar-topic a/b/t-partition-1 --prefix"), "no partition")
	for _, line := range []string{"deny ann read pulsar-topic a/b/ --prefix", "allow ann alter pulsar-topic a/b/", "deny CN=ann,O=shop read topic t"} {
		s.same(s.access("", line), "stored 1 rule\n")
	}
}

func TestAccessWarnsOfARuleThatCanNeverApply(t *testing.T) {
	s := newShell(t)
	s.access("secret\n", "user add ann")
	s.access("", "on")
	for _, c := range []struct{ line, warning string }{
		{"deny ann all topic persistent://a/b/t", "no Kafka topic"},
		{"deny ann read topic shop/ --prefix", "no Kafka topic"},
		{"deny ann read stream pulsar/topics/a/b/t", "the kind pulsar-topic"},
		{"deny ann read stream kafka/topics/t/ --prefix", "the kind topic"},
		{"deny ann read stream kafka/ --prefix", "the kind topic"},
		{"deny ann read pulsar-topic a/b/t/ --prefix", "no Pulsar topic"},
		{"deny ann read pulsar-topic /a/b --prefix", "no Pulsar topic"},
		{"deny ann read topic t --host 0.0.0.0", "no client has the address"},
		{"deny ann read topic t --host ::", "no client has the address"},
		{"deny ann alter,write cluster", "no request needs write on a cluster"},
		{"deny ann write group g", "no request needs write on a group"},
		{"deny ann read transaction x", "no request needs read on a transaction"},
		{"deny ann write stream orders", "no request needs write on a stream"},
	} {
		s.matches(s.access("", c.line), c.warning)
	}
	for _, line := range []string{
		"deny ann all topic *", "deny ann write topic Shop_1.a-b", "deny ann all cluster", "deny ann delete cluster", "deny ann read group a/b",
		"deny ann read stream kafka/groups/ --prefix", "deny ann read pulsar-topic a --prefix",
		"deny ann read pulsar-topic a/b/t --prefix", "deny ann write transaction x --host ::1", "allow ann read transaction x",
	} {
		s.same(s.access("", line), "stored 1 rule\n")
	}
}

func TestAccessRefusesMistakesAndChangesNothing(t *testing.T) {
	eachWayAfresh(t, func(s shell) {
		for line, complaint := range map[string]string{
			"allow ann fly topic t":            `"fly" is not an operation`,
			"allow ann read, topic t":          `"" is not an operation`,
			"allow ann read table":             `"table" is not a kind`,
			"allow ann read topic":             "give the name of the topic",
			"allow ann read topic \xff":        "UTF-8",
			"deny ann read topic * --prefix":   "is no prefix",
			"deny ann read topic t --host any": "IP address",
			"user add ann secret":              "usage: ",
			"user add ann:secret":              "no colon",
			"user remove \xff":                 "UTF-8",
		} {
			_, errs, code := s.run("secret\n", strings.Fields("access "+line)...)
			check.True(s, code == 1 && strings.Contains(errs, complaint) && !strings.Contains(errs, "secret"), line, errs)
		}
		s.fails("", "--host is empty", "access", "allow", "ann", "read", "topic", "t", "--host", "")
		for _, input := range []string{"", "\ufeff\r\n", "two\nlines\n", "\xff", "a\x00"} {
			s.fails(input, "one line of UTF-8", "access", "user", "add", "ann")
		}
		s.fails(strings.Repeat("x", 5000), "a password is from 1 to", "access", "user", "add", "ann")
		s.fails(strings.Repeat("x", 1<<20), "over the limit", "access", "user", "add", "ann")
		s.same(s.access("", "list"), "permissions are off\nstored users: (none)\nthere are no rules\n")
	})
	newShell(t).fails("", "there is no store at", "access", "on")
}

func TestAnOrdinaryPasswordFileReadsLikeACleanOne(t *testing.T) {
	s := newShell(t)
	store := s.hold().Store
	logsIn := func(store *headwater.Store, password string) bool {
		gate := access.NewGate(store, "test", nil, access.Options{StoredUsers: true})
		defer gate.Close()
		check.OK(t, gate.Ready(t.Context()))
		return check.ErrOf(gate.LogIn(t.Context(), access.Credentials{User: "ann", Password: password})) == nil
	}
	s.access("first", "user add ann")
	for _, input := range []string{" sé:cret", " sé:cret\n", "\ufeff sé:cret\r\n\r\n", utf16LE(" sé:cret\r\n")} {
		s.access("first", "user password ann")
		s.access(input, "user password ann")
		check.True(t, logsIn(store, " sé:cret") && !logsIn(store, "first"), input)
	}
}

func TestClearReplacesAPolicyThatCannotBeRead(t *testing.T) {
	s := newShell(t)
	change := coord.Change{Old: coord.Record{Key: "policy"}, Value: []byte(`{"later":true}`)}
	check.Must(s.hold().Namespace("access").Commit(t.Context(), coord.Txn{Changes: []coord.Change{change}}))(t)
	s.fails("", "access clear --force", "access", "list")
	s.fails("", "access clear --force", "access", "off")
	s.access("", "clear --force")
	s.same(s.access("", "list"), "permissions are on\nstored users: (none)\nthere are no rules\n")
}

func TestServeGivesEachUserTheirRights(t *testing.T) {
	s := newShell(t)
	for _, name := range []string{"root", "ann", "bob"} {
		s.access(name+"-secret", "user add "+name)
	}
	s.access("", "allow ann describe cluster")
	at, stop := s.serve(3, "--kafka", "127.0.0.1:0", "--pulsar", "127.0.0.1:0", "--http", "127.0.0.1:0", "--permissions", "--super-user", "other", "--super-user", "root")
	defer stop()
	get := func(user, path string) string {
		return s.get("http://" + user + ":" + user + "-secret@" + at["http"] + path)
	}
	for _, path := range []string{"/", "/metrics", "/diagnosis", "/diagnosis/health", "/console/overview.json"} {
		s.matches(get("root", path), "^200")
		s.matches(get("ann", path), "^200")
		s.matches(get("bob", path), "^403 .*may not describe cluster")
		s.matches(s.get("http://"+at["http"]+path), "^401")
	}
	s.matches(get("ann", "/health"), `^200 OK {.*"health":`)
	s.same(get("bob", "/health"), "200 OK ")
	s.same(s.get("http://"+at["http"]+"/health"), "200 OK ")
	s.matches(get("bob", "/admin/v2/persistent/public/default/t/stats"), "^403")
	s.matches(s.access("", "list"), "^permissions are on\n")
}

// stopOnWrite ends a server once it has said where it listens.
type stopOnWrite context.CancelFunc

func (stop stopOnWrite) Write(p []byte) (int, error) {
	stop()
	return len(p), nil
}

func TestServeWarnsOfAFlagThatGuardsNothing(t *testing.T) {
	s := newShell(t)
	warnings := func(args ...string) string {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var errs strings.Builder
		check.Equal(t, run(ctx, append([]string{"serve", "--store", s.dir, "--kafka", "127.0.0.1:0"}, args...), nil, stopOnWrite(cancel), &errs), 0)
		return errs.String()
	}
	users := s.file("root:secret\nann:another\n")
	s.matches(warnings("--users", "", "--tls-cert", "", "--tls-key", "", "--super-user", "root"),
		"(?s)--users is empty.*--tls-cert is empty.*--tls-key is empty.*permissions are off, so every user may do everything")
	s.same(warnings("--users", users), "")
	s.access("", "on")
	s.same(warnings("--users", users, "--super-user", "root"), "")
}
