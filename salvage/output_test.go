package salvage

import (
	"os"
	"runtime"
	"testing"

	"github.com/headwater-log/headwater/internal/check"
)

func TestAKillLeavesNoEntriesInATemporaryFile(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("an open file cannot be removed")
	}
	b := &staging{dir: t.TempDir(), memory: make([]byte, memoryBytes-1, memoryBytes)}
	defer b.reset()
	check.Must(b.Write([]byte("x")))(t)
	check.Equal(t, len(check.Must(os.ReadDir(b.dir))(t)), 0)
	last := make([]byte, 1)
	check.Must(b.ReadAt(last, memoryBytes-1))(t)
	check.Equal(t, string(last), "x")
}
