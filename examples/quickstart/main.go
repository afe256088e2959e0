// Quickstart appends to a stream in a temporary directory, reopens it, and reads it back.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) (err error) {
	dir, err := os.MkdirTemp("", "headwater-quickstart-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	store, err := headwater.Open(ctx, dir, headwater.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.Close(ctx)) }()
	s, err := store.OpenOrCreate(ctx, "orders", stream.Config{})
	if err != nil {
		return err
	}
	res, err := s.Append(ctx, stream.Entry{Value: []byte("placed")}, stream.Entry{Value: []byte("paid")})
	_, _ = fmt.Fprintln(out, "append", res.Range, outcome.Of(err))
	for e, err := range s.Entries(ctx, 0) {
		if err != nil {
			return err
		}
		_, _ = fmt.Fprintf(out, "read %d %s\n", e.Offset, e.Value)
	}
	return nil
}
