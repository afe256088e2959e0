package salvage_test

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider/local"
	"github.com/headwater-log/headwater/salvage"
	"github.com/headwater-log/headwater/stream"
	"github.com/headwater-log/headwater/wal"
)

var (
	seeds  = flag.Int("seeds", 14, "how many random histories to salvage")
	places = flag.Int("damage-places", 0, "cut and flip every file of the damage matrix at this many more places")
)

// told is what a store has acknowledged of one stream.
type told struct {
	name    string
	values  [][]byte
	trim    stream.Offset
	deleted bool
	// keep is its Retention.Bytes, or 0.
	keep int64
}

// keptFrom returns the offset from which the store must keep the stream. It may keep more, because it gives up whole sources.
func (m *told) keptFrom() stream.Offset {
	at := stream.Offset(len(m.values))
	for later := int64(0); at > m.trim && (m.keep == 0 || later < m.keep); later += int64(len(m.values[at])) {
		at--
	}
	return at
}

// specimen is a directory that nobody has open, and what its store acknowledged.
type specimen struct {
	dir     string
	streams map[stream.ID]*told
}

// liver drives a store through a random history.
type liver struct {
	specimen
	t        *testing.T
	rng      *rand.Rand
	provider *local.Provider
	// rival is a second store on the same providers, whose appends are refused once they have been written.
	n, rival *storetest.Node
}

func (l *liver) start() {
	l.provider = check.Must(local.Open(l.t.Context(), l.dir, local.Options{}))(l.t)
	w := &storetest.World{TB: l.t, Set: l.provider.Set()}
	l.n, l.rival = w.Open(small), w.Open(small, func(o *headwater.Options) { o.SnapshotInterval = -1 })
}

func (l *liver) stop() {
	l.rival.MustClose()
	l.n.MustClose()
	check.OK(l.t, l.provider.Close())
}

func (l *liver) stream() (*storetest.Handle, *told) {
	number := l.rng.IntN(4)
	config := []stream.Config{
		{Profile: stream.ObjectAsync, Retention: stream.Retention{Bytes: 20 << 10}},
		{Profile: stream.LedgerOnly, Retention: stream.Retention{Bytes: 20 << 10}},
		{Retention: stream.Retention{Bytes: 8 << 10, Age: time.Hour}},
		{Retention: stream.Retention{Age: time.Hour}},
	}[number]
	s := l.n.Stream(fmt.Sprint("stream ", number), config)
	if l.streams[s.ID()] == nil {
		l.streams[s.ID()] = &told{name: s.Name(), keep: config.Retention.Bytes}
	}
	return s, l.streams[s.ID()]
}

// value does not compress, so that it can be looked for in the files.
func (l *liver) value() []byte {
	value := make([]byte, []int{24, 24, 300, 5000}[l.rng.IntN(4)])
	for i := range value {
		value[i] = byte(l.rng.Uint32())
	}
	return value
}

func (l *liver) add(s *storetest.Handle, model *told) {
	var batch stream.Batch
	for range 1 + l.rng.IntN(3) {
		batch.Entries = append(batch.Entries, stream.Entry{Value: l.value()})
		model.values = append(model.values, batch.Entries[len(batch.Entries)-1].Value)
	}
	writer := s.Writer(0)
	check.OK(l.t, check.ErrOf(l.n.World.Submit(writer, batch).Wait(l.t.Context())))
	check.OK(l.t, writer.Close(l.t.Context()))
}

// refuse has the rival write an entry at the offset that the next append then takes.
func (l *liver) refuse(s *storetest.Handle, model *told) {
	ctx := l.t.Context()
	deposed := check.Must(open(l.rival, s.Name()).NewWriter(ctx, wal.WriterOptions{}))(l.t)
	l.add(s, model)
	future, err := deposed.Submit(ctx, stream.Batch{Entries: []stream.Entry{{Value: append([]byte("REFUSED"), l.value()...)}}})
	if err == nil {
		_, err = future.Wait(ctx)
	}
	check.Equal(l.t, outcome.Of(err), outcome.KnownNotCommitted)
	_ = deposed.Close(context.WithoutCancel(ctx))
}

func (l *liver) step() {
	s, model := l.stream()
	switch roll := l.rng.IntN(100); {
	case roll < 62:
		l.add(s, model)
	case roll < 76:
		l.refuse(s, model)
	case roll < 82:
		model.trim = s.MustTrim(stream.Offset(l.rng.IntN(len(model.values)/2 + 1)))
	case roll < 86:
		check.OK(l.t, s.Delete(l.t.Context()))
		model.deleted = true
	case roll < 90:
		l.n.MustMaterialize()
	case roll < 94:
		l.n.Retire()
		l.n.MustCollect()
		for _, model := range l.streams {
			if !model.deleted {
				trim := open(l.n, model.name).MustStatus().Trim
				check.True(l.t, trim <= model.keptFrom(), "the original keeps less than the model")
				model.trim = trim
			}
		}
	default:
		l.stop()
		l.start()
	}
}

