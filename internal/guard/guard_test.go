package guard_test

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"regexp"
	"testing"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/guard"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/provider/memory"
)

func panicked(t *testing.T, what string, err error, want outcome.Outcome) {
	t.Helper()
	if !errors.Is(err, outcome.Panicked) || outcome.Of(err) != want {
		t.Errorf("%s: the error is %v (%v), want class Panicked (%v)", what, err, outcome.Of(err), want)
	}
}

func buggy(values []int) { values[3]++ }

func TestAPanicBecomesAnErrorThatNamesItsPlace(t *testing.T) {
	err := guard.Do("the callback", func() { buggy(nil) })
	panicked(t, "Do", err, outcome.KnownNotCommitted)
	if want := `^panicked: the callback: runtime error: index out of range .*, in guard_test.buggy \(guard_test.go:\d+\), called by `; !regexp.MustCompile(want).MatchString(err.Error()) {
		t.Errorf("the text is %q, want %s", err, want)
	}
	// The value's own class and outcome say nothing of what happened.
	panicked(t, "Call", guard.Call("it", func() error { panic(outcome.Restate(outcome.Conflict, outcome.KnownCommitted)) }), outcome.KnownNotCommitted)
}

func TestAResultPassesThrough(t *testing.T) {
	for _, want := range []error{nil, io.EOF, outcome.New(outcome.NotFound, "it")} {
		if got := guard.Call("it", func() error { return want }); !errors.Is(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}

func TestANilPointerIsNotLetOutAsAnError(t *testing.T) {
	for _, theirs := range []error{(*outcome.Error)(nil), (*fs.PathError)(nil)} {
		panicked(t, "Call", guard.Call("it", func() error { return theirs }), outcome.KnownNotCommitted)
	}
}

// The providers below embed nil interfaces, so every method that they do not define panics.
type (
	brokenMeta    struct{ provider.Meta }
	brokenObjects struct{ provider.Objects }
	brokenLedgers struct{ provider.Ledgers }
	brokenWriter  struct{ provider.LedgerWriter }
	// creating makes ledgers whose writers are broken.
	creating struct{ brokenLedgers }
)

func (brokenMeta) Info() provider.Info {
	return provider.Info{
		Hints:  func(context.Context, string, func(string)) error { panic("a bug") },
		Check:  func(context.Context) []*outcome.Error { panic("a bug") },
		Shrink: func(context.Context) error { panic("a bug") },
		Erase:  func(context.Context) error { panic("a bug") },
	}
}

func (brokenObjects) Info() provider.Info { return provider.Info{} }

func (brokenLedgers) Info() provider.Info { return provider.Info{} }

func (creating) Create(context.Context, provider.LedgerID, int64) (provider.LedgerWriter, error) {
	return brokenWriter{}, nil
}

func guarded(t *testing.T, set provider.Set) provider.Set {
	t.Helper()
	set, err := guard.Providers(set)
	if err != nil {
		t.Fatal(err)
	}
	return set
}

func brokenLedger(t *testing.T) provider.LedgerWriter {
	t.Helper()
	w, err := guarded(t, provider.Set{Ledgers: creating{}}).Ledgers.Create(t.Context(), 1, 1)
	if err != nil {
		t.Fatal(err)
	}
	return w
}

func TestAReadThatPanicsWroteNothingAndAWriteMayHave(t *testing.T) {
	ctx, txns := t.Context(), make([]provider.Txn, 2)
	set := guarded(t, provider.Set{Meta: brokenMeta{}, Objects: brokenObjects{}, Ledgers: brokenLedgers{}})
	meta, objects, ledgers := set.Meta, set.Objects, set.Ledgers
	_, _, listErr := objects.List(ctx, "", "", 1)
	for what, err := range map[string]error{
		"Meta.Get": check.ErrOf(meta.Get(ctx, "k")), "Meta.Scan": check.ErrOf(meta.Scan(ctx, "a", "b", 1)),
		"Hints": meta.Info().Hints(ctx, "", nil), "Check": meta.Info().Check(ctx)[0],
		"Shrink": meta.Info().Shrink(ctx), "Erase": meta.Info().Erase(ctx),
		"Objects.Read": objects.Read(ctx, "k", 0, nil), "Objects.Stat": check.ErrOf(objects.Stat(ctx, "k")), "Objects.List": listErr,
		"Ledgers.Marker": check.ErrOf(ledgers.Marker(ctx)), "Ledgers.Read": ledgers.Read(ctx, 1, 0, nil),
		"Ledgers.Stat": check.ErrOf(ledgers.Stat(ctx, 1)), "Ledgers.List": check.ErrOf(ledgers.List(ctx, 0, 1)),
		"Info": check.ErrOf(guard.Providers(provider.Set{Meta: struct{ provider.Meta }{}})),
	} {
		panicked(t, what, err, outcome.KnownNotCommitted)
	}
	results := meta.Commit(ctx, txns)
	for what, err := range map[string]error{
		"Meta.Commit, first": results[0], "Meta.Commit, second": results[1], "Meta.Sweep": meta.Sweep(ctx, "a", "b"),
		"Objects.Put": objects.Put(ctx, "k", nil), "Objects.Delete": objects.Delete(ctx, "k"),
		"Ledgers.SetMarker": ledgers.SetMarker(ctx, nil), "Ledgers.Create": check.ErrOf(ledgers.Create(ctx, 1, 1)), "Ledgers.Delete": ledgers.Delete(ctx, 1),
		"Append": brokenLedger(t).Append(ctx, nil), "AppendCommit": check.ErrOf(brokenLedger(t).AppendCommit(ctx, nil, txns)), "Seal": brokenLedger(t).Seal(ctx),
	} {
		panicked(t, what, err, outcome.MayHaveCommitted)
	}
}

func TestNoFrameIsSentToALedgerThatCannotSayWhereItEnds(t *testing.T) {
	for what, ask := range map[string]func(provider.LedgerWriter) int64{"Next": provider.LedgerWriter.Next, "Room": provider.LedgerWriter.Room} {
		w := brokenLedger(t)
		ask(w)
		panicked(t, "Append after "+what, w.Append(t.Context(), nil), outcome.KnownNotCommitted)
		panicked(t, "AppendCommit after "+what, check.ErrOf(w.AppendCommit(t.Context(), nil, nil)), outcome.KnownNotCommitted)
	}
}

// terse answers with too few results.
type terse struct{ brokenMeta }

func (terse) Get(context.Context, ...string) ([][]byte, error) { return nil, nil }

func (terse) Commit(context.Context, []provider.Txn) []error { return []error{nil} }

func TestTooFewResultsAreAFailure(t *testing.T) {
	meta := guarded(t, provider.Set{Meta: terse{}}).Meta
	if _, err := meta.Get(t.Context(), "k"); !errors.Is(err, outcome.Unavailable) {
		t.Errorf("Get: the error is %v, want class Unavailable", err)
	}
	results := meta.Commit(t.Context(), make([]provider.Txn, 2))
	if len(results) != 2 || outcome.Of(results[0]) != outcome.MayHaveCommitted || outcome.Of(results[1]) != outcome.MayHaveCommitted {
		t.Errorf("Commit: the results are %v, want two that are unknown", results)
	}
}

func TestProvidersAreGuardedOnce(t *testing.T) {
	once := guarded(t, memory.New())
	if twice := guarded(t, once); twice != once {
		t.Error("a guarded set was wrapped again")
	}
	if guarded(t, provider.Set{Meta: once.Meta}).Ledgers != nil {
		t.Error("a set without ledgers was given some")
	}
}

// reserveOnly refuses a Put that may not use the reserve.
type reserveOnly struct{ brokenObjects }

func (reserveOnly) Put(ctx context.Context, _ string, _ *io.SectionReader) error {
	if !provider.MayUseReserve(ctx) {
		return outcome.New(outcome.NoSpace, "only the reserve is left")
	}
	return nil
}

func TestLeaveToUseTheReserveReachesTheProvider(t *testing.T) {
	set := memory.New()
	set.Objects = reserveOnly{}
	faulty := faults.Wrap(set)
	objects, ctx := guarded(t, faulty.Set).Objects, provider.WithReserve(t.Context())
	check.Refused(t, objects.Put(t.Context(), "k", provider.Body(nil)), outcome.NoSpace)
	check.OK(t, objects.Put(ctx, "k", provider.Body(nil)))

	faulty.Inject(func(faults.Call) faults.Fault { return faults.Fault{Kind: faults.LandLate} })
	check.Equal(t, outcome.Of(objects.Put(ctx, "k", provider.Body(nil))), outcome.MayHaveCommitted)
	check.Equal(t, faulty.Land(t.Context()), 1)
}
