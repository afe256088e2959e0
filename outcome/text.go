package outcome

// Every enum is its name in JSON and other text, never its number.

// MarshalText returns the value's name.
func (o Outcome) MarshalText() ([]byte, error) { return []byte(o.String()), nil }

// UnmarshalText parses a value's name.
func (o *Outcome) UnmarshalText(text []byte) error { return Parse(text, o) }

// MarshalText returns the value's name.
func (c Class) MarshalText() ([]byte, error) { return []byte(c.String()), nil }

// UnmarshalText parses a value's name.
func (c *Class) UnmarshalText(text []byte) error { return Parse(text, c) }

// MarshalText returns the value's name.
func (b Blocker) MarshalText() ([]byte, error) { return []byte(b.String()), nil }

// UnmarshalText parses a value's name.
func (b *Blocker) UnmarshalText(text []byte) error { return Parse(text, b) }

// MarshalText returns the value's name.
func (v Veto) MarshalText() ([]byte, error) { return []byte(v.String()), nil }

// UnmarshalText parses a value's name.
func (v *Veto) UnmarshalText(text []byte) error { return Parse(text, v) }

// MarshalText returns the value's name.
func (s RootState) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText parses a value's name.
func (s *RootState) UnmarshalText(text []byte) error { return Parse(text, s) }

// MarshalText returns the value's name.
func (s TaskState) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText parses a value's name.
func (s *TaskState) UnmarshalText(text []byte) error { return Parse(text, s) }

// MarshalText returns the value's name.
func (e ReadEvent) MarshalText() ([]byte, error) { return []byte(e.String()), nil }

// UnmarshalText parses a value's name.
func (e *ReadEvent) UnmarshalText(text []byte) error { return Parse(text, e) }

// MarshalText returns the value's name.
func (e MaterializeEvent) MarshalText() ([]byte, error) { return []byte(e.String()), nil }

// UnmarshalText parses a value's name.
func (e *MaterializeEvent) UnmarshalText(text []byte) error { return Parse(text, e) }

// MarshalText returns the value's name.
func (e GCEvent) MarshalText() ([]byte, error) { return []byte(e.String()), nil }

// UnmarshalText parses a value's name.
func (e *GCEvent) UnmarshalText(text []byte) error { return Parse(text, e) }
