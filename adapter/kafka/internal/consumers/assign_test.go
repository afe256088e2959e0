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

func sized(number int, partitions int32) Sized {
	return Sized{Topic{Name: fmt.Sprintf("t%04d", number), ID: [16]byte{byte(number), byte(number >> 8), 1}}, partitions}
}

func readerOf(id string, topics ...Sized) *Member {
	return &Member{ID: id, Profile: Profile{Topics: topics}}
}

// owners checks that each partition that is wanted goes to one member, which wants it.
func owners(t *testing.T, members []*Member) map[Partition]*Member {
	t.Helper()
	owner, wanted := map[Partition]*Member{}, map[Partition]bool{}
	for _, m := range members {
		for p := range m.target {
			check.True(t, owner[p] == nil && m.reads(p.Topic))
			owner[p] = m
		}
		for _, topic := range m.Topics {
			for index := range topic.Partitions {
				wanted[Partition{topic.Topic, index}] = true
			}
		}
	}
	check.Equal(t, len(owner), len(wanted))
	return owner
}

func TestUniformIsEvenAndMovesNoMoreThanItMust(t *testing.T) {
	for seed := range uint64(300 / check.Stride) {
		rng, total := rand.New(rand.NewPCG(seed, 0)), 0
		var topics []Sized
		for i := range 1 + rng.IntN(5) {
			topics = append(topics, sized(i, 1+rng.Int32N(12)))
			total += int(topics[i].Partitions)
		}
		var members []*Member
		for round := range 10 {
			members = slices.DeleteFunc(members, func(*Member) bool { return rng.IntN(5) == 0 })
			for i := range 1 + rng.IntN(3) {
				members = append(members, readerOf(fmt.Sprint(round, i), topics...))
			}
			before, keepable, extra := map[Partition]*Member{}, 0, total%len(members)
			for _, m := range members {
				for p := range m.target {
					before[p] = m
				}
				keepable += min(len(m.target), total/len(members))
				if len(m.target) > total/len(members) && extra > 0 {
					keepable, extra = keepable+1, extra-1
				}
			}
			assignUniform(members)
			kept := 0
			for p, m := range owners(t, members) {
				if before[p] == m {
					kept++
				}
			}
			check.Equal(t, kept, keepable, fmt.Sprint("seed ", seed))
			for _, m := range members {
				check.True(t, len(m.target) == total/len(members) || len(m.target) == total/len(members)+1, fmt.Sprint("seed ", seed))
			}
		}
	}
}

func TestUniformEvensOutMembersThatReadDifferentTopics(t *testing.T) {
	for seed := range uint64(300 / check.Stride) {
		rng := rand.New(rand.NewPCG(seed, 0))
		var members []*Member
		for round := range 8 {
			m := readerOf(fmt.Sprint(round))
			for i := range 6 {
				if rng.IntN(2) == 0 {
					m.Topics = append(m.Topics, sized(i, int32(1+i*i)))
				}
			}
			members = append(members, m)
			assignUniform(members)
			first := owners(t, members)
			for p, from := range first {
				for _, to := range members {
					check.False(t, to.reads(p.Topic) && len(from.target) > len(to.target)+1, fmt.Sprint("seed ", seed))
				}
			}
			assignUniform(members) // as after a failover
			check.True(t, maps.Equal(owners(t, members), first), fmt.Sprint("seed ", seed))
		}
	}
}

func TestRangeGivesLikeTopicsAlikeAndPutsStaticMembersFirst(t *testing.T) {
	left, right := sized(0, 5), sized(1, 5)
	members := []*Member{readerOf("a", left, right), readerOf("b", left, right), readerOf("c", left, right)}
	members[1].Instance, members[2].Instance = "z", "yy"
	assignRange(members)
	for i, want := range [][]int32{{4}, {2, 3}, {0, 1}} {
		check.Equal(t, members[i].target.List(), []Listed{{left.Topic, want}, {right.Topic, want}})
	}
}

func TestALargeGroupRestsBetweenAssignments(t *testing.T) {
	now, topics := time.Now(), []Sized{sized(0, 10_000)}
	g := Restore(Timing{time.Second, time.Minute}, 0, nil, now)
	now = now.Add(time.Second)
	for i := range MaxMembers + 1 {
		_, code := g.Heartbeat(&Beat{ID: fmt.Sprint(i), Rebalance: time.Minute, Owned: Owned{}, Topics: topics}, now)
		check.Equal(t, code == TooLarge, i == MaxMembers)
	}
	check.Equal(t, g.State(), Assigning)
	answer, _ := g.Heartbeat(&Beat{ID: "0", Epoch: 2, Owned: Owned{}, Topics: topics}, now.Add(time.Second))
	check.Equal(t, len(answer.Assignment[0].Indexes), 1)
}

func BenchmarkAssignors(b *testing.B) {
	var topics []Sized
	for i := range 100 {
		topics = append(topics, sized(i, 500))
	}
	for name, assign := range assignors {
		b.Run(name, func(b *testing.B) {
			var members []*Member
			for i := range 1000 {
				members = append(members, readerOf(fmt.Sprint(i), topics...))
			}
			for i := 0; b.Loop(); i++ {
				members[i%len(members)].target = nil
				assign(members)
			}
		})
	}
}
