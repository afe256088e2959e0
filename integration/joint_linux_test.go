package integration

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"sync"
	"testing"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
	"github.com/headwater-log/headwater/wal"
)

const (
	tellerEnv = "HEADWATER_TEST_TELLER"
	// transferMark is in the record that each transfer changes, so that a proxy knows their requests.
	transferMark             = "transfers so far: "
	accounts, openingBalance = 6, 100
)

type tellerConfig struct {
	Site site
	Name string
}

// verdict is what a teller was told of a transfer.
type verdict struct {
	ID      string
	Told    outcome.Outcome
	Attempt stream.Attempt
}

// posting is an entry of an account.
type posting struct {
	ID     string
	Amount int
}

// teller moves money until its input ends. An account's caller state is its balance, and an expected end keeps that true.
func teller(config tellerConfig) error {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	go func() { _, _ = os.Stdin.Read(make([]byte, 1)); stop() }()
	set, done, err := config.Site.connect(ctx)
	if err != nil {
		return err
	}
	defer done()
	store, err := headwater.New(ctx, set, headwater.Options{Append: wal.Options{RequestTimeout: 5 * time.Second, Linger: time.Millisecond}})
	if err != nil {
		return err
	}
	for i := 0; ctx.Err() == nil; i++ {
		call, cancel := context.WithTimeout(ctx, []time.Duration{5 * time.Second, 100 * time.Millisecond}[i%2])
		id := fmt.Sprint(config.Name, ".", i)
		res, err := transfer(call, store, id)
		cancel()
		if err := json.NewEncoder(os.Stdout).Encode(verdict{id, outcome.Of(err), res.Attempt}); err != nil {
			return err
		}
	}
	_ = store.Close(context.Background()) // a transfer may be in doubt
	return nil
}

func transfer(ctx context.Context, store *headwater.Store, id string) (stream.JointResult, error) {
	ns := store.Namespace("bank")
	old, err := ns.Get(ctx, "count")
	var count int
	_, _ = fmt.Sscanf(string(old.Value), transferMark+"%d", &count)
	txn := headwater.Txn{With: []coord.Part{ns.Part(coord.Txn{Changes: []coord.Change{{Old: old, Value: fmt.Appendf(nil, "%s%d", transferMark, count+1)}}})}}
	for side, account := range rand.Perm(accounts)[:2] {
		var s *headwater.Stream
		var status stream.Status
		if err == nil {
			s, err = store.Open(ctx, fmt.Sprint(account))
		}
		if err == nil {
			status, err = s.Status(ctx)
		}
		amount := 2*side - 1
		value, _ := json.Marshal(posting{id, amount})
		txn.Appends = append(txn.Appends, headwater.Append{Stream: s, Batch: stream.Batch{
			Entries: []stream.Entry{{Value: value}}, ExpectedEnd: &status.End, State: fmt.Append(nil, balanceOf(status)+amount),
		}})
	}
	if err != nil {
		return stream.JointResult{}, outcome.Restate(err, outcome.KnownNotCommitted)
	}
	res, err := store.Commit(ctx, txn)
	if errors.Is(err, outcome.Fenced) {
		for _, a := range txn.Appends {
			_ = a.Stream.Reclaim(ctx)
		}
		res, err = store.Commit(ctx, txn)
	}
	return res, err
}

func balanceOf(status stream.Status) int {
	balance := openingBalance
	_, _ = fmt.Sscan(string(status.State), &balance)
	return balance
}

// bank is some tellers, and all that they have been told.
type bank struct {
	*testing.T
	mu        sync.Mutex
	verdicts  []verdict
	committed int
}

// hire starts a teller. Its end kills it, or else lets it close.
func (b *bank) hire(config tellerConfig) (end func(kill bool)) {
	cmd := exec.CommandContext(b.Context(), os.Args[0])
	cmd.Env, cmd.Stderr = append(os.Environ(), tellerEnv+"="+string(check.Must(json.Marshal(config))(b))), os.Stderr
	in, out := check.Must(cmd.StdinPipe())(b), check.Must(cmd.StdoutPipe())(b)
	check.OK(b, cmd.Start())
	var reading sync.WaitGroup
	reading.Go(func() {
		for lines := bufio.NewScanner(out); lines.Scan(); {
			var a verdict
			if err := json.Unmarshal(lines.Bytes(), &a); err != nil {
				b.Error(err)
			}
			b.mu.Lock()
			b.verdicts = append(b.verdicts, a)
			if a.Told == outcome.KnownCommitted {
				b.committed++
			}
			b.mu.Unlock()
		}
	})
	return func(kill bool) {
		if kill {
			check.OK(b, cmd.Process.Kill())
		}
		_ = in.Close()
		reading.Wait()
		check.Equal(b, cmd.Wait() != nil, kill)
	}
}

func (b *bank) awaitTransfers(more int) {
	count := func() int {
		b.mu.Lock()
		defer b.mu.Unlock()
		return b.committed
	}
	wanted := count() + more
	eventually(b, "transfers commit", func() bool { return count() >= wanted })
}

func TestABanksTotalSurvivesKillsAndLostReplies(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, direct site) {
		ctx, store := t.Context(), openOn(t, direct.set(t), headwater.Options{})
		for i := range accounts {
			check.Must(store.Create(ctx, fmt.Sprint(i), stream.Config{}))(t)
		}
		lossy, p := direct, newProxy(t, direct.Meta)
		lossy.Meta = p.address
		p.doomed.Store(new(func(request []byte) bool { return bytes.Contains(request, []byte(transferMark)) && rand.N(5) == 0 }))

		b := &bank{T: t}
		ends := [2]func(bool){b.hire(tellerConfig{lossy, "a"}), b.hire(tellerConfig{lossy, "b"})}
		for life := 0; life < 5 || p.dropped.Load() < 10; life++ {
			b.awaitTransfers(6)
			ends[life%2](true)
			ends[life%2] = b.hire(tellerConfig{lossy, fmt.Sprint("t", life)})
		}
		b.awaitTransfers(6)
		ends[0](false)
		ends[1](false)

		var doubts int
		for i := range b.verdicts {
			if a := &b.verdicts[i]; a.Told == outcome.MayHaveCommitted {
				a.Told = outcome.Of(check.ErrOf(store.Settle(ctx, a.Attempt)))
				check.True(t, a.Told != outcome.MayHaveCommitted, a.ID)
				doubts++
			}
		}
		postings, total := map[string]int{}, 0
		for i := range accounts {
			s, sum := check.Must(store.Open(ctx, fmt.Sprint(i)))(t), openingBalance
			for e, err := range s.Entries(ctx, 0) {
				var p posting
				check.OK(t, errors.Join(err, json.Unmarshal(e.Value, &p)))
				postings[p.ID]++
				sum += p.Amount
			}
			check.Equal(t, balanceOf(check.Must(s.Status(ctx))(t)), sum)
			total += sum
		}
		check.Equal(t, total, accounts*openingBalance)
		for id, n := range postings {
			check.Equal(t, n, 2, id)
		}
		for _, a := range b.verdicts {
			check.Equal(t, postings[a.ID] > 0, a.Told == outcome.KnownCommitted, a.ID)
		}
		check.Equal(t, string(check.Must(store.Namespace("bank").Get(ctx, "count"))(t).Value), fmt.Sprint(transferMark, len(postings)))
		t.Logf("%d transfers of %d tries, %d lost replies, %d settled by another process", len(postings), len(b.verdicts), p.dropped.Load(), doubts)
	})
}
