package integration

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/blobstore"
	"github.com/headwater-log/headwater/provider/providertest"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/stream"
)

type bucketTests map[string]func(*testing.T, *bucketServer)

// run adds what every cloud must pass, and runs the tests on one server.
func (tests bucketTests) run(t *testing.T, s *bucketServer) {
	tests["Conformance"] = func(t *testing.T, s *bucketServer) {
		providertest.TestObjects(t, func(t *testing.T) provider.Objects { return s.newBucket(t).objects(t) })
	}
	tests["Silence"], tests["FollowRecovers"] = bucketSilence, bucketFollowRecovers
	tests["Refusals"], tests["AppendsResume"] = bucketRefusals, bucketAppendsResume
	tests["CreatorsRace"], tests["CancelledProbe"] = bucketCreatorsRace, bucketCancelledProbe
	tests["LostReply"] = bucketLostReply
	for name, test := range tests {
		t.Run(name, func(t *testing.T) { test(t, s) })
	}
}

func TestBucketsOnVersitygw(t *testing.T) {
	bucketTests{
		"WrongKey": bucketWrongKey, "LifeCycleUnderThePolicy": s3PolicySuffices, "EachActionIsNeeded": s3PolicyIsLeast, "Reader": s3Reader,
		"Versioning": s3Versioning, "Checksums": s3Checksums, "ExpiredToken": s3ExpiredToken,
	}.run(t, startVersitygw(t))
}

func TestBucketsOnFakeGCS(t *testing.T) {
	bucketTests{
		"LifeCycle": plainLifeCycle, "Retention": gcsRetention, "SmallPuts": gcsSmallPuts, "IgnoredConditions": gcsIgnoredConditions,
		"DeadHTTP2Connection": gcsDeadConnection,
	}.run(t, startFakeGCS(t))
}

func TestBucketsOnAzurite(t *testing.T) {
	bucketTests{
		"LifeCycle": plainLifeCycle, "WrongKey": bucketWrongKey, "Retention": azureRetention, "UnresolvedName": azureUnresolvedName,
	}.run(t, startAzurite(t))
}

// bucketStore opens a store that does no background work, and that is closed when the test ends.
func bucketStore(t *testing.T, dir string, objects provider.Objects) (*headwater.Store, error) {
	store, err := headwater.Open(t.Context(), dir, headwater.Options{
		Objects: objects, Materialize: materialize.Options{Manual: true}, GC: gc.Options{Manual: true},
	})
	if err == nil {
		t.Cleanup(func() { _ = store.Close(context.Background()) })
	}
	return store, err
}

func (b *testBucket) store(t *testing.T, dir string) *headwater.Store {
	store, err := bucketStore(t, dir, b.objects(t))
	check.OK(t, err)
	return store
}

func wantBucketError(t *testing.T, what string, err error, class outcome.Class) {
	t.Helper()
	if !errors.Is(err, class) {
		t.Fatalf("%s: the error is %v, want class %v", what, err, class)
	}
}

// bucketCreatorsRace has several stores created at once under one prefix. Each probes the server meanwhile.
func bucketCreatorsRace(t *testing.T, s *bucketServer) {
	b, results := s.newBucket(t), make([]error, 4)
	var wg sync.WaitGroup
	for i := range results {
		dir, objects := t.TempDir(), b.objects(t)
		wg.Go(func() { results[i] = check.ErrOf(bucketStore(t, dir, objects)) })
	}
	wg.Wait()
	refusals := slices.DeleteFunc(slices.Clone(results), func(err error) bool { return err == nil })
	if len(refusals) != len(results)-1 {
		t.Fatalf("exactly one must be created: %v", results)
	}
	for _, err := range refusals {
		wantBucketError(t, "a later creator", err, outcome.WrongStore)
	}
	if keys := b.keys(t); slices.ContainsFunc(keys, func(key string) bool { return strings.Contains(key, "probe") }) {
		t.Fatalf("the bucket holds %q", keys)
	}
}

func plainLifeCycle(t *testing.T, s *bucketServer) { bucketLifeCycle(t, s.newBucket(t)) }

func bucketLifeCycle(t *testing.T, b *testBucket) {
	ctx, dir := t.Context(), t.TempDir()
	store := b.store(t, dir)
	tidy := func() {
		check.OK(t, check.ErrOf(store.Materialize(ctx, materialize.PassOptions{NoGrace: true})))
		check.OK(t, store.Roll(ctx))
		check.OK(t, check.ErrOf(store.Collect(ctx, gc.PassOptions{NoGrace: true})))
	}
	reopen := func() {
		check.OK(t, store.Close(ctx))
		store = b.store(t, dir)
		check.OK(t, check.ErrOf(store.Verify(ctx, read.VerifyOptions{OnDamage: func(err *outcome.Error) { t.Error(err) }})))
	}
	table := func() *headwater.Stream {
		s, err := store.OpenOrCreate(ctx, "table", stream.Config{Profile: stream.ObjectSync, Compaction: stream.Compaction{Enabled: true}})
		check.OK(t, err)
		return s
	}
	tableHolds := func(view stream.View, want string) {
		t.Helper()
		var got string
		for e, err := range table().Scan(ctx, stream.ScanRequest{From: stream.Oldest, View: view}) {
			check.OK(t, err)
			got += string(e.Value)
		}
		if got != want {
			t.Fatalf("the %v view holds %q, want %q", view, got, want)
		}
	}

	for i := range 6 {
		check.OK(t, check.ErrOf(table().Append(ctx, stream.Entry{Key: fmt.Append(nil, i%2), Value: fmt.Append(nil, i)})))
	}
	var all []*traffic
	for _, profile := range []stream.Profile{stream.ObjectAsync, stream.ObjectSync, stream.LedgerSyncObject} {
		all = append(all, startTraffic(t, store, 2, stream.Config{Profile: profile}, time.Minute))
	}
	for range 2 {
		for _, tr := range all {
			tr.advances(t, 3)
		}
		tidy()
	}
	for _, tr := range all {
		tr.verify(t, store)
	}
	tidy()
	reopen()
	for _, tr := range all {
		tr.verify(t, store)
	}
	tableHolds(stream.Committed, "012345")
	tableHolds(stream.Compacted, "45")

	check.OK(t, check.ErrOf(table().Trim(ctx, 3)))
	for _, tr := range all {
		for _, lane := range tr.lanes {
			s, err := store.Open(ctx, lane.name)
			check.OK(t, err)
			status, err := s.Status(ctx)
			check.OK(t, err)
			check.OK(t, check.ErrOf(s.Trim(ctx, status.End)))
		}
	}
	tidy()
	reopen()
	tableHolds(stream.Committed, "345")

	check.OK(t, table().Delete(ctx))
	tidy()
	reopen()
	// An upload that the end of the traffic cut off may land late, and be left for another pass.
	eventually(t, "a bucket with only the marker, the claims and the snapshot", func() bool {
		tidy()
		return !slices.ContainsFunc(b.keys(t), func(key string) bool {
			return !strings.HasPrefix(key, "headwater.")
		})
	})
	if report, err := store.Diagnose(ctx); err != nil || bucketFinding(report, "keeps what GC deletes") != nil {
		t.Fatalf("a plain bucket: %+v, %v", report.Findings, err)
	}
}

func bucketWrongKey(t *testing.T, s *bucketServer) {
	_, err := s.newBucket(t).as(bucketAdmin, "wrong").provide(t, blobstore.Options{})
	wantBucketError(t, "opening", err, outcome.Denied)
}
