package live

import (
	"context"
	"iter"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/consume"
	"github.com/headwater-log/headwater/internal/wiring"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
	"github.com/headwater-log/headwater/wal"
)

// Local is the [Store] of a process that has the store open itself.
type Local struct {
	*headwater.Store
	// Prepare is kafka.PrepareErase, or nil in a program that does not link the Kafka adapter.
	Prepare func(context.Context, *headwater.Store) error
	// OpenBucket is nil in a program that does not back up to buckets.
	OpenBucket func(ctx context.Context, url string) (bucket provider.Objects, done func(), err error)
	// OpenTopic and Decode are those of control.Options. They are nil in a program that does not read topics.
	OpenTopic func(ctx context.Context, store *headwater.Store, name string) ([]*headwater.Stream, error)
	Decode    func(*headwater.Stream) *headwater.Stream
}

var _ Store = Local{}

func (l Local) open(ctx context.Context, ref Ref) (*headwater.Stream, error) {
	s, err := l.Open(ctx, string(ref.Name))
	if err == nil && ref.ID != 0 && ref.ID != s.ID() {
		return nil, outcome.About(outcome.New(outcome.NotFound, "it has been deleted, and its name used again"), s.Name())
	}
	if err == nil && ref.Decoded {
		return l.decoded(s)
	}
	return s, err
}

// PrepareErase implements [Store].
func (l Local) PrepareErase(ctx context.Context) error {
	if l.Prepare != nil {
		return l.Prepare(ctx, l.Store)
	}
	page, err := l.List(ctx, headwater.ListRequest{Prefix: kafkaPrefix, Limit: 1})
	if len(page.Streams) > 0 {
		return outcome.New(outcome.Unsupported, "the program that has the store open must set control.Options.PrepareErase to kafka.PrepareErase")
	}
	return err
}

// Ensure implements [Store].
func (l Local) Ensure(ctx context.Context, name string, config stream.Config) (stream.Status, error) {
	s, err := l.OpenOrCreate(ctx, name, config)
	if err != nil {
		return stream.Status{}, err
	}
	return s.Status(ctx)
}

// IndexKeys implements [Store].
func (l Local) IndexKeys(ctx context.Context, ref Ref) error {
	s, err := l.open(ctx, ref)
	if err != nil {
		return err
	}
	status, err := s.Status(ctx)
	if err != nil || status.Config.IndexKeys {
		return err
	}
	if err := CheckIndexable(s.Name(), status.Config); err != nil {
		return err
	}
	status.Config.IndexKeys = true
	return s.Reconfigure(ctx, status.Config)
}

// Status implements [Store].
func (l Local) Status(ctx context.Context, ref Ref) (stream.Status, error) {
	s, err := l.open(ctx, ref)
	if err != nil {
		return stream.Status{}, err
	}
	return s.Status(ctx)
}

// StreamSpace implements [Store].
func (l Local) StreamSpace(ctx context.Context, ref Ref) (stream.Space, error) {
	s, err := l.open(ctx, ref)
	if err != nil {
		return stream.Space{}, err
	}
	return s.Space(ctx)
}

// Writer takes the stream over. It is for a command's own store, which has no host whose writer that could fence.
func (l Local) Writer(ctx context.Context, ref Ref) (Writer, error) {
	s, err := l.open(ctx, ref)
	if err != nil {
		return nil, err
	}
	// The directory's lock makes us the only writer, so we may continue the last one's term.
	// In a shared store that writer may be alive, and a host's leader is not ours to fence.
	var opts wal.WriterOptions
	if l.Dir() != "" {
		status, err := s.Status(ctx)
		if err != nil {
			return nil, err
		}
		opts.Term = status.Term
	}
	w, err := s.NewWriter(ctx, opts)
	if err != nil {
		return nil, err
	}
	return pipeline{w}, nil
}

type pipeline struct{ w *wal.Writer }

func (p pipeline) Submit(ctx context.Context, entries []stream.Entry) (func() (stream.Result, error), error) {
	future, err := p.w.Submit(ctx, stream.Batch{Entries: entries})
	if err != nil {
		return nil, err
	}
	return func() (stream.Result, error) { return future.Wait(context.WithoutCancel(ctx)) }, nil
}

// Scan implements [Store].
func (l Local) Scan(ctx context.Context, ref Ref, req stream.ScanRequest) iter.Seq2[stream.Entry, error] {
	s, err := l.open(ctx, ref)
	if err != nil {
		return func(yield func(stream.Entry, error) bool) { yield(stream.Entry{}, err) }
	}
	return s.Scan(ctx, req)
}

// ScanKey implements [Store].
func (l Local) ScanKey(ctx context.Context, ref Ref, key []byte, req stream.ScanRequest) iter.Seq2[stream.Entry, error] {
	s, err := l.open(ctx, ref)
	if err != nil {
		return func(yield func(stream.Entry, error) bool) { yield(stream.Entry{}, err) }
	}
	return s.ScanKey(ctx, key, req)
}

// Trim implements [Store].
func (l Local) Trim(ctx context.Context, ref Ref, before stream.Offset) (stream.Offset, error) {
	s, err := l.open(ctx, ref)
	if err != nil {
		return 0, err
	}
	return s.Trim(ctx, before)
}

// Delete implements [Store].
func (l Local) Delete(ctx context.Context, ref Ref) error {
	s, err := l.open(ctx, ref)
	if err != nil {
		return err
	}
	return s.Delete(ctx)
}

// Cursors implements [Store].
func (l Local) Cursors(ctx context.Context, ref Ref) ([]consume.Status, error) {
	s, err := l.open(ctx, ref)
	if err != nil {
		return nil, err
	}
	return consume.List(ctx, s)
}

// Redrive implements [Store].
func (l Local) Redrive(ctx context.Context, ref Ref) (consume.RedriveReport, error) {
	letters, err := l.open(ctx, ref)
	if err != nil {
		return consume.RedriveReport{}, err
	}
	return consume.Redrive(ctx, letters, consume.RedriveOptions{Open: func(ctx context.Context, name string) (*headwater.Stream, error) {
		if IsAdapters(name) { // a letter's headers are anybody's text
			return nil, outcome.New(outcome.NotFound, "an adapter's stream takes no entries from outside")
		}
		return letters.Store().Open(ctx, name)
	}})
}

// ResetCursor implements [Store].
func (l Local) ResetCursor(ctx context.Context, ref Ref, cursor string, to Position, force bool) (stream.Offset, error) {
	s, err := l.openForCursor(ctx, ref, cursor, force)
	if err != nil {
		return 0, err
	}
	return consume.Reset(ctx, s, cursor, to.position())
}

// DeleteCursor implements [Store].
func (l Local) DeleteCursor(ctx context.Context, ref Ref, cursor string, force bool) error {
	s, err := l.openForCursor(ctx, ref, cursor, force)
	if err != nil {
		return err
	}
	return consume.Delete(ctx, s, cursor)
}

func (l Local) openForCursor(ctx context.Context, ref Ref, cursor string, force bool) (*headwater.Stream, error) {
	s, err := l.open(ctx, ref)
	if err == nil && !force && s.Bookmarks().InUse(ctx, wiring.Key{}, cursor) {
		return nil, outcome.About(outcome.New(outcome.Held,
			"a running consumer has cursor %q open, and would be fenced: stop that consumer first, or give --force", cursor), s.Name())
	}
	return s, err
}
