package consume

import (
	"fmt"
	"time"

	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
)

// The ways in which a delivery ends.
const (
	done = iota
	failed
	panicked
	abandoned
	deadLetter
	endings
)

var endingNames = [endings]metrics.Word{"done", "failed", "panicked", "abandoned", "dead_letter"}

// Stats is a consumer's state at one moment.
type Stats struct {
	// Workers is how many it is meant to have.
	Workers int
	Paused  bool
	// Running entries are with a handler, or wait for their manual completion. Queued
	// ones wait for their key or a worker, or are Retrying. Bytes is the size of them all.
	Running, Queued, Retrying int
	Bytes                     int64
	// Waiting entries are due later. They are in none of those figures, and are in Lag.
	Waiting int
	// Shards counts the keys that have unfinished entries, and LargestShard the entries of the one with most.
	Shards, LargestShard int
	// Cursors has one for each stream, in the order given, and Lag is the sum of theirs.
	Cursors []Status
	// Streams has the name of each cursor's stream.
	Streams []string
	Lag     int64
}

// Stats does no I/O, and its cost does not depend on what is queued.
func (c *Consumer) Stats() Stats {
	s := c.figures()
	for _, a := range c.held() {
		status := a.cursor.Status()
		s.Streams = append(s.Streams, a.cursor.s.Name())
		s.Cursors, s.Lag = append(s.Cursors, status), s.Lag+status.Lag
	}
	return s
}

func (c *Consumer) figures() Stats {
	c.mu.Lock()
	defer c.mu.Unlock()
	q := &c.queue
	return Stats{
		Workers: c.wanted, Paused: c.paused, Running: c.running, Queued: q.entries - c.running, Retrying: len(c.retries),
		Waiting: c.waiting, Bytes: q.bytes, Shards: len(q.shards), LargestShard: q.largest,
	}
}

func (c *Consumer) observe(g *metrics.Gauges) {
	s := c.figures()
	for i, value := range map[metrics.Instrument]int{
		metrics.Workers: s.Workers, metrics.Running: s.Running, metrics.Queued: s.Queued, metrics.Retrying: s.Retrying,
		metrics.Shards: s.Shards, metrics.LargestShard: s.LargestShard,
	} {
		g.Cursor(i, "", c.name, int64(value))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, a := range c.heldLocked() {
		g.Cursor(metrics.WatermarkStall, a.cursor.s.Name(), c.name, int64(a.stall()))
	}
}

func (a *assignment) stall() time.Duration {
	if a.moved.IsZero() || a.c.paused {
		return 0
	}
	return time.Since(a.moved)
}

func (c *Consumer) examine() (findings []diagnosis.Finding) {
	type stuck struct {
		diagnosis.Finding
		err error
	}
	var all []stuck
	c.mu.Lock()
	for _, a := range c.heldLocked() {
		if stall := a.stall(); stall >= c.opts.StuckAfter {
			why, err := a.whyStuck()
			all = append(all, stuck{diagnosis.Finding{
				Bottleneck: diagnosis.StuckWatermark, Stream: a.cursor.s.Name(), Hold: c.name, Weight: int64(stall), Class: outcome.ClassOf(a.commitTrouble),
				Evidence: fmt.Sprintf("the watermark has been at %d for %v: %s", a.watermark, stall.Round(time.Second), why),
			}, err})
		} else if unread := time.Since(a.unreadSince); a.readTrouble != nil && unread >= c.opts.StuckAfter {
			all = append(all, stuck{diagnosis.Finding{
				Bottleneck: diagnosis.StuckWatermark, Stream: a.cursor.s.Name(), Hold: c.name, Weight: int64(unread), Class: outcome.ClassOf(a.readTrouble),
				Evidence: fmt.Sprintf("the watermark is at %d, and its reads have failed for %v", a.watermark, unread.Round(time.Second)),
			}, a.readTrouble})
		}
	}
	if unlooked := time.Since(c.unlookedSince); c.lookTrouble != nil && unlooked >= c.opts.StuckAfter {
		all = append(all, stuck{diagnosis.Finding{
			Bottleneck: diagnosis.StuckWatermark, Hold: c.name, Weight: int64(unlooked), Class: outcome.ClassOf(c.lookTrouble),
			Evidence: fmt.Sprintf("the consumer has been unable to list or take its streams for %v", unlooked.Round(time.Second)),
		}, c.lookTrouble})
	}
	findings = c.hotKey()
	c.mu.Unlock()
	for _, s := range all {
		if s.err != nil { // its text is the handler's code, so it is called without the lock
			s.Evidence += ": " + describe(s.err)
		}
		findings = append(findings, s.Finding)
	}
	return findings
}

func (a *assignment) whyStuck() (string, error) {
	switch f := a.failure; {
	case a.commitTrouble != nil:
		return "its commits fail", a.commitTrouble
	case a.waiting() > 0 && a.first != nil && f.err != nil && f.offset == a.first.entry.Offset:
		return fmt.Sprintf("entries wait for their time, and the one at %d has failed %d times", f.offset, f.times), f.err
	case a.waiting() > 0 && a.first != nil:
		return fmt.Sprintf("entries wait for their time, and the one at %d has not finished", a.first.entry.Offset), nil
	case f.err != nil && f.offset <= a.watermark:
		return fmt.Sprintf("that entry has failed %d times", f.times), f.err
	case a.c.alive > len(a.c.workers):
		return "that entry has not finished, and may wait for an abandoned handler of its key to return", nil
	default:
		return "that entry has not finished", nil
	}
}

// hotKey finds a key that has half of a full buffer, while workers have nothing to do.
func (c *Consumer) hotKey() []diagnosis.Finding {
	q := &c.queue
	if c.opts.Order != ByKey || !c.cramped || c.paused || c.spare() == 0 || q.largest < 2 || 2*q.largest < q.entries {
		return nil
	}
	for _, s := range q.shards {
		if s.size == q.largest {
			return []diagnosis.Finding{{
				Bottleneck: diagnosis.HotKey, Stream: s.first.from.cursor.s.Name(), Hold: c.name, Weight: int64(s.size),
				Evidence: fmt.Sprintf("the key of the entry at offset %d has %d of the %d in a full buffer, and %d of %d workers are idle",
					s.first.entry.Offset, s.size, q.entries, c.spare(), max(len(c.workers), c.wanted)),
			}}
		}
	}
	return nil
}
