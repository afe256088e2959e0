package integration

import (
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/headwater-log/headwater/internal/check"
)

const crewTopic, crewPartitions = "crew", 12

// crew is the members of one group, in several processes. Each appends a line to one journal for each thing
// that it does, before it goes on. So the journal has their actions in an order in which they happened:
//
//	NAME takes PARTITION | NAME yields PARTITION | NAME reads PARTITION VALUE | NAME stops
type crew struct {
	t       *testing.T
	seeds   []string
	client  *kgo.Client
	journal string
	// running has a function that stops each member.
	running map[string]func()
}

func (c *crew) startProcess(name string, cmd *exec.Cmd) {
	out := new(printed)
	cmd.Stdout, cmd.Stderr = out, out
	input := check.Must(cmd.StdinPipe())(c.t)
	check.OK(c.t, cmd.Start())
	stop := sync.OnceFunc(func() {
		_ = input.Close()
		defer time.AfterFunc(time.Minute, func() { _ = cmd.Process.Kill() }).Stop()
		_ = cmd.Wait() // the journal says whether it has done its work
	})
	c.running[name] = stop
	c.t.Cleanup(func() {
		stop()
		if c.t.Failed() {
			c.t.Logf("%s printed:\n%s", name, lastOf(out.String()))
		}
	})
}

func (c *crew) arguments(program, name, protocol string) []string {
	return []string{program, strings.Join(c.seeds, ","), crewTopic, protocol, name, c.journal}
}

func (c *crew) startJava(name, protocol string) {
	c.startProcess(name, java(c.t.Context(), c.t, c.arguments("Member", name, protocol)...))
}

func (c *crew) startLibrdkafka(name string) {
	python := os.Getenv("HEADWATER_PYTHON_KAFKA")
	if python == "" {
		c.t.Skip("there is no Python with librdkafka: run this under integration/with-servers")
	}
	c.startProcess(name, exec.CommandContext(c.t.Context(), python, c.arguments("python/kafka_member.py", name, "consumer")...))
}

func (c *crew) startFranz(name string, opts ...kgo.Opt) {
	journal := check.Must(os.OpenFile(c.journal, os.O_WRONLY|os.O_APPEND, 0))(c.t)
	note := func(words ...any) {
		if _, err := fmt.Fprintln(journal, append([]any{name}, words...)...); err != nil {
			c.t.Error(err)
		}
	}
	noting := func(verb string) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
			for _, partition := range partitions[crewTopic] {
				note(verb, partition)
			}
		}
	}
	client := check.Must(kgo.NewClient(append(opts,
		kgo.SeedBrokers(c.seeds...), kgo.ClientID(name), kgo.ConsumerGroup(crewTopic), kgo.ConsumeTopics(crewTopic), kgo.BlockRebalanceOnPoll(),
		kgo.OnPartitionsAssigned(noting("takes")), kgo.OnPartitionsRevoked(noting("yields")), kgo.OnPartitionsLost(noting("yields")),
		kgo.HeartbeatInterval(time.Second), kgo.SessionTimeout(2*time.Minute), kgo.RebalanceTimeout(5*time.Minute),
		kgo.MetadataMinAge(100*time.Millisecond), kgo.FetchMaxWait(500*time.Millisecond),
	)...))(c.t)
	ctx, cancel := context.WithCancel(c.t.Context())
	var wg sync.WaitGroup
	wg.Go(func() {
		for ctx.Err() == nil {
			for r := range client.PollFetches(ctx).RecordsAll() {
				note("reads", r.Partition, string(r.Value))
			}
			client.AllowRebalance()
		}
		note("stops")
		client.Close()
		_ = journal.Close()
	})
	c.running[name] = func() { cancel(); wg.Wait() }
	c.t.Cleanup(c.running[name])
}

func (c *crew) stop(names ...string) {
	for _, name := range names {
		c.running[name]()
		delete(c.running, name)
	}
}

// replay fails the test if a partition has ever had two owners, or was read by another than its owner.
// It returns who has read each partition since it was last taken, and all the values that have been read.
func (c *crew) replay() (readers map[string]string, values map[string]bool) {
	owners, stopped := map[string]string{}, map[string]bool{}
	readers, values = map[string]string{}, map[string]bool{}
	for line := range strings.Lines(string(check.Must(os.ReadFile(c.journal))(c.t))) {
		words := append(strings.Fields(line), "", "", "")
		name, verb, partition := words[0], words[1], words[2]
		switch owner := owners[partition]; {
		case !strings.HasSuffix(line, "\n") || stopped[name]:
		case verb == "stops":
			stopped[name] = true
			maps.DeleteFunc(owners, func(_, owner string) bool { return owner == name })
			maps.DeleteFunc(readers, func(_, reader string) bool { return reader == name })
		case verb == "yields" && owner == name:
			delete(owners, partition)
			delete(readers, partition)
		case verb == "takes" && (owner == "" || owner == name):
			owners[partition] = name
		case verb == "reads" && owner == name:
			readers[partition], values[words[3]] = name, true
		case verb != "yields":
			c.t.Fatalf("%s %s partition %s, whose owner is %q", name, verb, partition, owner)
		}
	}
	return readers, values
}

