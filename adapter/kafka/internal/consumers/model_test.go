package consumers

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/headwater-log/headwater/internal/check"
)

// A client reads a partition from when it takes an answer in. It stops by itself once its session may have ended.
type client struct {
	id, instance string
	classic      bool
	names        []string
	epoch        int32
	joined       bool
	// has is what it is reading. told is the last answer, if it has yet to act on that.
	has, told Holding
	// unsure is set when it may have missed an answer, and rejoins when a classic one has been told to.
	unsure, rejoins bool
	heard           time.Time
	// A terse client says what it has only when it owes an acknowledgement, and does not notice a lost answer.
	terse, owes bool
}

func (c *client) reset() { c.has, c.told, c.epoch, c.joined, c.unsure = nil, nil, 0, false, true }

// model runs clients against a group, which is often restored from its records.
type model struct {
	*testing.T
	rng     *rand.Rand
	now     time.Time
	g       *Group
	topics  []Sized
	clients []*client
	made    int
	// faults is the chance in a hundred of a crash in a step, and again of a lost answer.
	faults  int
	epoch   int32
	records map[string][]byte
}

var modelTiming = Timing{Interval: time.Second, Session: 20 * time.Second}

// store returns whether the step's answer arrives. A crash keeps only some first part of the step's entries.
func (m *model) store() bool {
	changes := m.g.Changes()
	var entries []func()
	for _, id := range changes.Removed {
		entries = append(entries, func() { delete(m.records, id) })
	}
	for _, member := range changes.Members {
		entries = append(entries, func() { m.records[member.ID] = member.Encode() })
	}
	if changes.Epoch != 0 {
		entries = append(entries, func() { m.epoch = changes.Epoch })
	}
	crashes := m.rng.IntN(100) < m.faults
	if crashes {
		entries = entries[:m.rng.IntN(len(entries)+1)]
	}
	for _, apply := range entries {
		apply()
	}
	if crashes {
		m.restore()
	}
	return !crashes && m.rng.IntN(100) >= m.faults
}

func (m *model) restore() {
	var members []*Member
	for id, record := range m.records {
		members = append(members, Decode(id, record))
	}
	m.g = Restore(modelTiming, m.epoch, members, m.now)
}

func (m *model) resolve(names []string) []Sized {
	return slices.DeleteFunc(slices.Clone(m.topics), func(t Sized) bool { return !slices.Contains(names, t.Name) })
}

func holdingOf(list []Listed) Holding {
	h := Holding{}
	for _, t := range list {
		for _, index := range t.Indexes {
			h[Partition{t.Topic, index}] = 0
		}
	}
	return h
}

func (m *model) act(c *client) {
	if c.told == nil {
		return
	}
	for p := range c.told {
		for _, other := range m.clients {
			for q := range other.has {
				if other != c && q.Name == p.Name && q.Index == p.Index {
					m.Fatalf("%s is given %s/%d, which %s is reading", c.id, p.Name, p.Index, other.id)
				}
			}
		}
	}
	c.owes = c.owes || !maps.Equal(c.has, c.told)
	c.has, c.told = c.told, nil
}

// turn has a client send a request. It may first act on the last answer. Until then, it does not say what it has.
func (m *model) turn(c *client) {
	if c.unsure || c.classic || m.rng.IntN(2) == 0 {
		m.act(c)
	}
	owned := Owned{}
	for p := range c.has {
		if c.classic {
			owned[ByName(p.Name, p.Index)] = true
		} else {
			owned[ByID(p.ID, p.Index)] = true
		}
	}
	var code int16
	if c.classic {
		code = m.classicTurn(c, owned)
	} else {
		code = m.consumerTurn(c, owned)
	}
	if code != 0 {
		c.reset()
	}
}

func (m *model) consumerTurn(c *client, owned Owned) int16 {
	b := &Beat{ID: c.id, Instance: c.instance, Epoch: c.epoch, Resolved: Subscription{Names: c.names}, Topics: m.resolve(c.names)}
	if c.told == nil && (!c.terse || c.owes || c.unsure) {
		b.Owned = owned
	}
	if c.unsure {
		b.Names, b.Rebalance, b.Assignor = c.names, 30*time.Minute, []string{Uniform, Range}[len(c.names)%2]
	}
	answer, code := m.g.Heartbeat(b, m.now)
	if arrives := m.store(); !arrives || code != 0 {
		c.unsure = c.unsure || !c.terse
		return code
	}
	c.epoch, c.heard, c.unsure, c.owes = answer.Epoch, m.now, false, c.owes && b.Owned == nil
	if answer.Assigns {
		next := holdingOf(answer.Assignment)
		c.owes = c.owes || (c.told != nil && !maps.Equal(c.told, next))
		c.told = next
	}
	return 0
}

