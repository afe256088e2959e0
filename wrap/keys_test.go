package wrap_test

import (
	"bytes"
	"context"
	"testing"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/stream"
	"github.com/headwater-log/headwater/wal"
	"github.com/headwater-log/headwater/wrap"
)

func openIndexed(t *testing.T, wrappers ...wrap.Wrapper) *headwater.Stream {
	s := open(t, memory.New(), wrappers...)
	check.OK(t, s.Reconfigure(t.Context(), storetest.Indexed))
	return s
}

// prefixed stores each key behind a prefix. Like a wrapper that knows of no conditions, it makes a batch of its own.
func prefixed(prefix string) wrap.Wrapper {
	return wrap.Wrapper{
		Key: func(_ context.Context, _ wrap.Stream, key []byte) ([]byte, error) {
			return append([]byte(prefix), key...), nil
		},
		Append: edit(func(b *stream.Batch) {
			*b = stream.Batch{Entries: b.Entries}
			b.Entries[0].Key = append([]byte(prefix), b.Entries[0].Key...)
		}),
		Read: alter(nil, func(r *stream.ReadResult) error {
			for i, e := range r.Entries {
				r.Entries[i].Key = bytes.TrimPrefix(e.Key, []byte(prefix))
			}
			return nil
		}),
	}
}

func TestKeysGoThroughTheWrappers(t *testing.T) {
	for name, add := range forms {
		s := openIndexed(t, prefixed("a/"), tagged("t:"), prefixed("b/"))
		check.Must(add(t, s, storetest.SetIf("k", stream.NoEntry)))(t)
		conflict := check.Refused(t, check.ErrOf(add(t, s, storetest.SetIf("k", stream.NoEntry))), outcome.KeyConflict, name)
		check.Equal(t, conflict.Key, "k", name)
		check.Must(add(t, s, storetest.SetIf("k", 0)))(t)

		latest, _, err := s.Get(t.Context(), []byte("k"))
		check.OK(t, err)
		check.Equal(t, []any{latest.Offset, string(latest.Key), string(latest.Value)}, []any{stream.Offset(1), "k", "v"}, name)
		var values string
		for e, err := range s.ScanKey(t.Context(), []byte("k"), stream.ScanRequest{Reverse: true}) {
			check.OK(t, err)
			values += string(e.Value)
		}
		check.Equal(t, values, "vv", name)
	}
}

func TestAWrapperThatChangesKeysUnannouncedCannotVoidACondition(t *testing.T) {
	unannounced := prefixed("a/")
	unannounced.Key = nil
	inPlace := wrap.Wrapper{Append: edit(func(b *stream.Batch) { b.Entries[0].Key[0]++ })}
	for _, wrapper := range []wrap.Wrapper{unannounced, inPlace} {
		s := openIndexed(t, wrapper)
		check.Refused(t, check.ErrOf(s.AppendBatch(t.Context(), storetest.SetIf("k", stream.NoEntry))), outcome.Invalid)
	}
}

func TestAWrapperCanRefuseToSayThatAKeyIsAbsent(t *testing.T) {
	refusesReads := wrap.Wrapper{Read: alter(nil, func(*stream.ReadResult) error { return errQuota })}
	refusesKeys := wrap.Wrapper{Key: func(context.Context, wrap.Stream, []byte) ([]byte, error) { return nil, errQuota }}
	for _, wrapper := range []wrap.Wrapper{refusesReads, refusesKeys} {
		s := openIndexed(t, wrapper)
		_, _, err := s.Get(t.Context(), []byte("k"))
		check.Refused(t, err, outcome.Refused)
	}
}

func TestAWrapperThatLowersLimitsMakesNoScanMissAnEntry(t *testing.T) {
	s := openIndexed(t, wrap.Wrapper{Read: alter(func(r *stream.ReadRequest) { r.MaxEntries = 1 }, nil)})
	for i := range stream.Offset(9) {
		check.Must(s.AppendBatch(t.Context(), storetest.SetIf("k", i-1)))(t)
	}
	w := &storetest.World{TB: t}
	for _, reverse := range []bool{false, true} {
		check.Equal(t, len(w.Collect(s.Scan(t.Context(), stream.ScanRequest{Reverse: reverse}))), 9)
		check.Equal(t, len(w.Collect(s.ScanKey(t.Context(), []byte("k"), stream.ScanRequest{Reverse: reverse}))), 9)
	}
}

func TestAJointCommitsConflictNamesTheCallersKey(t *testing.T) {
	a := openIndexed(t, prefixed("p/"))
	b := check.Must(a.Store().Create(t.Context(), "b", storetest.Indexed))(t)
	// What a's wrapper stores for "k" is what b's caller asks for.
	inA := headwater.Append{Stream: a, Batch: storetest.SetIf("k", stream.NoEntry)}
	inB := headwater.Append{Stream: b, Batch: storetest.SetIf("p/k", 0)}
	commit := func() {
		for _, appends := range [][]headwater.Append{{inA, inB}, {inB, inA}} {
			conflict := check.Refused(t, check.ErrOf(a.Store().Commit(t.Context(), headwater.Txn{Appends: appends})), outcome.KeyConflict)
			check.Equal(t, conflict.Stream+" "+conflict.Key, "b p/k")
		}
	}
	commit()
	inB.Stream, inB.Writer = nil, check.Must(b.NewWriter(t.Context(), wal.WriterOptions{}))(t)
	commit()
}
