package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"iter"
	"math"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/headwater-log/headwater/adapter/pulsar/topic"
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
	topic             string
	partition         int
}

func (a *app) readCommand() *cobra.Command {
	given := readFlags{format: formatLines, view: stream.Committed}
	var cmd *cobra.Command
	streamOrTopic := func(cmd *cobra.Command, args []string) error {
		if !cmd.Flags().Changed("topic") {
			return cobra.ExactArgs(1)(cmd, args)
		}
		if len(args) > 0 {
			return errors.New("name a stream or a --topic, and not both")
		}
		return nil
	}
	cmd = a.command("read --store DIR STREAM", "Print a stream's entries, or with --topic a topic's records", streamOrTopic,
		func(ctx context.Context, args []string) error {
			r, err := given.reader(cmd.Flags(), time.Now())
			if err != nil {
				return err
			}
			r.app = a
			if len(args) == 0 {
				return r.run(ctx, given.topicReader(cmd.Flags(), r))
			}
			r.stream = live.Named(args[0])
			return r.run(ctx, r)
		})
	flags := cmd.Flags()
	flags.StringVar(&given.topic, "topic", "", "in place of a stream, print the committed records of the Kafka or Pulsar topic of this `name`")
	flags.IntVar(&given.partition, "partition", 0, "with --topic, only the partition of this `number` (default: all)")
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
	case flags.Changed("partition") && !flags.Changed("topic"):
		return nil, outcome.New(outcome.Invalid, "--partition needs --topic")
	case flags.Changed("topic") && flags.Changed("key"):
		return nil, outcome.New(outcome.Invalid, "--key needs a key index, which a topic cannot have")
	case flags.Changed("topic") && flags.Changed("view") && f.view != stream.Compacted:
		return nil, outcome.New(outcome.Invalid, "--topic always reads the compacted view: leave --view out")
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

// topicReader returns the reader of --topic, whose partitions are each read as model would read a stream.
func (f *readFlags) topicReader(flags *pflag.FlagSet, model *reader) *topicReader {
	model.wanted.View = stream.Compacted
	t := &topicReader{name: f.topic, model: model, left: math.MaxInt64, byOffset: model.wanted.From > 0 || model.wanted.Until != live.NoEnd}
	if flags.Changed("partition") {
		t.partition = &f.partition
	}
	if flags.Changed("limit") {
		t.left = f.limit
	}
	return t
}

// reader is the [source] of one stream.
type reader struct {
	*app
	format          format
	follow, reverse bool
	wanted          live.Selection
	// stream gets its ID at the first turn.
	stream live.Ref
	// topic is set if the stream is a topic's, and partition if that topic has partitions.
	topic     *topicReader
	partition *int

	// rest is the offsets that are yet to be printed. It is nil until the selection has been located.
	// In reverse, its Skip counts from the other end: it is how many at the last offset have been printed.
	rest *live.Bounds
	// early says that the entry at which --since begins has yet to come.
	early bool
	// left is how many more entries may be printed.
	left int64
	// done says that no more are wanted, or can come.
	done bool
}

func (r *reader) run(ctx context.Context, s source) error {
	if r.follow {
		err := r.followInTurns(ctx, s)
		if ctx.Err() != nil {
			return nil //nolint:nilerr // an interrupt is how following ends
		}
		return err
	}
	for {
		var passing bool
		err := r.reach(ctx, existing(), func(store live.Store) error {
			passing = isPassing(store)
			return s.catchUp(ctx, store)
		})
		if !passing || !errors.Is(err, live.ErrGone) {
			return err
		}
	}
}

func (r *reader) finished() bool { return r.done }

func (r *reader) await(ctx context.Context, store live.Store) error { return r.print(ctx, store, true) }

func (r *reader) catchUp(ctx context.Context, store live.Store) error {
	overdue := r.overdue()
	status, err := store.Status(ctx, r.stream)
	if err != nil {
		return err
	}
	if decode := flagsToDecode(status.Name); decode != "" && r.stream.ID == 0 {
		r.warn("these are a topic's entries as they are stored; read %s decodes them", decode)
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
		if r.reverse { // left ends it at the right one
			bounds.Skip = 0
		}
		r.rest = &bounds
		r.early = r.wanted.Since != nil && bounds.From >= status.End && r.wanted.Since.After(time.Now())
	}
	if err := r.print(ctx, store, false); err != nil {
		return err
	}
	reached := status.End
	if r.topic != nil && r.follow && !r.done { // an open transaction ends a scan early, and the last offsets may have no record
		rest, err := store.Locate(ctx, r.stream, live.Selection{View: r.wanted.View, Bounds: *r.rest, PastGaps: true})
		if err != nil {
			return err
		}
		if rest.From != r.rest.From {
			r.rest.From, r.rest.Skip = rest.From, 0
		}
		reached = rest.From
	}
	// All three were so before the scan began, so it has missed nothing.
	r.done = r.done || status.Sealed || reached >= r.rest.Until || overdue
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
	size := 256 << 10
	if follow { // each entry is flushed, and a topic may have many followers
		size = 4 << 10
	}
	out := bufio.NewWriterSize(r.stdout, size)
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	bar := r.progress()
	defer bar.clear()
	quiet := isTerminal(r.stdout) // the entries themselves show progress there
	at := r.place()
	for entry, err := range r.scan(ctx, store, follow) {
		if err != nil {
			r.stopInside(at)
			return cmp.Or(out.Flush(), err)
		}
		if at.repeats(entry.Offset) {
			continue
		}
		late := r.wanted.Before != nil && !entry.Time.Before(*r.wanted.Before)
		if late && r.reverse { // it was appended after the selection had been located
			continue
		}
		if late {
			r.done = true
			break
		}
		r.rest.Skip = 0
		if r.reverse {
			r.rest.Until = entry.Offset
		} else {
			r.rest.From = entry.End()
		}
		r.early = r.early && entry.Time.Before(*r.wanted.Since)
		if r.early {
			continue
		}
		write := func() error { return r.write(out, encoder, &entry, follow) }
		more := true
		if r.topic == nil {
			err = write()
		} else {
			more, err = r.topic.count(write)
		}
		if err != nil {
			return err
		}
		r.left--
		if r.left == 0 || !more {
			break
		}
		if !quiet && entry.Offset%256 == 0 {
			bar.show("at offset %d", entry.Offset)
		}
	}
	if at.seen > 0 && at.seen == at.skip && !r.reverse { // all of that batch had been printed
		r.rest.From, r.rest.Skip = at.offset+1, 0
	}
	r.done = r.done || r.left == 0 || follow
	return out.Flush()
}

// write prints one entry. A follower flushes it, because the next may be long in coming.
func (r *reader) write(out *bufio.Writer, encoder *json.Encoder, entry *stream.Entry, flush bool) (err error) {
	if r.format == formatJSONL {
		line := encodeEntry(entry)
		line.Partition = r.partition
		err = encoder.Encode(line)
	} else {
		_, err = out.Write(entry.Value)
	}
	if err == nil && r.format == formatLines {
		err = out.WriteByte('\n')
	}
	if flush && err == nil {
		err = out.Flush()
	}
	return err
}

// batchPlace is how far a scan has come among the entries of one offset. Only the messages of a Pulsar batch share one.
type batchPlace struct {
	offset stream.Offset
	// seen counts those that the scan has given. The first skip of them are not wanted.
	seen, skip int
}

// place returns where the next scan begins.
func (r *reader) place() batchPlace {
	if r.reverse {
		return batchPlace{offset: r.rest.Until - 1, skip: r.rest.Skip}
	}
	return batchPlace{offset: r.rest.From, skip: r.rest.Skip}
}

// repeats counts an entry, and reports whether it is to be skipped.
func (p *batchPlace) repeats(offset stream.Offset) bool {
	if offset != p.offset {
		*p = batchPlace{offset: offset}
	}
	p.seen++
	return p.seen <= p.skip
}

// stopInside has the next scan go on inside the last Pulsar batch, of which a scan that has failed may have given only part.
func (r *reader) stopInside(at batchPlace) {
	if at.seen <= at.skip || r.topic == nil || !strings.HasPrefix(string(r.stream.Name), topic.StreamPrefix) {
		return
	}
	r.rest.Skip = at.seen
	if r.reverse {
		r.rest.Until = at.offset + 1
	} else {
		r.rest.From = at.offset
	}
}
