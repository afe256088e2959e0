package integration

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/consume"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/stream"
)

// operator runs the real command on one directory.
type operator struct {
	*testing.T
	call func(args ...string) *exec.Cmd
	// cwd is where the commands run. The server runs elsewhere.
	cwd, dir string
}

// newOperator has a directory whose path is too long for a socket's address.
func newOperator(t *testing.T) operator {
	return operator{t, command(t), t.TempDir(), filepath.Join(t.TempDir(), strings.Repeat("long", 30))}
}

func (o operator) command(line string) *exec.Cmd {
	cmd := o.call(append(strings.Fields(line), "--store", o.dir)...)
	cmd.Dir = o.cwd
	return cmd
}

// run checks a command's exit status, and that its output matches a pattern.
func (o operator) run(line, input string, status int, pattern string) string {
	o.Helper()
	cmd := o.command(line)
	cmd.Stdin = strings.NewReader(input)
	out, _ := cmd.CombinedOutput() // the status tells
	if cmd.ProcessState.ExitCode() != status || !regexp.MustCompile(pattern).Match(out) {
		o.Fatalf("%s: %v, want %d and %q in: %s", line, cmd.ProcessState, status, pattern, lastOf(string(out)))
	}
	return string(out)
}

// follow returns the lines that a follower prints, until stop has ended it.
func (o operator) follow(line string) (lines *bufio.Scanner, stop func() (stderr string)) {
	cmd, errs := o.command(line), new(printed)
	cmd.Stderr = errs
	lines = bufio.NewScanner(check.Must(cmd.StdoutPipe())(o))
	check.OK(o, cmd.Start())
	return lines, func() string {
		check.OK(o, cmd.Process.Signal(syscall.SIGINT))
		check.False(o, lines.Scan(), "more from the follower")
		check.OK(o, cmd.Wait(), errs.String())
		return errs.String()
	}
}

// troubles counts what a Kafka client would hide by trying again.
type troubles struct{ count atomic.Int64 }

func (*troubles) Level() kgo.LogLevel { return kgo.LogLevelInfo }

func (t *troubles) Log(level kgo.LogLevel, message string, _ ...any) {
	if level <= kgo.LogLevelWarn || strings.Contains(message, "failed") || strings.Contains(message, "retry") {
		t.count.Add(1)
	}
}

// produceNumbers sends 0, 1, 2 and so on to a topic until stop, which returns how many. Each must get its own number as its offset.
func produceNumbers(ctx context.Context, t *testing.T, client *kgo.Client, topic string) (acknowledged *atomic.Int64, stop func() int) {
	acknowledged = new(atomic.Int64)
	sending, cancel := context.WithCancel(ctx)
	var wg sync.WaitGroup
	wg.Go(func() {
		for next := int64(0); sending.Err() == nil; time.Sleep(time.Millisecond) {
			records := make([]*kgo.Record, 50)
			for i := range records {
				records[i] = &kgo.Record{Topic: topic, Key: strconv.AppendInt(nil, next+int64(i), 10), Value: storetest.Noise(byte(i), 200)}
			}
			err := client.ProduceSync(ctx, records...).FirstErr()
			if err != nil || records[0].Offset != next {
				t.Errorf("record %d got offset %d: %v", next, records[0].Offset, err)
				return
			}
			next = acknowledged.Add(int64(len(records)))
		}
	})
	stop = func() int {
		cancel()
		wg.Wait()
		return int(acknowledged.Load())
	}
	t.Cleanup(func() { stop() })
	return acknowledged, stop
}