// live returns one random history, as a close leaves it and as a kill does.
func live(t *testing.T, seed uint64, steps int) (closed, killed specimen) {
	l := &liver{specimen: specimen{t.TempDir(), map[stream.ID]*told{}}, t: t, rng: rand.New(rand.NewPCG(seed, 24))}
	l.start()
	for range steps {
		l.step()
	}
	l.stop()
	l.start()
	for range steps / 4 {
		l.step()
	}
	l.refuse(l.stream())
	killed = specimen{crashed(t, l.dir), l.streams}
	l.stop()
	for _, dir := range []string{l.dir, killed.dir} {
		check.OK(t, os.Truncate(filepath.Join(dir, "RESERVE"), 0)) // it is slow to copy
	}
	return l.specimen, killed
}

// files returns the names of a directory's files, in order.
func files(t *testing.T, dir string) (names []string) {
	check.OK(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			names = append(names, name)
		}
		return err
	}))
	return names
}

// harm is one way to damage one file or directory.
type harm struct {
	name string
	// how is deleted, cut or flipped, and at is where.
	how string
	at  int
}

func (h harm) String() string { return fmt.Sprintf("%s %s at %d", h.name, h.how, h.at) }

func (h harm) apply(t *testing.T, dir string) {
	path := filepath.Join(dir, h.name)
	data, err := os.ReadFile(path)
	switch {
	case h.how == "deleted":
		check.OK(t, os.RemoveAll(path))
	case err != nil || h.at >= len(data): // an earlier harm has taken it
	case h.how == "cut":
		check.OK(t, os.Truncate(path, int64(h.at)))
	default:
		data[h.at] ^= 2
		check.OK(t, os.WriteFile(path, data, 0o600))
	}
}

// harms returns every way in the matrix to damage a specimen.
func (s specimen) harms(t *testing.T) []harm {
	all := []harm{{"meta", "deleted", 0}, {"logs", "deleted", 0}, {"objects", "deleted", 0}}
	for _, name := range files(t, s.dir) {
		all = append(all, harm{name, "deleted", 0})
		used := len(bytes.TrimRight(check.Must(os.ReadFile(filepath.Join(s.dir, name)))(t), "\x00")) // a log ends in zeros
		at := []int{used / 2, max(used-40, 0)}
		for i := range *places {
			at = append(at, i*used / *places)
		}
		for i := 0; i < len(at) && used > 0; i++ {
			all = append(all, harm{name, "cut", at[i]}, harm{name, "flipped", at[i]})
		}
	}
	return all
}

// tally counts the acknowledged entries that were live.
type tally struct{ certain, unproved, lost, unseen int }

// suffer salvages a damaged copy of the specimen, and checks what must hold whatever the damage is.
func (s specimen) suffer(t *testing.T, opts salvage.Options, harms ...harm) (report salvage.Report, counts tally, missing [][]byte) {
	dir := t.TempDir()
	check.OK(t, os.CopyFS(dir, os.DirFS(s.dir)))
	for _, h := range harms {
		h.apply(t, dir)
	}
	n, report := rescue(t, salvage.Source{Dir: dir}, opts)
	defer n.MustClose()
	reported := map[stream.ID]salvage.Stream{}
	for _, r := range report.Streams {
		reported[r.ID] = r
		model := s.streams[r.ID]
		check.True(t, r.Unnamed || r.Name == model.name, r.Name)
		if report.Current || report.Closed && s.isClosed(t) {
			check.False(t, model.deleted, "a deleted stream is back, unannounced")
			check.Equal(t, r.Range, span(model.trim, stream.Offset(len(model.values))))
		}
		var certain []stream.Range
		for _, e := range open(n, r.Name).All(stream.Committed) {
			if opts.IncludeUnproved && slices.ContainsFunc(r.Unproved, func(g salvage.Gap) bool { return g.Range.Contains(e.Offset) }) {
				continue
			}
			check.True(t, int(e.Offset) < len(model.values) && bytes.Equal(e.Value, model.values[e.Offset]), fmt.Sprintf("%s has %.8q at %d", r.Name, e.Value, e.Offset))
			if last := len(certain) - 1; last >= 0 && certain[last].End == e.Offset {
				certain[last].End++
			} else {
				certain = append(certain, span(e.Offset, e.End()))
			}
		}
		check.Equal(t, fmt.Sprint(r.Certain), fmt.Sprint(certain))
	}
	for id, model := range s.streams {
		r, found := reported[id]
		check.True(t, found || model.deleted || !report.Current, "a stream is missing, unannounced")
		for at := model.trim; !model.deleted && int(at) < len(model.values); at++ {
			has := func(ranges []stream.Range) bool {
				return slices.ContainsFunc(ranges, func(r stream.Range) bool { return r.Contains(at) })
			}
			switch {
			case has(r.Certain):
				counts.certain++
			case has(ranges(r.Unproved)):
				counts.unproved++
			case has(ranges(r.Lost)):
				counts.lost++
				missing = append(missing, model.values[at])
			default:
				check.True(t, !report.Current && at >= r.Range.End, fmt.Sprintf("nothing is said of offset %d of %s", at, model.name))
				counts.unseen++
				missing = append(missing, model.values[at])
			}
		}
	}
	// Its first GC pass keeps what the original must. An unproved entry that was refused would count against the limit.
	n.MustCollect()
	for _, r := range report.Streams {
		trim, kept := open(n, r.Name).MustStatus().Trim, s.streams[r.ID].keptFrom()
		check.True(t, trim <= kept || (opts.IncludeUnproved && len(r.Unproved) > 0), fmt.Sprintf("%s is kept from %d, and the original from %d", r.Name, trim, kept))
	}
	// The new store goes on working.
	for _, r := range report.Streams {
		check.Equal(t, open(n, r.Name).Add("next").Start, r.Range.End)
	}
	n.Retire()
	check.Equal(t, n.MustCollect().Inventory.Orphans, 0)
	n.MustVerify()
	return report, counts, missing
}

