package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"

	"github.com/spf13/cobra"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/internal/live"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
	"github.com/headwater-log/headwater/wal"
)

func (a *app) appendCommand() *cobra.Command {
	f := formatLines
	var config stream.Config
	cmd := a.command("append --store DIR STREAM [FILE]", "Append a file or standard input, creating the stream if need be",
		cobra.RangeArgs(1, 2), func(ctx context.Context, args []string) error {
			// Everything that can be refused is, before anything is created.
			if err := cmp.Or(stream.CheckName(args[0]), config.Check()); err != nil {
				return err
			}
			if err := checkAppendable(ctx, args[0]); err != nil {
				return err
			}
			if config.IndexKeys {
				if err := live.CheckIndexable(args[0], config); err != nil {
					return err
				}
			}
			input := a.stdin
			if len(args) == 2 && args[1] != "-" {
				file, err := os.Open(args[1])
				if err != nil {
					return err
				}
				defer func() { _ = file.Close() }() // it was only read
				if info, err := file.Stat(); err == nil && info.IsDir() {
					return fmt.Errorf("%s is a directory", args[1])
				}
				input = file
			}
			return a.append(ctx, args[0], config, f, input)
		})
	flags := cmd.Flags()
	flags.Var(textFlag{&f, "format"}, "format", "lines, jsonl or raw")
	flags.Var(textFlag{&config.Profile, "profile"}, "profile",
		"for a new stream: ledger-async-object, ledger-sync-object, ledger-only, object-async or object-sync")
	flags.BoolVar(&config.Compaction.Enabled, "compact", false, "for a new stream: keep a compacted view")
	flags.BoolVar(&config.IndexKeys, "index-keys", false, "keep an index for read --key; it is turned on for an existing stream too")
	flags.DurationVar(&config.Retention.Age, "retain-age", 0, "for a new stream: trim entries older than this")
	flags.Int64Var(&config.Retention.Bytes, "retain-bytes", 0, "for a new stream: trim to about this many `bytes`")
	return a.reporting(cmd)
}

// appended is the report of an append, printed also when it fails part way.
type appended struct {
	Stream  string        `json:"stream"`
	Start   stream.Offset `json:"start"`
	End     stream.Offset `json:"end"`
	Entries int           `json:"entries"`
	// Interleaved says that the range has others' entries too.
	Interleaved bool `json:"interleaved,omitempty"`
	// Of the next UnsettledEntries entries it is not known whether they committed.
	// Unsettled is their attempt, unless the process that gave them offsets has not lived to tell of it.
	Unsettled        stream.Attempt `json:"unsettled,omitzero"`
	UnsettledEntries int            `json:"unsettled_entries,omitempty"`
}

// add counts the result of the next batch.
func (r *appended) add(entries int, res stream.Result, err error) {
	switch outcome.Of(err) {
	case outcome.KnownCommitted:
		if r.Entries == 0 {
			r.Start, r.End = res.Range.Start, res.Range.Start
		}
		r.Interleaved = r.Interleaved || res.Range.Start != r.End
		r.End = res.Range.End
		r.Entries += entries
	case outcome.MayHaveCommitted:
		r.UnsettledEntries += entries
		if !r.Unsettled.Valid() {
			r.Unsettled = res.Attempt
		}
		r.Unsettled.Range.End = max(r.Unsettled.Range.End, res.Attempt.Range.End)
	}
}

func (r *appended) describe() string {
	text := fmt.Sprintf("committed %v to %s: %s", stream.Range{Start: r.Start, End: r.End}, display(r.Stream), count(r.Entries, "entry", "entries"))
	if r.Interleaved {
		text += ", with others' in between"
	}
	switch {
	case r.Unsettled.Valid():
		text += fmt.Sprintf("\nmay have committed %v: check the stream's end before sending the rest", r.Unsettled.Range)
	case r.UnsettledEntries > 0:
		text += fmt.Sprintf("\nmay have committed the next %s, at or after offset %d: read the stream before sending the rest",
			count(r.UnsettledEntries, "entry", "entries"), r.End)
	}
	return text + "\n"
}

