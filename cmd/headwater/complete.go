package main

import (
	"strings"
	"unicode"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// complete teaches a shell the arguments and flags of cmd and those beneath it, from their usage lines.
func (a *app) complete(cmd *cobra.Command) {
	for _, child := range cmd.Commands() {
		a.complete(child)
	}
	words := map[string][]string{
		"profile": names[stream.Profile](), "view": names[stream.View](), "format": {"lines", "jsonl", "raw"}, "to": {"oldest", "newest"},
	}
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		values := cobra.FixedCompletions(words[f.Name], cobra.ShellCompDirectiveNoFileComp)
		switch kind, _ := pflag.UnquoteUsage(f); kind {
		case "file":
			return
		case "directory":
			values = cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
		}
		_ = cmd.RegisterFlagCompletionFunc(f.Name, values) // the flag exists, and has none yet
	})
	cmd.ValidArgsFunction = func(cmd *cobra.Command, given []string, prefix string) ([]string, cobra.ShellCompDirective) {
		_, usage, _ := strings.Cut(cmd.Use, " ")
		if wanted := strings.Fields(strings.TrimPrefix(usage, "--store DIR")); len(given) < len(wanted) {
			switch strings.Trim(wanted[len(given)], "[]{}") {
			case "STREAM":
				return a.streamNames(cmd, prefix), cobra.ShellCompDirectiveNoFileComp
			case "DIR", "DEST":
				return nil, cobra.ShellCompDirectiveFilterDirs
			case "FILE":
				return nil, cobra.ShellCompDirectiveDefault
			}
		}
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
}

// streamNames looks only in a directory that is free now: a key press must not wait, or reach for a network.
func (a *app) streamNames(cmd *cobra.Command, prefix string) (found []string) {
	if a.dir == "" {
		return nil
	}
	store, err := headwater.Open(cmd.Context(), a.dir, existing())
	if err != nil {
		return nil
	}
	defer func() { _ = store.Close(cmd.Context()) }()
	page, _ := store.List(cmd.Context(), headwater.ListRequest{Prefix: prefix})
	for _, s := range page.Streams {
		// A tab or a newline would be taken for the protocol's own.
		if !strings.ContainsFunc(s.Name, func(r rune) bool { return !unicode.IsPrint(r) }) {
			found = append(found, s.Name)
		}
	}
	return found
}

func names[T outcome.Enum]() (all []string) {
	for _, v := range outcome.All[T]() {
		all = append(all, v.String())
	}
	return all
}
