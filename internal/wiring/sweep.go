package wiring

import (
	"time"

	"github.com/headwater-log/headwater/stream"
)

// Mark is a place in a sweep. The zero value is the start. It holds no text of a user's, and can be stored as JSON.
type Mark struct {
	// Stream is the stream in hand. A sweep takes the streams by ID, and then the host's blobs, which Blobs says.
	Stream stream.ID `json:"stream,omitzero"`
	Blobs  bool      `json:"blobs,omitzero"`
	// Part, End and Generation name the source in hand. The parts of a stream are
	// its committed generations, its compacted ones and its commits, from 1 to 3.
	Part       uint8         `json:"part,omitzero"`
	End        stream.Offset `json:"end,omitzero"`
	Generation uint64        `json:"generation,omitzero"`
	// Offset is how far that source has been verified.
	Offset stream.Offset `json:"offset,omitzero"`
}

// Sweep is a verification that goes at its caller's pace, and can stop and go on later in any process.
type Sweep struct {
	// From is a mark that Pace was given, or the start.
	From Mark
	// Began is when the sweep first started. It passes over what has been written since, so that it ends however fast the store grows.
	Began time.Time
	// Pace is required, and is called after each small step. resume is where a later sweep can go on without missing anything.
	// verified is the bytes that the step has checked, and cost adds to those an allowance for its requests. An error ends the sweep.
	Pace func(resume Mark, verified, cost int64) error
}
