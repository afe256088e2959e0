package providertest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// TestMeta checks a [provider.Meta].
func TestMeta(t *testing.T, open func(*testing.T) provider.Meta) {
	runAll(t, open, []namedCheck[provider.Meta]{
		{"Conditions", metaConditions},
		{"ResultPerTransaction", metaBatch},
		{"ScanOrderAndPages", metaScan},
		{"Sweep", metaSweep},
		{"Limits", metaLimits},
		{"Cancelled", metaCancelled},
		{"NoLostUpdateOrTornGet", metaCounter},
		{"NoWriteSkew", metaWriteSkew},
		{"NoWriteSkewAgainstALargeBatch", metaLargeSkew},
		{"LargeGetIsOfOneMoment", metaLargeGet},
		{"SnapshotIsOfOneMoment", metaSnapshot},
		{"Hints", metaHints},
		{"ShrinkAndErase", metaUpkeep},
	})
	t.Run("Identity", func(t *testing.T) { metaIdentity(t, open(t), open(t)) })
}

// metaIdentity passes a provider that gives none. A copy of that is told from its owner only once it is some minutes old.
func metaIdentity(t *testing.T, one, other provider.Meta) {
	identity := func(m provider.Meta) string {
		info := m.Info()
		if info.Identify == nil {
			return info.Identity
		}
		identity, err := info.Identify(t.Context())
		check.OK(t, err)
		return identity
	}
	first := identity(one)
	check.OK(t, commit(t, one, nil, kvs("k", "v")))
	if again := identity(one); again != first {
		t.Errorf("its identity changed from %q to %q", first, again)
	}
	if first != "" && first == identity(other) {
		t.Errorf("two places have the identity %q", first)
	}
}

// kvs makes pairs from keys and values in turn. An empty value stands for absence.
func kvs(pairs ...string) (list []provider.KV) {
	for pair := range slices.Chunk(pairs, 2) {
		kv := provider.KV{Key: pair[0]}
		if pair[1] != "" {
			kv.Value = []byte(pair[1])
		}
		list = append(list, kv)
	}
	return list
}

func commit(t *testing.T, m provider.Meta, conditions, writes []provider.KV) error {
	return m.Commit(t.Context(), []provider.Txn{{If: conditions, Then: writes}})[0]
}

func wantValues(t *testing.T, m provider.Meta, want []provider.KV) {
	t.Helper()
	var keys []string
	for _, kv := range want {
		keys = append(keys, kv.Key)
	}
	got, err := m.Get(t.Context(), keys...)
	check.OK(t, err)
	for i, kv := range want {
		if !bytes.Equal(got[i], kv.Value) || (got[i] == nil) != (kv.Value == nil) {
			t.Fatalf("key %.40q has %.40q, want %.40q", kv.Key, got[i], kv.Value)
		}
	}
}

func metaConditions(t *testing.T, m provider.Meta) {
	check.OK(t, commit(t, m, kvs("a", ""), kvs("a", "1", "b", "2")))
	for _, wrong := range [][]provider.KV{kvs("a", ""), kvs("a", "11"), kvs("c", "1"), kvs("a", "1", "b", "1")} {
		err := commit(t, m, wrong, kvs("a", "x", "b", "", "c", "x"))
		check.Class(t, err, outcome.Conflict)
		if outcome.Of(err) != outcome.KnownNotCommitted {
			t.Fatalf("a failed condition is %v", outcome.Of(err))
		}
		wantValues(t, m, kvs("a", "1", "b", "2", "c", "", "a", "1"))
	}
	check.OK(t, commit(t, m, kvs("a", "1"), nil))
	check.OK(t, commit(t, m, kvs("a", "1", "c", ""), kvs("a", "", "b", "3", "never", "")))
	wantValues(t, m, kvs("a", "", "b", "3"))
	check.OK(t, commit(t, m, kvs("a", ""), kvs("a", "4")))
}

func metaBatch(t *testing.T, m provider.Meta) {
	check.OK(t, commit(t, m, nil, kvs("shared", "yes")))
	var txns []provider.Txn
	var want []provider.KV
	for i := range 600 {
		key, guess, value := fmt.Sprint("k", i), "yes", "v"
		if i%3 == 1 {
			guess, value = "no", ""
		}
		txns = append(txns, provider.Txn{If: kvs("shared", guess, key, ""), Then: kvs(key, "v")})
		want = append(want, kvs(key, value)...)
	}
	results := m.Commit(t.Context(), txns)
	if len(results) != len(txns) {
		t.Fatalf("%d results for %d transactions", len(results), len(txns))
	}
	for i, err := range results {
		if i%3 == 1 {
			check.Class(t, err, outcome.Conflict)
		} else {
			check.OK(t, err)
		}
	}
	wantValues(t, m, want)
}

