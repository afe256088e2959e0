package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/salvage"
	"github.com/headwater-log/headwater/stream"
)

func (a *app) salvageCommand() *cobra.Command {
	var toObjects string
	var opts salvage.Options
	cmd := &cobra.Command{
		Use: "salvage --store SOURCE DEST", Short: "Make a new store of whatever is left of one", Args: cobra.ExactArgs(1),
		Long: `SOURCE is a directory that will not open, or a bucket's URL if only that is left. It is only read. If the directory
kept its objects in a bucket, name that with --objects. DEST is a directory that is empty or missing, or the URL of an empty bucket.
It does not open as a store until the salvage is complete. Running the command again resumes it.

The command exits with 0 only if all has come back for certain. Otherwise its report says what has not, or may not have.`,
		Example: "  headwater salvage --store data salvaged",
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.salvage(cmd.Context(), args[0], toObjects, opts)
		},
	}
	cmd.Flags().StringVar(&a.dir, "store", "", "the `source`: the store's directory, or its bucket's URL")
	cmd.Flags().StringVar(&a.objects, "objects", "", "the `URL` of the bucket in which the source kept its objects")
	cmd.Flags().StringVar(&toObjects, "to-objects", "", "keep the new store's objects in the bucket at this `URL`")
	cmd.Flags().BoolVar(&opts.IncludeUnproved, "include-unproved", false, "also take entries that cannot be proved committed, and may have been refused")
	return a.reporting(cmd)
}

func (a *app) salvage(ctx context.Context, dest, toObjects string, opts salvage.Options) error {
	from := salvage.Source{Dir: a.dir}
	if strings.Contains(a.dir, "://") && a.objects == "" {
		from.Dir, a.objects = "", a.dir
	}
	switch {
	case from.Dir == "" && a.objects == "":
		return outcome.New(outcome.Invalid, "name what is left of the store: --store DIR, --objects URL, or both")
	case strings.Contains(from.Dir, "://"):
		return outcome.New(outcome.Invalid, "beside --objects, --store is a directory")
	case strings.Contains(dest, "://") && toObjects != "":
		return outcome.New(outcome.Invalid, "beside --to-objects, DEST is a directory")
	}
	for _, bucket := range []struct {
		url  string
		into *provider.Objects
	}{{a.objects, &from.Objects}, {toObjects, &opts.Objects}} {
		if bucket.url == "" {
			continue
		}
		objects, done, err := openBucket(ctx, bucket.url)
		if err != nil {
			return err
		}
		defer done()
		*bucket.into = objects
	}
	bar := a.progress()
	opts.OnProgress = func(p salvage.Progress) {
		if p.Streams == 0 {
			bar.show("examined %d records and objects", p.Examined)
		} else {
			bar.show("%d of %d streams, %s copied", p.Done, p.Streams, size(p.Copied))
		}
	}
	result, err := salvageInto(ctx, from, dest, opts)
	bar.clear()
	switch {
	case err != nil && result.Streams == nil:
		return resumable(err)
	case err != nil: // a complete store refuses another run, so this may be the only report
		err = fmt.Errorf("%w\n%s may be complete, so keep this report; if it does not open, run the same command again", err, display(dest))
	case !result.Whole():
		err = outcome.New(outcome.Damaged, "%s is a sound store, but not all has come back for certain", display(dest))
	}
	return cmp.Or(report(a, salvagedOf(&result), describeSalvage(&result, dest, opts.IncludeUnproved)), err)
}

func salvageInto(ctx context.Context, from salvage.Source, dest string, opts salvage.Options) (salvage.Report, error) {
	if !strings.Contains(dest, "://") {
		return salvage.IntoDir(ctx, from, dest, opts)
	}
	// The probe writes, so it waits until DEST is known not to be the source.
	set, done, err := openBucketStore(ctx, "DEST", dest, true)
	defer done()
	if err != nil {
		return salvage.Report{}, err
	}
	return salvage.Into(ctx, from, set, opts)
}

// salvaged is what salvage reports.
type salvaged struct {
	Whole       bool             `json:"whole"`
	Current     bool             `json:"current"`
	AsOf        time.Time        `json:"as_of,omitzero"`
	Closed      bool             `json:"closed"`
	Streams     []salvagedStream `json:"streams"`
	Deleted     int64            `json:"deleted"`
	LostRecords []string         `json:"lost_records"`
	Notes       []string         `json:"notes"`
}

