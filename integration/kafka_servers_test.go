package integration

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/headwater-log/headwater/internal/check"
)

// kafkaOptions is what both Headwater and Apache Kafka can be asked for.
type kafkaOptions struct {
	port     int
	identity *identity // turns on TLS
	sasl     bool
	// permissions needs sasl. It makes kafkaUser a super user, and adds kafkaGuest, who has the same password and no rights.
	permissions bool
	// longLived gives Apache Kafka the heap, collector and compiler of its own start script.
	longLived bool
	// heartbeat, if set, is how often Headwater asks members of the consumer protocol for one.
	heartbeat time.Duration
}

const kafkaUser, kafkaGuest, kafkaPassword = "alice", "bob", "testsecret"

// startKafka starts the server that a test of clients runs against. To tell a fault of the
// test from a fault of ours, set HEADWATER_TEST_APACHE=1, and it is Apache Kafka.
func startKafka(t testing.TB, opts kafkaOptions) *daemon {
	if againstApache() {
		return startApache(t, opts)
	}
	return startHeadwater(t, opts, "--store", t.TempDir())
}

func againstApache() bool { return os.Getenv("HEADWATER_TEST_APACHE") != "" }

func startHeadwater(t testing.TB, opts kafkaOptions, flags ...string) *daemon {
	args := append([]string{"serve", "--kafka", fmt.Sprint("127.0.0.1:", opts.port)}, flags...)
	if opts.identity != nil {
		args = append(args, "--tls-cert", opts.identity.certFile, "--tls-key", opts.identity.keyFile)
	}
	users := kafkaUser + ":" + kafkaPassword + "\n"
	if opts.permissions {
		users += kafkaGuest + ":" + kafkaPassword + "\n"
		args = append(args, "--permissions", "--super-user", kafkaUser)
	}
	if opts.sasl {
		args = append(args, "--users", tempFile(t, "users", users))
	}
	args = append(args, "--kafka-consumer-session-timeout", "2m") // so that a busy machine costs no member its place
	if opts.heartbeat > 0 {
		args = append(args, "--kafka-consumer-heartbeat-interval", opts.heartbeat.String())
	}
	call := command(t)
	d := &daemon{
		t: t, name: "headwater", stopsCleanly: true,
		command: func() *exec.Cmd { return call(args...) },
		ready:   regexp.MustCompile(`kafka listening on (\S+)\n`),
	}
	d.start()
	return d
}

// daemon is a process that runs until its test ends, and can be crashed and started again.
type daemon struct {
	t            testing.TB
	name         string
	command      func() *exec.Cmd
	ready        *regexp.Regexp // a group in it is the address
	stopsCleanly bool

	address string
	process *os.Process
	out     *printed
	ended   chan struct{}
	killed  *atomic.Bool
}

func (d *daemon) start() {
	t, cmd, out, ended, killed := d.t, d.command(), new(printed), make(chan struct{}), new(atomic.Bool)
	cmd.Stdout, cmd.Stderr = out, out
	if d.stopsCleanly {
		cmd.WaitDelay = time.Minute
		cmd.Cancel = func() error {
			_ = cmd.Process.Signal(syscall.SIGTERM)
			return nil
		}
	}
	check.OK(t, cmd.Start())
	d.process, d.out, d.ended, d.killed = cmd.Process, out, ended, killed
	var early bool
	go func() {
		defer close(ended)
		_ = cmd.Wait()
		early = t.Context().Err() == nil
	}()
	t.Cleanup(func() {
		<-ended
		if !killed.Load() && (early || d.stopsCleanly && !cmd.ProcessState.Success()) {
			t.Errorf("%s ended with %v", d.name, cmd.ProcessState)
		}
		if t.Failed() {
			t.Logf("%s, process %d, printed:\n%s", d.name, cmd.Process.Pid, lastOf(out.String()))
		}
	})
	eventually(t, d.name+" is ready", func() bool {
		select {
		case <-ended:
			t.Fatalf("%s did not start", d.name)
		default:
		}
		match := d.ready.FindStringSubmatch(out.String())
		if len(match) > 1 {
			d.address = match[1]
		}
		return match != nil
	})
}

func (d *daemon) kill() {
	d.killed.Store(true)
	check.OK(d.t, d.process.Kill())
	<-d.ended
}

// stop asks the process to end, and waits until it has, in whatever way.
func (d *daemon) stop() {
	d.killed.Store(true)
	check.OK(d.t, d.process.Signal(syscall.SIGTERM))
	<-d.ended
}

// printed is a process's output, which can be read while it runs.
type printed struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (p *printed) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.text.Write(data)
}

func (p *printed) String() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.text.String()
}

func lastOf(text string) string { return text[max(0, len(text)-8<<10):] }

func tempFile(t testing.TB, name, content string) string {
	path := filepath.Join(t.TempDir(), name)
	check.OK(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

var portsTried atomic.Int64

// steadyPort is below the range that the kernel hands out, so no connection takes it while
// its server is down.
func steadyPort(t testing.TB) int {
	var port int
	eventually(t, "a port is free", func() bool {
		port = 20000 + (os.Getpid()*100+int(portsTried.Add(1)))%8000
		listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", fmt.Sprint("127.0.0.1:", port))
		return err == nil && listener.Close() == nil
	})
	return port
}

// kafkaRecords is how many records a test sends: few, unless HEADWATER_TEST_RECORDS asks for more.
func kafkaRecords(few int) int {
	asked, _ := strconv.Atoi(os.Getenv("HEADWATER_TEST_RECORDS"))
	return cmp.Or(asked, few)
}

// patiently bounds the calls of clients that would retry for ever.
func patiently(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 4*time.Minute)
	t.Cleanup(cancel)
	return ctx
}
