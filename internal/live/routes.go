package live

import (
	"context"
	"fmt"
	"iter"
	"net/http"
	"time"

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

const helloPath = "/hello"

func pathOf(name string) string { return fmt.Sprintf("/%d/%s", version, name) }

func (s *server) routes() http.Handler {
	store := s.store
	mux := http.NewServeMux()
	mux.Handle("POST "+helloPath, simple(func(context.Context, none) (Holder, error) { return s.holder, nil }))
	for name, handler := range map[string]http.Handler{
		"list":          simple(s.list),
		"space":         simple(func(ctx context.Context, _ none) (stream.Space, error) { return store.Space(ctx) }),
		"diagnose":      simple(func(ctx context.Context, _ none) (diagnosis.Report, error) { return store.Diagnose(ctx) }),
		"health":        simple(func(context.Context, none) (diagnosis.Report, error) { return store.Health(), nil }),
		"materialize":   answer(s.materialize),
		"collect":       answer(s.collect),
		"explain":       simple(func(ctx context.Context, root Text) (gc.Explanation, error) { return store.Explain(ctx, string(root)) }),
		"explain-all":   answer(s.explainAll),
		"prepare-erase": simple(func(ctx context.Context, _ none) (none, error) { return none{}, store.PrepareErase(ctx) }),
		"erase":         answer(s.erase),
		"verify":        answer(s.verify),
		"backup":        simple(func(ctx context.Context, dir Text) (none, error) { return none{}, store.Backup(ctx, string(dir)) }),
		"add-backup":    answer(s.addBackup),
		"adopt":         simple(func(ctx context.Context, _ none) (none, error) { return none{}, store.Adopt(ctx) }),
		"access":        simple(func(ctx context.Context, _ none) (Policy, error) { return store.Access(ctx) }),
		"change-access": simple(store.ChangeAccess),
		"kafka-topic":   simple(func(ctx context.Context, name Text) ([]Ref, error) { return store.KafkaTopic(ctx, string(name)) }),
		"ensure":        simple(s.ensure),
		"index-keys":    simple(func(ctx context.Context, ref Ref) (none, error) { return none{}, store.IndexKeys(ctx, ref) }),
		"status":        simple(store.Status),
		"stream-space":  simple(store.StreamSpace),
		"append":        simple(s.append),
		"locate":        simple(s.locate),
		"scan":          answer(s.scan),
		"scan-key":      answer(s.scanKey),
		"trim":          simple(s.trim),
		"delete":        simple(s.delete),
		"repair":        simple(s.repair),
		"losses":        simple(store.Losses),
		"redrive":       simple(s.redrive),
		"cursors":       simple(store.Cursors),
		"reset-cursor":  simple(s.resetCursor),
		"delete-cursor": simple(s.deleteCursor),
	} {
		mux.Handle("POST "+pathOf(name), handler)
	}
	return mux
}

func (s *server) list(ctx context.Context, req listRequest) (headwater.ListResult, error) {
	return s.store.List(ctx, headwater.ListRequest{Prefix: string(req.Prefix), After: string(req.After), Limit: req.Limit})
}

func (s *server) materialize(ctx context.Context, req materializeRequest, out *reply) (materialize.Report, error) {
	return s.store.Materialize(ctx, materialize.PassOptions{NoGrace: req.NoGrace, OnProgress: func(r materialize.Report) { emit(out, r) }})
}

func (s *server) collect(ctx context.Context, req collectRequest, out *reply) (gc.Report, error) {
	if req.NoGrace && !req.DryRun {
		// Otherwise the ledger that is being written keeps its dead bytes. If this fails, the report says that a lease keeps it.
		_ = s.store.Roll(ctx)
	}
	return s.store.Collect(ctx, gc.PassOptions{
		DryRun: req.DryRun, NoGrace: req.NoGrace, DeleteOrphans: req.DeleteOrphans,
		OnItem:     func(item gc.Item) { emit(out, collectEvent{Item: &item}) },
		OnProgress: func(r gc.Report) { emit(out, collectEvent{Progress: &r}) },
	})
}

func (s *server) explainAll(ctx context.Context, _ none, out *reply) (none, error) {
	for x, err := range s.store.ExplainAll(ctx) {
		if err != nil {
			return none{}, err
		}
		emit(out, x)
	}
	return none{}, nil
}

func (s *server) erase(ctx context.Context, _ none, out *reply) (erase.Report, error) {
	return s.store.Erase(ctx, erase.PassOptions{OnProgress: func(r erase.Report) { emit(out, r) }})
}

func (s *server) verify(ctx context.Context, _ none, out *reply) (read.VerifyReport, error) {
	return s.store.Verify(ctx, read.VerifyOptions{
		OnDamage:   func(found *outcome.Error) { emit(out, verifyEvent{Damage: faultOf(found)}) },
		OnProgress: func(r read.VerifyReport) { emit(out, verifyEvent{Progress: &r}) },
	})
}

func (s *server) ensure(ctx context.Context, req ensureRequest) (stream.Status, error) {
	if err := s.spareAdapters(req.Name, appending); err != nil {
		return stream.Status{}, err
	}
	config := req.Config.Config
	config.IndexKeys = req.Config.IndexKeys
	return s.store.Ensure(ctx, string(req.Name), config)
}

func (s *server) append(ctx context.Context, req appendRequest) (stream.Result, error) {
	if err := s.spareAdapters(req.Stream.Name, appending); err != nil {
		return stream.Result{}, err
	}
	entries, err := decodeEntries(nil, req.entries)
	if err != nil {
		return stream.Result{}, err
	}
	found, err := s.store.open(ctx, req.Stream)
	if err != nil {
		return stream.Result{}, outcome.Restate(err, outcome.KnownNotCommitted)
	}
	result, err := found.AppendAsGuest(ctx, entries...)
	if outcome.ClassOf(err) == outcome.Fenced {
		err = fmt.Errorf("%w; have %v append the entries itself, or stop it first", err, s.holder)
	}
	return result, err
}

func (s *server) locate(ctx context.Context, req locateRequest) (Bounds, error) {
	return s.store.Locate(ctx, req.Stream, req.Selection)
}

func (s *server) scan(ctx context.Context, req scanRequest, out *reply) (none, error) {
	scan := req.ScanRequest
	scan.Reverse, scan.Borrow = req.Reverse, true
	return none{}, s.sendEntries(s.store.Scan(ctx, req.Stream, scan), scan.Follow, out)
}

func (s *server) scanKey(ctx context.Context, req scanKeyRequest, out *reply) (none, error) {
	req.Borrow = true
	return none{}, s.sendEntries(s.store.ScanKey(ctx, req.Stream, req.Key, req.ScanRequest), req.Follow, out)
}

// sendEntries has no deadline for its client, which may be a pager. Nothing else waits for a scan.
func (s *server) sendEntries(entries iter.Seq2[stream.Entry, error], follow bool, out *reply) error {
	const frameBytes = 256 << 10
	if follow {
		defer context.AfterFunc(s.following, func() { out.cancel(errClosing) })()
	}
	var frame []byte
	flush := func() {
		if len(frame) > 0 {
			out.send(frameEvent, frame, time.Time{})
		}
		frame = frame[:0]
	}
	defer flush()
	for entry, err := range entries {
		if err != nil {
			return err
		}
		frame = appendEntry(frame, &entry)
		if follow || len(frame) >= frameBytes { // a follower's next entry may be long in coming
			flush()
		}
	}
	return nil
}

func (s *server) trim(ctx context.Context, req trimRequest) (stream.Offset, error) {
	if err := s.spareAdapters(req.Stream.Name, trimming); err != nil {
		return 0, err
	}
	return s.store.Trim(ctx, req.Stream, req.Before)
}

func (s *server) delete(ctx context.Context, ref Ref) (none, error) {
	if err := s.spareAdapters(ref.Name, deleting); err != nil {
		return none{}, err
	}
	return none{}, s.store.Delete(ctx, ref)
}

func (s *server) resetCursor(ctx context.Context, req cursorRequest) (stream.Offset, error) {
	if err := s.spareAdapters(req.Stream.Name, movingCursors); err != nil {
		return 0, err
	}
	return s.store.ResetCursor(ctx, req.Stream, string(req.Cursor), req.To, req.Force)
}

func (s *server) redrive(ctx context.Context, letters Ref) (consume.RedriveReport, error) {
	if err := s.spareAdapters(letters.Name, movingCursors); err != nil {
		return consume.RedriveReport{}, err
	}
	return s.store.Redrive(ctx, letters)
}

func (s *server) deleteCursor(ctx context.Context, req cursorRequest) (none, error) {
	if err := s.spareAdapters(req.Stream.Name, movingCursors); err != nil {
		return none{}, err
	}
	return none{}, s.store.DeleteCursor(ctx, req.Stream, string(req.Cursor), req.Force)
}
