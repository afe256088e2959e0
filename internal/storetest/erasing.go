package storetest

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/stream"
)

// Secret is in all that [Node.PlantSecrets] deletes, and in nothing that it keeps. It is
// stored amid text that compresses, so that a generation's blocks do not show it as it is.
const Secret = "personal-data-of-somebody"

// Planted is a store from which secrets have been deleted in every way, beside neighbours that are live.
type Planted struct {
	n *Node
	// want is the values that each stream's compacted view must have.
	want map[string][]string
}

func prose(text string) string { return strings.Repeat("some data of any person or body; ", 8) + text }

func secretEntry(i int) stream.Entry {
	return stream.Entry{
		Key: fmt.Appendf(nil, "%s-key-%d", Secret, i), Value: []byte(prose(Secret)),
		Headers: []stream.Header{{Name: Secret, Value: []byte(Secret)}},
	}
}

// PlantSecrets stores [Secret] in values, keys, headers, names and state, under each of some profiles.
// It puts some in generations and leaves some in the primary WAL, and then deletes them all.
// Retention deletes some too, at GC's next pass.
func (n *Node) PlantSecrets(profiles ...stream.Profile) *Planted {
	p := &Planted{n, map[string][]string{}}
	for round := range 3 {
		for _, profile := range profiles {
			p.plantEntries(profile, round)
		}
		if round < 2 {
			n.MustMaterialize()
		}
	}
	for _, profile := range profiles {
		p.deleteEntries(profile)
	}
	p.plantAndCompact(profiles[0])
	p.plantAndDeleteState(profiles[0])
	return p
}

func (p *Planted) stream(kind string, profile stream.Profile) *Handle {
	config := stream.Config{Profile: profile}
	if kind == "expired" {
		config.Retention.Age = time.Hour
	}
	return p.n.Stream(kind+"/"+profile.String(), config)
}

func (p *Planted) keep(s *Handle, key, value string) {
	s.MustAppend(stream.Entry{Key: []byte(key), Value: []byte(value)})
	p.want[s.Name()] = append(p.want[s.Name()], value)
}

func (p *Planted) plantEntries(profile stream.Profile, round int) {
	p.keep(p.stream("neighbour", profile), "k", prose(fmt.Sprint(round)))
	p.stream(Secret, profile).MustAppend(secretEntry(round))
	expired := secretEntry(round)
	expired.Time = time.Now().Add(-48 * time.Hour)
	p.stream("expired", profile).MustAppend(expired)

	// One stream is trimmed inside a block of a generation, and the other inside a commit.
	for kind, last := range map[string]int{"trimmed early": 1, "trimmed late": 2} {
		s := p.stream(kind, profile)
		switch {
		case round < last:
			s.MustAppend(secretEntry(round))
		case round == last:
			s.MustAppend(secretEntry(round), stream.Entry{Value: []byte(prose("first"))})
			p.want[s.Name()] = []string{prose("first")}
		default:
			p.keep(s, "k", prose("second"))
		}
	}
}

func (p *Planted) deleteEntries(profile stream.Profile) {
	w := p.n.World
	check.OK(w, p.stream(Secret, profile).Delete(w.Context()))
	p.stream("trimmed early", profile).MustTrim(2)
	p.stream("trimmed late", profile).MustTrim(3)
	p.want[p.stream("expired", profile).Name()] = nil
}

// plantAndCompact replaces one key's value, and deletes another key. Each time the old compacted generation stays for fallback.
func (p *Planted) plantAndCompact(profile stream.Profile) {
	w := p.n.World
	s := p.n.Stream("compacted", stream.Config{Profile: profile, Compaction: stream.Compaction{Enabled: true, TombstoneAge: time.Nanosecond}})
	s.Set("kept="+prose(Secret), Secret+"="+prose(Secret))
	p.n.MustMaterialize()
	s.Set(Secret)
	p.n.Retire()
	time.Sleep(time.Millisecond)
	p.keep(s, "kept", prose("new"))
	p.n.MustMaterialize()
	check.Must(s.TrimCommitted(w.Context(), s.MustStatus().End))(w)
}

