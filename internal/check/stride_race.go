//go:build race && !exhaustive

package check

// Stride is prime, so that a sweep whose cases alternate or cycle still meets each kind.
const Stride = 7
