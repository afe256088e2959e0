//go:build soak

package integration

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/backup"
	"github.com/headwater-log/headwater/consume"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/remains"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/stream"
)

var soakFor = flag.Duration("soak", time.Hour, "how long TestSoak lasts; under 6 minutes it does not judge levels or erasure")

// soakWarmUp is how long a store takes to fill, and a process too.
const soakWarmUp = 90 * time.Second

// TestSoak runs shops, which are processes with every feature on, and kills them. This process reads all that they write.
//
// A kill hides a leak of memory. So on PostgreSQL a second shop is never killed, and the only
// one of the store in a bucket is spared for the middle half of the time.
func TestSoak(t *testing.T) {
	if actAs(shopEnv, shop) {
		os.Exit(0)
	}
	if deadline, ok := t.Deadline(); ok && time.Until(deadline) < *soakFor+2*time.Minute {
		t.Fatalf("a soak of %v needs a longer -timeout", *soakFor)
	}
	var wg sync.WaitGroup // not t.Parallel, which would take turns on one processor
	wg.Go(func() { t.Run("postgres", func(t *testing.T) { soak(t, false, "killed", "steady") }) })
	wg.Go(func() { t.Run("bucket", func(t *testing.T) { soak(t, true, "only") }) })
	wg.Wait()
}

func soak(t *testing.T, whole bool, names ...string) {
	ctx, config := t.Context(), shopConfig{Site: newSite(t, "postgres"), Whole: whole, Place: t.TempDir()}
	set, bucket, done, err := config.connect(ctx)
	check.OK(t, err)
	t.Cleanup(done)
	foundShops(t, set, names)
	reader := headwater.Options{Roles: headwater.RoleReader}
	storetest.Encrypted(&reader)
	store := openOn(t, set, reader)
	var shops []*audit
	for _, name := range names {
		config.Name = name
		a := &audit{T: t, config: config, books: check.Must(openBooks(ctx, store, name))(t), billed: map[stream.Offset]bool{}}
		a.start()
		shops = append(shops, a)
	}

	var stored []int64
	var kills, restores int
	victim, start := shops[0], time.Now()
	nextKill, nextBackup, nextSample := 10*time.Second, 15*time.Second, soakWarmUp
	for now := time.Duration(0); now < *soakFor; now = time.Since(start) {
		time.Sleep(time.Second)
		for _, a := range shops {
			a.catchUp()
		}
		if before, ok := victim.takeBackup(); ok {
			checkRestore(t, config.Place, names, before)
			restores++
		}
		if now >= nextBackup && !victim.backingUp {
			check.Must(io.WriteString(victim.input, "back up\n"))(t)
			victim.backingUp, nextBackup = true, now+30*time.Second
			time.Sleep(rand.N(200 * time.Millisecond)) // so that a kill which is due finds it under way
		}
		if spared := len(shops) == 1 && now > *soakFor/4 && now < *soakFor*3/4; now >= nextKill && !spared {
			check.OK(t, victim.cmd.Process.Kill())
			<-victim.ended
			victim.start()
			kills, nextKill = kills+1, now+2*time.Second+rand.N(30*time.Second)
		}
		if now >= nextSample {
			stored, nextSample = append(stored, storedBytes(t, set.Meta, bucket)), now+5*time.Second
		}
	}

	judged := *soakFor >= 4*soakWarmUp
	for _, a := range shops {
		check.OK(t, a.input.Close())
	}
	for _, a := range shops {
		a.finish()
	}
	check.Must(store.Verify(ctx, read.VerifyOptions{OnDamage: func(err *outcome.Error) { t.Error(err) }}))(t)
	t.Logf("%d kills, %d backups restored", kills, restores)
	if judged {
		check.True(t, kills > 0 && restores > 0)
		checkLevel(t, "stored bytes", stored, 1<<20)
		checkLevel(t, "heap", shops[len(shops)-1].longestLife(), 2<<20)
		checkErased(t, bucket)
	}
}

// foundShops creates their streams. It also leaves a deleted secret in an object that stays live, where only an erasure reaches it.
func foundShops(t *testing.T, set provider.Set, names []string) {
	n := (&storetest.World{TB: t, Set: set}).Open()
	retention := stream.Retention{Age: shopRetention}
	profile := stream.ObjectAsync
	if set.Ledgers != nil {
		profile = stream.LedgerAsyncObject
	}
	for _, name := range names {
		n.Stream(name+"/orders", stream.Config{Profile: profile, IndexKeys: true, Retention: retention})
		n.Stream(name+"/latest", stream.Config{Profile: profile, IndexKeys: true, Compaction: stream.Compaction{Enabled: true}})
		n.Stream(name+"/receipts", stream.Config{Profile: profile, Retention: retention})
	}
	n.Stream("neighbour", stream.Config{Profile: profile}).MustAppend(storetest.Kibibytes(1, 64)...)
	secret := n.Stream(storetest.Secret, stream.Config{Profile: profile})
	secret.Add(storetest.Secret)
	check.Must(n.Materialize(t.Context(), materialize.PassOptions{}))(t)
	check.OK(t, secret.Delete(t.Context()))
	n.MustClose()
}

