//go:build race

package sim

// slowdown is how much less is run under the race detector.
const slowdown = 8