func (a *app) append(ctx context.Context, name string, config stream.Config, f format, input io.Reader) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	// A file is finite and its owner is waiting, so lag is no reason to refuse it.
	opts := headwater.Options{Append: wal.Options{MaxLagBytes: math.MaxInt64}}
	result := appended{Stream: name}
	var target live.Ref
	var in *feed // nil until the stream is ready
	for {
		var again bool
		err := a.reach(ctx, opts, func(store live.Store) (err error) {
			// An append does not go on after a server, which would then find its directory taken when it starts again.
			defer func() { again = isPassing(store) && errors.Is(err, live.ErrGone) && outcome.Retryable(err) }()
			if in == nil {
				target, err = ensure(ctx, store, name, config)
			}
			if err != nil {
				return err
			}
			w, err := store.Writer(ctx, target)
			if err != nil {
				return err
			}
			if in == nil {
				status, err := store.Status(ctx, target) // until now another could move the end
				if err != nil {
					return err
				}
				result.Start, result.End = status.End, status.End
				in = startFeed(ctx, f, input)
			}
			return a.pipe(ctx, w, in, &result)
		})
		if again {
			continue
		}
		if in == nil {
			return err
		}
		return cmp.Or(report(a, result, result.describe()), err)
	}
}

// ensure returns the stream of a name, which it creates if need be. Of an existing stream's settings it may only turn the key index on.
func ensure(ctx context.Context, store live.Store, name string, config stream.Config) (live.Ref, error) {
	status, err := store.Ensure(ctx, name, config)
	if err != nil {
		return live.Ref{}, err
	}
	ref := live.RefOf(&status)
	err = sameConfig(config, status.Config)
	if err == nil && config.IndexKeys && !status.Config.IndexKeys {
		err = store.IndexKeys(ctx, ref)
	}
	return ref, err
}

// sameConfig refuses flags that an existing stream would silently ignore.
func sameConfig(asked, has stream.Config) error {
	keep := asked.Retention
	if cmp.Or(asked.Profile, has.Profile) != has.Profile || (asked.Compaction.Enabled && !has.Compaction.Enabled) ||
		cmp.Or(keep.Age, has.Retention.Age) != has.Retention.Age || cmp.Or(keep.Bytes, has.Retention.Bytes) != has.Retention.Bytes {
		return outcome.New(outcome.Exists, "the stream exists with other settings than the flags ask for; see headwater stat")
	}
	return nil
}

// feed is an input that is being parsed.
type feed struct {
	batches chan []stream.Entry
	// parsed gets the parser's result, after the last batch has been taken.
	parsed chan error
	// held is a batch that has been taken, and not yet submitted.
	held []stream.Entry
}

func startFeed(ctx context.Context, f format, input io.Reader) *feed {
	in := &feed{batches: make(chan []stream.Entry), parsed: make(chan error, 1)}
	go func() { // may stay blocked on its input until the process ends
		in.parsed <- f.parse(input, func(batch []stream.Entry) bool {
			select {
			case in.batches <- batch:
				return true
			case <-ctx.Done():
				return false
			}
		})
	}()
	return in
}

type submitted struct {
	wait    func() (stream.Result, error)
	entries int
}

// submit hands the batches to a writer until the input ends. One that the writer refuses is kept for the next call.
func (in *feed) submit(ctx context.Context, w live.Writer, pending chan<- submitted) error {
	for {
		if in.held == nil {
			select {
			case in.held = <-in.batches:
			case err := <-in.parsed:
				return cmp.Or(err, ctx.Err())
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		wait, err := w.Submit(ctx, in.held)
		if err != nil {
			return err
		}
		pending <- submitted{wait, len(in.held)}
		in.held = nil
	}
}

// pipe parses, submits and waits side by side. After an interrupt it stops reading,
// but still waits for what it has submitted, so that its report is true.
func (a *app) pipe(ctx context.Context, w live.Writer, in *feed, result *appended) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	pending := make(chan submitted, 64)
	var inputErr error
	go func() {
		defer close(pending)
		inputErr = in.submit(ctx, w, pending)
	}()

	bar := a.progress()
	defer bar.clear()
	var appendErr error
	for batch := range pending {
		res, err := batch.wait()
		result.add(batch.entries, res, err)
		bar.show("%d entries committed", result.Entries)
		appendErr = cmp.Or(appendErr, err)
		if err != nil {
			stop()
		}
	}
	return cmp.Or(appendErr, inputErr)
}

func count[N int | int64](n N, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprintf("%d %s", n, many)
}
