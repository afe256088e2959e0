package main

import (
	"fmt"
	"testing"
)

func TestDeadLettersAreSentBackOnce(t *testing.T) {
	s := newShell(t)
	s.ok("", "append", "orders")
	s.ok("", "append", "kafka/t")
	var letters string
	for _, from := range []string{"orders", "gone", "kafka/t", "orders"} {
		letters += fmt.Sprintf(`{"value":"v","headers":[{"name":"headwater-stream","value":%q},{"name":"headwater-cursor","value":"c"}]}`+"\n", from)
	}
	s.ok(letters, "append", "dead", "--format", "jsonl")
	s.same(s.ok("", "redrive", "dead"), "sent back 2 dead letters, and left 2 that name no stream which can take them\n")
	s.matches(s.ok("", "redrive", "dead", "--json"), `"sent": 0,\s+"left": 2`)
	s.same(s.ok("", "read", "orders"), "v\nv\n")
	s.same(s.ok("", "read", "kafka/t"), "")
	s.fails("", "not found", "redrive", "nothing")
}
