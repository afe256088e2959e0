package providertest

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"sync"
	"testing"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// TestObjects checks a [provider.Objects].
func TestObjects(t *testing.T, open func(*testing.T) provider.Objects) {
	runAll(t, open, []namedCheck[provider.Objects]{
		{"RangedReads", objectRanges},
		{"Large", objectLarge},
		{"NeverReplaced", objectImmutable},
		{"OneOfTwoPutsWins", objectRace},
		{"WholeOrAbsent", objectTruncated},
		{"MissingAndDelete", objectDelete},
		{"List", objectList},
		{"Probe", objectProbe},
		{"ShrinkAndErase", objectUpkeep},
	})
}

func wantObject(t *testing.T, o provider.Objects, key string, want []byte) {
	t.Helper()
	stat, err := o.Stat(t.Context(), key)
	check.OK(t, err)
	if stat.Key != key || stat.Size != int64(len(want)) || stat.Modified.IsZero() {
		t.Fatalf("stat is %+v, want %d bytes", stat, len(want))
	}
	got := make([]byte, len(want))
	check.OK(t, o.Read(t.Context(), key, 0, got))
	if !bytes.Equal(got, want) {
		t.Fatalf("object %s has other bytes", key)
	}
}

func objectRanges(t *testing.T, o provider.Objects) {
	data := noise(1, 10_000)
	check.OK(t, o.Put(t.Context(), "a/b", provider.Body(data)))
	for _, r := range [][2]int{{0, 1}, {17, 4096}, {9999, 1}, {0, 10_000}} {
		got := make([]byte, r[1])
		check.OK(t, o.Read(t.Context(), "a/b", int64(r[0]), got))
		if !bytes.Equal(got, data[r[0]:r[0]+r[1]]) {
			t.Fatalf("wrong bytes for %v", r)
		}
	}
	for _, off := range []int64{9999, 10_000, 20_000} {
		check.Class(t, o.Read(t.Context(), "a/b", off, make([]byte, 2)), outcome.OutOfRange)
	}
}

// objectLarge passes the size at which S3 clients turn to multipart uploads.
func objectLarge(t *testing.T, o provider.Objects) {
	data := noise(2, 17<<20)
	check.OK(t, o.Put(t.Context(), "large", provider.Body(data)))
	// Such an upload meets its condition only at its last step, and by another path than a small one.
	check.OK(t, o.Put(t.Context(), "large", provider.Body(data)))
	check.Class(t, o.Put(t.Context(), "large", provider.Body(data[1:])), outcome.Exists)
	wantObject(t, o, "large", data)
}

func objectImmutable(t *testing.T, o provider.Objects) {
	data := noise(3, 5000)
	body := provider.Body(data)
	check.OK(t, o.Put(t.Context(), "a", body))
	check.OK(t, o.Put(t.Context(), "a", body))
	for _, other := range [][]byte{noise(4, 5000), data[:4999], append(bytes.Clone(data), 0)} {
		check.Class(t, o.Put(t.Context(), "a", provider.Body(other)), outcome.Exists)
	}
	wantObject(t, o, "a", data)
}

func objectRace(t *testing.T, o provider.Objects) {
	results := make([]error, 2)
	var wg sync.WaitGroup
	for i := range results {
		wg.Go(func() { results[i] = o.Put(t.Context(), "a", provider.Body(noise(uint64(i), 1000))) })
	}
	wg.Wait()
	winner := slices.Index(results, nil)
	if winner < 0 || results[1-winner] == nil {
		t.Fatalf("exactly one must win, got %v", results)
	}
	wantObject(t, o, "a", noise(uint64(winner), 1000))
}

// failingBody has bytes up to a point, and then an error.
type failingBody struct {
	until int64
	err   error
}

func (b failingBody) ReadAt(p []byte, off int64) (int, error) {
	if off+int64(len(p)) > b.until {
		return int(max(b.until-off, 0)), b.err
	}
	return len(p), nil
}

func objectTruncated(t *testing.T, o provider.Objects) {
	for _, cause := range []error{io.ErrClosedPipe, io.EOF} {
		if o.Put(t.Context(), "a", io.NewSectionReader(failingBody{600 << 10, cause}, 0, 1<<20)) == nil {
			t.Fatalf("a body that ended with %q was accepted", cause)
		}
		_, err := o.Stat(t.Context(), "a")
		check.Class(t, err, outcome.NotFound)
	}
	if err := o.Put(cancelled(), "b", provider.Body([]byte("x"))); err == nil {
		wantObject(t, o, "b", []byte("x"))
	} else if outcome.Of(err) == outcome.KnownNotCommitted {
		_, err := o.Stat(t.Context(), "b")
		check.Class(t, err, outcome.NotFound)
	}
}

func objectDelete(t *testing.T, o provider.Objects) {
	check.OK(t, o.Put(t.Context(), "d/a", provider.Body([]byte("a"))))
	check.OK(t, o.Put(t.Context(), "d/ab", provider.Body([]byte("ab"))))
	for _, key := range []string{"d/a", "d/a", "never/there"} {
		check.OK(t, o.Delete(t.Context(), key))
		_, err := o.Stat(t.Context(), key)
		check.Class(t, err, outcome.NotFound)
		check.Class(t, o.Read(t.Context(), key, 0, make([]byte, 1)), outcome.NotFound)
	}
	wantObject(t, o, "d/ab", []byte("ab"))
}

func objectList(t *testing.T, o provider.Objects) {
	want := []string{"o/a-b", "o/a.c", "o/a/1", "o/a/2", "o/b"}
	for i := range 12 {
		want = append(want, fmt.Sprintf("o/c%02d", i))
	}
	for _, key := range append([]string{"n/a", "o-a", "p"}, want...) {
		check.OK(t, o.Put(t.Context(), key, provider.Body([]byte(key))))
	}
	for _, limit := range []int{1, 2, len(want), 100} {
		var got []string
		for token, pages := "", 0; pages == 0 || token != ""; pages++ {
			page, next, err := o.List(t.Context(), "o/", token, limit)
			check.OK(t, err)
			if len(page) > limit || pages > 100 {
				t.Fatalf("page %d has %d objects with a limit of %d", pages, len(page), limit)
			}
			for _, object := range page {
				if object.Size != int64(len(object.Key)) || object.Modified.IsZero() {
					t.Fatalf("listed %+v", object)
				}
				got = append(got, object.Key)
			}
			token = next
		}
		slices.Sort(got)
		if !slices.Equal(got, want) {
			t.Fatalf("pages of %d gave %q", limit, got)
		}
	}
}

// objectProbe checks that a provider's own probe passes, and leaves nothing behind.
func objectProbe(t *testing.T, o provider.Objects) {
	probe := o.Info().Probe
	if probe == nil {
		return
	}
	check.OK(t, probe(t.Context()))
	left, _, err := o.List(t.Context(), "", "", 10)
	check.OK(t, err)
	if len(left) > 0 {
		t.Fatalf("the probe left %+v", left)
	}
}