func (s specimen) isClosed(t *testing.T) bool {
	return len(check.Must(filepath.Glob(filepath.Join(s.dir, "logs", "*-journal")))(t)) == 0
}

// checkOnlyHarmedBytesAreMissing checks that each missing value lay in the harmed file, in or near the harm, and nowhere else.
func (s specimen) checkOnlyHarmedBytesAreMissing(t *testing.T, h harm, missing [][]byte) {
	// A harm spoils a block, and what says where that is.
	const reach = 72 << 10
	for _, name := range files(t, s.dir) {
		data := check.Must(os.ReadFile(filepath.Join(s.dir, name)))(t)
		for _, value := range missing {
			at := bytes.Index(data, value)
			harmed := name == h.name || strings.HasPrefix(name, h.name+"/")
			near := h.how == "deleted" || (at > h.at-reach && (h.how == "cut" || at < h.at+reach))
			if at >= 0 && (!harmed || !near) && !strings.HasSuffix(name, "-free") {
				t.Fatalf("an entry has not come back, and is intact at byte %d of %s", at, name)
			}
		}
	}
}

func TestTheDamageMatrix(t *testing.T) {
	t.Parallel()
	closed, killed := live(t, 1, 40)
	for state, s := range map[string]specimen{"closed": closed, "killed": killed} {
		t.Run(state, func(t *testing.T) {
			t.Parallel()
			var total tally
			var cases, whole int
			harms := s.harms(t)
			for i := 0; i < len(harms); i += check.Stride {
				h := harms[i]
				t.Run(h.String(), func(t *testing.T) {
					_, counts, missing := s.suffer(t, salvage.Options{}, h)
					s.checkOnlyHarmedBytesAreMissing(t, h, missing)
					if top, _, _ := strings.Cut(h.name, "/"); top != "logs" && top != "objects" {
						check.Equal(t, counts, tally{certain: counts.certain}, "only metadata was harmed")
					}
					total = tally{total.certain + counts.certain, total.unproved + counts.unproved, total.lost + counts.lost, total.unseen + counts.unseen}
					cases++
					if counts == (tally{certain: counts.certain}) {
						whole++
					}
				})
			}
			t.Logf("all came back in %d of %d cases; entries: %+v", whole, cases, total)
		})
	}
}

func TestRandomHistoriesWithSeveralHarms(t *testing.T) {
	t.Parallel()
	for seed := 0; seed < *seeds; seed += check.Stride {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			rng := rand.New(rand.NewPCG(uint64(seed), 1))
			closed, killed := live(t, uint64(seed)+100, 50)
			for _, s := range []specimen{closed, killed, killed, killed} {
				all, chosen := s.harms(t), map[harm]bool{}
				if rng.IntN(3) > 0 {
					chosen[all[0]] = true
				}
				for range rng.IntN(8) {
					chosen[all[3+rng.IntN(len(all)-3)]] = true
				}
				harms := slices.Collect(maps.Keys(chosen))
				t.Run(fmt.Sprint(harms), func(t *testing.T) { s.suffer(t, salvage.Options{IncludeUnproved: rng.IntN(3) == 0}, harms...) })
			}
		})
	}
}

func TestTheHistoriesDoStoreRefusedEntries(t *testing.T) {
	t.Parallel()
	_, killed := live(t, 1, 40)
	holders := map[string]bool{}
	for _, name := range files(t, killed.dir) {
		if bytes.Contains(check.Must(os.ReadFile(filepath.Join(killed.dir, name)))(t), []byte("REFUSED")) {
			holders[strings.Split(name, "/")[0]] = true
		}
	}
	check.Equal(t, holders, map[string]bool{"logs": true, "objects": true})
}
