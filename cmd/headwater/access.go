package main

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/adapter/kafka/partition"
	"github.com/headwater-log/headwater/adapter/pulsar/topic"
	"github.com/headwater-log/headwater/internal/live"
	"github.com/headwater-log/headwater/outcome"
)

var (
	kinds      = []access.Kind{access.Topic, access.Group, access.Transaction, access.PulsarTopic, access.Stream, access.Cluster}
	operations = []access.Operation{
		access.All, access.Read, access.Write, access.Create, access.Delete, access.Alter, access.Describe,
		access.DescribeConfigs, access.AlterConfigs, access.IdempotentWrite, access.ClusterAction,
	}
)

// parent returns a command that only holds others.
func parent(use, short string, children ...*cobra.Command) *cobra.Command {
	var names []string
	for _, child := range children {
		names = append(names, child.Name())
	}
	cmd := &cobra.Command{
		Use: use, Short: short, Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return outcome.New(outcome.Invalid, "say what to do: %s", strings.Join(names, ", "))
		},
	}
	cmd.AddCommand(children...)
	return cmd
}

func (a *app) accessCommand() *cobra.Command {
	list := a.command("list --store DIR", "List the rules and the stored users", cobra.NoArgs, func(ctx context.Context, _ []string) error {
		return a.reach(ctx, existing(), func(store live.Store) error { return a.listAccess(ctx, store) })
	})
	on := a.command("on --store DIR", "Turn permissions on: whatever no rule allows is denied", cobra.NoArgs, func(ctx context.Context, _ []string) error {
		_, err := a.changeAccess(ctx, live.AccessChange{On: new(true)}, "permissions are on", "permissions were on already")
		return err
	})
	off := a.command("off --store DIR", "Turn permissions off, and keep the rules", cobra.NoArgs, func(ctx context.Context, _ []string) error {
		result, err := a.changeAccess(ctx, live.AccessChange{On: new(false)}, "permissions are off", "permissions were off already")
		if err == nil && result.Changed {
			a.warn("a server that has --permissions still enforces them, and one that has neither --users nor --stored-users now needs no login")
		}
		return err
	})
	return parent("access", "List or change who may do what on the store's servers",
		a.reporting(list), a.addRuleCommand("allow", "Allow a user something", false), a.addRuleCommand("deny", "Deny a user something, whatever other rules allow", true),
		a.revokeCommand(), a.reporting(on), a.reporting(off), a.clearCommand(), a.userCommand())
}

func (a *app) listAccess(ctx context.Context, store live.Store) error {
	p, err := store.Access(ctx)
	if err != nil {
		return withRemedy(err)
	}
	users := make([]string, len(p.Users))
	for i, name := range p.Users {
		users[i] = display(name)
	}
	text := fmt.Sprintf("permissions are %s\nstored users: %s\n", map[bool]string{true: "on", false: "off"}[p.On], cmp.Or(strings.Join(users, " "), "(none)"))
	if len(p.Rules) == 0 {
		return report(a, p, text+"there are no rules\n")
	}
	rows := []string{"EFFECT\tUSER\tOPERATION\tKIND\tNAME\tPREFIX\tHOST"}
	for _, r := range p.Rules {
		effect := map[bool]string{true: "deny", false: "allow"}[r.Deny]
		rows = append(rows, fmt.Sprintf("%s\t%s\t%s\t%s\t%s\t%t\t%s", effect, display(r.User), r.Operation, r.Kind, display(r.Name), r.Prefix, display(cmp.Or(r.Host, access.Any))))
	}
	return report(a, p, text+table(rows))
}

// withRemedy says what can be done about a policy that cannot be read.
func withRemedy(err error) error {
	if class := outcome.ClassOf(err); class == outcome.NewerFormat || class == outcome.Damaged {
		return fmt.Errorf("%w\nuse the release that stored the policy, or replace it by an empty one with: headwater access clear --force", err)
	}
	return err
}

// changeAccess makes a change and reports it. It prints done, or unchanged if the policy was as asked already.
func (a *app) changeAccess(ctx context.Context, change live.AccessChange, done, unchanged string) (result live.AccessResult, err error) {
	opts := existing()
	opts.MustExist = change.User == nil || !change.User.New // a store's first user may come before its first server
	err = a.reach(ctx, opts, func(store live.Store) error {
		result, err = store.ChangeAccess(ctx, change)
		if err != nil {
			return withRemedy(err)
		}
		if !result.Changed {
			done = unchanged
		}
		return report(a, result, done+"\n")
	})
	ofRules := len(change.Add)+len(change.Revoke) > 0
	switch {
	case err != nil:
	case !result.On && ofRules:
		a.warn("permissions are off, so the rules have no effect until you run: headwater access on")
	case !result.On && change.User != nil:
		a.warn("permissions are off, so this has no effect on a server that has neither --stored-users nor --permissions")
	case result.On && result.Users == 0 && !ofRules:
		a.warn("permissions are on and the store has no users, so nobody can log in but a server's own --users; add one with: headwater access user add")
	}
	return result, err
}

