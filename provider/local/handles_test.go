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
		for _, key := range []string{"s/lone", "s/deleted", "s/lost"} {
			check.OK(t, o.Put(t.Context(), key, provider.Body([]byte("x"))))
		}
		check.OK(t, read("s/lone"))
		check.OK(t, disk.Remove(o.objectFile("s/lone")))
		check.Class(t, read("s/lone"), outcome.NotFound)

		for range burstReads {
			check.OK(t, read("s/deleted"))
			check.OK(t, read("s/lost"))
		}
		check.Equal(t, len(o.handles.byKey), 2)
		check.OK(t, o.Delete(t.Context(), "s/deleted"))
		check.Class(t, read("s/deleted"), outcome.NotFound)
		check.OK(t, disk.Remove(o.objectFile("s/lost")))
		time.Sleep(2 * handlePeriod)
		check.Class(t, read("s/lost"), outcome.NotFound)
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
	h, err := hs.get("s/k", func() (readerAtCloser, error) {
		hs.forget("s/k")
		return file, nil
	})
	check.OK(t, err)
	hs.release(h)
	check.Equal(t, file.closed, 1)
}

// An object that is not found counts as absent if the store's marker can then be read.
func TestAKeptHandleDoesNotShowTheMarkerOfObjectsThatAreAway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		o := objects{newRig(t, disk).Provider}
		read := func(key string) error { return o.Read(t.Context(), key, 0, make([]byte, 1)) }
		for _, key := range []string{"headwater.store", "s/busy", "s/other"} {
			check.OK(t, o.Put(t.Context(), key, provider.Body([]byte("x"))))
		}
		for range burstReads {
			check.OK(t, read("s/busy"))
		}
		check.OK(t, read("headwater.store"))
		check.OK(t, disk.Rename(o.dir.at(objectsDir), o.dir.at("away")))
		check.Class(t, read("s/other"), outcome.NotFound)
		check.Class(t, read("headwater.store"), outcome.NotFound)
		check.OK(t, disk.Rename(o.dir.at("away"), o.dir.at(objectsDir)))
	})
}
