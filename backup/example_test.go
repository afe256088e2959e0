package backup_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/backup"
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
	store := must(headwater.Open(ctx, filepath.Join(dir, "data"), headwater.Options{}))
	defer func() { _ = store.Close(ctx) }()
	orders := must(store.Create(ctx, "orders", stream.Config{}))
	must(orders.Append(ctx, stream.Entry{Value: []byte("paid")}))

	place := backup.Directory(filepath.Join(dir, "backups"))
	report := must(store.BackupTo(ctx, place, backup.Options{Keep: 7}))
	fmt.Println("made backup", report.Backup.Number)

	must(backup.RestoreDir(ctx, place, filepath.Join(dir, "restored"), backup.RestoreOptions{}))
	restored := must(headwater.Open(ctx, filepath.Join(dir, "restored"), headwater.Options{}))
	defer func() { _ = restored.Close(ctx) }()
	for entry, err := range must(restored.Open(ctx, "orders")).Entries(ctx, 0) {
		fmt.Printf("%d %s\n", entry.Offset, must(entry.Value, err))
	}
	// Output:
	// made backup 1
	// 0 paid
}
