package sim

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/consume"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/stream"
)

const (
	// The last of the books may be sealed or deleted.
	books = 3
	// Each deal has a number, which is also an offset of the stream tickets.
	maxDeals                = 1000
	ticketStream, ledgerKey = "tickets", "ledger"
)

// bank makes joint commits on nodes of its own. Each deal leaves its number in every place that it touches:
// in some books, in the list that one record holds, and as an acknowledged ticket. In the end it must be in all or none.
type bank struct {
	*run
	clerk   *node // has no faults
	tellers [2]atomic.Pointer[desk]
	relay   relay

	mu    sync.Mutex
	deals []*deal
}

// desk is a teller, and its cursor on the tickets.
type desk struct {
	*node
	cursor atomic.Pointer[consume.Cursor]
}

// deal is a joint commit, or else a plain append or acknowledgement.
type deal struct {
	number int
	// books get an entry, and stateOf, unless it is -1, only caller state.
	books          []int
	stateOf        int
	record, ticket bool
	// key is that of its entries. It and condition are nil unless the plan is keyed.
	key       []byte
	condition *condition
	// call and back are the history's clock before it was sent, and after its answer.
	call, back int64

	// The rest is guarded by bank.mu. known is the first certain outcome that anybody was told, or 0.
	result stream.JointResult
	err    error
	known  outcome.Outcome
}

func (d *deal) String() string {
	return fmt.Sprintf("deal %d (books %v, state %d, record %t, ticket %t, key %q, expecting %v) → %v, %v: %v, and then %v",
		d.number, d.books, d.stateOf, d.record, d.ticket, d.key, d.condition, d.result, outcome.Of(d.err), d.err, d.known)
}

func bookName(i int) string { return fmt.Sprint("book", i) }

func (r *run) newBank() *bank {
	b, d := &bank{run: r, clerk: r.start(auditor)}, r.dice(998)
	b.relay.bank = b
	for _, name := range []string{bookName(0), bookName(1), bookName(2), ticketStream, orderStream, copyStreams[0], copyStreams[1]} {
		s, err := b.clerk.Create(r.ctx, name, stream.Config{Profile: pick(d, r.profiles...), IndexKeys: r.keyed && strings.HasPrefix(name, "book")})
		if err == nil && name == ticketStream {
			_, err = s.Append(r.ctx, stream.Entry{Span: maxDeals})
		}
		if err != nil {
			r.fail("the bank's streams were not made: %w", err)
			return nil
		}
	}
	for i := range b.tellers {
		b.tellers[i].Store(&desk{node: r.start(teller)})
	}
	return b
}

// someDesk is mostly the first, so that takeovers leave time for commits.
func (b *bank) someDesk(d dice) *desk { return b.tellers[pick(d, 0, 0, 0, 0, 0, 1)].Load() }

func (b *bank) newDeal() *deal {
	b.mu.Lock()
	defer b.mu.Unlock()
	x := &deal{number: len(b.deals), stateOf: -1}
	if b.keyed {
		x.key = []byte(keys[x.number%2])
	}
	b.deals = append(b.deals, x)
	return x
}

func (d *deal) text() []byte { return strconv.AppendInt(nil, int64(d.number), 10) }

func (d *deal) ticketRange() stream.Range {
	return stream.Range{Start: stream.Offset(d.number), End: stream.Offset(d.number + 1)}
}

// ticketCursor returns the desk's cursor, which it opens if it has none, or nil.
func (k *desk) ticketCursor(ctx context.Context) *consume.Cursor {
	if k.cursor.Load() == nil {
		if s, err := k.Open(ctx, ticketStream); err == nil {
			cursor, _ := consume.Open(ctx, s, "tellers", consume.CursorOptions{}) // the next deal tries again
			k.cursor.Store(cursor)
		}
	}
	return k.cursor.Load()
}

func (b *bank) transfer(d dice) {
	ctx, cancel := b.deadline(d)
	defer cancel()
	k, x := b.someDesk(d), b.newDeal()
	var txn headwater.Txn
	for _, i := range d.Perm(books)[:d.IntN(books+1)] {
		s, err := k.Open(ctx, bookName(i))
		if err != nil {
			continue
		}
		batch := stream.Batch{Entries: []stream.Entry{{Key: x.key, Value: x.text()}}}
		if x.stateOf < 0 && d.chance(6) {
			batch, x.stateOf = stream.Batch{State: x.text()}, i
		} else {
			x.books = append(x.books, i)
		}
		if b.keyed && x.condition == nil && d.chance(3) {
			b.addCondition(ctx, d, x, i, s, &batch)
		}
		txn.Appends = append(txn.Appends, headwater.Append{Stream: s, Batch: batch})
	}
	if old, err := k.Namespace(namespace).Get(ctx, ledgerKey); err == nil && d.chance(2) {
		b.sleep(d.upTo(300 * time.Millisecond)) // so that it can go stale
		change := coord.Change{Old: old, Value: slices.Concat(old.Value, x.text(), []byte(" "))}
		x.record, txn.With = true, append(txn.With, k.Namespace(namespace).Part(coord.Txn{Changes: []coord.Change{change}}))
	}
	if cursor := k.ticketCursor(ctx); cursor != nil && d.chance(2) {
		x.ticket, txn.With = true, append(txn.With, cursor.Part(x.ticketRange()))
	}
	x.call = b.tick()
	result, err := k.Commit(ctx, txn)
	b.told(d, k, x, result, err)
}

