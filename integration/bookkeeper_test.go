package integration

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/bookkeeper"
	"github.com/headwater-log/headwater/provider/providertest"
	"github.com/headwater-log/headwater/stream"
)

// bookKeeperTest is a part of TestBookKeeper.
type bookKeeperTest struct {
	*testing.T
	*bookKeeper
	java javaPeer
}

// The parts take turns on one cluster, and the one that breaks it comes last.
func TestBookKeeper(t *testing.T) {
	t.Parallel()
	c := takeBookKeeper(t)
	peer := c.peer(t)
	for _, part := range []struct {
		name string
		run  func(bookKeeperTest)
	}{
		{"Conformance", bookKeeperTest.conformance},
		{"Workload", bookKeeperTest.workload},
		{"JavaReadsOurLedgers", bookKeeperTest.javaReads},
		{"GCLeavesOnlyForeignLedgers", bookKeeperTest.collects},
		{"Refusals", bookKeeperTest.refusals},
		{"AnUnreadableLedger", bookKeeperTest.unreadable},
		{"AReusedAddress", bookKeeperTest.reusedAddress},
		{"Commands", bookKeeperTest.commands},
		{"BackupAndRestore", bookKeeperTest.backupAndRestore},
		{"DamagedReplicas", bookKeeperTest.damage},
		{"LostReplies", bookKeeperTest.lostReplies},
		{"ALateCreate", bookKeeperTest.lateCreate},
		{"FaultsUnderLoad", bookKeeperTest.faults},
	} {
		t.Run(part.name, func(t *testing.T) { part.run(bookKeeperTest{t, c, peer}) })
	}
}

func (t bookKeeperTest) set(sub *testing.T) provider.Set {
	return withLedgers(t.open(sub, bookkeeper.Options{}))
}

func (t bookKeeperTest) conformance() { providertest.TestLedgers(t.T, t.set) }
func (t bookKeeperTest) workload() {
	providertest.TestWorkload(t.T, t.set, providertest.WorkloadOptions{Seeds: 2})
}

func (t bookKeeperTest) want(got, want string) {
	t.Helper()
	if got != want {
		t.Fatalf("got %q, want %q", got, want)
	}
}

// written is a ledger, and the frames that were appended to it.
type written struct {
	provider.LedgerWriter
	id        provider.LedgerID
	frames    [][]byte
	positions []int64
}

func (t bookKeeperTest) write(l provider.Ledgers, sizes ...int) *written {
	w := &written{id: ledgerID()}
	var err error
	w.LedgerWriter, err = l.Create(t.Context(), w.id, 1<<30)
	check.OK(t, err)
	for i, size := range sizes {
		frame := make([]byte, size)
		_, _ = rand.NewChaCha8([32]byte{byte(i)}).Read(frame)
		w.frames, w.positions = append(w.frames, frame), append(w.positions, w.Next())
		check.OK(t, w.Append(t.Context(), frame))
	}
	return w
}

func (w *written) readFrom(ctx context.Context, l provider.Ledgers) error {
	for i, frame := range w.frames {
		got := make([]byte, len(frame))
		if err := l.Read(ctx, w.id, w.positions[i], got); err != nil {
			return err
		} else if !bytes.Equal(got, frame) {
			return fmt.Errorf("frame %d has other bytes", i)
		}
	}
	return nil
}

// closed is what Peer.java says of a closed ledger that holds these frames.
func (w *written) closed() string {
	var length int
	var entries string
	for _, frame := range w.frames {
		for entry := range slices.Chunk(frame, 64<<10) {
			length, entries = length+len(entry), entries+fmt.Sprintf(" %d:%d", len(entry), crc32.ChecksumIEEE(entry))
		}
	}
	return fmt.Sprint("CLOSED ", length, entries)
}