func (m *model) classicTurn(c *client, owned Owned) (code int16) {
	subscription := Subscription{Names: c.names}
	if c.joined && !c.rejoins && !c.unsure {
		code = m.g.ClassicHeartbeat(c.id, "", c.epoch, subscription, m.resolve(c.names), m.now)
		if !m.store() {
			return 0
		}
		c.heard, c.rejoins = m.now, code == RebalanceInProgress
		if c.rejoins {
			return 0
		}
		return code
	}
	p := Profile{Rebalance: 30 * time.Minute, Subscription: subscription, Topics: m.resolve(c.names), Classic: &Classic{modelTiming.Session, []Protocol{{Name: "sticky"}}}}
	c.epoch, code = m.g.Join(c.id, false, p, owned, m.now)
	c.unsure = !m.store()
	if c.unsure || code != 0 {
		return code
	}
	member, code := m.g.Sync(c.id, "", c.epoch, nil, m.now)
	c.joined, c.rejoins, c.heard, c.told = true, false, m.now, maps.Clone(member.Assigned)
	return code
}

func (m *model) someNames() []string {
	names := []string{}
	for _, t := range m.topics {
		if m.rng.IntN(4) > 0 {
			names = append(names, t.Name)
		}
	}
	return names
}

func (m *model) churn() {
	m.made++
	at, t := m.rng.IntN(len(m.clients)), &m.topics[m.rng.IntN(len(m.topics))]
	c := m.clients[at]
	next := &client{id: fmt.Sprint(m.made), names: m.someNames(), classic: m.rng.IntN(3) == 0, terse: m.rng.IntN(2) == 0, unsure: true}
	if !next.classic && m.rng.IntN(2) == 0 {
		next.instance = next.id
	}
	switch m.rng.IntN(6) {
	case 0: // it dies
		m.clients[at] = next
	case 1:
		m.clients[at] = next
		m.g.Remove(c.id, c.instance)
		m.store()
	case 2: // it restarts
		m.clients[at] = &client{id: next.id, instance: c.instance, names: c.names, unsure: true}
		m.g.Heartbeat(&Beat{ID: c.id, Instance: c.instance, Epoch: Away}, m.now)
		m.store()
	case 3:
		c.names, c.unsure = next.names, true
	case 4:
		t.Partitions++
	case 5: // it is deleted and created again
		t.ID[3]++
		t.Partitions = 1 + m.rng.Int32N(6)
	}
}

func (m *model) step() {
	m.now = m.now.Add(time.Duration(m.rng.IntN(600)) * time.Millisecond)
	for _, c := range m.clients {
		if c.epoch != 0 && m.now.Sub(c.heard) >= modelTiming.Session {
			c.reset()
		}
	}
	if due := m.g.Due(); !due.IsZero() && !m.now.Before(due) {
		m.g.Expire(m.now)
		m.store()
	}
}

func TestNoPartitionHasTwoOwnersAndAllGetOne(t *testing.T) {
	for seed := range uint64(100 / check.Stride) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			m := &model{T: t, rng: rand.New(rand.NewPCG(seed, 0)), now: time.Unix(1, 0), faults: 5, records: map[string][]byte{}}
			m.topics = []Sized{sized(0, 6), sized(1, 3), sized(2, 1)}
			m.restore()
			for i := range 5 {
				m.clients = append(m.clients, &client{id: fmt.Sprint("first", i), names: m.someNames(), unsure: true})
			}
			for range 600 {
				m.step()
				m.turn(m.clients[m.rng.IntN(len(m.clients))])
				if m.rng.IntN(12) == 0 {
					m.churn()
				}
			}
			m.faults = 0
			for i := range 400 {
				m.step()
				m.turn(m.clients[i%len(m.clients)])
			}
			check.Equal(t, m.g.State(), Stable)
			check.Equal(t, m.g.Len(), len(m.clients))
			owner := owners(t, m.g.Members())
			for _, c := range m.clients {
				m.act(c)
				check.True(t, slices.Equal(m.g.members[c.id].Topics, m.resolve(c.names)))
				maps.DeleteFunc(owner, func(p Partition, to *Member) bool { return to.ID == c.id && c.has.has(p) })
			}
			check.Equal(t, len(owner), 0, "partitions that nobody reads")

			epoch := m.g.epoch
			m.restore()
			check.Equal(t, m.g.epoch, epoch, "the epoch of a stable group after a failover")
			check.Equal(t, m.g.State(), Stable)
		})
	}
}

func FuzzDecode(f *testing.F) {
	t := sized(0, 2)
	m := &Member{Epoch: 3, Previous: 2, Assigned: Holding{{t.Topic, 0}: 2}, Revoking: Holding{{t.Topic, 1}: 1}}
	m.Profile = Profile{Instance: "i", Topics: []Sized{t}, Subscription: Subscription{[]string{t.Name}, "t.*"}, Classic: &Classic{time.Second, []Protocol{{"p", []byte{1}}}}}
	f.Add(m.Encode())
	f.Fuzz(func(t *testing.T, record []byte) {
		if m := Decode("m", record); m != nil {
			check.Equal(t, Decode("m", m.Encode()).Encode(), m.Encode())
		}
	})
}