// deposit makes a plain append or acknowledgement among the joint ones.
func (b *bank) deposit(d dice) {
	ctx, cancel := b.deadline(d)
	defer cancel()
	k, x, i := b.someDesk(d), b.newDeal(), d.IntN(books)
	if cursor := k.ticketCursor(ctx); cursor != nil && d.chance(3) {
		x.ticket = true
		b.told(d, k, x, stream.JointResult{}, cursor.Ack(ctx, x.ticketRange()))
	} else if s, err := k.Open(ctx, bookName(i)); err == nil {
		x.books, x.call = []int{i}, b.tick()
		result, err := s.Append(ctx, stream.Entry{Key: x.key, Value: x.text()})
		b.told(d, k, x, stream.JointResult{Ranges: []stream.Range{result.Range}, Attempt: result.Attempt}, err)
	}
}

// told takes in a deal's answer. It often has another node settle one that is in doubt, and takes back what has been fenced.
func (b *bank) told(d dice, k *desk, x *deal, result stream.JointResult, err error) {
	x.back = b.tick()
	b.mu.Lock()
	x.result, x.err = result, err
	b.mu.Unlock()
	b.learn(x, err)
	ctx, cancel := b.deadline(d)
	defer cancel()
	if outcome.Of(err) == outcome.MayHaveCommitted && result.Attempt.Valid() && d.chance(2) {
		_, err := pick(d, b.clerk, k.node).Settle(ctx, result.Attempt)
		b.learn(x, err)
	}
	if outcome.ClassOf(err) != outcome.Fenced {
		return
	}
	if cursor := k.cursor.Load(); cursor != nil && x.ticket {
		k.cursor.Store(nil)
	}
	for i := range books {
		if s, err := k.Open(ctx, bookName(i)); err == nil && d.chance(2) {
			_ = s.Reclaim(ctx) // the next deal shows whether it worked
		}
	}
}

func (b *bank) learn(x *deal, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	told := outcome.Of(err)
	switch {
	case told == outcome.MayHaveCommitted:
	case x.known == 0:
		x.known = told
	case x.known != told:
		b.fail("two answers about a joint commit disagree: %v, and now %v", x, err)
	}
}

// upset crashes or pauses a teller, or ends the last book.
func (b *bank) upset(d dice) {
	slot := &b.tellers[d.IntN(len(b.tellers))]
	last, err := b.clerk.Open(b.ctx, bookName(books-1))
	switch roll := d.IntN(40); {
	case roll < 4 && b.crashes:
		slot.Load().crash()
		slot.Store(&desk{node: b.start(teller)})
	case roll < 8 && b.pauses:
		slot.Load().pause(d.upTo(3 * time.Second))
	case roll == 8 && err == nil:
		_ = last.Seal(b.ctx) // it may lose races
	case roll == 9 && err == nil:
		_ = last.Delete(b.ctx)
	}
}

// ambush has a joint commit land at the worst time, which chance seldom picks: its receipt
// cannot be closed, and it arrives just before the teller's next plain append.
func (b *bank) ambush(dice) {
	k := b.tellers[0].Load()
	var held atomic.Bool
	k.faulty.Inject(func(c faults.Call) faults.Fault {
		fault := k.fault(c)
		counts, appends := writesKind(c, new(catalog.Receipt).Kind()), writesKind(c, new(catalog.Commit).Kind())
		switch {
		case fault.Kind != 0 || c.Op != provider.MetaCommit || isClosed(b.calm):
		case counts && appends && !held.Swap(true):
			return faults.Fault{Kind: faults.LandLate}
		case counts && held.Load():
			return faults.Fault{Kind: faults.Fail}
		case appends && held.Load():
			k.faulty.Land(b.ctx)
		}
		return fault
	})
	defer k.faulty.Inject(k.fault)
	b.sleep(4 * time.Second)
}

func writesKind(c faults.Call, kind byte) bool {
	return slices.ContainsFunc(c.Txns, func(txn provider.Txn) bool {
		return slices.ContainsFunc(txn.Then, func(kv provider.KV) bool { return kv.Key[0] == kind })
	})
}

