// Bank keeps 20,000 accounts in one stream, with a key for each. Tellers make transfers at once and never
// overdraw (accounts.go), a projection copies those in order to a journal (projection.go), and then one
// customer is erased (erase.go). Kill it whenever you like, and run it again on the same directory.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"

	"golang.org/x/sync/errgroup"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/stream"
)

const (
	accounts, deposit = 20_000, 100
	tellers           = 16
	// Half of all transfers are among the first few accounts, so that tellers race for them.
	busyAccounts = 20
	// leaver is the account whose owner asks to be forgotten.
	leaver = 7
)

// bank is the program's streams. The ledger is the truth, and the journal is derived from it.
type bank struct {
	store           *headwater.Store
	ledger, journal *headwater.Stream
}

func main() {
	dir := flag.String("dir", "", "keep the store in this `directory`, and not in a temporary one")
	transfers := flag.Int("transfers", 10_000, "how many transfers to try")
	flag.Parse()
	if err := runIn(*dir, *transfers); err != nil {
		log.Fatal(err)
	}
}

func runIn(dir string, transfers int) (err error) {
	if dir == "" {
		dir, err = os.MkdirTemp("", "bank")
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	}
	ctx := context.Background()
	store, err := headwater.Open(ctx, dir, headwater.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.Close(ctx)) }()
	b, err := openBank(ctx, store)
	if err == nil {
		err = b.trade(ctx, transfers)
	}
	if err == nil {
		err = b.erase(ctx, leaver)
	}
	if err != nil {
		return err
	}
	t, err := b.totals(ctx)
	if err != nil {
		return err
	}
	fmt.Println("accounts:", t.Accounts)
	fmt.Println("held or paid out:", t.Held+t.PaidOut)
	fmt.Println("transfers half made:", len(t.Debited))
	return nil
}

func openBank(ctx context.Context, store *headwater.Store) (b bank, err error) {
	b.store = store
	b.ledger, err = store.OpenOrCreate(ctx, "ledger", stream.Config{IndexKeys: true, Compaction: stream.Compaction{Enabled: true}})
	if err == nil {
		b.journal, err = store.OpenOrCreate(ctx, "journal", stream.Config{})
	}
	if err != nil {
		return b, err
	}
	return b, b.openAccounts(ctx)
}

// trade has the tellers try some transfers, while the projection follows them.
func (b bank) trade(ctx context.Context, transfers int) error {
	all, ctx := errgroup.WithContext(ctx)
	trading, stop := context.WithCancel(ctx)
	all.Go(func() error { return b.project(ctx, trading) })
	all.Go(func() error {
		defer stop()
		staff, ctx := errgroup.WithContext(ctx)
		for range tellers {
			staff.Go(func() error { return b.serve(ctx, transfers/tellers) })
		}
		return staff.Wait()
	})
	return all.Wait()
}

// serve is one teller.
func (b bank) serve(ctx context.Context, transfers int) error {
	for i := range transfers {
		among := accounts
		if i%2 == 0 {
			among = busyAccounts
		}
		from := rand.IntN(among)
		to := (from + 1 + rand.IntN(among-1)) % among
		err := b.transfer(ctx, from, to, 1+rand.IntN(deposit))
		if err != nil && !errors.Is(err, errNoFunds) && !errors.Is(err, errNoAccount) {
			return err
		}
	}
	return nil
}
