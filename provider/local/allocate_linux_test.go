package local

import (
	"bytes"
	"fmt"
	"os"
	"testing"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/provider"
)

// written returns how many bytes this process has passed to the system's calls for writing.
func written(t *testing.T) (n int64) {
	_, counts, _ := bytes.Cut(check.Must(os.ReadFile("/proc/self/io"))(t), []byte("wchar: "))
	check.OK(t, check.ErrOf(fmt.Sscan(string(counts), &n)))
	return n
}

// It counts the whole process's writes, so it is not parallel.
func TestALedgerForLargeFramesHoldsItsSpaceWithoutBeingFilled(t *testing.T) {
	const size = 32 << 20
	dir, ctx := t.TempDir(), t.Context()
	p := check.Must(Open(ctx, dir, Options{}))(t)
	create := func(id provider.LedgerID) (w provider.LedgerWriter, filled bool) {
		before := written(t)
		w = check.Must(p.Set().Ledgers.Create(ctx, id, size))(t)
		info := check.Must(os.Stat(p.ledgerFile(id)))(t)
		check.True(t, info.Size() == size && allocated(info) >= size)
		return w, written(t)-before >= size
	}
	frame := bytes.Repeat([]byte("frame..."), bulkFrame/4)
	first, filled := create(1)
	check.True(t, filled)
	for range 16 {
		check.OK(t, first.Append(ctx, frame))
	}
	second, filled := create(2)
	check.False(t, filled)
	pos := second.Next()
	check.OK(t, second.Append(ctx, frame))
	for range 16 {
		check.OK(t, second.Append(ctx, frame[:8]))
	}
	_, filled = create(3)
	check.True(t, filled, "frames are small again")
	check.OK(t, p.Close())

	p = check.Must(Open(ctx, dir, Options{}))(t)
	got := make([]byte, len(frame))
	check.OK(t, p.Set().Ledgers.Read(ctx, 2, pos, got))
	check.True(t, bytes.Equal(got, frame))
	check.OK(t, p.Close())
}
