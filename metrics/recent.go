package metrics

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

const (
	// A verdict on a provider's method rests on its last few calls, not on a rate:
	// the good calls of a busy minute must not outvote the few that an outage allows.
	lastCalls, leastCalls = 16, 3
	// A ledger whose writes mostly take a sluggishPart-th of SlowLedger is worth a notice. By default, that is more than a spinning disk needs.
	sluggishPart = 4
	// perByte is the time allowed for moving data, at 10 MB/s.
	perByte = 100 * time.Nanosecond
	// maxNotes bounds the streams remembered for each bottleneck.
	maxNotes = 64
)

// recent is the trouble that a diagnosis can tell of without I/O.
type recent struct {
	methods    [provider.LedgerSetMarker + 1]method
	walObjects method

	mu        sync.Mutex
	notes     map[diagnosis.Bottleneck]map[topic]*note
	examiners map[*func() []diagnosis.Finding]struct{}
}

// topic tells apart the notes of one bottleneck.
type topic struct{ stream, operation string }

func topicOf(f *diagnosis.Finding) topic {
	if f.Bottleneck == diagnosis.HostPanic { // each is another bug, so one must not hide the next
		return topic{f.Stream, f.Operation}
	}
	return topic{stream: f.Stream}
}

type note struct {
	diagnosis.Finding
	err   error
	times int64
	last  time.Time
}

// method is the latest calls of one method of a provider.
type method struct {
	mu       sync.Mutex
	provider string
	calls    [lastCalls]call
	next     int
	err      error // the latest failure
	// running calls have been under way since moved. They carry bytes. Before that, and
	// since the last answer, callers that gave up had waited for unanswered.
	running, bytes int64
	moved          time.Time
	unanswered     time.Duration
}

type call struct {
	ended   time.Time
	took    time.Duration
	bytes   int64
	failure outcome.Class
}

func (m *method) begin(provider string, bytes int64, now time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.provider, m.bytes = provider, m.bytes+bytes
	m.running++
	if m.running == 1 {
		m.moved = now
	}
}

// end finishes a call. One that got no answer adds to the stall, and unless it counts as
// a failure it proves the provider neither well nor failing.
func (m *method) end(c call, err error, answered bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.unanswered += c.ended.Sub(m.moved)
	if answered {
		m.unanswered = 0
	}
	m.running, m.bytes, m.moved = m.running-1, m.bytes-c.bytes, c.ended
	if c.failure != 0 {
		m.err = err
	}
	if answered || c.failure != 0 {
		m.calls[m.next], m.next = c, (m.next+1)%lastCalls
	}
}

// stall returns for how long calls have waited with no answer. The caller holds the lock.
func (m *method) stall(window time.Duration) time.Duration {
	since := time.Since(m.moved)
	if m.running > 0 {
		return m.unanswered + since
	} else if since <= window {
		return m.unanswered
	}
	return 0
}

// failure returns the class of a provider's error, or zero if the provider did its job:
// "no" is an answer, and a caller's change of mind is not the provider's doing.
func failure(class outcome.Class) outcome.Class {
	switch class {
	case outcome.NotFound, outcome.Exists, outcome.OutOfRange, outcome.Conflict, outcome.Canceled:
		return 0
	default:
		return class
	}
}

// WroteObject tells of a WAL object that took some time, hedging included, so that a
// diagnosis can tell a slow WAL from slow background work.
func (r *Recorder) WroteObject(provider string, bytes int64, took time.Duration) {
	if r != nil {
		now := time.Now()
		r.recent.walObjects.begin(provider, bytes, now)
		r.recent.walObjects.end(call{ended: now, took: took, bytes: bytes}, nil, true)
	}
}

