package partition_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/headwater-log/headwater/adapter/kafka/partition"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/provider/faults"
)

var seeds = flag.Uint64("seeds", 60/check.Stride, "how many seeds to run")

// client is a producer, and the records of its open transaction.
type client struct {
	producer
	serial int64
	open   []string
}

// model retries as a client does, through faults and takeovers, and knows what has committed.
type model struct {
	*leader
	rng       *rand.Rand
	epoch     int32
	committed []string
	published partition.Offsets
}

func (m *model) takeOver() {
	old := m.leader
	if m.rng.IntN(2) == 0 {
		old.crash()
	}
	m.epoch += m.rng.Int32N(2)
	m.leader = old.successor(m.epoch)
	for _, land := range old.Late() {
		_ = land(m.ctx)
	}
}

func (m *model) retry(try func(context.Context) error) {
	for {
		var mu sync.Mutex
		dice, kind := rand.New(rand.NewPCG(m.rng.Uint64(), 0)), []faults.Kind{0, 0, 0, faults.Fail, faults.LoseRequest, faults.LoseReply, faults.LandLate}[m.rng.IntN(7)]
		m.Inject(func(faults.Call) faults.Fault {
			mu.Lock()
			defer mu.Unlock()
			return faults.Fault{Kind: kind * faults.Kind(min(dice.IntN(4), 1)), Delay: time.Millisecond}
		})
		ctx, cancel := context.WithTimeout(m.ctx, time.Duration(1+m.rng.IntN(10))*time.Millisecond)
		err := try(ctx)
		cancel()
		m.Inject(nil)
		if code := partition.Code(err); code != 0 && code != 6 && code != 7 && code != 56 {
			m.Fatalf("a client would give up: %v", err)
		} else if m.Err() != nil || m.rng.IntN(12) == 0 {
			m.takeOver()
		}
		now := m.Offsets()
		if now.HighWatermark < m.published.HighWatermark || now.LastStable < m.published.LastStable || now.LogStart < m.published.LogStart {
			m.Fatalf("%+v moved back to %+v", m.published, now)
		} else if m.published = now; err == nil && m.rng.IntN(8) > 0 { // or the answer is lost
			return
		}
	}
}

func (m *model) produce(c *client) {
	var records []string
	for range 1 + m.rng.IntN(3) {
		records = append(records, fmt.Sprintf("%c%s", 'a'+m.rng.IntN(8), []string{"", fmt.Sprint("=", m.rng.Uint32())}[min(m.rng.IntN(5), 1)]))
	}
	first := int64(-1)
	m.retry(func(ctx context.Context) error {
		offset, err := m.send(ctx, c.producer, c.serial, records...)
		if err == nil && first >= 0 {
			check.Equal(m, offset, first)
		} else if err == nil {
			first = offset
		}
		return err
	})
	for i, r := range records {
		c.open = append(c.open, fmt.Sprintf("%d:%s", first+int64(i), r))
	}
	c.Sequence += int32(len(records))
	if !c.Transactional {
		m.committed, c.open = append(m.committed, c.open...), nil
	}
}

func (m *model) end(c *client) {
	commit := m.rng.IntN(2) == 0
	if !commit && m.rng.IntN(3) == 0 {
		c.Epoch, c.Sequence = c.Epoch+1, 0
	}
	m.retry(func(ctx context.Context) error { return m.tryMark(ctx, c.producer, c.serial, commit) })
	if commit {
		m.committed = append(m.committed, c.open...)
	}
	c.serial, c.open = c.serial+1, nil
}

func offsetOf(record string) (offset int64) {
	_, _ = fmt.Sscanf(record, "%d:", &offset)
	return offset
}

// check compares what a consumer reads with what has committed. Compaction may have taken what a later record replaces, and tombstones.
func (m *model) check() {
	got := m.leader.committed()
	offsets := m.Offsets()
	want := slices.DeleteFunc(slices.Clone(m.committed), func(r string) bool { return offsetOf(r) < offsets.LogStart || offsetOf(r) >= offsets.LastStable })
	slices.SortFunc(want, func(a, b string) int { return int(offsetOf(a) - offsetOf(b)) })
	key := func(r string) byte { return r[strings.Index(r, ":")+1] }
	var must []string
	for i, r := range want {
		same := func(other string) bool { return key(other) == key(r) }
		replaced, hides := slices.ContainsFunc(want[i+1:], same), slices.ContainsFunc(must, same)
		if !m.config.Compact || slices.Contains(got, r) || (!replaced && (hides || strings.Contains(r, "="))) {
			must = append(must, r)
		}
	}
	check.Equal(m, got, must)
	// An open transaction whose first records have been deleted still holds consumers back, and Go's reader cannot know of it.
	if offsets.LastStable > offsets.LogStart || offsets.LastStable == offsets.HighWatermark {
		checkRecords(m, m.records(partition.RecordsOptions{}), got)
	}
	for from := offsets.LogStart; from < offsets.HighWatermark; {
		from = m.position(partition.FetchRequest{Offset: from, MaxBytes: 300})
	}
}

func TestAConsumerReadsExactlyWhatCommittedThroughFaultsTakeoversAndCompaction(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			bubble(t, partition.Config{Compact: seed%2 == 0, TombstoneAge: time.Minute}, func(l *leader) {
				m := &model{leader: l, rng: rand.New(rand.NewPCG(seed, 0))}
				var clients []*client
				for i := range int64(4) {
					clients = append(clients, &client{producer: producer{ID: i + 1, Transactional: i > 0}, serial: 1})
				}
				for range 80 {
					switch c, roll := clients[m.rng.IntN(4)], m.rng.IntN(20); {
					case roll < 11:
						m.produce(c)
					case roll < 17 && c.Transactional:
						m.end(c)
					case roll == 17 && (!m.config.Compact || seed%4 == 0):
						m.retry(func(ctx context.Context) error {
							return check.ErrOf(m.DeleteRecords(ctx, m.rng.Int64N(m.published.HighWatermark+1)))
						})
					case roll > 17:
						time.Sleep(time.Duration(m.rng.IntN(100)) * time.Second)
						if m.Err() != nil {
							m.takeOver()
						}
						m.compact()
						m.check()
					}
				}
				for _, c := range clients[1:] {
					m.end(c)
				}
				m.takeOver()
				m.check()
				check.Equal(m, m.Offsets().LastStable, m.Offsets().HighWatermark)
			})
		})
	}
}
