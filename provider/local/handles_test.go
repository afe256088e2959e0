package local

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

func TestAKeptHandleHidesNoDeletionAndSoonNoLoss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		r := newRig(t, disk)
		o := objects{r.Provider}
		read := func(key string) error { return o.Read(t.Context(), key, 0, make([]byte, 1)) }
		for _, key := range []string{"lone", "deleted", "lost"} {
			check.OK(t, o.Put(t.Context(), key, provider.Body([]byte("x"))))
		}
		check.OK(t, read("lone"))
		check.OK(t, disk.Remove(o.objectFile("lone")))
		check.Class(t, read("lone"), outcome.NotFound)

		for range burstReads {
			check.OK(t, read("deleted"))
			check.OK(t, read("lost"))
		}
		check.Equal(t, len(o.handles.byKey), 2)
		check.OK(t, o.Delete(t.Context(), "deleted"))
		check.Class(t, read("deleted"), outcome.NotFound)
		check.OK(t, disk.Remove(o.objectFile("lost")))
		time.Sleep(2 * handlePeriod)
		check.Class(t, read("lost"), outcome.NotFound)
	})
}

type closeCounter struct {
	readerAtCloser
	closed int
}

func (c *closeCounter) Close() error {
	c.closed++
	return nil
}

func TestAHandleThatWasOpenedBeforeADeletionIsNotKept(t *testing.T) {
	hs, file := &handles{reads: burstReads}, &closeCounter{}
	defer hs.endPeriod()
	h, err := hs.get("k", func() (readerAtCloser, error) {
		hs.forget("k")
		return file, nil
	})
	check.OK(t, err)
	hs.release(h)
	check.Equal(t, file.closed, 1)
}