func (a *app) clearCommand() *cobra.Command {
	var force bool
	cmd := a.command("clear --store DIR --force", "Remove every rule and stored user, and turn permissions on", cobra.NoArgs, func(ctx context.Context, _ []string) error {
		if !force {
			return outcome.New(outcome.Invalid, "this removes every rule and stored user, and turns permissions on, so that only super users can do anything: confirm it with --force")
		}
		_, err := a.changeAccess(ctx, live.AccessChange{Clear: true}, "removed every rule and stored user; permissions are on", "")
		return err
	})
	cmd.Flags().BoolVar(&force, "force", false, "confirm it")
	return a.reporting(cmd)
}

func (a *app) addRuleCommand(verb, short string, deny bool) *cobra.Command {
	return a.ruleCommand(verb, short, &access.Rule{Deny: deny}, func(ctx context.Context, rules []access.Rule) error {
		_, err := a.changeAccess(ctx, live.AccessChange{Add: rules}, "stored "+count(len(rules), "rule", "rules"), "the policy has that already")
		if err == nil {
			a.warnIfNarrow(rules)
			a.warnIfIdle(rules)
		}
		return err
	})
}

// warnIfNarrow tells of rules that are valid, and cover less than they seem to. One that denies would otherwise fail in silence.
func (a *app) warnIfNarrow(rules []access.Rule) {
	r := rules[0] // they differ only in their operations
	if r.Name != access.Any && strings.Contains(r.Name, access.Any) {
		a.warn("the * in %s matches only a *: for all the names that begin alike, give their beginning and --prefix", display(r.Name))
	}
	if strings.HasPrefix(r.User, "User:") {
		a.warn("%s is how Kafka's tools name a user: here, give the name without User:", display(r.User))
	}
	if strings.Contains(r.User, ",") && !strings.Contains(r.User, "=") { // a certificate's subject has both
		a.warn("%s is taken as one user: give each a rule of their own", display(r.User))
	}
	if strings.Contains(r.Name, ",") {
		a.warn("%s is taken as one name: give each a rule of its own", display(r.Name))
	}
	ofTopics := func(r access.Rule) bool {
		return slices.Contains([]access.Operation{access.All, access.Read, access.Write, access.Create, access.Delete}, r.Operation)
	}
	if r.Kind == access.PulsarTopic && !r.Prefix && strings.HasSuffix(r.Name, "/") && slices.ContainsFunc(rules, ofTopics) {
		a.warn("a rule on %s covers none of its topics: for those, give --prefix", display(r.Name))
	}
	if base, ofPartitions := strings.CutSuffix(strings.TrimRight(r.Name, "0123456789"), "-partition-"); ofPartitions && r.Kind == access.PulsarTopic && r.Prefix {
		a.warn("the prefix %s covers no partition of %s: those go by their topic's name", display(r.Name), display(base))
	}
}

var (
	// kafkaName matches what a Kafka topic's name can begin with. It lets * and commas pass, because warnIfNarrow tells of those.
	kafkaName = regexp.MustCompile(`^[a-zA-Z0-9._*,-]+$`)
	// pulsarPrefix matches what "tenant/namespace/topic" can begin with.
	pulsarPrefix = regexp.MustCompile(`^([^/]+/){0,2}[^/]*$`)
	// neededOf has the operations that the servers ask about, for each kind that has few.
	neededOf = map[access.Kind][]access.Operation{
		access.Group:       {access.Describe, access.Read, access.Delete, access.DescribeConfigs, access.AlterConfigs},
		access.Transaction: {access.Describe, access.Write},
		access.Stream:      {access.Describe, access.Read},
		access.Cluster: {
			access.Describe, access.Create, access.Delete, access.Alter, access.DescribeConfigs, access.AlterConfigs, access.IdempotentWrite,
		},
	}
)

