package main

import (
	"context"
	"strings"
	"time"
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
	words := map[string]cobra.CompletionFunc{
		"profile": choices[stream.Profile], "view": choices[stream.View], "format": choices[format], "to": choices[edge], "fault": faultChoices,
	}
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		values := words[f.Name]
		if values == nil {
			values = cobra.NoFileCompletions
		}
		switch kind, _ := pflag.UnquoteUsage(f); kind {
		case "file":
			return
		case "directory", "place":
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
			case "DIR", "DEST", "PLACE":
				return nil, cobra.ShellCompDirectiveFilterDirs
			case "OPERATION":
				return texts(operations), cobra.ShellCompDirectiveNoFileComp
			case "KIND":
				return texts(kinds), cobra.ShellCompDirectiveNoFileComp
			case "FILE":
				return nil, cobra.ShellCompDirectiveDefault
			}
		}
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
}

// streamNames looks only in a directory that is free or served now: a key press must not wait, or reach for a network.
func (a *app) streamNames(cmd *cobra.Command, prefix string) (found []string) {
	if !a.inDirectory() {
		return nil
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), time.Second)
	defer cancel()
	var page headwater.ListResult
	req := headwater.ListRequest{Prefix: prefix}
	if holder := a.holder(ctx); holder != nil {
		page, _ = holder.List(ctx, req)
	} else if store, err := headwater.Open(cmd.Context(), a.dir, existing()); err == nil {
		page, _ = store.List(cmd.Context(), req)
		_ = store.Close(cmd.Context()) // it was only read
	}
	for _, s := range page.Streams {
		// A tab or a newline would be taken for the protocol's own.
		if !strings.ContainsFunc(s.Name, func(r rune) bool { return !unicode.IsPrint(r) }) {
			found = append(found, s.Name)
		}
	}
	return found
}

// choices completes an enum. A shell offers only the words that begin with what was
// typed, so each keeps that spelling, as in "LedgerO" and "nly".
func choices[T outcome.Enum](_ *cobra.Command, _ []string, typed string) (words []string, _ cobra.ShellCompDirective) {
	for _, value := range outcome.All[T]() {
		// The longest ending that fits keeps the name's own hyphens, but must not double one that was typed.
		name := value.String()
		for start := range len(name) + 1 {
			ending := name[start:]
			if strings.HasSuffix(typed, "-") || strings.HasSuffix(typed, "_") {
				ending = strings.TrimPrefix(ending, "-")
			}
			if named[T](typed+ending) == value {
				words = append(words, typed+ending)
				break
			}
		}
	}
	return words, cobra.ShellCompDirectiveNoFileComp
}

// faultChoices completes the name of a fault, after which its times are still to be typed.
func faultChoices(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	words, directive := choices[injection](cmd, args, typed)
	for i := range words {
		words[i] += "@"
	}
	return words, directive | cobra.ShellCompDirectiveNoSpace
}
