//go:build !race || exhaustive

package check

// Stride thins out a long test under the race detector, which makes it about ten times slower.
// It is 1, except under the detector without the build tag "exhaustive", where it is 7.
//
// A sweep over every byte, call or crash point steps by Stride, and a count of seeds or a bulk of data is divided by it:
//
//	for at := 1; at <= calls; at += check.Stride {
//
// The plain run checks every case. The detector needs each path to run, not each case.
// A test that exists to make goroutines meet should keep more, as with min(check.Stride, 3), or all.
const Stride = 1
