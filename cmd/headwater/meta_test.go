package main

import (
	"strings"
	"testing"
)

func TestABadMetaURLIsRefusedWithoutBeingRepeated(t *testing.T) {
	for _, args := range [][]string{
		{"mysql://u:HUSH@127.0.0.1"}, {"HUSH"}, {"etcd://u:HUSH@127.0.0.1"}, {"etcd://u:HUSH/x@127.0.0.1:1"}, {"etcd://u:1/HUSH@127.0.0.1:1"},
		{"etcd://127.0.0.1:1?password=HUSH"}, {"etcd://u:HUSH%@127.0.0.1:1"}, {"postgres://u:HUSH@127.0.0.1:x/d"}, {"postgres://u:1/HUSH@127.0.0.1/d"},
		{"postgres://u:p@HUSH@127.0.0.1:1/d"}, {"etcd://u:HUSH@127.0.0.1:1?cacert=100%.pem"},
		{"etcd://u:HUSH@127.0.0.1:1", "--store", t.TempDir()}, {"etcd://u:HUSH@127.0.0.1:1", "--objects", ""},
	} {
		var out strings.Builder
		code := run(t.Context(), append([]string{"streams", "--objects", "none://", "--meta"}, args...), nil, &out, &out)
		if text := out.String(); code != 1 || !strings.Contains(text, "invalid") || !strings.Contains(text, "--meta") || strings.Contains(text, "HUSH") {
			t.Errorf("%q: status %d, %s", args, code, text)
		}
	}
}