func scanKeys(t *testing.T, m provider.Meta, start, end string, limit int) (keys []string) {
	t.Helper()
	for {
		page, err := m.Scan(t.Context(), start, end, limit)
		check.OK(t, err)
		if len(page) > limit {
			t.Fatalf("a page of %d with a limit of %d", len(page), limit)
		}
		for _, kv := range page {
			if string(kv.Value) != "="+kv.Key {
				t.Fatalf("key %q has %q", kv.Key, kv.Value)
			}
			keys = append(keys, kv.Key)
		}
		if len(page) < limit {
			return keys
		}
		start = keys[len(keys)-1] + "\x00"
	}
}

func metaScan(t *testing.T, m provider.Meta) {
	sorted := []string{"\x00", "A", "a", "a\x00", "a\x00\x00", "a%", "a'", "a/1", "a\x7f", "a\x80", "a\xff", "b", "\xff"}
	for _, key := range slices.Backward(sorted) {
		check.OK(t, commit(t, m, nil, kvs(key, "="+key)))
	}
	check.OK(t, commit(t, m, nil, kvs("a0", "gone")))
	check.OK(t, commit(t, m, nil, kvs("a0", "")))
	for _, limit := range []int{1, 2, 5, 100} {
		if got := scanKeys(t, m, "\x00", "\xff\xff", limit); !slices.Equal(got, sorted) {
			t.Fatalf("pages of %d gave %q", limit, got)
		}
		if got := scanKeys(t, m, "a", "b", limit); !slices.Equal(got, sorted[2:11]) {
			t.Fatalf("pages of %d gave %q between a and b", limit, got)
		}
	}
	if got := append(scanKeys(t, m, "b", "b", 5), scanKeys(t, m, "b", "a", 5)...); len(got) != 0 {
		t.Fatalf("empty ranges gave %q", got)
	}
}

func metaSweep(t *testing.T, m provider.Meta) {
	var txns []provider.Txn
	for i := range 5000 {
		key := fmt.Sprintf("k%04d", i)
		txns = append(txns, provider.Txn{Then: kvs(key, "="+key)})
	}
	for _, err := range m.Commit(t.Context(), txns) {
		check.OK(t, err)
	}
	check.OK(t, commit(t, m, kvs("k0001", "=k0001"), nil))
	check.OK(t, m.Sweep(t.Context(), "k0001", "k4999"))
	check.OK(t, m.Sweep(t.Context(), "x", "y"))
	if got := scanKeys(t, m, "k", "l", 10); !slices.Equal(got, []string{"k0000", "k4999"}) {
		t.Fatalf("%d keys are left", len(got))
	}
	check.Class(t, commit(t, m, kvs("k0001", "=k0001"), nil), outcome.Conflict)
}

func metaLimits(t *testing.T, m provider.Meta) {
	var many, large []provider.KV
	for i := range provider.MaxTxnOps {
		many = append(many, kvs(fmt.Sprint("many", i), "v")...)
	}
	for i := range provider.MaxTxnBytes/provider.MaxValueBytes - 1 {
		key := strings.Repeat("k", provider.MaxKeyBytes-1) + string(rune('a'+i))
		large = append(large, provider.KV{Key: key, Value: noise(uint64(i), provider.MaxValueBytes)})
	}
	for _, err := range m.Commit(t.Context(), []provider.Txn{{Then: many}, {Then: large}}) {
		check.OK(t, err)
	}
	wantValues(t, m, append(many, large...))
}

func metaCancelled(t *testing.T, m provider.Meta) {
	err := m.Commit(cancelled(), []provider.Txn{{Then: kvs("a", "1")}})[0]
	switch outcome.Of(err) {
	case outcome.KnownCommitted:
		wantValues(t, m, kvs("a", "1"))
	case outcome.KnownNotCommitted:
		wantValues(t, m, kvs("a", ""))
	case outcome.MayHaveCommitted:
	}
	check.OK(t, commit(t, m, nil, kvs("b", "1")))
}

// metaCounter raises two keys together from many goroutines.
func metaCounter(t *testing.T, m provider.Meta) {
	const workers, each = 4, 25
	check.OK(t, commit(t, m, nil, kvs("a", "0", "z", "0")))
	var wg sync.WaitGroup
	for range workers {
		wg.Go(func() {
			for done := 0; done < each; {
				got, err := m.Get(t.Context(), "a", "z")
				if err != nil || !bytes.Equal(got[0], got[1]) {
					t.Errorf("got %q, %v", got, err)
					return
				}
				n, _ := strconv.Atoi(string(got[0]))
				next := strconv.Itoa(n + 1)
				if err := commit(t, m, kvs("a", string(got[0])), kvs("a", next, "z", next)); err == nil {
					done++
				} else if outcome.ClassOf(err) != outcome.Conflict {
					t.Error(err)
					return
				}
			}
		})
	}
	wg.Wait()
	wantValues(t, m, kvs("a", strconv.Itoa(workers*each)))
}

