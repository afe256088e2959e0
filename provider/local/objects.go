package local

import (
	"context"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"slices"
	"strings"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// objects keeps the object "a/b" in the file objects/<shard>/a+b. There are 256
// shards, chosen by checksum, so that a page of a listing reads one small directory.
type objects struct{ *Provider }

func (o objects) Info() provider.Info { return o.infos.objects }

func validKey(key string) bool {
	foreign := func(c rune) bool {
		return (c < 'a' || c > 'z') && (c < '0' || c > '9') && c != '-' && c != '.' && c != '/'
	}
	return key != "" && len(key) <= 200 && key[0] != '.' && !strings.ContainsFunc(key, foreign)
}

func shardOf(key string) string { return hex.EncodeToString([]byte{byte(checksum([]byte(key)))}) }

// enterFor is enter for a call on one object.
func (o objects) enterFor(ctx context.Context, key string) error {
	if !validKey(key) {
		return outcome.New(outcome.Invalid, "%q is not an object key", key)
	}
	return o.enter(ctx)
}

// with runs a call on the path of an object.
func (o objects) with(ctx context.Context, key string, call func(path string) error) error {
	if err := o.enterFor(ctx, key); err != nil {
		return err
	}
	defer o.leave()
	return call(o.objectFile(key))
}

func (o objects) Put(ctx context.Context, key string, body *io.SectionReader) error {
	return o.with(ctx, key, func(path string) error {
		done, err := o.claim(ctx, body.Size())
		if err != nil {
			return err
		}
		defer done()
		if err := o.makeShard(shardOf(key)); err != nil {
			return failure(err, "creating an object directory")
		}
		err = o.dir.putOnce(path, body)
		if isFull(err) && outcome.Of(err) == outcome.KnownNotCommitted && o.space.emptyPool() {
			return o.dir.putOnce(path, body) // the file system has claimed room that it lacks
		}
		return err
	})
}

// claim finds room for an object. What ledgers have prepared and not used is given up first, and the reserve last.
func (o objects) claim(ctx context.Context, size int64) (done func(), err error) {
	done, err = o.space.claim(size)
	if err != nil && o.seq.cutTails() {
		done, err = o.space.claim(size)
	}
	if err == nil || !provider.MayUseReserve(ctx) {
		return done, err
	}
	// Pebble is flushed while there is room, so that the floor need hold only the changes from now on.
	if err := o.flushMetadata(ctx); err != nil {
		return nil, err
	}
	return o.space.claimAboveFloor(size)
}

// makeShard remembers the shards that are durable: one that merely exists may not be yet.
func (o objects) makeShard(shard string) error {
	o.shardMu.Lock()
	defer o.shardMu.Unlock()
	if o.shards[shard] && !o.dir.lacks(objectsDir, shard) { // a cleaner may remove an empty one
		return nil
	}
	if o.dir.lacks(objectsDir) {
		return outcome.New(outcome.Damaged, "%s was removed while the store was open", o.dir.at(objectsDir))
	}
	err := o.dir.fs.MkdirAll(o.dir.at(objectsDir, shard), 0o750)
	if err == nil {
		err = o.dir.sync(objectsDir)
	}
	o.shards[shard] = err == nil
	return err
}

func (o objects) Read(ctx context.Context, key string, off int64, p []byte) error {
	if err := o.enterFor(ctx, key); err != nil {
		return err
	}
	defer o.leave()
	h, err := o.handles.get(key, func() (readerAtCloser, error) { return o.dir.openToRead(o.objectFile(key)) })
	if err != nil {
		return failure(err, "opening an object")
	}
	defer o.handles.release(h)
	return readFull(h, p, off)
}

func (o objects) Stat(ctx context.Context, key string) (object provider.Object, err error) {
	err = o.with(ctx, key, func(path string) error {
		object, err = o.stat(key, path)
		return err
	})
	return object, err
}

func (o objects) stat(key, path string) (provider.Object, error) {
	info, err := o.dir.fs.Stat(path)
	if err != nil {
		return provider.Object{}, failure(err, "looking at an object")
	}
	return provider.Object{Key: key, Size: info.Size(), Modified: info.ModTime()}, nil
}

func (o objects) Delete(ctx context.Context, key string) error {
	return o.with(ctx, key, func(path string) error {
		o.deleting.RLock()
		defer o.deleting.RUnlock()
		o.handles.forget(key) // Windows does not remove a file that is open
		if err := o.dir.fs.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return failure(err, "deleting an object")
		}
		o.handles.forget(key)
		if err := syncDir(o.dir.fs, o.dir.fs.PathDir(path)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return unsure(err, "deleting an object")
		}
		return nil
	})
}

// List goes in the order of "<shard>/<file>", and a token is the last of those returned.
func (o objects) List(ctx context.Context, prefix, token string, limit int) (page []provider.Object, next string, err error) {
	if err := o.enter(ctx); err != nil {
		return nil, "", err
	}
	defer o.leave()
	shards, err := o.shardNames()
	if err != nil {
		return nil, "", err
	}
	from, _, _ := strings.Cut(token, "/")
	for _, shard := range shards {
		if shard < from {
			continue
		}
		names, err := o.sorted(objectsDir, shard)
		if err != nil {
			return nil, "", err
		}
		for _, name := range names {
			key, at := strings.ReplaceAll(name, "+", "/"), shard+"/"+name
			if at <= token || !strings.HasPrefix(key, prefix) || !validKey(key) || shardOf(key) != shard {
				continue
			}
			if object, err := o.stat(key, o.dir.at(objectsDir, shard, name)); err == nil {
				page = append(page, object)
			} else if outcome.ClassOf(err) != outcome.NotFound {
				return nil, "", err
			}
			if len(page) == limit {
				return page, at, nil
			}
		}
	}
	return page, "", nil
}

func (o objects) shardNames() ([]string, error) {
	names, err := o.sorted(objectsDir)
	return slices.DeleteFunc(names, func(name string) bool {
		if len(name) != 2 {
			return true
		}
		info, err := o.dir.fs.Stat(o.dir.at(objectsDir, name))
		return err == nil && !info.IsDir()
	}), err
}

func (o objects) sorted(dir ...string) ([]string, error) {
	names, err := o.dir.fs.List(o.dir.at(dir...))
	if err != nil {
		return nil, failure(err, "listing objects")
	}
	slices.Sort(names)
	return names, nil
}
