package consumers

import (
	"cmp"
	"container/heap"
	"maps"
	"slices"
)

// The assignors, by Kafka's names.
const Uniform, Range = "uniform", "range"

// An assignor replaces the target of each member, whom it gets in the order of their IDs. Every partition
// goes to one member that reads its topic. It returns a measure of its work: the partitions and subscriptions.
var assignors = map[string]func([]*Member) (work int){Uniform: assignUniform, Range: assignRange}

// IsAssignor reports whether there is one of that name.
func IsAssignor(name string) bool { return assignors[name] != nil }

// demand is a topic, with the members that read it as indexes. Its size is the largest that any of them knows of.
type demand struct {
	Sized
	readers []int
	// owners has the member to which the uniform assignor has given each partition so far, or -1.
	owners []int
}

func demands(members []*Member) (byTopic map[Topic]*demand, work int) {
	byTopic = map[Topic]*demand{}
	for i, m := range members {
		for _, t := range m.Topics {
			d := byTopic[t.Topic]
			if d == nil {
				d = &demand{Sized: t}
				byTopic[t.Topic] = d
			}
			d.Partitions, d.readers = max(d.Partitions, t.Partitions), append(d.readers, i)
		}
	}
	for _, d := range byTopic {
		work += int(d.Partitions) + len(d.readers)
	}
	return byTopic, work + len(members)
}

// assignRange cuts each topic into one run of partitions for each of its readers. So members that read the same
// topics get the same partitions of those that are equal in size, as a join needs. Static members come first,
// in the order of their instances, so that a restart moves nothing.
func assignRange(members []*Member) int {
	members = slices.Clone(members)
	slices.SortStableFunc(members, func(a, b *Member) int {
		if a.Instance == "" || b.Instance == "" {
			return cmp.Compare(len(b.Instance), len(a.Instance))
		}
		return cmp.Compare(a.Instance, b.Instance)
	})
	for _, m := range members {
		m.target = Holding{}
	}
	byTopic, work := demands(members)
	for _, d := range byTopic {
		next, each, extra := int32(0), int(d.Partitions)/len(d.readers), int(d.Partitions)%len(d.readers)
		for place, reader := range d.readers {
			share := each
			if place < extra {
				share++
			}
			for range share {
				members[reader].target[Partition{d.Topic, next}] = 0
				next++
			}
		}
	}
	return work
}

// maxPasses bounds the balancing of members whose subscriptions overlap in long chains.
const maxPasses = 32

// assignUniform evens out the number of partitions that the members have, and otherwise keeps their targets.
//
// If all read the same topics, their numbers differ by at most one, and no partition moves that need not.
// Otherwise it goes on until no member could pass a partition to one that has at least two fewer, or for maxPasses.
func assignUniform(members []*Member) int {
	byTopic, work := demands(members)
	// The topics that few can take are placed first.
	topics := slices.SortedFunc(maps.Values(byTopic), func(a, b *demand) int {
		return cmp.Or(cmp.Compare(len(a.readers), len(b.readers)), compareTopics(a.Topic, b.Topic))
	})
	load, total := make(loads, len(members)), 0
	for _, d := range topics {
		d.owners = slices.Repeat([]int{-1}, int(d.Partitions))
		total += int(d.Partitions)
	}
	for i, m := range members {
		for p := range m.target {
			if d := byTopic[p.Topic]; d != nil && p.Index < d.Partitions && m.reads(p.Topic) {
				d.owners[p.Index] = i
				load[i]++
			}
		}
		m.target = Holding{}
	}
	for _, d := range topics {
		load.place(d)
	}
	pass := func(above, below int) (moved bool) {
		for _, d := range topics {
			moved = load.shift(d, above, below) || moved
		}
		return moved
	}
	// These passes take nobody past a fair share, so they move nothing that would have to be made up for.
	floor := total / max(len(members), 1)
	pass(floor+1, floor)
	pass(floor+1, floor+1)
	pass(floor, floor)
	for range maxPasses {
		if !pass(0, total) {
			break
		}
	}
	for _, d := range topics {
		for index, owner := range d.owners {
			members[owner].target[Partition{d.Topic, int32(index)}] = 0
		}
	}
	return work
}

// loads has how many partitions each member has.
type loads []int

// place gives each of a topic's partitions that has no owner to the reader that has fewest.
func (load loads) place(d *demand) {
	if !slices.Contains(d.owners, -1) {
		return
	}
	takers := load.queue(slices.Clone(d.readers), 1)
	for index, owner := range d.owners {
		if owner < 0 {
			d.owners[index] = takers.members[0]
			load[takers.members[0]]++
			heap.Fix(takers, 0)
		}
	}
}

// shift moves a topic's partitions from members that have more than above to readers that have fewer than below,
// for as long as that evens them out. It reports whether any has moved.
func (load loads) shift(d *demand, above, below int) (moved bool) {
	least := below
	for _, reader := range d.readers {
		least = min(least, load[reader])
	}
	spare := map[int][]int{} // the partitions of the members that may give
	for index, owner := range d.owners {
		if least < below && load[owner] > max(above, least+1) {
			spare[owner] = append(spare[owner], index)
		}
	}
	if len(spare) == 0 {
		return false
	}
	givers := load.queue(slices.Collect(maps.Keys(spare)), -1)
	takers := load.queue(slices.DeleteFunc(slices.Clone(d.readers), func(reader int) bool { return spare[reader] != nil }), 1)
	for givers.Len() > 0 {
		from, to := givers.members[0], takers.members[0]
		if load[from] <= above || load[to] >= below || load[from] < load[to]+2 {
			break
		}
		last := len(spare[from]) - 1
		d.owners[spare[from][last]], spare[from], moved = to, spare[from][:last], true
		load[from]--
		load[to]++
		heap.Fix(takers, 0)
		if last == 0 {
			heap.Pop(givers)
		} else {
			heap.Fix(givers, 0)
		}
	}
	return moved
}

// queue is a heap of members. With sign 1 the one that has fewest is first, and with -1 the one that has most.
type queue struct {
	load    loads
	members []int
	sign    int
}

func (load loads) queue(members []int, sign int) *queue {
	q := &queue{load, members, sign}
	heap.Init(q)
	return q
}

func (q *queue) Len() int      { return len(q.members) }
func (q *queue) Swap(i, j int) { q.members[i], q.members[j] = q.members[j], q.members[i] }
func (q *queue) Push(any)      {} // no member is ever added

func (q *queue) Less(i, j int) bool {
	a, b := q.members[i], q.members[j]
	return q.sign*cmp.Or(q.load[a]-q.load[b], a-b) < 0
}

func (q *queue) Pop() any {
	q.members = q.members[:len(q.members)-1]
	return nil
}