func (t bookKeeperTest) javaReads() {
	ctx, name := t.Context(), fresh()
	l := t.open(t, bookkeeper.Options{Name: name})
	for _, w := range []*written{t.write(l), t.write(l, 1, 64<<10, 64<<10+1, 6<<20, 300)} {
		check.OK(t, w.Seal(ctx))
		t.want(t.java(t, "read", w.id), w.closed())
	}

	// Our reads leave a writer alone. A recovery fences it, and finds all that was acknowledged.
	w := t.write(l, 100, 200_000, 5)
	check.OK(t, w.readFrom(ctx, t.open(t, bookkeeper.Options{Name: name})))
	w.frames = append(w.frames, []byte("more"))
	w.positions = append(w.positions, w.Next())
	check.OK(t, w.Append(ctx, []byte("more")))
	if stat, err := l.Stat(ctx, w.id); err != nil || stat.Size < 200_105 {
		t.Fatal(stat, err)
	}
	t.want(t.java(t, "recover", w.id), w.closed())
	if err := w.Append(ctx, []byte("late")); !outcome.ClassOf(err).Transient() || outcome.Of(err) != outcome.MayHaveCommitted {
		t.Fatal(err)
	}
	check.OK(t, errors.Join(w.Seal(ctx), w.readFrom(ctx, l)))
	t.want(t.java(t, "read", w.id), w.closed())
	if err := l.Read(ctx, w.id, 1<<30, make([]byte, 1)); !errors.Is(err, outcome.OutOfRange) {
		t.Fatal(err)
	}

	shell := bookKeeperJava(ctx, "org.apache.bookkeeper.bookie.BookieShell", "-conf", scratchFile("bookie4.conf"), "listledgers", "-meta")
	output(t.T, shell, true, fmt.Sprint(w.id))
}

func manual() headwater.Options {
	return headwater.Options{Materialize: materialize.Options{Manual: true}, GC: gc.Options{Manual: true}}
}

func (t bookKeeperTest) drain(store *headwater.Store) {
	check.OK(t, check.ErrOf(store.Materialize(t.Context(), materialize.PassOptions{NoGrace: true})))
	check.OK(t, check.ErrOf(store.Collect(t.Context(), gc.PassOptions{NoGrace: true})))
}

func (t bookKeeperTest) list(l provider.Ledgers) []provider.Ledger {
	ledgers, err := l.List(t.Context(), 1<<62, 1000) // the owner's claims lie below
	check.OK(t, err)
	return ledgers
}

func (t bookKeeperTest) collects() {
	ctx, name := t.Context(), fresh()
	l, other := t.open(t, bookkeeper.Options{Name: name}), t.open(t, bookkeeper.Options{})
	neighbour := t.write(other, 10)
	foreign := neighbour.id ^ 1 // under the same parents
	t.want(t.java(t, "create", foreign), "created")
	set, opts := withLedgers(l), manual()
	opts.Append.LedgerBytes, opts.GC.DeleteOrphans = 64<<10, true
	store := openOn(t, set, opts)
	nodes := func() string {
		return fmt.Sprint(slices.Sorted(slices.Values(append(t.nodes(t, "/ledgers"), t.nodes(t, "/ledgers-headwater/"+name+"/ledgers")...))))
	}
	before := nodes() // with the claims that opening has made
	s, err := store.Create(ctx, "s", stream.Config{})
	check.OK(t, err)
	for range 20 {
		check.OK(t, check.ErrOf(s.Append(ctx, stream.Entry{Value: neighbour.frames[0], Key: make([]byte, 20_000)})))
	}
	check.OK(t, store.Close(ctx))
	ours := t.list(l)
	if len(ours) < 3 {
		t.Fatal(ours)
	}

	// A store that has since taken the name has another ID, and no claim to these.
	marker := "/ledgers-headwater/" + name + "/marker"
	original, _, err := t.zoo.Get(marker)
	check.OK(t, errors.Join(err, check.ErrOf(t.zoo.Set(marker, []byte("another store"), -1))))
	check.OK(t, errors.Join(t.open(t, bookkeeper.Options{Name: name}).Delete(ctx, ours[0].ID), check.ErrOf(t.zoo.Set(marker, original, -1))))
	check.OK(t, check.ErrOf(l.Stat(ctx, ours[0].ID)))

	store = openOn(t, set, opts)
	t.drain(store)
	for _, id := range []provider.LedgerID{foreign, neighbour.id} {
		check.OK(t, l.Delete(ctx, id))
		if _, err := l.Create(ctx, id, 1); !errors.Is(err, outcome.Exists) || outcome.Of(err) != outcome.KnownNotCommitted {
			t.Fatal(err)
		}
	}
	for _, ledger := range ours {
		t.want(t.java(t, "read", ledger.ID), "BKNoSuchLedgerExistsOnMetadataServerException")
	}
	t.want(nodes(), before)
	t.want(t.java(t, "read", foreign), (&written{frames: [][]byte{[]byte("foreign")}}).closed())
	check.OK(t, errors.Join(neighbour.readFrom(ctx, other), neighbour.Append(ctx, []byte("not fenced"))))
	s, err = store.Open(ctx, "s")
	check.OK(t, err)
	var count int
	for _, err := range s.Entries(ctx, 0) {
		check.OK(t, err)
		count++
	}
	t.want(fmt.Sprint(count), "20")
}

