package local

// mirrorBytes bounds a mirror.
const mirrorBytes = 1 << 20

// mirror has values that were read from Pebble since it last changed, so that the readers of
// a quiet store do not open an iterator each. It is guarded by index.mapping.
type mirror struct {
	values map[string][]byte
	size   int
	// era rises when Pebble changes.
	era uint64
}

func (m *mirror) reset() { *m = mirror{era: m.era + 1} }

// keep takes a value that was read through an iterator opened in the given era.
func (m *mirror) keep(era uint64, key string, value []byte) {
	const overhead = 96
	if era != m.era {
		return
	}
	if m.values == nil || m.size > mirrorBytes {
		m.values, m.size = map[string][]byte{}, 0
	}
	m.values[key] = value
	m.size += overhead + len(key) + len(value)
}
