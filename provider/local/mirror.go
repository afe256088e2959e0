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
	// off is set while Pebble takes a sweep, whose keys no map above the mirror hides.
	off bool
}

func (m *mirror) reset(off bool) { *m = mirror{era: m.era + 1, off: off} }

// keep takes a value that was read through an iterator opened in the given era.
func (m *mirror) keep(era uint64, key string, value []byte) {
	const overhead = 96
	if era != m.era || m.off {
		return
	}
	if m.values == nil || m.size > mirrorBytes {
		m.values, m.size = map[string][]byte{}, 0
	}
	m.values[key] = value
	m.size += overhead + len(key) + len(value)
}
