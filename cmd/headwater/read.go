package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"iter"
	"math"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/headwater-log/headwater/internal/live"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// readFlags is what the read command is told.
type readFlags struct {
	format            format
	view              stream.View
	from, tail, limit int64
	since, until, key string
	follow, reverse   bool
}

func (a *app) readCommand() *cobra.Command {
	given := readFlags{format: formatLines, view: stream.Committed}
	var cmd *cobra.Command
	cmd = a.command("read --store DIR STREAM", "Print a stream's entries", cobra.ExactArgs(1),
		func(ctx context.Context, args []string) error {
			r, err := given.reader(cmd.Flags(), time.Now())
			if err != nil {
				return err
			}
			r.app, r.stream = a, live.Named(args[0])
			return r.run(ctx)
		})
	flags := cmd.Flags()
	flags.Int64Var(&given.from, "from", 0, "the first `offset` (default: the oldest kept)")
	flags.StringVar(&given.since, "since", "", "begin at the first entry of this `time` or later: "+timeForms)
	flags.StringVar(&given.until, "until", "", "stop before this `offset`, or before the first entry of this time or later")
	flags.Int64Var(&given.tail, "tail", 0, "begin this `number` of entries before the end")
	flags.Int64Var(&given.limit, "limit", 0, "stop after this `number` of entries")
	flags.StringVar(&given.key, "key", "", "only the entries of this `key`, which may be empty; the stream needs append --index-keys")
	flags.BoolVar(&given.reverse, "reverse", false, "print the newest first; --limit then counts from the newest")
	flags.BoolVar(&given.follow, "follow", false, "wait for more, until interrupted or the stream is sealed")
	flags.Var(textFlag{&given.view, "view"}, "view", "committed or compacted")
	flags.Var(textFlag{&given.format, "format"}, "format", "lines, jsonl or raw")
	return cmd
}

// reader checks the flags. Their durations count back from now.
func (f *readFlags) reader(flags *pflag.FlagSet, now time.Time) (*reader, error) {
	switch {
	case f.tail < 0 || f.limit < 0:
		return nil, outcome.New(outcome.Invalid, "--tail and --limit take a number of entries, which cannot be negative")
	case flags.Changed("from") && flags.Changed("since"):
		return nil, outcome.New(outcome.Invalid, "--from and --since both say where to begin: give one")
	case f.reverse && f.follow:
		return nil, outcome.New(outcome.Invalid, "--reverse ends at the oldest entry, so it cannot --follow: use --tail N --follow for the last entries and then new ones")
	}
	r := &reader{format: f.format, follow: f.follow, reverse: f.reverse, left: math.MaxInt64}
	r.wanted = live.Selection{View: f.view, Bounds: live.Bounds{From: stream.Oldest, Until: live.NoEnd}}
	if flags.Changed("key") {
		r.wanted.Key = []byte(f.key)
	}
	if flags.Changed("from") {
		r.wanted.From = stream.Offset(f.from)
	}
	if flags.Changed("tail") {
		r.wanted.Last = &f.tail
	}
	if flags.Changed("limit") {
		r.left = f.limit
	}
	if flags.Changed("tail") && !f.follow { // the stream may grow between finding those entries and reading them
		r.left = min(r.left, f.tail)
	}
	if flags.Changed("since") {
		since, ok := parseMoment(f.since, now)
		if !ok {
			return nil, outcome.New(outcome.Invalid, "--since takes a time, and not %.60q: %s; --from takes an offset", f.since, timeForms)
		}
		r.wanted.Since = &since
	}
	if !flags.Changed("until") {
		return r, nil
	}
	if offset, ok := parseOffset(f.until); ok {
		r.wanted.Until = offset
		return r, nil
	}
	before, ok := parseMoment(f.until, now)
	if !ok {
		return nil, outcome.New(outcome.Invalid, "--until takes an offset or a time, and not %.60q: %s", f.until, timeForms)
	}
	r.wanted.Before = &before
	return r, nil
}

// reader is a read command in progress. It keeps its place, so that it can go on through another process.
type reader struct {
	*app
	format          format
	follow, reverse bool
	wanted          live.Selection
	// stream gets its ID at the first turn.
	stream live.Ref

	// rest is the offsets that are yet to be printed. It is nil until the selection has been located.
	rest *live.Bounds
	// early says that the entry at which --since begins has yet to come.
	early bool
	// left is how many more entries may be printed.
	left int64
	// done says that no more are wanted, or can come.
	done bool
}