// Note remembers, for the window, that an error was caused by a bottleneck. The finding's
// class and evidence come from the error.
func (r *Recorder) Note(f diagnosis.Finding, err error) {
	if r == nil {
		return
	}
	r.recent.mu.Lock()
	defer r.recent.mu.Unlock()
	if r.recent.notes == nil {
		r.recent.notes = map[diagnosis.Bottleneck]map[topic]*note{}
	}
	notes := r.recent.notes[f.Bottleneck]
	if notes == nil {
		notes = map[topic]*note{}
		r.recent.notes[f.Bottleneck] = notes
	}
	now, n := time.Now(), notes[topicOf(&f)]
	if n == nil || now.Sub(n.last) > r.opts.Window {
		n = new(note)
		if len(notes) == maxNotes {
			oldest := slices.MinFunc(slices.Collect(maps.Values(notes)), func(a, b *note) int { return a.last.Compare(b.last) })
			delete(notes, topicOf(&oldest.Finding))
		}
		notes[topicOf(&f)] = n
	}
	*n = note{f, err, n.times + 1, now}
}

// Resolved forgets what was noted of some bottlenecks on a stream, or with none given, all of it.
func (r *Recorder) Resolved(stream string, bottlenecks ...diagnosis.Bottleneck) {
	if r == nil {
		return
	}
	r.recent.mu.Lock()
	defer r.recent.mu.Unlock()
	for b, notes := range r.recent.notes {
		if len(bottlenecks) == 0 || slices.Contains(bottlenecks, b) {
			delete(notes, topic{stream: stream})
			if b == diagnosis.HostPanic {
				maps.DeleteFunc(notes, func(t topic, _ *note) bool { return t.stream == stream })
			}
		}
	}
}

// Examine has examine called at each diagnosis, until stop. It must do no I/O.
func (r *Recorder) Examine(examine func() []diagnosis.Finding) (stop func()) {
	if r == nil {
		return func() {}
	}
	r.recent.mu.Lock()
	defer r.recent.mu.Unlock()
	r.recent.examiners[&examine] = struct{}{}
	return func() {
		r.recent.mu.Lock()
		defer r.recent.mu.Unlock()
		delete(r.recent.examiners, &examine)
	}
}

// Diagnose returns, unranked and without I/O, what was noted within the window, what the
// examiners find, and what the latest calls of wrapped providers show.
func (r *Recorder) Diagnose() (findings []diagnosis.Finding) {
	if r == nil {
		return nil
	}
	for _, op := range outcome.All[provider.Op]() {
		slow, limit := r.slow(op)
		findings = append(findings, r.judge(&r.recent.methods[op], op, slow, limit)...)
	}
	findings = append(findings, r.judge(&r.recent.walObjects, provider.ObjectPut, diagnosis.SlowWAL, r.opts.SlowObjects)...)

	r.recent.mu.Lock()
	examiners := slices.Collect(maps.Keys(r.recent.examiners))
	r.recent.mu.Unlock()
	for _, examine := range examiners {
		r.contain("an examiner", func() { findings = append(findings, (*examine)()...) })
	}

	var notes []note
	r.recent.mu.Lock()
	for _, byStream := range r.recent.notes {
		for _, n := range byStream {
			notes = append(notes, *n)
		}
	}
	r.recent.mu.Unlock()
	for _, n := range notes {
		if ago := time.Since(n.last); ago <= r.opts.Window {
			n.Class, n.Weight = outcome.ClassOf(n.err), n.times
			n.Evidence = fmt.Sprintf("%s (seen %d×, last %v ago)", Redact(n.err.Error()), n.times, ago.Round(time.Millisecond))
			findings = append(findings, n.Finding)
		}
	}
	return findings
}

// slow returns what it means for a method to be slow, and from what latency on.
// Those that may rightly take long, and that nobody waits for, have none.
func (r *Recorder) slow(op provider.Op) (diagnosis.Bottleneck, time.Duration) {
	switch op {
	case provider.MetaGet, provider.MetaScan, provider.MetaCommit:
		return diagnosis.SlowMetadata, r.opts.SlowMetadata
	case provider.ObjectPut, provider.ObjectRead:
		return diagnosis.SlowStorage, r.opts.SlowObjects
	case provider.LedgerRead:
		return diagnosis.SlowStorage, r.opts.SlowLedger
	case provider.LedgerAppend:
		return diagnosis.SlowWAL, r.opts.SlowLedger
	case provider.LedgerCreate: // it runs ahead of appends, which wait only if it is very late
		return diagnosis.SlowWAL, 10 * r.opts.SlowLedger
	default:
		return 0, 0
	}
}

