package live

import (
	"context"
	"iter"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/backup"
	"github.com/headwater-log/headwater/consume"
	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/erase"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/stream"
)

// Store is what the commands do to a store. A method that [headwater.Store], [headwater.Stream]
// or package consume has too means the same here, and its result is likewise usable beside an error.
type Store interface {
	List(ctx context.Context, req headwater.ListRequest) (headwater.ListResult, error)
	Space(ctx context.Context) (stream.Space, error)
	Diagnose(ctx context.Context) (diagnosis.Report, error)
	Materialize(ctx context.Context, opts materialize.PassOptions) (materialize.Report, error)
	Collect(ctx context.Context, opts gc.PassOptions) (gc.Report, error)
	Explain(ctx context.Context, root string) (gc.Explanation, error)
	ExplainAll(ctx context.Context) iter.Seq2[gc.Explanation, error]
	// PrepareErase has the Kafka adapter let go of what its clients have deleted.
	PrepareErase(ctx context.Context) error
	Erase(ctx context.Context, opts erase.PassOptions) (erase.Report, error)
	Verify(ctx context.Context, opts read.VerifyOptions) (read.VerifyReport, error)
	Backup(ctx context.Context, dir string) error
	// AddBackup is [headwater.Store.BackupTo], for a place that it opens.
	AddBackup(ctx context.Context, to Place, opts backup.Options) (backup.Report, error)
	Adopt(ctx context.Context) error

	// Access returns the store's access policy, and ChangeAccess changes it, all or nothing.
	Access(ctx context.Context) (Policy, error)
	ChangeAccess(ctx context.Context, change AccessChange) (AccessResult, error)

	// KafkaTopic returns a topic's partitions, in order.
	KafkaTopic(ctx context.Context, name string) ([]Ref, error)

	// Ensure creates a stream if there is none of that name, and returns its status.
	Ensure(ctx context.Context, name string, config stream.Config) (stream.Status, error)
	// IndexKeys turns a stream's key index on, and keeps its other settings.
	IndexKeys(ctx context.Context, s Ref) error
	Status(ctx context.Context, s Ref) (stream.Status, error)
	StreamSpace(ctx context.Context, s Ref) (stream.Space, error)
	// Writer readies a stream for appends.
	Writer(ctx context.Context, s Ref) (Writer, error)
	// Locate finds the offsets of a selection.
	Locate(ctx context.Context, s Ref, sel Selection) (Bounds, error)
	Scan(ctx context.Context, s Ref, req stream.ScanRequest) iter.Seq2[stream.Entry, error]
	ScanKey(ctx context.Context, s Ref, key []byte, req stream.ScanRequest) iter.Seq2[stream.Entry, error]
	Trim(ctx context.Context, s Ref, before stream.Offset) (stream.Offset, error)
	Delete(ctx context.Context, s Ref) error
	// Repair with no remedy only lists the damage, and is class Damaged if there is any.
	Repair(ctx context.Context, s Ref, remedy Remedy) (materialize.RepairReport, error)
	Losses(ctx context.Context, s Ref) ([]stream.Loss, error)

	Cursors(ctx context.Context, s Ref) ([]consume.Status, error)
	// ResetCursor and DeleteCursor refuse a cursor that a consumer in the store's process has open, unless force is set.
	ResetCursor(ctx context.Context, s Ref, cursor string, to Position, force bool) (stream.Offset, error)
	DeleteCursor(ctx context.Context, s Ref, cursor string, force bool) error
	// Redrive sends dead letters back, except to the adapters' streams.
	Redrive(ctx context.Context, s Ref) (consume.RedriveReport, error)
}

// Ref names a stream. If it has an ID, a later stream of the same name is class NotFound.
type Ref struct {
	Name Text
	ID   stream.ID
	// Decoded asks for the records of a topic's stream, in place of its entries.
	Decoded bool `json:",omitzero"`
}

// Named refers to whichever stream has a name.
func Named(name string) Ref { return Ref{Name: Text(name)} }

// RefOf refers to the very stream that a status is of.
func RefOf(status *stream.Status) Ref { return Ref{Name: Text(status.Name), ID: status.ID} }

// Writer appends batches in order. Once one has failed, none behind it commits. It takes one caller at a time.
type Writer interface {
	// Submit returns an error only for a batch that is known not to have committed.
	// Otherwise wait gives the batch's result, even after ctx has ended.
	Submit(ctx context.Context, entries []stream.Entry) (wait func() (stream.Result, error), err error)
}

// Position is a [consume.Position] that can be sent: the end, a time, or else an offset, which may be [stream.Oldest].
type Position struct {
	Newest bool
	Time   *time.Time
	Offset stream.Offset
}

func (p Position) position() consume.Position {
	switch {
	case p.Newest:
		return consume.Newest()
	case p.Time != nil:
		return consume.Since(*p.Time)
	}
	return consume.At(p.Offset)
}
