package catalog

import (
	"context"
	"iter"

	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// hostKey is the key of something that a host has named. The length keeps namespaces apart.
func hostKey(kind byte, namespace, name string) string {
	return string([]byte{kind, byte(len(namespace))}) + namespace + name
}

// HostRecord is one of a host's own records.
type HostRecord struct {
	Stored
	// Nonce is new at each write, so that the bytes never repeat.
	Nonce uint64
	Value []byte
	Blob  Blob
}

// Blob is a whole object that belongs to a host's record or a bookmark. Its root is 0 if there is none.
type Blob struct {
	Root     RootID
	Size     int64
	Checksum uint32
}

func (*HostRecord) Kind() byte { return kindHost }

func (r *HostRecord) Fields(c *format.Codec) {
	format.Fixed(c, &r.Nonce)
	format.Bytes(c, &r.Value)
	r.Blob.fields(c)
}

func (b *Blob) fields(c *format.Codec) {
	format.Uint(c, &b.Root)
	format.Uint(c, &b.Size)
	format.Uint(c, &b.Checksum)
}

// NewHostRecord returns one that is absent.
func NewHostRecord(namespace, name string) HostRecord {
	return HostRecord{Stored: at(hostKey(kindHost, namespace, name))}
}

// Name returns the record's namespace and name.
func (r *HostRecord) Name() (namespace, name string) {
	rest := r.KV.Key[min(2, len(r.KV.Key)):]
	if len(r.KV.Key) < 2 || int(r.KV.Key[1]) > len(rest) {
		return "", rest
	}
	return rest[:r.KV.Key[1]], rest[r.KV.Key[1]:]
}

// blobRef belongs to no stream. It is live for as long as it exists: the transaction that
// drops a blob removes it, which is final because no other is ever given the same root.
func blobRef(root RootID) *Ref { return &Ref{Stored: at(key(kindRef, uint64(root), 0))} }

// Replace adds to txn that the stored record is r, and replaces it by next, or with
// nil deletes it. root is that of next's blob, if it has a new one.
func (r *HostRecord) Replace(txn *provider.Txn, next *HostRecord, root *Root) {
	write := r.Delete()
	if next != nil {
		next.Stored = at(r.KV.Key)
		next.Nonce = NewID()
		write = put(next)
	}
	txn.If = append(txn.If, r.KV)
	txn.Then = append(txn.Then, write)
	if r.Blob.Root != 0 && (next == nil || next.Blob.Root != r.Blob.Root) {
		txn.Then = append(txn.Then, blobRef(r.Blob.Root).Delete())
	}
	if root != nil {
		txn.If = append(txn.If, root.KV)
		txn.Then = append(txn.Then, put(blobRef(root.ID())))
	}
}

// ReadHostRecords reads records, whose keys are set, as they were at one moment.
func (c *Catalog) ReadHostRecords(ctx context.Context, records []HostRecord) error {
	list := make([]record, len(records))
	for i := range records {
		records[i] = HostRecord{Stored: at(records[i].KV.Key)}
		list[i] = &records[i]
	}
	return c.getSure(ctx, list...)
}

// HostRecords yields in order the records of a namespace whose names have a prefix.
func (c *Catalog) HostRecords(ctx context.Context, namespace, prefix string) iter.Seq2[HostRecord, error] {
	return all[HostRecord](ctx, c, prefixed(hostKey(kindHost, namespace, prefix)))
}

// AllHostRecords yields those of every namespace.
func (c *Catalog) AllHostRecords(ctx context.Context) iter.Seq2[HostRecord, error] {
	return all[HostRecord](ctx, c, under(kindHost))
}

// ListenToHostRecords is listen for the transactions on a host's records. It gives the namespace.
func (c *Catalog) ListenToHostRecords(ctx context.Context, hint func(namespace string), live func(bool)) {
	c.listen(ctx, string(kindHost), func(key string) {
		namespace, _ := (&HostRecord{Stored: at(key)}).Name()
		hint(namespace)
	}, live)
}

// FetchBlob returns a blob's verified bytes.
func (c *Catalog) FetchBlob(ctx context.Context, b Blob) ([]byte, error) {
	data := make([]byte, b.Size)
	if err := c.FetchChecked(ctx, b.Root, 0, data, b.Checksum); err != nil {
		return nil, err
	}
	return data, nil
}

// ReadBlob is FetchBlob for a record that may have been replaced since, which is class Conflict.
func (c *Catalog) ReadBlob(ctx context.Context, r *HostRecord) ([]byte, error) {
	data, err := c.FetchBlob(ctx, r.Blob)
	if outcome.ClassOf(err) == outcome.Damaged {
		now := []HostRecord{*r}
		if err := c.ReadHostRecords(ctx, now); err != nil {
			return nil, err
		}
		if now[0].Blob != r.Blob {
			return nil, outcome.New(outcome.Conflict, "the record has changed, and its old blob is gone")
		}
	}
	return data, err
}
