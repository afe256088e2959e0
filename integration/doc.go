// Package integration tests Headwater against real servers, a real full disk and the
// kernel's own count of flushes. Run it through the with-servers script beside it.
package integration
