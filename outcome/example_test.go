package outcome_test

import (
	"errors"
	"fmt"

	"github.com/headwater-log/headwater/outcome"
)

// Only a write that is known not to have committed may be sent again, and only if its cause may pass.
func Example() {
	for _, err := range []error{
		nil,
		outcome.New(outcome.BufferFull, "there is no room"),
		outcome.New(outcome.Fenced, "another writer has the stream"),
		errors.New("connection reset"), // not Headwater's, so it proves nothing
	} {
		switch {
		case outcome.Of(err) == outcome.KnownCommitted:
			fmt.Println("done")
		case outcome.Of(err) == outcome.MayHaveCommitted:
			fmt.Println("settle it:", outcome.ClassOf(err))
		case outcome.Retryable(err):
			fmt.Println("send it again:", outcome.ClassOf(err))
		default:
			fmt.Println("give up:", outcome.ClassOf(err))
		}
	}
	// Output:
	// done
	// send it again: buffer_full
	// give up: fenced
	// settle it: unavailable
}