func (p *Planted) plantAndDeleteState(profile stream.Profile) {
	w := p.n.World
	ctx, large := w.Context(), []byte(strings.Repeat(Secret, 2000))
	s := p.stream("neighbour", profile)
	for _, state := range []string{Secret, "harmless"} {
		check.Must(s.AppendBatch(ctx, stream.Batch{Entries: Texts("with state"), State: []byte(state)}))(w)
		p.want[s.Name()] = append(p.want[s.Name()], "with state")
	}
	check.OK(w, s.Hold(ctx, Secret, 0))
	check.OK(w, s.ReleaseHold(ctx, Secret))
	bookmark := check.Must(s.Bookmarks().Take(ctx, Secret, coord.TakeOptions{Create: new(stream.Offset)}))(w)
	check.OK(w, bookmark.Save(ctx, coord.Place{State: []byte(Secret)}))
	check.OK(w, bookmark.Save(ctx, coord.Place{State: large}))
	check.OK(w, bookmark.Delete(ctx))

	records := p.n.Namespace(Secret)
	stored := check.Must(records.Commit(ctx, coord.Txn{Changes: []coord.Change{{Old: coord.Record{Key: Secret}, Value: []byte(Secret), Blob: large}}}))(w)
	check.Must(records.Commit(ctx, coord.Txn{Changes: []coord.Change{{Old: stored[0], Delete: true}}}))(w)
	check.OK(w, check.Must(records.Acquire(ctx, Secret, coord.LeaseOptions{Value: []byte(Secret)}))(w).Release(ctx))
	check.Must(p.n.Namespace("kept").Commit(ctx, coord.Txn{Changes: []coord.Change{{Old: coord.Record{Key: "blob"}, Blob: []byte(prose("blob"))}}}))(w)
}

// Check checks that all that was kept reads back whole.
func (p *Planted) Check(n *Node) {
	n.World.Helper()
	for name, want := range p.want {
		var got []string
		for _, entry := range n.Stream(name, stream.Config{}).All(stream.Compacted) {
			got = append(got, string(entry.Value))
		}
		check.Equal(n.World, got, want, name)
	}
	ctx, kept := n.World.Context(), n.Namespace("kept")
	blob := check.Must(kept.Blob(ctx, check.Must(kept.Get(ctx, "blob"))(n.World)))(n.World)
	check.Equal(n.World, string(blob), prose("blob"))
	n.MustVerify()
}

// KeepBusy appends to a stream of each profile and reads it, over and over. stop checks that they have every entry.
func (n *Node) KeepBusy(profiles ...stream.Profile) (stop func()) {
	w := n.World
	ctx, cancel := context.WithCancel(w.Context())
	var wg sync.WaitGroup
	for _, profile := range profiles {
		s := n.Stream("busy/"+profile.String(), stream.Config{Profile: profile})
		wg.Go(func() {
			var want []string
			for ctx.Err() == nil {
				want = append(want, prose(fmt.Sprint(len(want))))
				got, err := appendAndRead(w.Context(), s, want[len(want)-1])
				if err != nil || !slices.Equal(got, want) {
					w.Errorf("%s has %d entries of %d: %v", s.Name(), len(got), len(want), err)
					return
				}
				time.Sleep(10 * time.Millisecond)
			}
		})
	}
	return func() {
		cancel()
		wg.Wait()
	}
}

func appendAndRead(ctx context.Context, s *Handle, value string) (values []string, err error) {
	if _, err := s.Append(ctx, Texts(value)...); err != nil {
		return nil, err
	}
	for entry, err := range s.Entries(ctx, 0) {
		if err != nil {
			return values, err
		}
		values = append(values, string(entry.Value))
	}
	return values, nil
}

// Strand leaves 72 MiB of a deleted stream in ledgers, each of which also has a byte of the LedgerOnly stream "tiny".
func (n *Node) Strand() {
	tiny, big, value := n.Stream("tiny", LedgerOnly), n.Stream("big", LedgerOnly), make([]byte, 4<<20)
	for range 18 {
		big.MustAppend(stream.Entry{Value: value})
		tiny.Add("t")
	}
	check.OK(n.World, n.Roll(n.World.Context()))
	check.OK(n.World, big.Delete(n.World.Context()))
}
