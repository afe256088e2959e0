package main

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/headwater-log/headwater/provider/bookkeeper"
)

func TestTheLedgersURL(t *testing.T) {
	for address, want := range map[string]bookkeeper.Options{
		"bookkeeper://a:1":          {ZooKeeper: []string{"a:1"}},
		"bookkeeper://a:1;[::1]:2/": {ZooKeeper: []string{"a:1", "[::1]:2"}},
		"bookkeeper://a:1,b:2/x/y/?name=n&write_quorum=5&ack_quorum=4&timeout=2s": {
			ZooKeeper: []string{"a:1", "b:2"}, Root: "/x/y", Name: "n", WriteQuorum: 5, AckQuorum: 4, Timeout: 2 * time.Second,
		},
	} {
		if got, ok := parseLedgers(address); !ok || !reflect.DeepEqual(got, want) {
			t.Errorf("%s is %+v, %v", address, got, ok)
		}
	}
	// Each is refused before anything is dialled.
	for _, address := range []string{
		"zk://127.0.0.1:1", "bookkeeper://", "bookkeeper://127.0.0.1", "bookkeeper://u:HUSH@127.0.0.1:1", "bookkeeper://127.0.0.1:1?password=HUSH",
		"bookkeeper://127.0.0.1:1?ack_quorum=two", "bookkeeper://127.0.0.1:1?ack_quorum=3&write_quorum=2", "bookkeeper://127.0.0.1:1?name=a&name=b",
		"bookkeeper://127.0.0.1:1?name=a/b", "bookkeeper://127.0.0.1:1/a/../b", "bookkeeper://127.0.0.1:1?timeout=-1s",
	} {
		var out strings.Builder
		code := run(t.Context(), []string{"streams", "--meta", "none://", "--objects", "none://", "--ledgers", address}, nil, &out, &out)
		if text := out.String(); code != 1 || !strings.Contains(text, "invalid") || !strings.Contains(strings.ToLower(text), "bookkeeper") || strings.Contains(text, "HUSH") {
			t.Errorf("%s: status %d, %s", address, code, text)
		}
	}
	var out strings.Builder
	if run(t.Context(), []string{"streams", "--store", t.TempDir(), "--ledgers", "bookkeeper://127.0.0.1:1"}, nil, &out, &out) != 1 || !strings.Contains(out.String(), "needs --meta") {
		t.Error(&out)
	}
}
