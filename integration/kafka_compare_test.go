package integration

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/headwater-log/headwater/internal/check"
)

// knownDifferences gives our answer at each step where it is not Apache Kafka's, and why.
var knownDifferences = map[string]struct{ ours, why string }{
	"topics: more replicas than servers":    {"NumPartitions=1 ReplicationFactor=1", "durability is the store's, and many tools ask for 3"},
	"produce: an unknown codec":             {"Partition=1 INVALID_RECORD", "the fault is the client's, and is named"},
	"produce: not gzip after all":           {"Partition=1 INVALID_RECORD", "the fault is the client's, and is named"},
	"produce: records that share an offset": {"Partition=2 INVALID_RECORD", "a batch is stored as it was sent, so it cannot be renumbered"},
	"consumers: b joins again": {
		"MemberID=member2 MemberEpoch=4 Assignment={topic1[0 1 2 3]}", "a static member that was fenced, or missed an answer, need not wait for its own session to end",
	},
	"sequences: a stranger that does not start at zero": {
		"Partition=2 NOT_ENOUGH_REPLICAS", "it is stored when it is sent again, which shows that no earlier batch is being retried",
	},
}

var scripts = []struct {
	name string
	run  func(*probe)
}{
	{"topics", scriptTopics},
	{"configs", scriptConfigs},
	{"produce", scriptProduce},
	{"fetch", scriptFetch},
	{"times", scriptTimes},
	{"trim", scriptTrim},
	{"epochs", scriptEpochs},
	{"sequences", scriptSequences},
	{"offsets", scriptOffsets},
	{"groups", scriptGroups},
	{"static", scriptStaticMembers},
	{"transactions", scriptTransactions},
	{"fencing", scriptFencing},
	{"transactional offsets", scriptTransactionalOffsets},
	{"config values", scriptConfigValues},
	{"inspection", scriptInspection},
	{"consumers", scriptConsumers},
	{"static consumers", scriptStaticConsumers},
	{"subscriptions", scriptSubscriptions},
	{"upgrade", scriptUpgrade},
}

func runScripts(t *testing.T, server *daemon) []answer {
	p := &probe{t: t, wire: wire{address: server.address}, aliases: map[string]string{}}
	defer p.wire.close()
	for _, script := range scripts {
		p.script = script.name
		script.run(p)
	}
	return p.answers
}

// HEADWATER_TEST_TRANSCRIPT names a file for Apache Kafka's answers.
func TestKafkaAnswersAsApacheKafkaDoes(t *testing.T) {
	t.Parallel()
	apache := startApache(t, kafkaOptions{})
	want := runScripts(t, apache)
	apache.kill()
	compareAnswers(t, runScripts(t, startKafka(t, kafkaOptions{})), want, knownDifferences)
}

func compareAnswers(t *testing.T, got, want []answer, knownDifferences map[string]struct{ ours, why string }) {
	if path := os.Getenv("HEADWATER_TEST_TRANSCRIPT"); path != "" {
		var text strings.Builder
		for _, a := range want {
			fmt.Fprintf(&text, "%s [%s] => %s\n", a.step, a.request, a.text)
		}
		check.OK(t, os.WriteFile(path, []byte(text.String()), 0o600))
	}
	if len(got) != len(want) {
		t.Fatalf("%d answers against %d: a script's steps depend on its answers", len(got), len(want))
	}
	steps := map[string]bool{}
	for i, theirs := range want {
		if steps[theirs.step] {
			t.Errorf("two steps are named %q", theirs.step)
		}
		steps[theirs.step] = true
		known, listed := knownDifferences[theirs.step]
		switch ours := got[i].text; {
		case listed && !againstApache():
			if ours != known.ours || ours == theirs.text {
				t.Errorf("%s [%s]\n  Apache: %s\n  ours:   %s\n  listed: %s (%s)", theirs.step, theirs.request, theirs.text, ours, known.ours, known.why)
			}
		case ours != theirs.text:
			t.Errorf("%s [%s]\n  Apache: %s\n  ours:   %s", theirs.step, theirs.request, theirs.text, ours)
		}
	}
	for step := range knownDifferences {
		if !steps[step] {
			t.Errorf("no step is named %q", step)
		}
	}
	t.Logf("%d answers compared, %d known to differ", len(want), len(knownDifferences))
}
