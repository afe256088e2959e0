package bucketlog

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

const (
	// A request is hedged after hedgeFactor times the usual latency, at least minHedgeAfter, and hedgePerMiB for its size.
	hedgeFactor, minHedgeAfter, hedgePerMiB = 4, time.Second, 250 * time.Millisecond
	// fanOut bounds the requests of one job that are in flight at once.
	fanOut = 64
	// listPage is how many keys one LIST asks for.
	listPage = 1000
)

// bucket reads and writes the parts of a log.
type bucket struct {
	counted
	// latency is the recent time that a small request takes, in nanoseconds.
	latency atomic.Int64
}

func (b *bucket) usualLatency() time.Duration { return time.Duration(b.latency.Load()) }

func damaged(key, how string) error { return outcome.New(outcome.Damaged, "%s %s", key, how) }

func isAbsent(err error) bool { return outcome.ClassOf(err) == outcome.NotFound }

// mustExist makes damage of an absence.
func mustExist(key string, err error) error {
	switch outcome.ClassOf(err) {
	case outcome.NotFound:
		return damaged(key, "is missing")
	case outcome.OutOfRange:
		return damaged(key, "has been cut short")
	}
	return err
}

// twice fetches something again if it seems damaged, because the transfer may have been.
func twice[T any](fetch func() (T, error)) (T, error) {
	found, err := fetch()
	if outcome.ClassOf(err) == outcome.Damaged {
		return fetch()
	}
	return found, err
}

// hedged sends a request, and the same again if that is slow. Everything waits for the log, so one dead connection
// would stop the store until the bucket's own timeout, and cost it its leases. The first answer from the service counts.
func (b *bucket) hedged(ctx context.Context, size int, send func(context.Context) ([]byte, error)) ([]byte, error) {
	type answer struct {
		data []byte
		err  error
	}
	var wg sync.WaitGroup
	defer wg.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	answers := make(chan answer, 2)
	try := func() {
		start := time.Now()
		data, err := send(ctx)
		if (err == nil || isAbsent(err)) && size < 1<<20 {
			b.latency.Add(int64(time.Since(start)-b.usualLatency()) / 8)
		}
		answers <- answer{data, err}
	}
	wg.Go(try)
	slow := time.NewTimer(max(hedgeFactor*b.usualLatency(), minHedgeAfter) + hedgePerMiB*time.Duration(size>>20))
	defer slow.Stop()
	for inFlight := 1; ; {
		select {
		case <-slow.C:
			inFlight++
			wg.Go(try)
		case a := <-answers:
			inFlight--
			if inFlight == 0 || !outcome.ClassOf(a.err).Transient() {
				return a.data, a.err
			}
		}
	}
}

// put returns nil if the object has these bytes. After any error, Exists included, it may have had them, or may yet.
func (b *bucket) put(ctx context.Context, key string, object []byte) error {
	_, err := b.hedged(ctx, len(object), func(ctx context.Context) ([]byte, error) { return nil, b.Put(ctx, key, provider.Body(object)) })
	return err
}

// get returns some bytes of an object. It is class NotFound if there is no such object.
func (b *bucket) get(ctx context.Context, key string, offset, size int) ([]byte, error) {
	data, err := b.hedged(ctx, size, func(ctx context.Context) ([]byte, error) {
		data := make([]byte, size)
		return data, b.Read(ctx, key, int64(offset), data)
	})
	if isAbsent(err) {
		return nil, err
	}
	return data, mustExist(key, err)
}

// list returns the keys that have a prefix. A listing only discovers: it may be short or stale.
func (b *bucket) list(ctx context.Context, prefix string) (keys []string, err error) {
	for token := ""; ; {
		page, next, err := b.List(ctx, prefix, token, listPage)
		for _, object := range page {
			keys = append(keys, object.Key)
		}
		if err != nil || next == "" {
			return keys, err
		}
		token = next
	}
}

