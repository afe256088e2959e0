// Provider runs a store on a metadata provider of its own, which meta.go writes
// against the public API alone, and main_test.go certifies.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/stream"
)

func main() {
	dir, err := os.MkdirTemp("", "headwater-provider-")
	if err != nil {
		log.Fatal(err)
	}
	path, objects := filepath.Join(dir, "meta"), memory.New().Objects
	for _, value := range []string{"before a restart", "after it"} {
		err = errors.Join(err, appendOnce(context.Background(), path, objects, value))
	}
	if err = errors.Join(err, os.RemoveAll(dir)); err != nil {
		log.Fatal(err)
	}
}

func appendOnce(ctx context.Context, path string, objects provider.Objects, value string) (err error) {
	meta, err := openFileMeta(path)
	if err != nil {
		return err
	}
	store, err := headwater.New(ctx, provider.Set{Meta: meta, Objects: objects}, headwater.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.Close(ctx)) }()
	s, err := store.OpenOrCreate(ctx, "notes", stream.Config{})
	if err != nil {
		return err
	}
	res, err := s.Append(ctx, stream.Entry{Value: []byte(value)})
	if err == nil {
		fmt.Println(res.Range, value)
	}
	return err
}
