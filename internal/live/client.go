package live

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"iter"
	"os"
	"path/filepath"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/consume"
	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/erase"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/stream"
)

// List implements [Store].
func (c *Client) List(ctx context.Context, req headwater.ListRequest) (headwater.ListResult, error) {
	return ask[headwater.ListResult](ctx, c, "list", listRequest{Text(req.Prefix), Text(req.After), req.Limit})
}

// Space implements [Store].
func (c *Client) Space(ctx context.Context) (stream.Space, error) {
	return ask[stream.Space](ctx, c, "space", none{})
}

// Diagnose implements [Store].
func (c *Client) Diagnose(ctx context.Context) (diagnosis.Report, error) {
	return ask[diagnosis.Report](ctx, c, "diagnose", none{})
}

// Health returns the report that the holder can give from memory, which suits a frequent poll.
func (c *Client) Health(ctx context.Context) (diagnosis.Report, error) {
	return ask[diagnosis.Report](ctx, c, "health", none{})
}

// Materialize implements [Store]. Of the options it takes NoGrace and OnProgress.
func (c *Client) Materialize(ctx context.Context, opts materialize.PassOptions) (materialize.Report, error) {
	return pass(ctx, c, "materialize", materializeRequest{opts.NoGrace}, func(r *materialize.Report) *materialize.Report {
		return notify(opts.OnProgress, r)
	})
}

// Collect implements [Store]. Of the options it takes all but PurgeNow.
func (c *Client) Collect(ctx context.Context, opts gc.PassOptions) (gc.Report, error) {
	return pass(ctx, c, "collect", collectRequest{opts.DryRun, opts.NoGrace, opts.DeleteOrphans}, func(e collectEvent) *gc.Report {
		notify(opts.OnItem, e.Item)
		return notify(opts.OnProgress, e.Progress)
	})
}

// Erase implements [Store]. Of the options it takes OnProgress.
func (c *Client) Erase(ctx context.Context, opts erase.PassOptions) (erase.Report, error) {
	return pass(ctx, c, "erase", none{}, func(r *erase.Report) *erase.Report { return notify(opts.OnProgress, r) })
}

// Verify implements [Store].
func (c *Client) Verify(ctx context.Context, opts read.VerifyOptions) (read.VerifyReport, error) {
	return pass(ctx, c, "verify", none{}, func(e verifyEvent) *read.VerifyReport {
		if e.Damage != nil && opts.OnDamage != nil {
			opts.OnDamage(e.Damage.typed())
		}
		return notify(opts.OnProgress, e.Progress)
	})
}

// notify passes a value to a callback if there are both, and returns the value.
func notify[T any](callback func(T), value *T) *T {
	if callback != nil && value != nil {
		callback(*value)
	}
	return value
}

// Explain implements [Store].
func (c *Client) Explain(ctx context.Context, root string) (gc.Explanation, error) {
	return ask[gc.Explanation](ctx, c, "explain", Text(root))
}

// ExplainAll implements [Store].
func (c *Client) ExplainAll(ctx context.Context) iter.Seq2[gc.Explanation, error] {
	return sequence(ctx, c, "explain-all", none{}, func(room []gc.Explanation, payload []byte) ([]gc.Explanation, error) {
		var x gc.Explanation
		err := json.Unmarshal(payload, &x)
		return append(room[:0], x), err
	})
}

// Scan implements [Store].
func (c *Client) Scan(ctx context.Context, s Ref, req stream.ScanRequest) iter.Seq2[stream.Entry, error] {
	return sequence(ctx, c, "scan", scanRequest{s, req, req.Reverse}, decodeEntries)
}

// ScanKey implements [Store].
func (c *Client) ScanKey(ctx context.Context, s Ref, key []byte, req stream.ScanRequest) iter.Seq2[stream.Entry, error] {
	return sequence(ctx, c, "scan-key", scanKeyRequest{s, key, req}, decodeEntries)
}

// errEnough ends a call whose sequence is wanted no more.
var errEnough = errors.New("the loop has ended")

