package main

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
)

func (s shell) file(content string) string {
	path := filepath.Join(s.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		s.Fatal(err)
	}
	return path
}

var denials = regexp.MustCompile(`.* level=WARN msg="a (login was refused|request was denied)" .*\n`)

// serve runs the command until stop, and returns the addresses that it prints. It may log nothing but denials.
func (s shell) serve(listeners int, args ...string) (addresses map[string]string, stop func()) {
	ctx, cancel := context.WithCancel(s.Context())
	out, in := io.Pipe()
	var errs strings.Builder
	status := make(chan int)
	go func() {
		code := run(ctx, append([]string{"serve", "--store", s.dir}, args...), nil, in, &errs)
		_ = in.Close()
		status <- code
	}()
	addresses = map[string]string{}
	for lines := bufio.NewScanner(out); len(addresses) < listeners && lines.Scan(); {
		name, address, _ := strings.Cut(lines.Text(), " listening on ")
		addresses[name] = address
	}
	return addresses, func() {
		cancel()
		if <-status != 0 || denials.ReplaceAllString(errs.String(), "") != "" {
			s.Fatal(errs.String())
		}
	}
}

func (s shell) get(url string) string {
	req, err := http.NewRequestWithContext(s.Context(), http.MethodGet, url, nil)
	if err != nil {
		s.Fatal(err)
	}
	res, err := http.DefaultClient.Do(req)
	if err != nil {
		s.Fatal(err)
	}
	defer func() { _ = res.Body.Close() }()
	body, err := io.ReadAll(res.Body)
	if err != nil {
		s.Fatal(err)
	}
	return res.Status + " " + string(body)
}

func TestServeTakesRecordsAndShowsOnlyUsersItsState(t *testing.T) {
	s := newShell(t)
	at, stop := s.serve(2, "--kafka", "127.0.0.1:0", "--http", "127.0.0.1:0", "--users", s.file("ann:secret\n"))
	client, err := kgo.NewClient(kgo.SeedBrokers(at["kafka"]), kgo.AllowAutoTopicCreation(), kgo.SASL(scram.Auth{User: "ann", Pass: "secret"}.AsSha256Mechanism()))
	if err == nil {
		err = client.ProduceSync(t.Context(), &kgo.Record{Topic: "t", Value: []byte("v")}).FirstErr()
		client.Close()
	}
	if err != nil {
		t.Fatal(err)
	}
	s.matches(s.get("http://ann:secret@"+at["http"]+"/metrics"), `headwater_server_requests_total{headwater_api="Produce",.*} 1\n`)
	s.matches(shell{T: t}.ok("", "doctor", "http://ann:secret@"+at["http"]), "healthy")
	s.matches(s.get("http://ann:wrong@"+at["http"]+"/diagnosis"), "^401")
	s.matches(s.get("http://"+at["http"]+"/metrics"), "^401")
	s.same(s.get("http://"+at["http"]+"/health"), "200 OK ")
	stop()
	s.matches(s.ok("", "streams", "--prefix", "kafka/topics/"), `kafka/topics/t/\w{32}/0 +\S+ +0 +1 `)
}

func TestServeExitsAfterAFailedFlush(t *testing.T) {
	s := newShell(t)
	var faulty *faults.Faulty
	out, in := io.Pipe()
	a := &app{dir: s.dir, stdout: in, stderr: io.Discard, wrap: func(set provider.Set) provider.Set {
		faulty = faults.Wrap(set)
		return faulty.Set
	}}
	go func() {
		if bufio.NewScanner(out).Scan() { // it is listening
			faulty.Inject(func(faults.Call) faults.Fault { return faults.Fault{Kind: faults.Fail, Class: outcome.Stopped} })
		}
	}()
	if err := a.serve(t.Context(), &serving{kafkaAddress: "127.0.0.1:0"}); outcome.ClassOf(err) != outcome.Stopped {
		t.Fatalf("it ended with %v", err)
	}
}

func TestServeExitsWhenItsDirectoryIsTakenAway(t *testing.T) {
	s := newShell(t)
	out, in := io.Pipe()
	go func() {
		if bufio.NewScanner(out).Scan() {
			_ = os.Rename(s.dir, filepath.Join(t.TempDir(), "moved")) // or else the server never ends
		}
	}()
	var errs strings.Builder
	if code := run(t.Context(), []string{"serve", "--store", s.dir, "--kafka", "127.0.0.1:0"}, nil, in, &errs); code != 1 {
		t.Fatalf("its exit status is %d", code)
	}
	s.matches(errs.String(), "headwater: stopped: the server is exiting")
}

func TestServeRefusesBadSettingsBeforeItListens(t *testing.T) {
	s := newShell(t)
	s.fails("", "beyond loopback", "serve", "--kafka", "0.0.0.0:0")
	s.fails("", "beyond loopback", "serve", "--kafka", "127.0.0.1:0", "--http", ":0")
	s.fails("", "not a host:port", "serve", "--kafka", "9092")
	s.fails("", "--tls-cert", "serve", "--tls-cert", s.file("no"))
	for content, complaint := range map[string]string{"": "no users", "ann secret": "line 1", "a:b\n\na:c": "line 3", "a:": "line 1", "a:\xff": "UTF-8"} {
		s.fails("", complaint, "serve", "--users", s.file(content))
	}
}

func TestAnOrdinaryUsersFileReadsLikeACleanOne(t *testing.T) {
	s := newShell(t)
	for _, content := range []string{"ann:a:b\nbé:c d\n", "\ufeffann:a:b\r\n\r\n# a note\r\nbé:c d ", "ann:a:b\rbé:c d", utf16LE("ann:a:b\r\nbé:c d\r\n")} {
		if users, err := readUsers(s.file(content)); !reflect.DeepEqual(users, map[string]string{"ann": "a:b", "bé": "c d"}) {
			t.Errorf("%q: %v, %v", content, users, err)
		}
	}
}
