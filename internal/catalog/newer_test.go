package catalog

import (
	"bytes"
	"context"
	"encoding/binary"
	"testing"

	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/stream"
)

func TestARecordOfALaterVersionIsNotTakenForDamage(t *testing.T) {
	type call func(context.Context, *Catalog, stream.ID) error
	take := func(ctx context.Context, c *Catalog, id stream.ID) error {
		_, err := c.TakeBookmark(ctx, id, "x", nil, &Hold{})
		return err
	}
	hold := func(id stream.ID) string { return holdKey(id, "x") }
	for name, test := range map[string]struct {
		key  func(stream.ID) string
		call call
	}{
		"set a hold":     {hold, func(ctx context.Context, c *Catalog, id stream.ID) error { return c.SetHold(ctx, id, "x", 0) }},
		"release a hold": {hold, func(ctx context.Context, c *Catalog, id stream.ID) error { return c.ReleaseHold(ctx, id, "x") }},
		"take a place":   {hold, take},
		"take an owner":  {func(id stream.ID) string { return ownerKey(id, "x") }, take},
		"see the store":  {func(stream.ID) string { return storeKey }, take},
		"list leases": {func(stream.ID) string { return key(kindLease, 1) }, func(ctx context.Context, c *Catalog, _ stream.ID) error {
			_, err := c.Leases(ctx)
			return err
		}},
	} {
		t.Run(name, func(t *testing.T) {
			ctx := t.Context()
			c, err := Open(ctx, memory.New())
			if err != nil {
				t.Fatal(err)
			}
			id, err := c.Create(ctx, "s", stream.Config{})
			if err != nil {
				t.Fatal(err)
			}
			key := test.key(id)
			value := []byte{key[0], format.Version + 1, 7}
			value = binary.LittleEndian.AppendUint32(value, format.Checksum(value))
			if err := c.Apply(ctx, provider.Txn{Then: []provider.KV{{Key: key, Value: value}}}); err != nil {
				t.Fatal(err)
			}
			if err := test.call(ctx, c, id); outcome.ClassOf(err) != outcome.NewerFormat {
				t.Errorf("got %v", err)
			}
			if now, err := c.values(ctx, []string{key}); err != nil || !bytes.Equal(now[0], value) {
				t.Errorf("the record became %x, %v", now, err)
			}
		})
	}
}