// metaWriteSkew races transactions that each compare only what another writes.
func metaWriteSkew(t *testing.T, m provider.Meta) {
	for round := range 50 {
		keys := []string{fmt.Sprint("x", round), fmt.Sprint("y", round)}
		results := make([]error, 2)
		var wg sync.WaitGroup
		for i := range results {
			wg.Go(func() { results[i] = commit(t, m, kvs(keys[1-i], ""), kvs(keys[i], "1")) })
		}
		wg.Wait()
		if (results[0] == nil) == (results[1] == nil) {
			t.Fatalf("round %d: exactly one must apply, got %v", round, results)
		}
	}
}

// metaLargeSkew is metaWriteSkew where a provider may split one side, or lock it another way.
func metaLargeSkew(t *testing.T, m provider.Meta) {
	for round := range 10 {
		x, y := fmt.Sprint("x", round), fmt.Sprint("y", round)
		batch := []provider.Txn{{If: kvs(x, ""), Then: kvs(y, "1")}}
		for i := range 600 {
			batch = append(batch, provider.Txn{Then: kvs(fmt.Sprint("filler", i), x)})
		}
		var large error
		var wg sync.WaitGroup
		wg.Go(func() { large = m.Commit(t.Context(), batch)[0] })
		time.Sleep(time.Duration(round) * time.Millisecond)
		small := commit(t, m, kvs(y, ""), kvs(x, "1"))
		wg.Wait()
		if (large == nil) == (small == nil) {
			t.Fatalf("round %d: exactly one must apply, got %v and %v", round, large, small)
		}
	}
}

func metaLargeGet(t *testing.T, m provider.Meta) {
	keys := []string{"a"}
	for i := range 2000 {
		keys = append(keys, fmt.Sprint("absent", i))
	}
	keys = append(keys, "z")
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() {
		for i := range 100 {
			if err := commit(t, m, nil, kvs("a", fmt.Sprint(i), "z", fmt.Sprint(i))); err != nil {
				t.Error(err)
			}
		}
	})
	for range 20 {
		got, err := m.Get(t.Context(), keys...)
		check.OK(t, err)
		if !bytes.Equal(got[0], got[len(keys)-1]) {
			t.Fatalf("got %q and %q, which were never there together", got[0], got[len(keys)-1])
		}
	}
}

// metaHints has nothing to check of a provider that gives none, or finds that it cannot.
func metaHints(t *testing.T, m provider.Meta) {
	listen := m.Info().Hints
	if listen == nil {
		return
	}
	ctx, stop := context.WithCancel(t.Context())
	hints, ended := make(chan string, 1000), make(chan struct{})
	var cause error
	go func() {
		defer close(ended)
		cause = listen(ctx, "h", func(key string) { hints <- key })
	}()
	defer func() {
		stop()
		<-ended
		if cause == nil {
			t.Error("the hints ended with no error")
		}
	}()
	select {
	case key := <-hints:
		if key != "" {
			t.Fatalf("a hint of %q came before the word that it is listening", key)
		}
	case <-ended:
		check.Class(t, cause, outcome.Unsupported)
		return
	case <-time.After(30 * time.Second):
		t.Fatal("it never said that it is listening")
	}
	await := func(want ...string) {
		for len(want) > 0 {
			select {
			case key := <-hints:
				want = slices.DeleteFunc(want, func(w string) bool { return w == key })
				if key != "" && key[0] != 'h' {
					t.Fatalf("a hint of %q is outside the prefix", key)
				}
			case <-time.After(30 * time.Second):
				t.Fatalf("no hint came of %d keys, such as %q", len(want), want[0])
			}
		}
	}
	var keys []string
	txns := []provider.Txn{{Then: kvs("other", "v")}}
	for i := range 300 {
		keys = append(keys, fmt.Sprint("h\x00\xff ", strings.Repeat("k", i), i))
		txns = append(txns, provider.Txn{Then: kvs(keys[i], "v")})
	}
	check.OK(t, errors.Join(m.Commit(t.Context(), txns)...))
	deleted := keys[0]
	await(keys...)
	check.OK(t, commit(t, m, nil, kvs(deleted, "")))
	await(deleted)
}
