package stream

// Space is the storage that a store takes for entries and blobs, or that one stream keeps from being deleted.
type Space struct {
	Objects Usage `json:"objects"`
	Ledgers Usage `json:"ledgers"`
}

// Usage is some objects or ledgers, and their bytes as stored.
type Usage struct {
	Count int64 `json:"count"`
	// Live bytes hold what can still be read, with its framing. The figure is an estimate for commits.
	Live int64 `json:"live_bytes"`
	// Dead bytes hold what was deleted, trimmed or rewritten elsewhere, or are not written yet.
	Dead int64 `json:"dead_bytes"`
}

// Live returns the live bytes of both kinds.
func (s Space) Live() int64 { return s.Objects.Live + s.Ledgers.Live }

// Dead returns the dead bytes of both kinds.
func (s Space) Dead() int64 { return s.Objects.Dead + s.Ledgers.Dead }