func TestEachCommandWorksBesideAServerUnderLoad(t *testing.T) {
	t.Parallel()
	ctx, o := patiently(t), newOperator(t)
	before := check.Must(headwater.Open(ctx, o.dir, headwater.Options{}))(t)
	orders := check.Must(before.Create(ctx, "orders", stream.Config{}))(t)
	check.Must(consume.Open(ctx, orders, "billing", consume.CursorOptions{}))(t).Close()
	check.OK(t, before.Close(ctx))

	server := startHeadwater(t, kafkaOptions{}, "--store", o.dir)
	createServed(ctx, t, franz(t, server.address), "load", 1, nil)
	seen := new(troubles)
	acknowledged, stopLoad := produceNumbers(ctx, t, franz(t, server.address, kgo.WithLogger(seen), kgo.ProducerLinger(0)), "load")
	// step has the load move on before each command.
	step := func(line, input string, status int, pattern string) string {
		t.Helper()
		for was := acknowledged.Load(); acknowledged.Load() == was && !t.Failed() && ctx.Err() == nil; {
			time.Sleep(time.Millisecond)
		}
		return o.run(line, input, status, pattern)
	}

	partition := regexp.MustCompile(`kafka/topics/load/\S+`).FindString(step("streams", "", 0, `kafka/topics/load/(?s:.*)orders`))
	followed, stopFollower := o.follow("read orders --follow --from 0")
	step("append orders", "placed\npaid\nsent\n", 0, `^committed \[0, 3\) to orders: 3 entries\n$`)
	for _, want := range []string{"placed", "paid", "sent"} {
		check.True(t, followed.Scan(), want)
		check.Equal(t, followed.Text(), want)
	}
	check.Equal(t, stopFollower(), "")
	step("read orders --since 1h --tail 2 --limit 1", "", 0, "^paid\n$")
	step("read --follow --tail 0 --limit 3 --format jsonl "+partition, "", 0, `^.*decodes them\n(\{"offset":\d+,.*\n){3}$`)
	step("stat", "", 0, `ledgers +[1-9]`)
	step("stat "+partition, "", 0, `offsets +\[0, [1-9]`)
	step("cursors list orders", "", 0, `billing +0 +3`)
	step("trim orders --before 2", "", 1, "held")
	step("cursors reset orders billing --to newest", "", 0, "billing is at offset 3")
	step("trim orders --before 2", "", 0, "orders starts at 2")
	step("cursors delete orders billing", "", 0, "deleted billing")
	step("append "+partition, "not a batch\n", 1, "produce with a Kafka client")
	step("delete "+partition, "", 1, "with a Kafka client")
	step("materialize", "", 0, `published [1-9]`)
	step("verify", "", 0, `: 0 damaged`)
	backedUp := acknowledged.Load()
	step("backup copy", "", 0, "backed up to copy")
	step("delete orders", "", 0, "deleted orders")
	step("gc explain", "", 0, ` is active`)
	step("gc --dry-run", "", 0, "would delete")
	step("gc --no-grace", "", 0, `deleted [1-9]\d* of`)
	step("gc --erase", "", 0, "erased all that was deleted")
	step("adopt", "", 0, "this store owns its storage")
	step("top --count 1 --json", "", 0, `"activity"`)
	diagnosed, _ := o.command("doctor --json").Output() // a busy machine's disk may well be a finding
	check.True(t, strings.Contains(string(diagnosed), `"activity"`), string(diagnosed))
	step("serve --kafka 127.0.0.1:0", "", 1, fmt.Sprintf(`process %d \("headwater"\)(?s:.*)in its own process`, server.process.Pid))

	sent := stopLoad()
	check.Equal(t, seen.count.Load(), 0, "the producer's retries and warnings")
	for i, record := range franzConsume(ctx, t, franz(t, server.address, kgo.ConsumeTopics("load")), sent) {
		check.Equal(t, string(record.Key), strconv.Itoa(i))
		check.Equal(t, record.Value, storetest.Noise(byte(i%50), 200))
	}
	t.Logf("%d records were sent meanwhile", sent)

	o.dir = filepath.Join(o.cwd, "copy")
	o.run("verify", "", 0, `: 0 damaged`)
	o.run("read orders", "", 0, "^sent\n$")
	var copied struct{ End int64 }
	check.OK(t, json.Unmarshal([]byte(o.run("stat --json "+partition, "", 0, "")), &copied))
	check.True(t, copied.End >= backedUp, "the backup has all that was acknowledged before it")
}

func TestCommandsTellTheTruthWhenTheServerIsKilled(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	server := startHeadwater(t, kafkaOptions{}, "--store", o.dir)
	o.run("append quiet", "before\n", 0, "")
	followed, stopFollower := o.follow("read quiet --follow")
	check.True(t, followed.Scan())

	appender, report := o.command("append busy --json"), new(printed)
	appender.Stdout = report
	input := check.Must(appender.StdinPipe())(t)
	check.OK(t, appender.Start())
	var wg sync.WaitGroup
	wg.Go(func() {
		for err := error(nil); err == nil; { // until the command has exited
			_, err = io.WriteString(input, strings.Repeat("an entry\n", 100))
		}
	})
	eventually(t, "some entries are committed", func() bool {
		out, _ := o.command("read busy --limit 1").Output() // the stream may not exist yet
		return len(out) > 0
	})
	server.kill()
	check.True(t, appender.Wait() != nil, "the append fails")
	wg.Wait()
	var told struct {
		End       int64
		Unsettled int64 `json:"unsettled_entries"`
	}
	check.OK(t, json.Unmarshal([]byte(report.String()), &told))

	server.start() // past the socket that it has left
	var stored struct{ End int64 }
	check.OK(t, json.Unmarshal([]byte(o.run("stat busy --json", "", 0, "")), &stored))
	check.True(t, told.End > 0 && (stored.End == told.End || stored.End == told.End+told.Unsettled), fmt.Sprintf("it told %+v, and there is %+v", told, stored))

	o.run("append quiet", "after\n", 0, "")
	check.True(t, followed.Scan())
	check.Equal(t, followed.Text(), "after")
	check.True(t, strings.Contains(stopFollower(), "still following"), "the follower has told of it")
}