func (t bookKeeperTest) refusals() {
	ctx, flat := t.Context(), "/"+fresh()
	check.OK(t, check.ErrOf(t.zoo.Create(flat, nil, 0, zk.WorldACL(zk.PermAll))))
	check.OK(t, check.ErrOf(t.zoo.Create(flat+"/LAYOUT", []byte("2\norg.apache.bookkeeper.meta.FlatLedgerManagerFactory:1"), 0, zk.WorldACL(zk.PermAll))))
	for root, class := range map[string]outcome.Class{"/nothing": outcome.NotFound, flat: outcome.Unsupported} {
		if _, err := bookkeeper.New(ctx, bookkeeper.Options{ZooKeeper: []string{t.address}, Root: root}); !errors.Is(err, class) {
			t.Error(root, err)
		}
	}
	greedy := t.open(t, bookkeeper.Options{AckQuorum: 4, Timeout: 100 * time.Millisecond})
	if _, err := greedy.Create(ctx, ledgerID(), 1); !outcome.Retryable(err) || len(greedy.Info().Check(ctx)) != 1 {
		t.Error(err, greedy.Info().Check(ctx))
	}

	name := fresh()
	t.open(t, bookkeeper.Options{Name: name}) // to clean up
	l, err := bookkeeper.New(ctx, bookkeeper.Options{ZooKeeper: []string{t.address}, Name: name})
	check.OK(t, err)
	w := t.write(l, 10)
	check.OK(t, w.readFrom(ctx, l))
	l.Close()
	l.Close()
	for _, err := range []error{w.Append(ctx, []byte("x")), w.Seal(ctx), w.readFrom(ctx, l), check.ErrOf(l.Create(ctx, ledgerID(), 1)), l.Delete(ctx, w.id)} {
		if !errors.Is(err, outcome.Closed) {
			t.Error(err)
		}
	}
}

func (t bookKeeperTest) commands() {
	s, call := newSite(t, "etcd"), command(t)
	l := t.open(t, bookkeeper.Options{Name: s.Name})
	on := func(args ...string) *exec.Cmd {
		cmd := call(append(args, "--meta", s.url(), "--objects", s.bucketURL(), "--ledgers", "bookkeeper://"+t.address+"/ledgers?name="+s.Name)...)
		cmd.Stdin = strings.NewReader("a\nb\n")
		return cmd
	}
	for _, step := range [][]string{
		{"committed [0, 2)", "append", "s"}, {"ledger-async-object", "streams"}, {"a\nb\n", "read", "s"}, {"0 damaged", "verify"}, {"is healthy", "doctor"},
		{"published 1 generation", "materialize", "--no-grace"}, {"deleted 1 of", "gc", "--no-grace"}, {"a\nb\n", "read", "s"},
	} {
		output(t.T, on(step[1:]...), true, step[0])
	}
	t.want(fmt.Sprint(t.list(l)), "[]")
	output(t.T, call("streams", "--meta", s.url(), "--objects", s.bucketURL()), false, "the store has ledgers")
}
