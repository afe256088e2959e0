package salvage_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/salvage"
	"github.com/headwater-log/headwater/stream"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func Example() {
	ctx, dir := context.Background(), must(os.MkdirTemp("", "example"))
	defer func() { _ = os.RemoveAll(dir) }()
	data, salvaged := filepath.Join(dir, "data"), filepath.Join(dir, "salvaged")
	store := must(headwater.Open(ctx, data, headwater.Options{}))
	must(must(store.Create(ctx, "orders", stream.Config{})).Append(ctx, stream.Entry{Value: []byte("paid")}))
	must(0, store.Close(ctx))
	must(0, os.RemoveAll(filepath.Join(data, "meta"))) // the store no longer opens

	report := must(salvage.IntoDir(ctx, salvage.Source{Dir: data}, salvaged, salvage.Options{}))
	for _, s := range report.Streams {
		fmt.Println(s.Name, "certain:", s.Certain, "lost:", s.Lost, "unproved:", s.Unproved)
	}
	// Output:
	// orders certain: [[0, 1)] lost: [] unproved: []
}
