package integration

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/stream"
)

func TestAReadOnlyMountIsSalvaged(t *testing.T) {
	t.Parallel()
	call, dir, mount, to := command(t), t.TempDir(), t.TempDir(), t.TempDir()
	add := call("append", "--store", dir, "orders")
	add.Stdin = strings.NewReader("placed\n")
	check.OK(t, add.Run())
	check.OK(t, syscall.Mount(dir, mount, "", syscall.MS_BIND, ""))
	defer func() { check.OK(t, syscall.Unmount(mount, syscall.MNT_DETACH)) }()
	check.OK(t, syscall.Mount("", mount, "", syscall.MS_BIND|syscall.MS_REMOUNT|syscall.MS_RDONLY, ""))
	check.True(t, os.WriteFile(filepath.Join(mount, "file"), nil, 0o600) != nil)

	output(t, call("salvage", "--store", mount, to), true, "as it last stood")
	output(t, call("read", "--store", to, "orders"), true, "placed")
}

func TestASharedStoreIsSalvagedFromItsBucket(t *testing.T) {
	eachEngine(t, func(t *testing.T, s site) {
		call, to := command(t), t.TempDir()
		n := &storetest.Node{Store: openOn(t, s.set(t), headwater.Options{}), World: &storetest.World{TB: t}}
		orders := n.Stream("orders", stream.Config{})
		orders.Add("trimmed", "materialized")
		n.Retire()
		orders.Add("in a WAL object")
		orders.MustTrim(1)
		n.Stream("deleted", stream.Config{}).Add("gone")
		check.OK(t, n.Stream("deleted", stream.Config{}).Delete(t.Context()))
		n.MustClose()

		output(t, call("salvage", "--store", s.bucketURL(), to), false, "orders: [1, 3) certain\nleft out 1 deleted stream\nthe catalog is known in full up to")
		storetest.OpenDir(t, to).Stream("orders", stream.Config{}).CheckValues("materialized", "in a WAL object")
	})
}
