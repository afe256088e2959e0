package stream_test

import (
	"testing"

	"github.com/headwater-log/headwater/stream"
)

const goldenAttempt = "00000000000000ab.7.10-12"

func TestAttemptText(t *testing.T) {
	want := stream.Attempt{Stream: 0xab, Epoch: 7, Range: stream.Range{Start: 10, End: 12}}
	var got stream.Attempt
	if err := got.UnmarshalText([]byte(goldenAttempt)); err != nil || got != want || want.String() != goldenAttempt {
		t.Fatalf("got %v, %v", got, err)
	}
	for _, bad := range []string{"", "ab.7.10-12", goldenAttempt + " ", "00000000000000ab.0.10-12", "00000000000000ab.7.12-10"} {
		if got.UnmarshalText([]byte(bad)) == nil {
			t.Errorf("%q passes", bad)
		}
	}
}

func FuzzAttempt(f *testing.F) {
	f.Add(goldenAttempt)
	f.Fuzz(func(t *testing.T, text string) {
		var a stream.Attempt
		if a.UnmarshalText([]byte(text)) == nil && a.String() != text {
			t.Fatalf("%q became %v", text, a)
		}
	})
}