// audit is one shop through all its lives, and how far its books have been checked.
type audit struct {
	*testing.T
	config shopConfig
	books  books

	cmd       *exec.Cmd
	input     io.WriteCloser
	ended     chan struct{}
	backingUp bool

	// orders, latest and receipts are the next offsets to check.
	orders, latest, receipts stream.Offset
	// All orders below unbilled have a receipt, and so have those in billed.
	unbilled stream.Offset
	billed   map[stream.Offset]bool
	progress time.Time

	mu        sync.Mutex
	committed stream.Offset
	backup    *news
	heaps     [][]int64 // for each life, after its warm-up
}

func (a *audit) start() {
	cmd, ended, born := exec.CommandContext(a.Context(), os.Args[0], "-test.run=^TestSoak$"), make(chan struct{}), time.Now()
	cmd.Env, cmd.Stderr = append(os.Environ(), shopEnv+"="+string(check.Must(json.Marshal(a.config))(a))), os.Stderr
	a.cmd, a.input, a.ended, a.backingUp = cmd, check.Must(cmd.StdinPipe())(a), ended, false
	a.backup, a.heaps = nil, append(a.heaps, nil)
	out := check.Must(cmd.StdoutPipe())(a)
	check.OK(a, cmd.Start())
	a.Cleanup(func() { <-ended })
	go func() {
		defer close(ended)
		for lines := bufio.NewScanner(out); lines.Scan(); {
			var n news
			if err := json.Unmarshal(lines.Bytes(), &n); err != nil {
				a.Errorf("%q: %v", lines.Text(), err)
			}
			a.hear(n, time.Since(born))
		}
		_ = cmd.Wait() // its state tells
	}()
}

func (a *audit) hear(n news, age time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch n.What {
	case "resumed", "committed":
		if stream.Offset(n.Number) < a.committed {
			a.Errorf("%s has %s at %d, after it had committed %d", a.config.Name, n.What, n.Number, a.committed)
		}
		a.committed = stream.Offset(n.Number)
	case "backup":
		a.backup = &n
	case "heap":
		if life := &a.heaps[len(a.heaps)-1]; age > soakWarmUp {
			*life = append(*life, n.Number)
		}
	}
}

// takeBackup reports whether a backup has been completed, and how many orders there were before it.
func (a *audit) takeBackup() (before stream.Offset, ok bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.backup == nil {
		return 0, false
	}
	before, a.backup, a.backingUp = stream.Offset(a.backup.Number), nil, false
	return before, true
}

func (a *audit) longestLife() []int64 {
	return slices.MaxFunc(a.heaps, func(x, y []int64) int { return len(x) - len(y) })
}

// catchUp checks that the shop lives and gets on, and all that it has written since the last call.
func (a *audit) catchUp() {
	select {
	case <-a.ended:
		a.Fatalf("%s has ended: %v", a.config.Name, a.cmd.ProcessState)
	default:
	}
	before := a.unbilled
	a.readOn()
	if a.unbilled > before || a.progress.IsZero() {
		a.progress = time.Now()
	} else if time.Since(a.progress) > 2*time.Minute {
		a.Fatalf("%s has had no receipt for order %d in two minutes, and has %d orders", a.config.Name, a.unbilled, a.orders)
	}
}

func (a *audit) readOn() {
	ctx, b := a.Context(), a.books
	a.mu.Lock()
	committed := a.committed
	a.mu.Unlock()
	for e, err := range b.receipts.Entries(ctx, a.receipts) {
		check.OK(a, err)
		check.Equal(a, e.Offset, a.receipts)
		order := billedOrder(a, e)
		check.False(a, order < a.unbilled || a.billed[order], fmt.Sprint("a second receipt for order ", order))
		for a.billed[order] = true; a.billed[a.unbilled]; a.unbilled++ {
			delete(a.billed, a.unbilled)
		}
		a.receipts++
	}
	a.orders = checkOrders(a, b, b.orders, a.orders)
	a.latest = checkOrders(a, b, b.latest, a.latest)
	check.True(a, a.orders >= committed, "all that was acknowledged can be read")
	check.True(a, a.latest >= a.orders && a.orders >= a.receipts, "whoever has seen a part of a commit finds the others")
	if a.latest >= shopKeys {
		offset := a.latest - 1 - rand.N[stream.Offset](shopKeys)
		e, found, err := b.latest.Get(ctx, b.order(offset).Key)
		check.OK(a, err)
		check.True(a, found && e.Offset >= offset && (e.Offset-offset)%shopKeys == 0, fmt.Sprint("the key of order ", offset, " is at ", e.Offset))
		check.OK(a, b.checkOrder(e, e.Offset))
	}
}

