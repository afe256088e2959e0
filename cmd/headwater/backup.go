package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/headwater-log/headwater/backup"
	"github.com/headwater-log/headwater/internal/live"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

func (a *app) backupCommand() *cobra.Command {
	var to string
	var opts backup.Options
	args := func(cmd *cobra.Command, args []string) error {
		flags := cmd.Flags()
		switch {
		case flags.Changed("keep") && opts.Keep < 1:
			return outcome.New(outcome.Invalid, "--keep takes 1 or more")
		case flags.Changed("to"):
			return cobra.ExactArgs(0)(cmd, args)
		case flags.Changed("keep") || opts.Recheck:
			return outcome.New(outcome.Invalid, "--keep and --recheck go with --to")
		}
		return cobra.ExactArgs(1)(cmd, args)
	}
	cmd := a.command("backup --store DIR DEST", "Back the store up to a directory or a bucket", args,
		func(ctx context.Context, args []string) error {
			if len(args) == 1 {
				return a.copyStore(ctx, args[0])
			}
			return a.addBackup(ctx, to, opts)
		})
	cmd.Long = `With --to in place of DEST, this adds a backup of any kind of store to a directory or a bucket. It verifies
what it copies, and copies only what is not there yet, so running it again resumes it.
The command restore makes a store of a backup.

With DEST, it copies a store that is wholly in one directory to an empty directory, which then opens as a store.`
	cmd.Example = "  headwater backup --store data --to backups --keep 7"
	cmd.Flags().StringVar(&to, "to", "", "the `place` of the backups: a directory, or a bucket's URL")
	cmd.Flags().IntVar(&opts.Keep, "keep", 0, "afterwards, remove all but the newest `N` backups")
	cmd.Flags().BoolVar(&opts.Recheck, "recheck", false, "also read what earlier backups copied, and replace what is damaged")
	return a.reporting(cmd)
}

func (a *app) copyStore(ctx context.Context, dir string) error {
	return a.reach(ctx, existing(), func(store live.Store) error {
		done := a.progress().tick("copying")
		err := store.Backup(ctx, dir)
		done()
		if err != nil {
			return err
		}
		return report(a, map[string]string{"backup": dir}, fmt.Sprintf("backed up to %s\n", display(dir)))
	})
}

func (a *app) addBackup(ctx context.Context, to string, opts backup.Options) error {
	place, err := parsePlace("--to", to)
	if err != nil {
		return err
	}
	return a.reach(ctx, existing(), func(store live.Store) error {
		bar := a.progress()
		opts.OnProgress = showCopying(bar)
		result, err := store.AddBackup(ctx, place, opts)
		bar.clear()
		if result.Backup.Number == 0 {
			return resumable(err)
		}
		text := "made " + describeBackup(&result)
		if opts.Keep > 0 {
			text += fmt.Sprintf("pruned %s, %s\n", count(int64(result.Pruned.Backups), "backup", "backups"), size(result.Pruned.Bytes))
		}
		return cmp.Or(report(a, result, text), err)
	})
}

func showCopying(bar *progress) func(backup.Report) {
	return func(r backup.Report) { bar.show("%s of %s, %s copied", size(r.Done), size(r.Total), size(r.Copied)) }
}

func describeBackup(r *backup.Report) string {
	b := r.Backup
	return fmt.Sprintf("backup %d of %s: %s, %s; copied %s\n", b.Number, b.Time.Format(time.RFC3339), count(b.Streams, "stream", "streams"), size(b.Bytes), size(r.Copied))
}

// resumable adds the next step to a failure that may pass.
func resumable(err error) error {
	if outcome.ClassOf(err).Transient() {
		return fmt.Errorf("%w\nrun the same command again to go on from here", err)
	}
	return err
}

// parsePlace tells a bucket's URL from a directory's path.
func parsePlace(flag, text string) (live.Place, error) {
	if text == "" {
		return live.Place{}, outcome.New(outcome.Invalid, "%s takes a directory, or a bucket's URL", flag)
	}
	if !strings.Contains(text, "://") {
		return live.Place{Dir: live.Text(text)}, nil
	}
	if _, err := parseBucket(flag, text); err != nil {
		return live.Place{}, err
	}
	return live.Place{Bucket: live.Text(text)}, nil
}

// withPlace opens the place that a flag names for as long as do takes.
func withPlace(ctx context.Context, flag, text string, do func(provider.Objects) error) error {
	place, err := parsePlace(flag, text)
	if err != nil {
		return err
	}
	if place.Bucket == "" {
		return do(backup.Directory(place.Dir))
	}
	bucket, done, err := openBucket(ctx, text)
	if err != nil {
		return err
	}
	defer done()
	return do(bucket)
}

func (a *app) backupsCommand() *cobra.Command {
	return a.reporting(&cobra.Command{
		Use: "backups PLACE", Short: "List the backups in a directory or a bucket", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return withPlace(cmd.Context(), "PLACE", args[0], func(place provider.Objects) error {
				backups, err := backup.List(cmd.Context(), place)
				if err != nil && len(backups) == 0 {
					return err
				}
				return cmp.Or(report(a, append([]backup.Backup{}, backups...), tabulateBackups(backups)), err)
			})
		},
	})
}

func tabulateBackups(backups []backup.Backup) string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	// A Builder takes every write.
	_, _ = fmt.Fprintln(table, "BACKUP\tTIME\tSTREAMS\tSIZE")
	for _, b := range backups {
		_, _ = fmt.Fprintf(table, "%d\t%s\t%d\t%s\n", b.Number, b.Time.Format(time.RFC3339), b.Streams, size(b.Bytes))
	}
	_ = table.Flush()
	return text.String()
}

func (a *app) restoreCommand() *cobra.Command {
	var from string
	var opts backup.RestoreOptions
	cmd := a.command("restore --from PLACE --store DIR", "Make a new store of a backup, on any storage", cobra.NoArgs,
		func(ctx context.Context, _ []string) error {
			if err := a.checkStoreFlags(); err != nil {
				return err
			}
			return withPlace(ctx, "--from", from, func(place provider.Objects) error { return a.restore(ctx, place, opts) })
		})
	cmd.Long = `The storage that the flags name must be empty, and need not be of the original's kind. It does not open as a
store until the restore is complete. Running the command again resumes it.`
	cmd.Flags().StringVar(&from, "from", "", "the `place` of the backups: a directory, or a bucket's URL")
	cmd.Flags().Uint64Var(&opts.Number, "backup", 0, "the backup's `number` (default: the newest)")
	_ = cmd.MarkFlagRequired("from") // fails only for a flag that does not exist
	return a.reporting(cmd)
}

func (a *app) restore(ctx context.Context, place provider.Objects, opts backup.RestoreOptions) error {
	// Connecting to PostgreSQL makes a schema, which a mistyped place should not.
	if _, err := backup.List(ctx, place); outcome.ClassOf(err) == outcome.NotFound {
		return err
	}
	set, done, err := a.connect(ctx, false)
	defer done()
	if err != nil {
		return err
	}
	bar := a.progress()
	opts.OnProgress = showCopying(bar)
	var result backup.Report
	if a.inDirectory() {
		opts.Objects = set.Objects
		result, err = backup.RestoreDir(ctx, place, a.dir, opts)
	} else {
		result, err = backup.Restore(ctx, place, set, opts)
	}
	bar.clear()
	if err != nil {
		return resumable(err)
	}
	return report(a, result, "restored "+describeBackup(&result))
}
