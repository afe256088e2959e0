package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/consume"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/stream"
)

const dirVariable = "BANK_TEST_DIR"

func TestMain(m *testing.M) {
	dir := os.Getenv(dirVariable)
	if dir == "" {
		os.Exit(m.Run())
	}
	log.Fatal(tradeUntilKilled(context.Background(), dir))
}

// tradeUntilKilled prints a line once the projection has made some progress.
func tradeUntilKilled(ctx context.Context, dir string) error {
	store, err := headwater.Open(ctx, dir, headwater.Options{})
	if err != nil {
		return err
	}
	b, err := openBank(ctx, store)
	if err != nil {
		return err
	}
	status, err := b.journal.Status(ctx)
	if err != nil {
		return err
	}
	go func() {
		for entry, err := range b.journal.Follow(ctx, status.End) {
			if err != nil {
				log.Fatal(err)
			}
			if entry.Offset == status.End+400 {
				fmt.Println("under way")
			}
		}
	}()
	return b.trade(ctx, math.MaxInt)
}

func killWhileTrading(t *testing.T, dir string) {
	life := exec.CommandContext(t.Context(), os.Args[0])
	var complaints bytes.Buffer
	life.Env, life.Stderr = append(os.Environ(), dirVariable+"="+dir), &complaints
	out := check.Must(life.StdoutPipe())(t)
	check.OK(t, life.Start())
	underWay := bufio.NewScanner(out).Scan()
	_ = life.Process.Kill() // if it has ended by itself, its complaints say why
	check.True(t, life.Wait() != nil)
	check.Equal(t, complaints.String(), "")
	check.True(t, underWay)
}

// inspect opens the store between two lives.
func inspect(t *testing.T, dir string, look func(bank)) {
	store := check.Must(headwater.Open(t.Context(), dir, headwater.Options{}))(t)
	defer func() { check.OK(t, store.Close(t.Context())) }()
	look(check.Must(openBank(t.Context(), store))(t))
}

// audit replays the ledger, compares the projection with it as far as the cursor has come, and returns the balances by key.
func audit(t *testing.T, b bank) map[string]int {
	cursors := check.Must(consume.List(t.Context(), b.ledger))(t)
	check.Equal(t, len(cursors), 1)
	balances, want := map[string]int{}, totals{Debited: map[string]int{}}
	var wantJournal, journal []string
	var snapshots int
	for entry, err := range b.ledger.Entries(t.Context(), 0) {
		check.OK(t, err)
		var e event
		check.OK(t, json.Unmarshal(entry.Value, &e))
		key := string(entry.Key)
		switch e.Kind {
		case opened, credit:
			balances[key] += e.Amount
		case debit:
			balances[key] -= e.Amount
			check.True(t, balances[key] >= 0, key, "is overdrawn")
		case snapshot:
			check.Equal(t, e.Amount, balances[key], key)
			snapshots++
		}
		if entry.Offset < cursors[0].Watermark {
			check.OK(t, want.apply(e))
			if e.Transfer != "" {
				wantJournal = append(wantJournal, key+string(entry.Value))
			}
		}
	}
	for entry, err := range b.journal.Entries(t.Context(), 0) {
		check.OK(t, err)
		journal = append(journal, string(entry.Key)+string(entry.Value))
	}
	check.Equal(t, journal, wantJournal)
	check.Equal(t, check.Must(b.totals(t.Context()))(t), want)
	var sum int
	for _, balance := range balances {
		sum += balance
	}
	check.Equal(t, sum, accounts*deposit)
	t.Log(len(journal), "entries in the journal,", snapshots, "snapshots, and a lag of", cursors[0].Lag)
	return balances
}

// grep reports whether any file of a closed store has some text, as it is or in a compressed block.
func grep(t *testing.T, dir, text string) (found bool) {
	decoder := check.Must(zstd.NewReader(nil, zstd.WithDecoderMaxMemory(64<<20)))(t)
	defer decoder.Close()
	check.OK(t, filepath.WalkDir(dir, func(path string, file fs.DirEntry, err error) error {
		if err != nil || file.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		found = found || bytes.Contains(data, []byte(text))
		for ; !found; data = data[1:] {
			frame := bytes.Index(data, []byte("\x28\xb5\x2f\xfd"))
			if frame < 0 {
				break
			}
			data = data[frame:]
			plain, _ := decoder.DecodeAll(data, nil) // it fails at what follows the frame
			found = bytes.Contains(plain, []byte(text))
		}
		return err
	}))
	return found
}

func TestTheBooksBalanceAcrossKillsAndAnErasure(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	for range 3 {
		killWhileTrading(t, dir)
		inspect(t, dir, func(b bank) { audit(t, b) })
	}
	var balances map[string]int
	inspect(t, dir, func(b bank) {
		check.OK(t, b.trade(ctx, 10*tellers))
		balances = audit(t, b)
		check.Equal(t, check.Must(consume.List(ctx, b.ledger))(t)[0].Lag, 0)
	})

	check.True(t, grep(t, dir, ownerOf(leaver)), "the name is not found even before the erasure")
	check.OK(t, runIn(dir, 0))
	check.False(t, grep(t, dir, ownerOf(leaver)), "the name is still in a file")
	check.True(t, grep(t, dir, ownerOf(leaver+1)), "grep cannot read the files that the erasure wrote")

	inspect(t, dir, func(b bank) {
		paidOut := balances[string(keyOf(leaver))]
		check.Equal(t, check.Must(b.totals(ctx))(t), totals{Accounts: accounts - 1, Held: accounts*deposit - paidOut, PaidOut: paidOut, Debited: map[string]int{}})
		check.True(t, errors.Is(b.transfer(ctx, leaver, 0, 0), errNoAccount))
		entry, _, err := b.ledger.Get(ctx, keyOf(leaver))
		check.OK(t, err)
		check.Equal(t, entry.Offset, stream.NoEntry)
		for number := 0; number < accounts; number += 1 + number/busyAccounts {
			if number != leaver {
				a := check.Must(b.load(ctx, number))(t)
				check.Equal(t, a.owner, ownerOf(number))
				check.Equal(t, a.balance, balances[string(a.Key)])
			}
		}
		check.OK(t, b.trade(ctx, 10*tellers))
	})
}

func TestALoadStopsAtTheLastSnapshot(t *testing.T) {
	inspect(t, t.TempDir(), func(b bank) {
		const transfers = 2*snapshotEvery + 3
		for range transfers {
			check.OK(t, b.transfer(t.Context(), 0, 1, 1))
		}
		a := check.Must(b.load(t.Context(), 0))(t)
		check.Equal(t, []int{a.balance, a.events}, []int{deposit - transfers, 3})
		check.True(t, errors.Is(b.transfer(t.Context(), 0, 1, a.balance+1), errNoFunds))
	})
}
