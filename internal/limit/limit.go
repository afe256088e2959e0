// Package limit describes an engine's options for a diagnosis.
package limit

import (
	"time"

	"github.com/headwater-log/headwater/diagnosis"
)

// Bytes returns a limit on a size.
func Bytes(name string, n int64) diagnosis.Limit {
	return diagnosis.Limit{Name: name, Value: n, Unit: "bytes"}
}

// Duration returns a limit on a time.
func Duration(name string, d time.Duration) diagnosis.Limit {
	return diagnosis.Limit{Name: name, Value: int64(d), Unit: "ns"}
}

// Count returns a limit on a number of things.
func Count(name string, n int) diagnosis.Limit {
	return diagnosis.Limit{Name: name, Value: int64(n), Unit: "count"}
}
