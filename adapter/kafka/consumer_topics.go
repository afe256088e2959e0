package kafka

import (
	"cmp"
	"regexp"
	"regexp/syntax"
	"slices"
	"sync"

	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/adapter/kafka/internal/consumers"
)

const (
	// A pattern has at most maxPatternBytes, and maxPatternSteps once its repetitions are written out.
	maxPatternBytes, maxPatternSteps = 8 << 10, 16 << 10
	// A server remembers what maxPatterns have matched.
	maxPatterns = 256
	// maxLookUps is how many unknown topics the store is asked for when a member joins.
	maxLookUps = 16
)

// resolve returns the topics that a subscription comes to and the user may see, sorted by name. A member is assigned no others.
// It runs at each of the member's heartbeats, which is how topics are seen to appear, grow and go. No lock is held.
func (c *call) resolve(s consumers.Subscription, joins bool) ([]consumers.Sized, *refusal) {
	found, no := c.patterns.match(c.topics, s.Pattern)
	if no != nil {
		return nil, no
	}
	found = slices.Clone(found)
	lookUps := 0
	for _, name := range s.Names {
		t := c.topics.byName(name)
		if t == nil && joins && lookUps < maxLookUps { // it may just have been created on another server
			t, _ = c.topics.current(c.ctx, name) // a later heartbeat finds it in any case
			lookUps++
		}
		if t != nil {
			found = append(found, t)
		}
	}
	return c.topics.sized(slices.DeleteFunc(found, func(t *topic) bool { return !c.sees(access.Topic, t.name) })), nil
}

// sized returns those of some topics that can be read, sorted by name and without repeats.
func (ts *topics) sized(found []*topic) (sized []consumers.Sized) {
	for _, t := range found {
		if t != nil && t.Ready > 0 && ts.clash(t.name) == nil {
			sized = append(sized, consumers.Sized{Topic: consumers.Topic{Name: t.name, ID: t.ID}, Partitions: t.Ready})
		}
	}
	slices.SortFunc(sized, func(a, b consumers.Sized) int { return cmp.Compare(a.Name, b.Name) })
	return slices.CompactFunc(sized, func(a, b consumers.Sized) bool { return a.Name == b.Name })
}

// patterns remembers what each has matched, so that a heartbeat need not go through all the topics.
type patterns struct {
	mu      sync.Mutex
	matches map[string]matched
}

// matched holds for as long as the stored topics have that version, and the offered ones are those.
type matched struct {
	version  uint64
	offering *offering
	topics   []*topic
}

// match returns the topics whose whole names match a pattern, which may be empty. Do not modify them.
func (ps *patterns) match(ts *topics, pattern string) ([]*topic, *refusal) {
	if pattern == "" {
		return nil, nil
	}
	now := matched{version: ts.version.Load(), offering: ts.offers.found.Load()}
	ps.mu.Lock()
	known := ps.matches[pattern]
	ps.mu.Unlock()
	if known.version == now.version && known.offering == now.offering {
		return known.topics, nil
	}
	re, no := compileSubscription(pattern)
	if no != nil {
		return nil, no
	}
	for _, t := range ts.shown() {
		if at := re.FindStringIndex(t.name); at != nil && at[0] == 0 && at[1] == len(t.name) {
			now.topics = append(now.topics, t)
		}
	}
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if ps.matches == nil || len(ps.matches) >= maxPatterns {
		ps.matches = map[string]matched{}
	}
	ps.matches[pattern] = now
	return now.topics, nil
}

// compileSubscription compiles a pattern, in RE2's syntax as Kafka's are, to find the longest match.
func compileSubscription(pattern string) (*regexp.Regexp, *refusal) {
	if len(pattern) > maxPatternBytes {
		return nil, refuse(invalidPattern, "a pattern has at most %d bytes", maxPatternBytes)
	}
	if tree, err := syntax.Parse(pattern, syntax.Perl); err == nil && patternSteps(tree) > maxPatternSteps {
		return nil, refuse(invalidPattern, "the pattern is too long once its repetitions are written out")
	}
	re, err := regexp.Compile(pattern)
	if err != nil {
		return nil, refuse(invalidPattern, "%v", err)
	}
	re.Longest()
	return re, nil
}

func patternSteps(tree *syntax.Regexp) int {
	steps := 1
	if tree.Op == syntax.OpLiteral {
		steps = len(tree.Rune)
	}
	for _, sub := range tree.Sub {
		steps += patternSteps(sub)
	}
	if tree.Op == syntax.OpRepeat {
		steps *= max(tree.Min, tree.Max, 1)
	}
	return steps
}
