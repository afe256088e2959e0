package live

import (
	"context"
	"path/filepath"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/backup"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

// Remedy is [materialize.RepairOptions] that can be sent.
type Remedy struct {
	// From holds backups, of which Backup is one's number, or 0 for the newest. A directory may also be a copy of the store.
	From        Place
	Backup      uint64
	DeclareLost stream.Range
}

type repairRequest struct {
	Stream Ref
	Remedy Remedy
}

// Repair implements [Store].
func (l Local) Repair(ctx context.Context, ref Ref, remedy Remedy) (report materialize.RepairReport, err error) {
	s, err := l.open(ctx, ref)
	if err != nil {
		return report, err
	}
	repair := func(from materialize.Source) error {
		report, err = s.Repair(ctx, materialize.RepairOptions{From: from, DeclareLost: remedy.DeclareLost})
		return err
	}
	switch {
	case remedy.From != Place{}:
		err = l.withPlace(ctx, remedy.From, func(place provider.Objects) error {
			reader, err := backup.NewReader(ctx, place, remedy.Backup)
			if err == nil {
				return repair(reader)
			}
			if _, listErr := backup.List(ctx, place); outcome.ClassOf(listErr) == outcome.NotFound && remedy.From.Dir != "" && remedy.Backup == 0 {
				return headwater.ReadBackup(ctx, string(remedy.From.Dir), repair)
			}
			return err
		})
	case remedy != Remedy{}:
		err = repair(nil)
	default:
		report.Damaged, err = s.Damaged(ctx)
		if err == nil && len(report.Damaged) > 0 {
			err = outcome.About(outcome.New(outcome.Damaged, "some offsets cannot be read; nothing was changed"), s.Name())
		}
	}
	return report, err
}

// Losses implements [Store].
func (l Local) Losses(ctx context.Context, ref Ref) ([]stream.Loss, error) {
	s, err := l.open(ctx, ref)
	if err != nil {
		return nil, err
	}
	return s.Losses(ctx, 0, 0)
}

// Repair implements [Store]. The holder reads the backup, and a relative path is still taken from this process's working directory.
func (c *Client) Repair(ctx context.Context, s Ref, remedy Remedy) (materialize.RepairReport, error) {
	if remedy == (Remedy{}) {
		return ask[materialize.RepairReport](ctx, c, "repair", repairRequest{Stream: s})
	}
	if remedy.From.Dir != "" {
		dir, err := filepath.Abs(string(remedy.From.Dir))
		if err != nil {
			return materialize.RepairReport{}, outcome.Restate(err, outcome.KnownNotCommitted)
		}
		remedy.From.Dir = Text(dir)
	}
	return tell[materialize.RepairReport](ctx, c, "repair", repairRequest{s, remedy})
}

// Losses implements [Store].
func (c *Client) Losses(ctx context.Context, s Ref) ([]stream.Loss, error) {
	return ask[[]stream.Loss](ctx, c, "losses", s)
}

func (s *server) repair(ctx context.Context, req repairRequest) (materialize.RepairReport, error) {
	return s.store.Repair(ctx, req.Stream, req.Remedy)
}