// finish waits for a shop whose input has ended, and checks the rest of its books.
func (a *audit) finish() {
	select {
	case <-a.ended:
	case <-time.After(2 * time.Minute):
		a.Fatalf("%s does not stop", a.config.Name)
	}
	check.Equal(a, a.cmd.ProcessState.ExitCode(), 0, a.config.Name)
	a.readOn()
	_, end, err := a.books.count(a.Context())
	check.OK(a, err)
	check.Equal(a, []stream.Offset{a.committed, a.orders, a.latest}, []stream.Offset{end, end, end})
	a.Logf("%s: %d orders in each of two streams, and %d receipts", a.config.Name, end, a.receipts)
}

func billedOrder(t testing.TB, receipt stream.Entry) stream.Offset {
	return stream.Offset(check.Must(strconv.ParseInt(string(receipt.Value), 10, 64))(t))
}

// checkOrders checks a stream from an offset on, and returns its end.
func checkOrders(t testing.TB, b books, s *headwater.Stream, next stream.Offset) stream.Offset {
	for e, err := range s.Entries(t.Context(), next) {
		check.OK(t, err)
		check.OK(t, b.checkOrder(e, next), s.Name())
		next++
	}
	return next
}

// checkRestore checks that the newest backup shows one moment, by which the first shop had some orders. It then prunes the place.
func checkRestore(t *testing.T, place string, names []string, before stream.Offset) {
	ctx, set, opts := t.Context(), memory.New(), headwater.Options{}
	check.Must(backup.Restore(ctx, backup.Directory(place), set, backup.RestoreOptions{}))(t)
	opts.Materialize.Manual, opts.GC.Manual = true, true
	storetest.Encrypted(&opts)
	store := check.Must(headwater.New(ctx, set, opts))(t)
	defer func() { check.OK(t, store.Close(context.WithoutCancel(ctx))) }()
	for i, name := range names {
		b := check.Must(openBooks(ctx, store, name))(t)
		_, end, err := b.count(ctx)
		check.OK(t, err)
		check.True(t, i > 0 || end >= before, "the backup has all that came before it")
		check.Equal(t, checkOrders(t, b, b.orders, check.Must(b.orders.Status(ctx))(t).Trim), end)
		for offset := max(0, end-shopKeys); offset < end; offset++ {
			for _, s := range []*headwater.Stream{b.orders, b.latest} {
				e, _, err := s.Get(ctx, b.order(offset).Key)
				check.OK(t, err)
				check.OK(t, b.checkOrder(e, offset), s.Name())
			}
		}

		cursor := check.Must(consume.Open(ctx, b.orders, "billing", consume.CursorOptions{}))(t)
		acknowledged := cursor.Pending(0)
		for offset := acknowledged; offset < end; offset++ {
			if cursor.Pending(offset) != offset {
				acknowledged++
			}
		}
		check.Equal(t, check.Must(b.receipts.Status(ctx))(t).End, acknowledged, "a receipt for each acknowledgement")
		for e, err := range b.receipts.Scan(ctx, stream.ScanRequest{From: stream.Oldest}) {
			check.OK(t, err)
			order := billedOrder(t, e)
			check.True(t, cursor.Pending(order) != order, "an acknowledgement for each receipt")
		}
		cursor.Close()
	}
	check.Must(backup.Prune(ctx, backup.Directory(place), 2))(t)
}

func eachObject(t *testing.T, bucket provider.Objects, do func(key string, size int64)) {
	for token := ""; ; {
		page, next, err := bucket.List(t.Context(), "", token, 1000)
		check.OK(t, err)
		for _, object := range page {
			do(object.Key, object.Size)
		}
		if token = next; token == "" {
			return
		}
	}
}

// storedBytes is the size of the objects and the catalog's records.
func storedBytes(t *testing.T, meta provider.Meta, bucket provider.Objects) (total int64) {
	eachObject(t, bucket, func(_ string, size int64) { total += size })
	check.OK(t, meta.Info().Snapshot(t.Context(), func(kv provider.KV) error {
		total += int64(len(kv.Key) + len(kv.Value))
		return nil
	}))
	return total
}

func checkErased(t *testing.T, bucket provider.Objects) {
	eachObject(t, bucket, func(key string, size int64) {
		data := make([]byte, size)
		if err := bucket.Read(t.Context(), key, 0, data); !errors.Is(err, outcome.NotFound) {
			check.OK(t, err)
		}
		check.False(t, remains.InBytes(t, data, storetest.Secret), key+" has not been erased")
	})
}

// checkLevel fails if the median of the last third of some samples is over that of the first by a quarter and some slack.
func checkLevel(t *testing.T, what string, samples []int64, slack int64) {
	third := len(samples) / 3
	check.True(t, third >= 3, "there are enough samples of the "+what)
	median := func(some []int64) int64 { return slices.Sorted(slices.Values(some))[len(some)/2] }
	first, middle, last := median(samples[:third]), median(samples[third:2*third]), median(samples[len(samples)-third:])
	t.Logf("%s, by thirds: %d, %d and %d KiB", what, first>>10, middle>>10, last>>10)
	if last > first+first/4+slack {
		t.Errorf("the %s did not level off: %v", what, samples)
	}
}
