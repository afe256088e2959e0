package headwater

import (
	"context"
	"errors"

	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/local"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/stream"
)

// Damaged reads the whole stream, and returns the ranges that cannot be read. It changes nothing.
func (s *Stream) Damaged(ctx context.Context) ([]materialize.DamagedRange, error) {
	damaged, err := s.store.materializer.Damaged(ctx, s.id)
	return damaged, s.about(err)
}

// Repair takes the entries that cannot be read from a backup, or declares them lost. See [materialize.Engine.Repair].
func (s *Stream) Repair(ctx context.Context, opts materialize.RepairOptions) (report materialize.RepairReport, err error) {
	if err := s.store.may(RoleMaterializer, "materializer"); err != nil {
		return report, s.about(err)
	}
	err = s.operate(ctx, "repair", func(ctx context.Context) error {
		report, err = s.store.materializer.Repair(ctx, s.id, opts)
		return err
	})
	return report, err
}

// Losses returns in order the ranges that have been declared lost, and have some of the offsets
// from one up to another. An until of 0 is the stream's end. A loss is listed until a trim passes it.
func (s *Stream) Losses(ctx context.Context, from, until stream.Offset) ([]stream.Loss, error) {
	if err := s.store.open(); err != nil {
		return nil, err
	}
	snapshot, err := s.store.cat.Snapshot(ctx, s.id)
	if err != nil {
		return nil, s.about(err)
	}
	if until == 0 {
		until = snapshot.Head.End
	}
	losses, err := s.store.cat.DeclaredLosses(ctx, snapshot, stream.Range{Start: from, End: until})
	return losses, s.about(err)
}

// errOnlyRead refuses a directory once it has been read, so that opening it writes nothing.
var errOnlyRead = errors.New("the directory was only read")

// ReadBackup calls use with a reader of a directory that [Store.Backup] has made, and returns its error.
// The reader works only during the call, and is what [materialize.RepairOptions] takes. The directory is not changed.
func ReadBackup(ctx context.Context, dir string, use func(materialize.Source) error) error {
	var result error
	p, err := local.Open(ctx, dir, local.Options{MustExist: true, Accept: func(ctx context.Context, set provider.Set) error {
		result = readThrough(ctx, set, use)
		return errOnlyRead
	}})
	switch {
	case errors.Is(err, errOnlyRead):
		return result
	case err == nil:
		_ = p.Close() // that it opened is the failure to report
		return outcome.New(outcome.Invalid, "%s holds no backup", dir)
	}
	return outcome.Wrap(outcome.ClassOf(err), err, "opening the backup")
}

func readThrough(ctx context.Context, set provider.Set, use func(materialize.Source) error) error {
	reader, err := read.New(ctx, set, read.Options{})
	if err != nil {
		return outcome.Wrap(outcome.ClassOf(err), err, "opening the backup")
	}
	defer func() { _ = reader.Close(ctx) }() // it was only read
	return use(reader)
}
