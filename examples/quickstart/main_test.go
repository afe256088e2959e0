package main

import (
	"os"
	"testing"
)

func Example() {
	main()
	// Output:
	// append       "placed": known_committed at [0, 1)
	// append       "paid": known_committed at [1, 2)
	// append       "paid twice": known_not_committed (offset conflict: stream "orders": it ends at 2, not at 1)
	// append       "shipped": known_committed at [2, 3)
	// read         0 "placed"
	// read         1 "paid"
	// read         2 "shipped"
	// materialize  17 bytes into 1 generation
	// trim         to 3; a read from 0 is now trimmed
	// collect      deleted 2 of 2 objects and ledgers
	// metric       headwater.append.requests{known_committed} = 3
	// metric       headwater.append.requests{known_not_committed} = 1
	// metric       headwater.append.payload = 17
	// metric       headwater.read.payload = 17
	// metric       headwater.materialize.payload = 17
}

func TestItLeavesNoFiles(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	if err := run(t.Context()); err != nil {
		t.Fatal(err)
	}
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
		t.Fatal(left, err)
	}
}
