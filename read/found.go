package read

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/findings"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// storeFoundEvery spares a sweep from writing once for each commit of a lost ledger.
const storeFoundEvery = 10 * time.Second

// found is the damage that a verifier has noted and not yet stored, and what it takes to say where the next is.
type found struct {
	list     findings.List
	storedAt time.Time

	// stream is the stream in hand, or 0 among the host's records. blob is the root of the blob in hand, if there is one.
	stream stream.ID
	blob   catalog.RootID
	// badBytes is the damage to the bytes of the source in hand. Any other that is not a blob's is the catalog's.
	badBytes []error
}

// keep adds some damage to what will be stored. It returns the name of its root, if it has one.
func (v *verifier) keep(err error) (root string) {
	f := &v.found
	entry := findings.Entry{Stream: f.stream, Root: f.blob, Seen: v.e.cat.Now()}
	entry.InCatalog = f.blob == 0 && !slices.Contains(f.badBytes, err)
	if located, ok := errors.AsType[*outcome.Error](err); ok && located.Damage != nil {
		entry.Start, entry.End = stream.Offset(located.Damage.Start), stream.Offset(located.Damage.End)
		entry.Root, _ = catalog.ParseRootID(located.Damage.Root) // a gap has none
	}
	f.list = f.list.With(entry)
	if entry.Root == 0 {
		return ""
	}
	return entry.Root.String()
}

// unreadable notes a stream whose head or layout cannot be read.
func (v *verifier) unreadable(id stream.ID, err error) {
	v.found.stream, v.found.blob = id, 0
	v.note(fmt.Sprint("ID ", id), err)
}

// storeFound stores the damage that has been kept. It has a deadline of its own, so that a verification which is interrupted loses none.
func (v *verifier) storeFound(ctx context.Context) error {
	if len(v.found.list) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	v.found.storedAt = time.Now()
	if err := findings.Add(ctx, v.e.cat, v.found.list); err != nil {
		v.e.rec.Log().Warn("damage was found, and could not be recorded", "error", err)
		return err
	}
	v.found.list = nil
	return nil
}

// settleFound ends a call of Verify. If that saw the whole store, it also clears the stored damage that has ended.
// A failure here takes nothing from the verification's answer.
func (v *verifier) settleFound(ctx context.Context, began int64, whole bool) {
	if err := v.storeFound(ctx); err != nil || !whole {
		return
	}
	_ = findings.ClearCatalog(ctx, v.e.cat, began)
	_, _ = findings.Tidy(ctx, v.e.cat, findings.Effort{Bytes: math.MaxInt64, Time: 24 * time.Hour})
}