type salvagedStream struct {
	Name string `json:"name"`
	ID   string `json:"id"`
	offsets
	Unnamed       bool      `json:"unnamed"`
	Unconfigured  bool      `json:"unconfigured"`
	Certain       []offsets `json:"certain"`
	Lost          []offsets `json:"lost"`
	Unproved      []offsets `json:"unproved"`
	LostCompacted []offsets `json:"lost_compacted"`
}

func salvagedOf(r *salvage.Report) salvaged {
	gaps := func(gaps []salvage.Gap) []offsets {
		list := []offsets{}
		for _, gap := range gaps {
			list = append(list, offsets{Start: gap.Range.Start, End: gap.Range.End, Why: gap.Why})
		}
		return list
	}
	streams := []salvagedStream{}
	for _, s := range r.Streams {
		streams = append(streams, salvagedStream{
			s.Name, s.ID.String(), offsets{Start: s.Range.Start, End: s.Range.End}, s.Unnamed, s.Unconfigured,
			offsetsOf(s.Certain), gaps(s.Lost), gaps(s.Unproved), gaps(s.LostCompacted),
		})
	}
	return salvaged{r.Whole(), r.Current, r.AsOf, r.Closed, streams, r.Deleted, append([]string{}, r.LostRecords...), append([]string{}, r.Notes...)}
}

func describeSalvage(r *salvage.Report, dest string, included bool) string {
	var text strings.Builder
	for _, note := range r.Notes {
		fmt.Fprintln(&text, note)
	}
	var certain stream.Offset
	for i := range r.Streams {
		certain += describeSalvaged(&text, &r.Streams[i], included)
	}
	for _, record := range r.LostRecords {
		fmt.Fprintf(&text, "lost %s\n", record)
	}
	if r.Deleted > 0 {
		fmt.Fprintf(&text, "left out %s\n", count(r.Deleted, "deleted stream", "deleted streams"))
	}
	switch when := r.AsOf.Format(time.RFC3339); {
	case r.Current:
		fmt.Fprintln(&text, "the catalog is as it last stood, so nothing that was deleted or trimmed has come back")
	case r.Closed:
		fmt.Fprintf(&text, "the catalog is as it stood when the store was closed at %s; if it was used after that, what was deleted or trimmed then may have come back\n", when)
	case r.AsOf.IsZero():
		fmt.Fprintln(&text, "there is no snapshot of the catalog: deleted streams and trimmed entries may have come back, and the last appends may have left no trace")
	default:
		fmt.Fprintf(&text, "the catalog is known in full up to %s: what was deleted or trimmed later may have come back, and later appends may have left no trace\n", when)
	}
	fmt.Fprintf(&text, "made %s, with %s and %s\n", display(dest), count(int64(len(r.Streams)), "stream", "streams"), count(int64(certain), "certain offset", "certain offsets"))
	return text.String()
}

// describeSalvaged writes a line for each range of a stream, and returns how many offsets are certain.
func describeSalvaged(text *strings.Builder, s *salvage.Stream, included bool) (certain stream.Offset) {
	line := func(format string, args ...any) {
		fmt.Fprintf(text, "%s: %s\n", display(s.Name), fmt.Sprintf(format, args...))
	}
	switch {
	case s.Unnamed && s.Unconfigured:
		line("its name, settings and trim are lost, and it may have been deleted")
	case s.Unnamed:
		line("another stream has its name, and it may have been deleted")
	case s.Unconfigured:
		line("its settings and trim are lost")
	case len(s.Certain)+len(s.Lost)+len(s.Unproved) == 0:
		line("empty, at offset %d", s.Range.End)
	}
	for _, r := range s.Certain {
		certain += r.End - r.Start
		line("%v certain", r)
	}
	for _, gap := range s.Lost {
		line("%v lost: %s", gap.Range, gap.Why)
	}
	fate := "left out without --include-unproved"
	if included {
		fate = "included"
	}
	for _, gap := range s.Unproved {
		line("%v unproved, and %s: %s", gap.Range, fate, gap.Why)
	}
	for _, gap := range s.LostCompacted {
		line("%v lost from the compacted view: %s", gap.Range, gap.Why)
	}
	return certain
}