// finish settles every deal, checks where each is, and removes the bank.
func (b *bank) finish(d dice) {
	if b == nil {
		return
	}
	b.relay.finish(d)
	b.checkProgress()
	for _, x := range b.deals {
		if x.result.Attempt.Valid() {
			_, err := b.clerk.Settle(b.ctx, x.result.Attempt)
			b.learn(x, err)
			if x.known == 0 && (x.record || x.ticket || len(x.books) != 1) { // a plain append's expires with its stream
				b.fail("after the faults, a joint commit does not settle: %v: %v", x, err)
			}
		}
	}
	b.land(d, 1)
	b.close()
	b.checkDeals()
	for s, err := range b.clerk.Streams(b.ctx, "") {
		if err == nil && !strings.HasPrefix(s.Name(), "s") {
			err = s.Delete(b.ctx)
		}
		if err != nil {
			b.fail("the bank's streams were not deleted: %w", err)
		}
	}
	if old, err := b.clerk.Namespace(namespace).Get(b.ctx, ledgerKey); err == nil && old.Exists() {
		_, _ = b.clerk.Namespace(namespace).Commit(b.ctx, coord.Txn{Changes: []coord.Change{{Old: old, Delete: true}}}) // what stays is found
	}
	b.clerk.stop()
}

// checkProgress demands that no barrier is left in a teller's lanes.
func (b *bank) checkProgress() {
	for i := range b.tellers {
		k := b.tellers[i].Load()
		b.eventually("a joint commit gets no lasting answer", []*node{k.node}, func() error {
			ctx, cancel := context.WithTimeout(b.ctx, 10*time.Second)
			defer cancel()
			x := b.newDeal()
			var txn headwater.Txn
			for book := range books - 1 {
				s, err := k.Open(ctx, bookName(book))
				if err != nil {
					return err
				}
				x.books = append(x.books, book)
				txn.Appends = append(txn.Appends, headwater.Append{Stream: s, Batch: stream.Batch{Entries: []stream.Entry{{Key: x.key, Value: x.text()}}}})
			}
			x.call = b.tick()
			x.result, x.err = k.Commit(ctx, txn)
			b.learn(x, x.err)
			if outcome.ClassOf(x.err).Transient() {
				return x.err
			}
			return nil
		})
	}
}

// traces is what the deals have left.
type traces struct {
	// books has the offsets of each deal's entries, by its number. It is nil for a book that has been deleted.
	books   [books]map[int][]stream.Offset
	states  [books]string
	record  []string
	tickets *consume.Cursor
}

func (b *bank) readTraces() (t traces, err error) {
	for i := range books {
		s, err := b.clerk.Open(b.ctx, bookName(i))
		if outcome.ClassOf(err) == outcome.NotFound && i == books-1 {
			continue
		}
		if err != nil {
			return t, err
		}
		t.books[i] = map[int][]stream.Offset{}
		for e, err := range s.Entries(b.ctx, 0) {
			if err != nil {
				return t, err
			}
			number, _ := strconv.Atoi(string(e.Value)) // only deals append here
			t.books[i][number] = append(t.books[i][number], e.Offset)
		}
		status, err := s.Status(b.ctx)
		if err != nil {
			return t, err
		}
		t.states[i] = string(status.State)
	}
	record, err := b.clerk.Namespace(namespace).Get(b.ctx, ledgerKey)
	if err != nil {
		return t, err
	}
	t.record = strings.Fields(string(record.Value))
	s, err := b.clerk.Open(b.ctx, ticketStream)
	if err == nil {
		t.tickets, err = consume.Open(b.ctx, s, "tellers", consume.CursorOptions{})
	}
	return t, err
}

func (b *bank) checkDeals() {
	t, err := b.readTraces()
	if err != nil {
		b.fail("live data is gone from the bank: %w", err)
		return
	}
	defer t.tickets.Close()
	for _, x := range b.deals {
		b.checkCondition(&t, x)
		var found []bool
		for _, i := range x.books {
			at := t.books[i][x.number]
			if t.books[i] != nil {
				found = append(found, len(at) > 0)
			}
			placed := x.err != nil || len(at) == 0 || slices.Contains(x.result.Ranges, stream.Range{Start: at[0], End: at[0] + 1})
			if len(at) > 1 || !placed {
				b.fail("a deal is in book %d at %v: %v", i, at, x)
			}
		}
		if x.record {
			found = append(found, slices.Contains(t.record, string(x.text())))
		}
		if x.ticket {
			found = append(found, t.tickets.Pending(x.ticketRange().Start) != x.ticketRange().Start)
		}
		if x.stateOf >= 0 && t.states[x.stateOf] == string(x.text()) { // otherwise a later one may have replaced it
			found = append(found, true)
		}
		switch some, lacks := slices.Contains(found, true), slices.Contains(found, false); {
		case some && lacks:
			b.fail("a joint commit is not atomic, and left %v: %v", found, x)
		case some && x.known == outcome.KnownNotCommitted:
			b.fail("a deal that was said not to have committed is there: %v", x)
		case lacks && x.known == outcome.KnownCommitted:
			b.fail("a deal that was said to have committed is not there: %v", x)
		}
	}
}

func (b *bank) close() {
	if b == nil {
		return
	}
	b.relay.close()
	for i := range b.tellers {
		b.tellers[i].Load().stop()
	}
}