// warnIfIdle tells of rules that are valid, and that no request for what they name can match.
func (a *app) warnIfIdle(rules []access.Rule) {
	r := rules[0] // they differ only in their operations
	streamsUnder := func(prefix string) bool {
		adapter, _, _ := strings.Cut(prefix, "/")
		return r.Kind == access.Stream && (strings.HasPrefix(r.Name, prefix) || (r.Prefix && r.Name == adapter+"/"))
	}
	switch {
	case r.Kind == access.Topic && !kafkaName.MatchString(r.Name):
		a.warn("%s matches no Kafka topic: an offered stream goes by its topic's name, and a Pulsar topic has the kind pulsar-topic", display(r.Name))
	case r.Kind == access.PulsarTopic && !pulsarPrefix.MatchString(r.Name):
		a.warn("%s matches no Pulsar topic: those are named tenant/namespace/topic", display(r.Name))
	case streamsUnder(partition.StreamPrefix):
		a.warn("a rule on a stream covers no Kafka topic's streams: for those, give the kind topic and the topic's name")
	case streamsUnder(topic.StreamPrefix):
		a.warn("a rule on a stream covers no Pulsar topic's streams: for those, give the kind pulsar-topic and tenant/namespace/topic")
	}
	if host, err := netip.ParseAddr(r.Host); err == nil && host.Unmap().IsUnspecified() {
		a.warn("no client has the address %s: for every address, leave --host out", display(r.Host))
	}
	needed := neededOf[r.Kind]
	for _, rule := range rules {
		// One that allows may still imply describe.
		if rule.Deny && needed != nil && rule.Operation != access.All && !slices.Contains(needed, rule.Operation) {
			a.warn("no request needs %s on a %s, so to deny it stops nothing: they need %s", rule.Operation, r.Kind, strings.Join(texts(needed), ", "))
		}
	}
}

func (a *app) revokeCommand() *cobra.Command {
	var like access.Rule
	cmd := a.ruleCommand("revoke", "Remove a rule", &like, func(ctx context.Context, rules []access.Rule) error {
		_, err := a.changeAccess(ctx, live.AccessChange{Revoke: rules}, "revoked "+count(len(rules), "rule", "rules"), "")
		return err
	})
	cmd.Flags().BoolVar(&like.Deny, "deny", false, "remove the rule that denies this, and not the one that allows it")
	return cmd
}

// ruleCommand returns a command whose arguments name rules. Its flags go into like, which has what those rules share.
func (a *app) ruleCommand(verb, short string, like *access.Rule, do func(context.Context, []access.Rule) error) *cobra.Command {
	var cmd *cobra.Command
	cmd = a.command(verb+" --store DIR USER OPERATION KIND [NAME]", short, cobra.RangeArgs(3, 4), func(ctx context.Context, args []string) error {
		if cmd.Flags().Changed("host") && like.Host == "" { // as from a variable that is not set
			return outcome.New(outcome.Invalid, "--host is empty: give an IP address, or '*' for every one")
		}
		rules, err := parseRules(*like, args)
		if err != nil {
			return err
		}
		return do(ctx, rules)
	})
	cmd.Long = fmt.Sprintf("%s.\nUSER and NAME may be *, for every one. The cluster needs no NAME.\n\nOPERATION is one or more of these, with commas between:\n  %s\nKIND is one of:\n  %s",
		short, strings.Join(texts(operations), " "), strings.Join(texts(kinds), " "))
	cmd.Flags().BoolVar(&like.Prefix, "prefix", false, "the rule is for every name that begins with NAME")
	cmd.Flags().StringVar(&like.Host, "host", "", "the rule is only for clients at this IP `address`")
	return a.reporting(cmd)
}

// parseRules returns a rule like r for each operation, and at least one.
func parseRules(r access.Rule, args []string) (rules []access.Rule, _ error) {
	r.User, r.Kind = args[0], among(kinds, args[2])
	switch {
	case len(args) > 3:
		r.Name = args[3]
	case r.Kind == access.Cluster:
		r.Name = access.ClusterName
	case slices.Contains(kinds, r.Kind):
		return nil, outcome.New(outcome.Invalid, "give the name of the %s, or '*' for every one", r.Kind)
	}
	if r.Host == access.Any { // as a listing shows it
		r.Host = ""
	}
	for op := range strings.SplitSeq(args[1], ",") {
		r.Operation = among(operations, op)
		if err := r.Check(); err != nil {
			return nil, err
		}
		if !slices.Contains(rules, r) {
			rules = append(rules, r)
		}
	}
	return rules, nil
}

// among returns the value that a person has typed, in any case, with or without hyphens and underscores. If there is none, it returns the text.
func among[T ~string](values []T, text string) T {
	bare := strings.NewReplacer("-", "", "_", "").Replace
	for _, value := range values {
		if strings.EqualFold(bare(string(value)), bare(strings.TrimSpace(text))) {
			return value
		}
	}
	return T(text)
}

func texts[T ~string](values []T) (all []string) {
	for _, value := range values {
		all = append(all, string(value))
	}
	return all
}
