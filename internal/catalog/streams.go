package catalog

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

// Name binds a name to a stream.
type Name struct {
	Stored
	ID stream.ID
}

func (*Name) Kind() byte { return kindName }

func (n *Name) Fields(c *format.Codec) { format.Fixed(c, &n.ID) }

// Text returns the name itself.
func (n *Name) Text() string { return n.KV.Key[1:] }

// Lookup returns the ID of the stream with a name.
func (c *Catalog) Lookup(ctx context.Context, name string) (stream.ID, error) {
	if err := stream.CheckName(name); err != nil {
		return 0, err
	}
	n := Name{Stored: at(nameKey(name))}
	if err := c.getSure(ctx, &n); err != nil {
		return 0, err
	}
	if !n.Exists() {
		return 0, outcome.About(outcome.New(outcome.NotFound, "there is no such stream"), name)
	}
	return n.ID, nil
}

// Names returns in byte order up to limit names that begin with prefix and sort after after.
func (c *Catalog) Names(ctx context.Context, prefix, after string, limit int) ([]Name, error) {
	// No name holds the byte 0xff, because names are UTF-8.
	return page[Name](ctx, c, span{max(nameKey(prefix), nameKey(after)+"\x00"), nameKey(prefix) + "\xff"}, limit)
}

// List returns a page of streams, and the name to go on after, which is empty on the last page. A limit of zero, or one
// above StreamPage, means StreamPage. If a stream's records are damaged, the error names it, and the rest of the page is still returned.
func (c *Catalog) List(ctx context.Context, prefix, after string, limit int) (streams []stream.Status, next string, err error) {
	if limit < 0 || max(len(prefix), len(after)) > stream.MaxNameBytes {
		return nil, "", outcome.New(outcome.Invalid, "the limit is negative, or the prefix or position is longer than any name")
	}
	limit = min(cmp.Or(limit, StreamPage), StreamPage)
	names, err := c.Names(ctx, prefix, after, limit+1)
	if err != nil {
		return nil, "", err
	}
	if len(names) > limit {
		names = names[:limit]
		next = names[limit-1].Text()
	}
	ids := make([]stream.ID, len(names))
	for i := range names {
		ids[i] = names[i].ID
	}
	snapshots, err := c.Snapshots(ctx, ids)
	if err != nil {
		return nil, "", err
	}
	indexes, err := c.KeyIndexes(ctx, ids)
	if err != nil {
		return nil, "", err
	}
	for i, snapshot := range snapshots {
		snapshot.IgnoreRollback()
		if damage := snapshot.Damage(); damage != nil {
			err = cmp.Or(err, outcome.About(damage, names[i].Text()))
		} else if !snapshot.Layout.Gone() {
			streams = append(streams, snapshot.Status())
			indexes[i].Show(&streams[len(streams)-1])
		}
	}
	return streams, next, err
}

// Resolve checks a configuration against the providers, and fills in the default profile.
func (c *Catalog) Resolve(config stream.Config) (stream.Config, error) {
	switch {
	case config.Profile == 0 && c.Ledgers != nil:
		config.Profile = stream.LedgerAsyncObject
	case config.Profile == 0:
		config.Profile = stream.ObjectAsync
	case config.Profile.UsesLedgers() && c.Ledgers == nil:
		return config, outcome.New(outcome.Unsupported, "profile %s needs a Ledgers provider", config.Profile)
	}
	return config, config.Check()
}

// Create makes a stream. A name that is taken is class Exists.
func (c *Catalog) Create(ctx context.Context, name string, config stream.Config) (id stream.ID, err error) {
	if err := stream.CheckName(name); err != nil {
		return 0, err
	}
	config, err = c.Resolve(config)
	if err != nil {
		return 0, err
	}
	// Absence can repeat, so a creation whose result is unknown is never sent again:
	// it could land after the stream was deleted, and bring the same ID back.
	var tried []stream.ID
	err = retry(ctx, func(int) error {
		if len(tried) > 0 {
			id, err = c.Lookup(ctx, name)
			if err == nil && !slices.Contains(tried, id) {
				return outcome.About(outcome.New(outcome.Exists, "the name is taken"), name)
			}
			if outcome.ClassOf(err) != outcome.NotFound { // if err is nil, an earlier try has applied
				return err
			}
		}
		id = stream.ID(NewID())
		tried = append(tried, id)
		binding := Name{Stored: at(nameKey(name)), ID: id}
		head := Head{Stored: at(headKey(id)), Profile: config.Profile, Latest: math.MinInt64}
		layout := Layout{Stored: at(layoutKey(id)), Name: name, Retention: config.Retention, Compaction: config.Compaction}
		txn := provider.Txn{If: []provider.KV{{Key: nameKey(name)}}, Then: []provider.KV{put(&binding)}}
		head.Save(&txn)
		layout.Save(&txn)
		if config.IndexKeys {
			index := NewKeyIndex(id)
			index.Save(&txn)
		}
		return c.Apply(ctx, txn)
	})
	return id, err
}

// Reconfigure replaces a stream's settings. A zero profile keeps the present one.
// With a token, it applies only while the holder of that is the stream's writer.
func (c *Catalog) Reconfigure(ctx context.Context, id stream.ID, config stream.Config, token uint64) error {
	if _, err := c.Resolve(config); err != nil {
		return err
	}
	_, err := c.UpdateHead(ctx, id, func(s *Snapshot, txn *provider.Txn) error {
		switch {
		case token != 0 && token != s.Head.Token:
			return s.Refuse(outcome.Fenced, "another writer has taken it, with term %d", s.Head.Term)
		case config.Profile != 0 && config.Profile != s.Head.Profile:
			s.Head.Profile = config.Profile
			s.Head.Save(txn)
		case token != 0:
			txn.If = append(txn.If, s.Head.KV)
		}
		s.Layout.Retention, s.Layout.Compaction = config.Retention, config.Compaction
		s.Layout.Save(txn) // even if unchanged, so that an earlier call cannot land after this one
		return c.setKeyIndex(ctx, id, config.IndexKeys, txn)
	})
	return err
}

// Seal ends a stream's appends for good.
func (c *Catalog) Seal(ctx context.Context, id stream.ID) error {
	_, err := c.UpdateHead(ctx, id, func(s *Snapshot, txn *provider.Txn) error {
		if !s.Head.Sealed {
			s.Head.Sealed = true
			s.Head.Raise(txn, c.Now())
		}
		return nil
	})
	return err
}