func (r *Recorder) judge(m *method, op provider.Op, slow diagnosis.Bottleneck, limit time.Duration) (findings []diagnosis.Finding) {
	m.mu.Lock()
	defer m.mu.Unlock()
	found := func(b diagnosis.Bottleneck, class outcome.Class, weight int64, evidence string) {
		findings = append(findings, diagnosis.Finding{
			Bottleneck: b, Provider: m.provider, Operation: op.String(), Class: class, Weight: weight, Evidence: evidence,
		})
	}
	var times []time.Duration
	var failed, late, sluggish int
	// streak counts the failures in a row up to the latest call, however old; healed, the good calls.
	var streak, healed int
	var class outcome.Class
	for i := range lastCalls {
		c := &m.calls[(m.next+i)%lastCalls]
		streak, healed = streak+1, healed+1
		if c.failure == 0 {
			streak = 0
		} else {
			healed, class = 0, c.failure
		}
		if time.Since(c.ended) <= r.opts.Window {
			times = append(times, c.took)
			if c.failure != 0 {
				failed++
			}
			if c.took-time.Duration(c.bytes)*perByte >= limit {
				late++
			}
			if c.took-time.Duration(c.bytes)*perByte >= limit/sluggishPart {
				sluggish++
			}
		}
	}
	switch {
	case streak > 0 && class == outcome.Stopped:
		found(diagnosis.ProviderStopped, class, int64(streak), "it refuses every call until it is reopened: "+Redact(m.err.Error()))
	case failed == 0:
	case streak > 0 && class == outcome.NoSpace:
		found(diagnosis.StorageFull, class, int64(streak), "the last call found no space: "+Redact(m.err.Error()))
	case streak > 0 && class == outcome.Denied, // one refusal is enough, because it is no accident
		max(failed, streak) >= leastCalls && healed < lastCalls/2:
		failing := diagnosis.ProviderFailing
		if slow == 0 { // no append or read needs it
			failing = diagnosis.GCVeto
		}
		failed = max(failed, streak)
		found(failing, class, int64(failed), fmt.Sprintf("%d of the last %d calls failed, the latest with: %s", failed, max(len(times), streak), Redact(m.err.Error())))
	}
	switch stall := m.stall(r.opts.Window); {
	case slow == 0:
	case stall-time.Duration(m.bytes)*perByte >= 5*limit:
		found(slow, 0, int64(stall), fmt.Sprintf("calls have waited for %v with no answer, and %d are under way", stall.Round(time.Millisecond), m.running))
	case late >= leastCalls && 2*late > len(times):
		slices.Sort(times)
		median := times[len(times)/2]
		found(slow, 0, int64(median), fmt.Sprintf("the last %d calls took a median of %v, and %v counts as slow", len(times), median.Round(time.Millisecond), limit))
	case op == provider.LedgerAppend && len(times) == lastCalls && 4*sluggish >= 3*lastCalls:
		slices.Sort(times)
		median := times[len(times)/2]
		found(diagnosis.SlowFlush, 0, int64(median), fmt.Sprintf("the last %d writes took a median of %v, so no append is faster", len(times), median.Round(time.Millisecond)))
	}
	return findings
}

func (r *Recorder) observeStalls(g *Gauges) {
	for _, op := range outcome.All[provider.Op]() {
		m := &r.recent.methods[op]
		m.mu.Lock()
		name, stall, used := m.provider, m.stall(r.opts.Window), !m.moved.IsZero()
		m.mu.Unlock()
		if used {
			g.Set(ProviderStall, int64(stall), Labels{Kind: op, Provider: name})
		}
	}
}
