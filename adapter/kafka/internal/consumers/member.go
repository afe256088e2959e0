package consumers

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// Topic is one life of a topic. If it is deleted and created again, it has another ID.
type Topic struct {
	Name string
	ID   [16]byte
}

// Sized is a topic, and how many partitions it has.
type Sized struct {
	Topic
	Partitions int32
}

// Partition is one of a topic's.
type Partition struct {
	Topic
	Index int32
}

// Holding is some partitions, each with the member epoch in which it was given.
type Holding map[Partition]int32

// Listed is some of one topic's partitions, in order.
type Listed struct {
	Topic
	Indexes []int32
}

// List returns the partitions by topic, in order.
func (h Holding) List() (list []Listed) {
	byTopic := map[Topic][]int32{}
	for p := range h {
		byTopic[p.Topic] = append(byTopic[p.Topic], p.Index)
	}
	for _, t := range slices.SortedFunc(maps.Keys(byTopic), compareTopics) {
		slices.Sort(byTopic[t])
		list = append(list, Listed{t, byTopic[t]})
	}
	return list
}

func (h Holding) has(p Partition) bool {
	_, found := h[p]
	return found
}

func compareTopics(a, b Topic) int {
	if order := cmp.Compare(a.Name, b.Name); order != 0 {
		return order
	}
	return slices.Compare(a.ID[:], b.ID[:])
}

// Owned is what a member says that it has. Nil means that it has not said.
type Owned map[Partition]bool

// ByID is how the consumer protocol names a partition in an [Owned].
func ByID(id [16]byte, index int32) Partition { return Partition{Topic{ID: id}, index} }

// ByName is how the classic protocol names a partition in an [Owned].
func ByName(name string, index int32) Partition { return Partition{Topic{Name: name}, index} }

// count returns how many of some partitions it names.
func (o Owned) count(h Holding) (n int) {
	for p := range h {
		if o[ByID(p.ID, p.Index)] || o[ByName(p.Name, p.Index)] {
			n++
		}
	}
	return n
}

// Subscription is what a member asks for. Names is sorted, and has no repeats. An empty Pattern is none.
type Subscription struct {
	Names   []string
	Pattern string
}

func (s Subscription) equal(other Subscription) bool {
	return s.Pattern == other.Pattern && slices.Equal(s.Names, other.Names)
}

// Profile is what a member has said of itself. Its slices are never modified.
type Profile struct {
	// Instance is empty unless the member is static. Assignor is empty if it has no preference.
	Instance, Rack, Assignor string
	ClientID, Host           string
	// Rebalance is how long it may take to give a partition up.
	Rebalance time.Duration
	Subscription
	// Topics is what the subscription came to at its last heartbeat, sorted by name.
	Topics []Sized
	// Classic is nil unless it speaks the classic protocol.
	Classic *Classic
}

// Classic is what only a member of the classic protocol has.
type Classic struct {
	Session   time.Duration
	Protocols []Protocol
}

// Protocol is an assignor of a classic member's own, with the subscription that it has encoded for it.
type Protocol struct {
	Name     string
	Metadata []byte
}

// size is about how much the profile takes to keep.
func (p *Profile) size() int {
	size := 128 + len(p.Instance) + len(p.Rack) + len(p.ClientID) + len(p.Pattern)
	for _, name := range p.Names {
		size += len(name) + 2
	}
	for _, t := range p.Topics {
		size += len(t.Name) + 22
	}
	if p.Classic != nil {
		for _, protocol := range p.Classic.Protocols {
			size += len(protocol.Name) + len(protocol.Metadata)
		}
	}
	return size
}

// Fits reports whether the profile is within the limits on one member.
func (p *Profile) Fits() bool {
	partitions := 0
	for _, t := range p.Topics {
		partitions += int(t.Partitions)
	}
	return p.size() <= MaxMemberBytes && partitions <= MaxPartitions
}

func (p *Profile) reads(t Topic) bool {
	_, found := slices.BinarySearchFunc(p.Topics, t, func(s Sized, t Topic) int { return compareTopics(s.Topic, t) })
	return found
}

// Member is one consumer. Its exported fields are stored. Once it is in a [Group], only the group changes it.
type Member struct {
	ID string
	Profile
	// Epoch is the assignment epoch that it has reached, or [Away]. Previous is the epoch
	// of the request that last changed it, which it still has if it has missed the answer.
	Epoch, Previous int32
	// Assigned is what it may read. Revoking is what it has been told to give up, and may still be reading.
	Assigned, Revoking Holding

	// target is what it is to have. If Epoch is the group's assignment epoch, then Assigned is within it.
	target Holding
	// confirmed is set once it has reported having just what is in Assigned. reminders counts the answers that have repeated that until then.
	confirmed bool
	reminders int
	// It is removed at the first of these that is not zero: when its session ends, when it should have
	// given up Revoking, and when a classic member should have sent its next JoinGroup or SyncGroup.
	expires, revokeBy, stepBy time.Time
}

// Target returns what the member is to have once the group is stable.
func (m *Member) Target() Holding { return m.target }

func (m *Member) deadline() time.Time { return earlier(m.expires, earlier(m.revokeBy, m.stepBy)) }

// earlier takes the zero time for never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}
