package live

import (
	"context"
	"path/filepath"
	"slices"

	"github.com/headwater-log/headwater/backup"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// Place is where backups are: the URL of a bucket, or else a directory.
type Place struct{ Bucket, Dir Text }

type backupRequest struct {
	Place   Place
	Keep    int
	Recheck bool
}

// AddBackup implements [Store].
func (l Local) AddBackup(ctx context.Context, to Place, opts backup.Options) (report backup.Report, err error) {
	err = l.withPlace(ctx, to, func(place provider.Objects) error {
		report, err = l.BackupTo(ctx, place, opts)
		return err
	})
	return report, err
}

// withPlace opens a place for as long as use takes.
func (l Local) withPlace(ctx context.Context, place Place, use func(provider.Objects) error) error {
	if place.Bucket == "" {
		return use(backup.Directory(place.Dir))
	}
	if l.OpenBucket == nil {
		return outcome.New(outcome.Unsupported, "to reach backups in a bucket, the program that has the store open must set control.Options.OpenBucket")
	}
	bucket, done, err := l.OpenBucket(ctx, string(place.Bucket))
	if err != nil {
		return err
	}
	defer done()
	return use(bucket)
}

func (s *server) addBackup(ctx context.Context, req backupRequest, out *reply) (backup.Report, error) {
	return s.store.AddBackup(ctx, req.Place, backup.Options{Keep: req.Keep, Recheck: req.Recheck, OnProgress: func(r backup.Report) { emit(out, r) }})
}

// AddBackup implements [Store]. The holder writes the backup, and a relative path is still taken
// from this process's working directory. Of the options it takes all but TempDir.
func (c *Client) AddBackup(ctx context.Context, to Place, opts backup.Options) (backup.Report, error) {
	if to.Dir != "" {
		dir, err := filepath.Abs(string(to.Dir))
		if err != nil {
			return backup.Report{}, outcome.Restate(err, outcome.KnownNotCommitted)
		}
		to.Dir = Text(dir)
	}
	report, err := pass(ctx, c, "add-backup", backupRequest{to, opts.Keep, opts.Recheck}, func(r *backup.Report) *backup.Report {
		return notify(opts.OnProgress, r)
	})
	if err != nil || to.Dir == "" {
		return report, err
	}
	// In a container, or with a private /tmp, the holder's path leads to a place that may vanish with it.
	seen, err := backup.List(ctx, backup.Directory(to.Dir))
	looked := err == nil || outcome.ClassOf(err) == outcome.NotFound
	if looked && !slices.ContainsFunc(seen, func(b backup.Backup) bool { return b.Time.Equal(report.Backup.Time) }) {
		return report, outcome.Restate(outcome.New(outcome.NotFound,
			"%v has written the backup to its own %s, which is not the one that this command sees: name a directory that both have mounted", c.Holder, to.Dir), outcome.KnownCommitted)
	}
	return report, nil
}
