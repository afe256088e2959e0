package headwater

import (
	"context"

	"github.com/headwater-log/headwater/backup"
	"github.com/headwater-log/headwater/internal/inside"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// BackupTo adds a backup of the store, as it is at one moment, to a bucket or a [backup.Directory]. It works for every
// kind of store, and copies only what the place lacks. Appends, reads and GC go on meanwhile. See [backup.Take].
func (s *Store) BackupTo(ctx context.Context, place provider.Objects, opts backup.Options) (report backup.Report, err error) {
	err = s.operate(ctx, "backup", "", func(ctx context.Context) error {
		if dir, ok := place.(backup.Directory); ok && dir != "" && inside.Dir(s.Dir(), string(dir)) {
			return outcome.New(outcome.Invalid, "a backup cannot go inside its own store")
		}
		report, err = backup.Take(ctx, s.cat.Set, place, opts)
		return err
	})
	return report, err
}
