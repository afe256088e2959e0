package backup

import (
	"context"
	"fmt"
	"iter"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/dump"
	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/internal/guard"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// The keys of a place, and the prefixes of the rest.
const (
	labelKey      = "headwater.backups"
	underManifest = "manifests/"
	underDumps    = "dumps/"
	underCopies   = "copies/"
	underTaking   = "taking/"
	underPruning  = "pruning/"
)

// Backup describes one complete backup.
type Backup struct {
	// Number rises by one with each backup in a place, from 1.
	Number uint64 `json:"number"`
	// Time is just before the moment that it shows. It has every append that was acknowledged by then.
	Time    time.Time `json:"time"`
	Streams int64     `json:"streams"`
	// Bytes is the stored size of its entries and blobs, most of which it may share with other backups.
	Bytes int64 `json:"bytes"`
}

// label says whose backups a place holds. Its version is that of the whole place.
type label struct{ store uint64 }

func (*label) Kind() byte               { return 'L' }
func (l *label) Fields(c *format.Codec) { format.Fixed(c, &l.store) }

// manifest leads to all of a backup: the catalog's records, and the names of the copies that they need.
type manifest struct {
	number          uint64
	time            int64
	streams, bytes  int64
	records, copies dump.Series
}

func (*manifest) Kind() byte { return 'M' }

func (m *manifest) Fields(c *format.Codec) {
	format.Uint(c, &m.number)
	format.Fixed(c, &m.time)
	format.Uint(c, &m.streams)
	format.Uint(c, &m.bytes)
	m.records.Fields(c)
	m.copies.Fields(c)
}

func (m *manifest) backup() Backup {
	return Backup{Number: m.number, Time: time.Unix(0, m.time).UTC(), Streams: m.streams, Bytes: m.bytes}
}

func manifestKey(number uint64) string { return fmt.Sprintf("%s%010d", underManifest, number) }

func noticeKey(under string, id uint64) string { return fmt.Sprintf("%s%016x", under, id) }

// place is where a store's backups are.
type place struct{ provider.Objects }

func newPlace(objects provider.Objects) (place, error) {
	if objects == nil {
		return place{}, outcome.New(outcome.Invalid, "no place was given for the backups")
	}
	set, err := guard.Providers(provider.Set{Objects: objects})
	return place{set.Objects}, err
}

// openPlace is for a place that must have had a backup begun in it.
func openPlace(ctx context.Context, objects provider.Objects) (place, error) {
	p, err := newPlace(objects)
	if err != nil {
		return p, err
	}
	_, err = p.owner(ctx)
	if outcome.ClassOf(err) == outcome.NotFound {
		return p, outcome.New(outcome.NotFound, "the place holds no backups: it has no %s", labelKey)
	}
	return p, err
}

func (p place) owner(ctx context.Context) (store uint64, err error) {
	var l label
	if err := dump.ReadRecord(ctx, p, labelKey, &l); err != nil {
		return 0, outcome.Wrap(outcome.ClassOf(err), err, "reading %s", labelKey)
	}
	return l.store, nil
}

// claim makes an empty place a store's, and refuses one that is neither empty nor that store's.
func (p place) claim(ctx context.Context, store uint64) error {
	owner, err := p.owner(ctx)
	if err == nil && owner != store {
		return outcome.New(outcome.WrongStore, "the place holds the backups of store %016x, and this is store %016x", owner, store)
	}
	if outcome.ClassOf(err) != outcome.NotFound {
		return err
	}
	for object, err := range p.all(ctx, "") {
		if err != nil {
			return err
		}
		if !strings.HasPrefix(object.Key, labelKey) { // that may be a write of the label that was cut short
			return outcome.New(outcome.Exists, "the place is not empty, and holds no backups: it has %.100q", object.Key)
		}
	}
	if probe := p.Info().Probe; probe != nil {
		if err := probe(ctx); err != nil {
			return err
		}
	}
	return p.Put(ctx, labelKey, provider.Body(format.Encode(&label{store})))
}

// all yields the objects under a prefix. An error ends the sequence.
func (p place) all(ctx context.Context, prefix string) iter.Seq2[provider.Object, error] {
	return func(yield func(provider.Object, error) bool) {
		for token := ""; ; {
			page, next, err := p.List(ctx, prefix, token, 1000)
			if err != nil {
				yield(provider.Object{}, err)
				return
			}
			for _, object := range page {
				if !yield(object, nil) {
					return
				}
			}
			if next == "" {
				return
			}
			token = next
		}
	}
}

// own is all, less whatever has a name that no backup gives. Somebody else has put that there, so it is never deleted.
func (p place) own(ctx context.Context, prefix string) iter.Seq2[provider.Object, error] {
	return func(yield func(provider.Object, error) bool) {
		for object, err := range p.all(ctx, prefix) {
			if (err != nil || isOwn(object.Key)) && !yield(object, err) {
				return
			}
		}
	}
}

// isOwn reports whether a key is that of a copy, a piece of a dump or a notice, or of a write of one that was cut short.
func isOwn(key string) bool {
	key, _, _ = strings.Cut(key, partialMark)
	if _, ok := parseCopyName(key); ok {
		return true
	}
	under, name := path.Split(key)
	idText, pieceText, _ := strings.Cut(name, "-")
	// What does not parse does not give the same key again.
	id, _ := strconv.ParseUint(idText, 16, 64)
	piece, _ := strconv.ParseUint(pieceText, 10, 64)
	if under == underTaking || under == underPruning {
		return key == noticeKey(under, id)
	}
	series := dump.Series{ID: id}
	return key == series.Key(underDumps, piece)
}

// numbers returns those of the complete backups, in rising order.
func (p place) numbers(ctx context.Context) (numbers []uint64, err error) {
	for object, err := range p.all(ctx, underManifest) {
		if err != nil {
			return nil, err
		}
		number, err := strconv.ParseUint(strings.TrimPrefix(object.Key, underManifest), 10, 64)
		if err == nil && object.Key == manifestKey(number) {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	return numbers, nil
}

func (p place) manifest(ctx context.Context, number uint64) (*manifest, error) {
	var m manifest
	err := dump.ReadRecord(ctx, p, manifestKey(number), &m)
	switch {
	case outcome.ClassOf(err) == outcome.NotFound:
		return nil, outcome.New(outcome.NotFound, "there is no backup %d", number)
	case err != nil:
		return nil, outcome.Wrap(outcome.ClassOf(err), err, "reading %s", manifestKey(number))
	case m.number != number:
		return nil, outcome.New(outcome.Damaged, "%s is the manifest of backup %d", manifestKey(number), m.number)
	}
	return &m, nil
}

// choose returns the backup with a number, or with 0 the newest. If unfinished is not 0, it must be the one whose catalog has that ID.
func (p place) choose(ctx context.Context, number, unfinished uint64) (*manifest, error) {
	numbers := []uint64{number}
	if number == 0 {
		var err error
		numbers, err = p.numbers(ctx)
		if err != nil {
			return nil, err
		}
	}
	for _, number := range slices.Backward(numbers) {
		m, err := p.manifest(ctx, number)
		if err != nil || unfinished == 0 || unfinished == m.records.ID {
			return m, err
		}
	}
	if unfinished != 0 {
		return nil, outcome.New(outcome.Exists, "the destination holds an unfinished restore of another backup: finish that, or empty the destination")
	}
	return nil, outcome.New(outcome.NotFound, "the place holds no complete backup")
}

// reader returns what reads a copy. A backup needs those bytes, so their absence is damage.
func (p place) reader(ctx context.Context, c copyName) reader {
	key := c.key()
	return func(pos int64, data []byte) error {
		err := p.Read(ctx, key, pos, data)
		if class := outcome.ClassOf(err); class == outcome.NotFound || class == outcome.OutOfRange {
			return outcome.Wrap(outcome.Damaged, err, "the bytes are missing")
		}
		return err
	}
}

// List returns the complete backups in a place, the oldest first. If a manifest
// is damaged, the error says so, and the other backups are still returned.
func List(ctx context.Context, in provider.Objects) (backups []Backup, err error) {
	p, err := openPlace(ctx, in)
	if err != nil {
		return nil, err
	}
	numbers, err := p.numbers(ctx)
	for _, number := range numbers {
		m, readErr := p.manifest(ctx, number)
		switch outcome.ClassOf(readErr) {
		case 0:
			backups = append(backups, m.backup())
		case outcome.NotFound: // it has just been pruned
		case outcome.Damaged:
			err = readErr
		default:
			return nil, readErr
		}
	}
	return backups, typed(err)
}

// copyName is all that the key of a copy says.
type copyName struct {
	root catalog.RootID
	// The copy is for the uses whose positions in the root lie from start up to end.
	start, end int64
	size       int64
	// digest is that of the uses that were verified when it was made.
	digest uint64
}

// key begins with a byte of the root's ID, so that no directory of a [Directory] grows large.
func (c copyName) key() string {
	return fmt.Sprintf("%s%02x/%s-%x-%x-%x-%016x", underCopies, byte(c.root>>8), c.root, c.start, c.end, c.size, c.digest)
}

func parseCopyName(key string) (c copyName, ok bool) {
	_, name, _ := strings.Cut(key, "-")
	_, err := fmt.Sscanf(name, "%x-%x-%x-%x-%x", &c.root, &c.start, &c.end, &c.size, &c.digest)
	return c, err == nil && c.key() == key
}

// typed makes an error that may be a provider's or a context's one of ours.
func typed(err error) error {
	if err == nil {
		return nil
	}
	return outcome.Restate(err, outcome.KnownNotCommitted)
}