func (r *reader) run(ctx context.Context) error {
	if r.follow {
		err := r.followInTurns(ctx)
		if ctx.Err() != nil {
			return nil //nolint:nilerr // an interrupt is how following ends
		}
		return err
	}
	for {
		var passing bool
		err := r.reach(ctx, existing(), func(store live.Store) error {
			passing = isPassing(store)
			return r.catchUp(ctx, store)
		})
		if !passing || !errors.Is(err, live.ErrGone) {
			return err
		}
	}
}

// catchUp prints what the stream has now.
func (r *reader) catchUp(ctx context.Context, store live.Store) error {
	overdue := r.overdue()
	status, err := store.Status(ctx, r.stream)
	if err != nil {
		return err
	}
	r.stream.ID = status.ID
	if r.wanted.Key != nil && !status.Config.IndexKeys {
		return notIndexed(&status)
	}
	if r.rest == nil {
		bounds, err := store.Locate(ctx, r.stream, r.wanted)
		if err != nil {
			return err
		}
		r.rest = &bounds
		r.early = r.wanted.Since != nil && bounds.From >= status.End && r.wanted.Since.After(time.Now())
	}
	if err := r.print(ctx, store, false); err != nil {
		return err
	}
	// All three were so before the scan began, so it has missed nothing.
	r.done = r.done || status.Sealed || status.End >= r.rest.Until || overdue
	if r.wanted.Key != nil && r.follow { // the key's last entry may be far back, and a trim of the others' must not end the command
		r.rest.From = max(r.rest.From, status.End)
	}
	return nil
}

// notIndexed refuses --key.
func notIndexed(s *stream.Status) error {
	if err := live.CheckIndexable(s.Name, s.Config); err != nil {
		return err
	}
	return outcome.About(outcome.New(outcome.Unsupported,
		"it has no key index, which --key needs: turn that on with headwater append --index-keys, whose input may be empty"), s.Name)
}

// overdue reports whether the time of --until has come.
func (r *reader) overdue() bool {
	return r.wanted.Before != nil && !time.Now().Before(*r.wanted.Before)
}

// scan yields the entries that are yet to be printed.
func (r *reader) scan(ctx context.Context, store live.Store, follow bool) iter.Seq2[stream.Entry, error] {
	req := stream.ScanRequest{From: r.rest.From, View: r.wanted.View, Follow: follow, Reverse: r.reverse, Borrow: true}
	if r.rest.Until != live.NoEnd {
		req.Until = r.rest.Until
	}
	if r.wanted.Key != nil {
		return store.ScanKey(ctx, r.stream, r.wanted.Key, req)
	}
	return store.Scan(ctx, r.stream, req)
}

// print prints entries, and moves past them. If it follows, it returns nil only when it is done.
func (r *reader) print(ctx context.Context, store live.Store, follow bool) error {
	if r.left == 0 || r.rest.Empty() {
		r.done = true
		return nil
	}
	out := bufio.NewWriterSize(r.stdout, 256<<10)
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	bar := r.progress()
	defer bar.clear()
	quiet := isTerminal(r.stdout) // the entries themselves show progress there
	for entry, err := range r.scan(ctx, store, follow) {
		if err != nil {
			return cmp.Or(out.Flush(), err)
		}
		late := r.wanted.Before != nil && !entry.Time.Before(*r.wanted.Before)
		if late && r.reverse { // it was appended after the selection had been located
			continue
		}
		if late {
			r.done = true
			break
		}
		if r.reverse {
			r.rest.Until = entry.Offset
		} else {
			r.rest.From = entry.End()
		}
		r.early = r.early && entry.Time.Before(*r.wanted.Since)
		if r.early {
			continue
		}
		if r.format == formatJSONL {
			err = encoder.Encode(encodeEntry(&entry))
		} else {
			_, err = out.Write(entry.Value)
		}
		if err == nil && r.format == formatLines {
			err = out.WriteByte('\n')
		}
		if follow && err == nil { // the next may be long in coming
			err = out.Flush()
		}
		if err != nil {
			return err
		}
		r.left--
		if r.left == 0 {
			break
		}
		if !quiet && entry.Offset%256 == 0 {
			bar.show("at offset %d", entry.Offset)
		}
	}
	r.done = r.done || r.left == 0 || follow
	return out.Flush()
}
