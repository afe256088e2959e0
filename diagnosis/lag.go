package diagnosis

import "time"

// Lag is who is behind the appends, as far as one process knows.
type Lag struct {
	// Unmaterialized is nil until the process has a reason to keep count: a meter provider, a sample of its gauges, or a diagnosis.
	Unmaterialized *Unmaterialized `json:"unmaterialized,omitempty"`
	// Readers is the ten that are furthest behind, of the cursors that are open in the process and of its Kafka groups.
	Readers []ReaderLag `json:"readers,omitempty"`
}

// Unmaterialized is what all streams have committed, and is not yet in a generation.
type Unmaterialized struct {
	Offsets int64 `json:"offsets"`
	Bytes   int64 `json:"bytes"`
	// Age is that of the oldest.
	Age time.Duration `json:"age_ns"`
}

// ReaderLag is the offsets of a stream that a cursor has not acknowledged, or of a topic that a Kafka group has not committed.
type ReaderLag struct {
	Name   string `json:"name"`
	Stream string `json:"stream"`
	// Group says that Name is a Kafka group's, and Stream a topic's.
	Group   bool  `json:"group,omitempty"`
	Offsets int64 `json:"offsets"`
}