// sequence yields the items in a call's events, and then its error if it has one.
func sequence[Item, Body any](ctx context.Context, c *Client, name string, body Body, decode func(room []Item, payload []byte) ([]Item, error)) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		var items []Item
		_, err := exchange[none](ctx, c, request[Body]{path: pathOf(name), body: body, onEvent: func(payload []byte) (err error) {
			items, err = decode(items, payload)
			if err != nil {
				return err
			}
			for _, item := range items {
				if !yield(item, nil) {
					return errEnough
				}
			}
			return nil
		}})
		if err != nil && !errors.Is(err, errEnough) {
			yield(*new(Item), err)
		}
	}
}

// PrepareErase implements [Store].
func (c *Client) PrepareErase(ctx context.Context) error {
	_, err := tell[none](ctx, c, "prepare-erase", none{})
	return err
}

// Backup implements [Store]. The holder writes the copy, and a relative path is still taken from this process's working directory.
func (c *Client) Backup(ctx context.Context, dir string) (err error) {
	if dir != "" { // the holder refuses that
		dir, err = filepath.Abs(dir)
	}
	if err != nil {
		return outcome.Restate(err, outcome.KnownNotCommitted)
	}
	before, _ := os.Stat(filepath.Join(dir, storeLabel)) // as a rule there is none
	if _, err := tell[none](ctx, c, "backup", Text(dir)); err != nil {
		return err
	}
	// In a container, or with a private /tmp, the holder's path leads to a place that may vanish with it.
	after, err := os.Stat(filepath.Join(dir, storeLabel))
	if errors.Is(err, fs.ErrNotExist) || os.SameFile(before, after) {
		return outcome.Restate(outcome.New(outcome.NotFound,
			"%v has written the backup to its own %s, which is not the one that this command sees: name a directory that both have mounted", c.Holder, dir), outcome.KnownCommitted)
	}
	return nil
}

// storeLabel is the file that a backup gets last.
const storeLabel = "HEADWATER"

// Adopt implements [Store].
func (c *Client) Adopt(ctx context.Context) error {
	_, err := tell[none](ctx, c, "adopt", none{})
	return err
}

// Ensure implements [Store]. It may be repeated, so a lost answer does not leave it in doubt.
func (c *Client) Ensure(ctx context.Context, name string, config stream.Config) (stream.Status, error) {
	return ask[stream.Status](ctx, c, "ensure", ensureRequest{Text(name), sentConfig{config, config.IndexKeys}})
}

// IndexKeys implements [Store]. It may be repeated, as Ensure may.
func (c *Client) IndexKeys(ctx context.Context, s Ref) error {
	_, err := ask[none](ctx, c, "index-keys", s)
	return err
}

// Status implements [Store].
func (c *Client) Status(ctx context.Context, s Ref) (stream.Status, error) {
	return ask[stream.Status](ctx, c, "status", s)
}

// StreamSpace implements [Store].
func (c *Client) StreamSpace(ctx context.Context, s Ref) (stream.Space, error) {
	return ask[stream.Space](ctx, c, "stream-space", s)
}

// Locate implements [Store].
func (c *Client) Locate(ctx context.Context, s Ref, sel Selection) (Bounds, error) {
	return ask[Bounds](ctx, c, "locate", locateRequest{s, sel})
}

// Trim implements [Store].
func (c *Client) Trim(ctx context.Context, s Ref, before stream.Offset) (stream.Offset, error) {
	return tell[stream.Offset](ctx, c, "trim", trimRequest{s, before})
}

// Delete implements [Store].
func (c *Client) Delete(ctx context.Context, s Ref) error {
	_, err := tell[none](ctx, c, "delete", s)
	return err
}

// Cursors implements [Store].
func (c *Client) Cursors(ctx context.Context, s Ref) ([]consume.Status, error) {
	return ask[[]consume.Status](ctx, c, "cursors", s)
}

// Redrive implements [Store].
func (c *Client) Redrive(ctx context.Context, s Ref) (consume.RedriveReport, error) {
	return tell[consume.RedriveReport](ctx, c, "redrive", s)
}

// ResetCursor implements [Store].
func (c *Client) ResetCursor(ctx context.Context, s Ref, cursor string, to Position, force bool) (stream.Offset, error) {
	return tell[stream.Offset](ctx, c, "reset-cursor", cursorRequest{s, Text(cursor), to, force})
}

// DeleteCursor implements [Store].
func (c *Client) DeleteCursor(ctx context.Context, s Ref, cursor string, force bool) error {
	_, err := tell[none](ctx, c, "delete-cursor", cursorRequest{Stream: s, Cursor: Text(cursor), Force: force})
	return err
}
