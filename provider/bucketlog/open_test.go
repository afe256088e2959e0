package bucketlog_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/wiring"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/bucketlog"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/stream"
)

func TestDamageIsRefusedAtOpen(t *testing.T) {
	remove := func(t *testing.T, bucket provider.Objects, key string) { check.OK(t, bucket.Delete(t.Context(), key)) }
	flip := func(pos int) func(*testing.T, provider.Objects, string) {
		return func(t *testing.T, bucket provider.Objects, key string) {
			data := contents(t, bucket, key)
			data[pos] ^= 1
			replace(t, bucket, key, data)
		}
	}
	cut := func(t *testing.T, bucket provider.Objects, key string) {
		replace(t, bucket, key, contents(t, bucket, key)[:10])
	}
	foreign := func(t *testing.T, bucket provider.Objects, key string) {
		other := newBucket()
		start(t, other).count(0, 20)
		replace(t, bucket, key, contents(t, other, keysIn(t, other, key[strings.Index(key, "/log/"):])[0]))
	}
	for _, c := range []struct {
		name, folder string
		damage       func(*testing.T, provider.Objects, string)
	}{
		{"a hole", "/log/", remove},
		{"a foreign object", "/log/", foreign},
		{"a flipped preamble", "/log/", flip(9)},
		{"a flipped change", "/log/", flip(114)},
		{"a short object", "/log/", cut},
		{"no snapshot", "/snapshot/", remove},
		{"a flipped snapshot", "/snapshot/", flip(20)},
		{"a short snapshot", "/snapshot/", cut},
		{"a flipped floor", "/floor/", flip(9)},
		{"no floor", "/floor/", remove},
		{"no ID", "/id", remove},
		{"a flipped ID", "/id", flip(3)},
	} {
		t.Run(c.name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, bucket provider.Objects) {
				p := start(t, bucket)
				p.count(0, 5)
				p.trim()
				p.count(5, 10)
				c.damage(t, bucket, keysIn(t, bucket, c.folder)[0])
				before := keysIn(t, bucket, "")
				_, err := bucketlog.Open(t.Context(), bucket, bucketlog.Options{})
				check.True(t, strings.Contains(new(check.Refused(t, err, outcome.Damaged)).Error(), "salvage"))
				check.Equal(t, keysIn(t, bucket, ""), before)
			})
		})
	}
}

func TestALaterFormatIsRefused(t *testing.T) {
	bucket := newBucket()
	check.OK(t, bucket.Put(t.Context(), "headwater.log/id", provider.Body([]byte("headwater log 2 0123456789abcdef\nand more"))))
	check.Refused(t, check.ErrOf(bucketlog.Open(t.Context(), bucket, bucketlog.Options{})), outcome.NewerFormat)
	check.Refused(t, check.ErrOf(bucketlog.OpenWreck(t.Context(), wiring.Key{}, bucket)), outcome.NewerFormat)
}

// careless is a bucket whose probe finds that it ignores the condition of a PUT.
type careless struct{ provider.Objects }

func (careless) Info() provider.Info {
	return provider.Info{Shared: true, Probe: func(context.Context) error { return outcome.New(outcome.Unsupported, "it overwrites") }}
}

func TestAServerThatIgnoresTheConditionIsOnlyRead(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		start(t, bucket).count(0, 1)
		before := keysIn(t, bucket, "")
		check.Refused(t, check.ErrOf(bucketlog.Open(t.Context(), careless{bucket}, bucketlog.Options{})), outcome.Unsupported)
		log := open(t, careless{bucket}, bucketlog.Options{ProbeLate: true})
		reader := &process{Set: log.Set(), t: t}
		check.Equal(t, reader.get("n"), "1")
		check.Refused(t, reader.swap("n", "1", "2"), outcome.Unsupported)
		check.Refused(t, reader.Meta.Info().Shrink(t.Context()), outcome.Unsupported)
		log.Close(t.Context())
		check.Equal(t, keysIn(t, bucket, ""), before)
	})
}

func TestTheBucketOfAnotherKindOfStoreIsLeftAlone(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		other := check.Must(headwater.New(t.Context(), provider.Set{Meta: memory.New().Meta, Objects: bucket}, headwater.Options{}))(t)
		check.OK(t, other.Close(t.Context()))
		before := keysIn(t, bucket, "")
		p := start(t, bucket)
		check.Refused(t, check.ErrOf(headwater.New(t.Context(), p.Set, headwater.Options{})), outcome.WrongStore)
		p.log.Close(t.Context())
		check.Equal(t, keysIn(t, bucket, ""), before)
	})
}

func TestProcessesThatStartTogetherCreateOneStore(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		var wg sync.WaitGroup
		for i := range 4 {
			p := start(t, bucket)
			p.beneath.Inject(delayed)
			wg.Go(func() {
				check.Must(p.store(headwater.Options{}).Create(t.Context(), fmt.Sprint(i), stream.Config{}))(t)
			})
		}
		wg.Wait()
		page := check.Must(start(t, bucket).store(headwater.Options{}).List(t.Context(), headwater.ListRequest{}))(t)
		check.Equal(t, len(page.Streams), 4)
	})
}

func TestAWideHoleIsRefusedAtOpen(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		start(t, bucket).count(0, 5)
		last := keysIn(t, bucket, "/log/")[5]
		far := last[:len(last)-5] + "10000" // only its name is read
		replace(t, bucket, far, contents(t, bucket, last))
		check.Refused(t, check.ErrOf(bucketlog.Open(t.Context(), bucket, bucketlog.Options{})), outcome.Damaged)
	})
}
