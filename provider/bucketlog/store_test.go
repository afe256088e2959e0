package bucketlog_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/backup"
	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/erase"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/remains"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/bucketlog"
	"github.com/headwater-log/headwater/stream"
)

// node opens a store on a log of its own.
func node(t *testing.T, bucket provider.Objects, opts bucketlog.Options, options ...storetest.Option) *storetest.Node {
	return (&storetest.World{TB: t, Set: open(t, bucket, opts).Set()}).Open(options...)
}

func TestAnAppendIsOnePut(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		p := start(t, bucket)
		s := createStreams(t, p.store(headwater.Options{}), 1, stream.Config{})[0]
		p.beneath.Inject(delayed)
		var latencies []time.Duration
		for range 99 {
			time.Sleep(997 * time.Millisecond)
			began := time.Now()
			check.Must(s.Append(t.Context(), stream.Entry{Value: []byte("v")}))(t)
			latencies = append(latencies, time.Since(began))
		}
		slices.Sort(latencies)
		check.Equal(t, latencies[len(latencies)/2], requestTime)
	})
}

func TestFramesAreALingerApart(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		n := node(t, bucket, bucketlog.Options{}, func(o *headwater.Options) { o.Append.Linger, o.Append.ObjectBytes = time.Second, 1<<20 })
		s := n.Stream("s", stream.Config{})
		began := time.Now()
		for range 4 {
			s.Add("small")
		}
		check.Equal(t, time.Since(began), 3*time.Second)
		s.MustAppend(storetest.Kibibytes(1, 1100)...)
		check.Equal(t, time.Since(began), 3*time.Second, "a full one goes at once")
	})
}

func TestAFullCatalogWarnsRefusesAndRecovers(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		n := node(t, bucket, bucketlog.Options{MaxBytes: 40_000}, storetest.Background)
		kept := n.Stream("kept", stream.Config{})
		kept.Add("before")
		var created []*headwater.Stream
		var warned bool
		for {
			s, err := n.Create(t.Context(), fmt.Sprint("s", len(created)), stream.Config{})
			if err != nil {
				check.True(t, strings.Contains(new(check.Refused(t, err, outcome.NoSpace)).Error(), "max_catalog_bytes"))
				break
			}
			created = append(created, s)
			warned = warned || len(n.Findings(diagnosis.ProviderUpkeep)) > 0
		}
		check.True(t, warned && len(n.Findings(diagnosis.StorageFull)) > 0)
		check.Refused(t, check.ErrOf(kept.Append(t.Context(), stream.Entry{Value: []byte("refused")})), outcome.NoSpace)
		kept.CheckValues("before")

		for _, s := range created {
			check.OK(t, s.Delete(t.Context()))
		}
		time.Sleep(time.Hour)
		kept.Add("after")
		kept.CheckValues("before", "after")
		check.Equal(t, n.Diagnosis().Findings, []diagnosis.Finding{})
	})
}

// A catalog that is full of commits needs room for the generations that replace them.
func TestAFullCatalogIsEmptiedByMaterializing(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		n := node(t, bucket, bucketlog.Options{MaxBytes: 40_000}, storetest.Background)
		s := n.Stream("s", stream.Config{})
		var values []string
		for err := error(nil); outcome.ClassOf(err) != outcome.NoSpace; {
			_, err = s.Append(t.Context(), stream.Entry{Value: []byte("v")})
			if err == nil {
				values = append(values, "v")
			}
		}
		time.Sleep(5 * time.Minute)
		s.Add("after")
		s.CheckValues(append(values, "after")...)
	})
}

func TestNoObjectKeepsWhatWasErased(t *testing.T) {
	for _, erasing := range []string{"the writer", "another process"} {
		t.Run(erasing, func(t *testing.T) {
			inBubble(t, func(t *testing.T, bucket provider.Objects) {
				holding := func() (keys []string) {
					return slices.DeleteFunc(keysIn(t, bucket, ""), func(key string) bool {
						return !remains.InBytes(t, contents(t, bucket, key), storetest.Secret)
					})
				}
				n := node(t, bucket, bucketlog.Options{})
				planted := n.PlantSecrets(storetest.Profiles...)
				late := n.Stream(storetest.Secret, stream.Config{})
				check.OK(t, n.Meta.Info().Shrink(t.Context()))
				check.OK(t, late.Delete(t.Context()))
				for _, folder := range []string{"/log/", "/snapshot/", "/object-"} {
					check.True(t, strings.Contains(fmt.Sprint(holding()), folder), folder)
				}
				eraser := n
				if erasing != "the writer" {
					eraser = node(t, bucket, bucketlog.Options{})
				}
				stop := n.KeepBusy(stream.LedgerAsyncObject, stream.ObjectAsync)
				report := check.Must(eraser.Erase(t.Context(), erase.PassOptions{}))(t)
				stop()
				check.True(t, report.Complete)
				check.Equal(t, holding(), []string{})
				planted.Check(node(t, bucket, bucketlog.Options{}))
			})
		})
	}
}

func TestABackupIsRestoredToAnotherBucket(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		n := node(t, bucket, bucketlog.Options{})
		s := n.Stream("s", stream.Config{})
		s.Add("in a generation")
		n.Retire()
		s.Add("in the log")
		place, restored := newBucket(), newBucket()
		check.Must(n.BackupTo(t.Context(), place, backup.Options{}))(t)
		s.Add("too late")
		check.Must(backup.Restore(t.Context(), place, start(t, restored).Set, backup.RestoreOptions{}))(t)
		again := node(t, restored, bucketlog.Options{})
		again.Stream("s", stream.Config{}).Add("more")
		again.Stream("s", stream.Config{}).CheckValues("in a generation", "in the log", "more")
		again.MustVerify()
	})
}

func TestACopyOfTheBucketIsAStoreOfItsOwn(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		n := node(t, bucket, bucketlog.Options{})
		n.Stream("s", stream.Config{}).Add("a")
		n.Retire()
		n.MustClose()
		copied := newBucket()
		for _, key := range keysIn(t, bucket, "") {
			replace(t, copied, key, contents(t, bucket, key))
		}
		other := node(t, copied, bucketlog.Options{})
		other.DeleteStreams()
		check.True(t, other.MustCollect().Deleted > 0)
		node(t, bucket, bucketlog.Options{}).Stream("s", stream.Config{}).CheckValues("a")
	})
}

func TestAReaderWritesNothing(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		s := node(t, bucket, bucketlog.Options{}, storetest.Background).Stream("s", stream.Config{})
		p := start(t, bucket)
		reader := p.store(headwater.Options{Roles: headwater.RoleReader})
		go func() {
			for range 200 {
				s.Add("v")
				time.Sleep(time.Second)
			}
		}()
		for e, err := range check.Must(reader.Open(t.Context(), "s"))(t).Follow(t.Context(), 0) {
			check.OK(t, err)
			check.True(t, time.Since(e.Time) <= time.Second)
			if e.Offset == 199 {
				break
			}
		}
		time.Sleep(time.Second)
		check.OK(t, reader.Close(t.Context()))
		p.log.Close(t.Context())
		check.Equal(t, p.Meta.Info().Requests()[provider.ObjectPut], 0)
	})
}

// Each commit of a WAL object takes a PUT too, so objects that were formed a linger apart would queue for theirs.
func TestWALObjectsDoNotQueueForTheirCommits(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		p := start(t, bucket)
		p.beneath.Inject(delayed)
		streams := createStreams(t, p.store(headwater.Options{}), 10, storetest.ObjectWAL)
		check.True(t, offer(t, streams, 100, 30*time.Second, []byte("v")) <= 3*requestTime)
	})
}
