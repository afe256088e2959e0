package stream_test

import (
	"encoding/json"
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/outcome"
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

// A host's own records may hold any of these before it is set.
func TestZeroValuesComeBackFromJSON(t *testing.T) {
	var zero struct {
		Profile    stream.Profile
		View       stream.View
		ID         stream.ID
		Attempt    stream.Attempt
		Outcome    outcome.Outcome
		Class      outcome.Class
		Blocker    outcome.Blocker
		Veto       outcome.Veto
		Root       outcome.RootState
		Task       outcome.TaskState
		Read       outcome.ReadEvent
		Rewrite    outcome.MaterializeEvent
		GC         outcome.GCEvent
		Bottleneck diagnosis.Bottleneck
		Severity   diagnosis.Severity
		Stage      diagnosis.Stage
	}
	text, err := json.Marshal(zero)
	got := zero
	got.Outcome = outcome.KnownCommitted
	if err = errors.Join(err, json.Unmarshal(text, &got)); err != nil || got != zero {
		t.Fatalf("%s became %+v, %v", text, got, err)
	}
}

func TestEnumsCanBeListedAndAreTextInJSON(t *testing.T) {
	type all struct {
		Profiles []stream.Profile
		Views    []stream.View
		ID       stream.ID
		Outcome  outcome.Outcome
	}
	sent := all{outcome.All[stream.Profile](), outcome.All[stream.View](), 1<<63 + 1, outcome.MayHaveCommitted}
	text, err := json.Marshal(sent)
	if err != nil || len(sent.Profiles) != 5 || !strings.HasSuffix(string(text), `["committed","compacted"],"ID":"8000000000000001","Outcome":"may_have_committed"}`) {
		t.Fatalf("%s, %v", text, err)
	}
	var got all
	if err := json.Unmarshal(text, &got); err != nil || !reflect.DeepEqual(got, sent) {
		t.Fatal(got, err)
	}
	for _, bad := range []string{"", "1", "800000000000000g", "+000000000000001"} {
		if err := got.ID.UnmarshalText([]byte(bad)); !errors.Is(err, outcome.Invalid) {
			t.Errorf("%q: %v", bad, err)
		}
	}
}