// settles waits until the group is stable, of a type, and has just the running members, who are reading all its partitions.
func (c *crew) settles(when, kind string) {
	start, want := time.Now(), slices.Sorted(maps.Keys(c.running))
	var readers map[string]string
	var state string
	defer func() {
		if c.t.Failed() {
			c.t.Logf("the partitions' readers: %v\nthe group: %s", readers, state)
		}
	}()
	eventually(c.t, fmt.Sprint("the group settles ", when), func() bool {
		readers, _ = c.replay()
		var req kmsg.Request = describeConsumers(crewTopic)
		if kind == "classic" {
			req = describeGroup(crewTopic)
		}
		for _, address := range c.seeds {
			if resp, err := askOnce(&daemon{address: address}, req); err == nil {
				state = (&probe{aliases: map[string]string{}}).show(resp)
			}
			if strings.Contains(state, `State="Stable"`) && strings.Count(state, "MemberID=") == len(want) {
				return len(readers) == crewPartitions && slices.Equal(slices.Compact(slices.Sorted(maps.Values(readers))), want)
			}
		}
		return false
	})
	c.t.Logf("settled %s in %v", when, time.Since(start).Round(100*time.Millisecond))
}

// produce sends numbered records to every partition, until the function is called. That returns the values that were acknowledged.
func (c *crew) produce() func() []string {
	ctx, cancel := context.WithCancel(c.t.Context())
	var sent []string
	var wg sync.WaitGroup
	wg.Go(func() {
		for next := 0; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
			var records []*kgo.Record
			for partition := range int32(crewPartitions) {
				records = append(records, &kgo.Record{Topic: crewTopic, Partition: partition, Value: fmt.Append(nil, next)})
				next++
			}
			for _, result := range c.client.ProduceSync(c.t.Context(), records...) {
				if result.Err == nil {
					sent = append(sent, string(result.Record.Value))
				}
			}
		}
	})
	finish := func() []string { cancel(); wg.Wait(); return sent }
	c.t.Cleanup(func() {
		c.client.Close() // which fails the records that are still waiting
		finish()
	})
	return finish
}

// A classic group takes the consumer protocol member by member, loses its coordinator, and goes back.
func TestKafkaConsumersShareATopicThroughAnUpgradeAndAFailover(t *testing.T) {
	t.Parallel()
	site, servers := newSite(t, "etcd"), []*daemon{}
	c := &crew{t: t, journal: tempFile(t, "journal", ""), running: map[string]func(){}}
	for node := range 2 {
		server := startHeadwater(t, kafkaOptions{port: steadyPort(t), heartbeat: 2 * time.Second}, "--meta", site.url(), "--objects", site.bucketURL(), "--node", fmt.Sprint(node))
		servers, c.seeds = append(servers, server), append(c.seeds, server.address)
	}
	c.client = check.Must(kgo.NewClient(kgo.SeedBrokers(c.seeds...), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.MetadataMinAge(100*time.Millisecond)))(t)
	eventually(t, "the topic has been created", func() bool {
		_, _ = askOnce(servers[0], createTopic(crewTopic, crewPartitions, 1))
		return !slices.ContainsFunc(servers, func(server *daemon) bool {
			resp, err := askOnce(server, metadata(crewTopic))
			view := resp.(*kmsg.MetadataResponse)
			return err != nil || len(view.Brokers) < len(servers) || len(view.Topics[0].Partitions) < crewPartitions
		})
	})
	finish := c.produce()

	c.startJava("classic-java", "classic") // which is eager
	c.startFranz("classic-franz")          // which is cooperative
	c.settles("as a classic group", "classic")

	c.startFranz("franz-1", kgo.ServerSideBalancer())
	c.startJava("java-1", "consumer")
	c.startLibrdkafka("librdkafka-1")
	c.settles("with both protocols", "consumer")
	c.stop("classic-java", "classic-franz")
	c.settles("without the classic members", "consumer")

	var coordinator int32
	eventually(t, "the group has a coordinator", func() bool {
		resp, err := askOnce(servers[0], findCoordinator(0, crewTopic))
		if err == nil {
			coordinator = resp.(*kmsg.FindCoordinatorResponse).Coordinators[0].NodeID
		}
		return err == nil && coordinator >= 0
	})
	servers[coordinator].kill()
	c.startFranz("franz-2", kgo.ServerSideBalancer())
	c.startJava("java-2", "consumer")
	c.startLibrdkafka("librdkafka-2")
	c.settles("after kill -9", "consumer")

	c.stop("franz-1", "java-1", "librdkafka-1")
	c.startFranz("classic-again")
	c.settles("with the later members", "consumer")
	c.stop("franz-2", "java-2", "librdkafka-2")
	c.settles("as a classic group again", "classic")

	sent := finish()
	eventually(t, "every record has been read", func() bool {
		_, read := c.replay()
		return !slices.ContainsFunc(sent, func(value string) bool { return !read[value] })
	})
	t.Logf("%d records", len(sent))
}