// checkUnlisted returns nil unless a listing shows an object that a read has not found. Its error is never class NotFound.
// On GCS a proxy's 404 looks like the bucket's own, so a listing must agree before an absence is taken for damage or a rollback.
func (b *bucket) checkUnlisted(ctx context.Context, key string) error {
	keys, err := b.list(ctx, key)
	if slices.Contains(keys, key) {
		return outcome.New(outcome.Unavailable, "the bucket lists %s, but a read does not find it", key)
	}
	return ofBucket(err)
}

// confirmed returns the error of a read, which stays class NotFound only if a listing agrees.
func (b *bucket) confirmed(ctx context.Context, key string, err error) error {
	if !isAbsent(err) {
		return err
	}
	return cmp.Or(b.checkUnlisted(ctx, key), err)
}

// findLog returns the ID of the bucket's log, or 0 if it has none.
func (b *bucket) findLog(ctx context.Context) (logID, error) {
	size := len(logID(0).text())
	return twice(func() (logID, error) {
		text, err := b.get(ctx, idKey, 0, size)
		if isAbsent(err) {
			if page, _, err := b.List(ctx, Prefix, "", 1); len(page) == 0 {
				return 0, err
			}
			text, err = b.get(ctx, idKey, 0, size) // the log may have just been created
		}
		if err != nil {
			return 0, mustExist(idKey, b.confirmed(ctx, idKey, err))
		}
		return parseID(text)
	})
}

// vouch returns nil if the log's ID can be read. Only then is "not found" the word of the log's own bucket.
func (b *bucket) vouch(ctx context.Context, log logID) error {
	want := log.text()
	text, err := b.get(ctx, idKey, 0, len(want))
	if isAbsent(err) || (err == nil && !bytes.Equal(text, want)) {
		return outcome.Wrap(outcome.Unavailable, errLogGone, "%s", idKey)
	}
	return err
}

var errLogGone = errors.New("the bucket does not show this store's ID; it may have been emptied or removed")

func isLogGone(err error) bool { return errors.Is(err, errLogGone) }

// has reports whether an object exists. It sends a GET, whose refusal, unlike a HEAD's, says what was not found.
func (b *bucket) has(ctx context.Context, key string) (bool, error) {
	_, err := b.get(ctx, key, 0, 1)
	if isAbsent(err) {
		return false, nil
	}
	return err == nil, err
}

// fetchHeader returns that of a log object. It is class NotFound if there is no such object.
func (b *bucket) fetchHeader(ctx context.Context, log logID, seq uint64) (*header, error) {
	key := log.key(objectsFolder, seq)
	return twice(func() (*header, error) {
		data, err := b.get(ctx, key, 0, minObjectBytes)
		if err != nil {
			return nil, err
		}
		p, sound := decodePreamble(data)
		if !sound || p.Seq != seq {
			return nil, damaged(key, "is not that object of the log")
		}
		if p.headerBytes() > len(data) {
			rest, err := b.get(ctx, key, len(data), p.headerBytes()-len(data))
			if err != nil {
				return nil, mustExist(key, b.confirmed(ctx, key, err))
			}
			data = append(data, rest...)
		}
		changes, sound := p.decodeChanges(data[preambleBytes:p.headerBytes()])
		if !sound {
			return nil, damaged(key, "fails its checksum")
		}
		return &header{p, changes}, nil
	})
}

// fetchFloor is class NotFound if there is no floor with that number.
func (b *bucket) fetchFloor(ctx context.Context, log logID, number uint64) (*floor, error) {
	key := log.key(floorsFolder, number)
	return twice(func() (*floor, error) {
		data, err := b.get(ctx, key, 0, len(sealed(floor{})))
		if err != nil {
			return nil, err
		}
		f, sound := unseal[floor](data)
		if !sound || f.Number != number || f.Size < 0 || f.Size > maxSnapshotBytes {
			return nil, damaged(key, "is not that floor")
		}
		return &f, nil
	})
}
