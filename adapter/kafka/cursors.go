package kafka

import (
	"github.com/headwater-log/headwater/adapter/internal/foreign"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// A cursor on a topic's partitions is shown as an empty group of the same name, unless there is such a group.
// So Kafka's tools show the lag of consumers in Go. Its watermarks are the group's offsets, and cannot be changed from Kafka.

// isCursor reports whether a bookmark's name is not one of the server's own.
func isCursor(name string) bool { return name != "kafka-checkpoint" && name != foreign.Bookmark }

// allCursors returns the watermarks of the cursors on topics, by name. It reads them once for a request.
func (c *call) allCursors() (map[string]map[part]stream.Offset, error) {
	if c.cursors != nil {
		return c.cursors, nil
	}
	parts := map[string][]part{} // by stream
	for _, t := range c.topics.shown() {
		for i, name := range t.streams {
			parts[name] = append(parts[name], part{t.name, int32(i)})
		}
	}
	cursors := map[string]map[part]stream.Offset{}
	for place, err := range c.store.Inspect().Places(c.ctx, 0) {
		if err != nil {
			return nil, err
		}
		if !place.Bookmark || !isCursor(place.Name) {
			continue
		}
		for _, p := range parts[place.Stream] {
			if cursors[place.Name] == nil {
				cursors[place.Name] = map[part]stream.Offset{}
			}
			cursors[place.Name][p] = place.Offset
		}
	}
	c.cursors = cursors
	return cursors, nil
}

// cursorOffsets returns a cursor's watermarks as a group's offsets: on some partitions, or with nil on all.
func (c *call) cursorOffsets(name string, parts map[part]offset) (map[part]offset, error) {
	if valid := stream.CheckName(name) == nil; !valid || !isCursor(name) {
		return nil, nil
	}
	watermarks, err := c.watermarks(name, parts)
	offsets := map[part]offset{}
	for p, watermark := range watermarks {
		if t := c.topics.byName(p.Topic); t != nil {
			var o offset
			o.Version, o.Offset, o.LeaderEpoch, o.TopicID = 4, int64(watermark), -1, t.ID
			offsets[p] = o
		}
	}
	return offsets, err
}

func (c *call) watermarks(name string, parts map[part]offset) (map[part]stream.Offset, error) {
	if parts == nil {
		all, err := c.allCursors()
		return all[name], err
	}
	watermarks := map[part]stream.Offset{}
	for p := range parts {
		t := c.topics.byName(p.Topic)
		if t == nil || p.Index < 0 || p.Index >= t.Ready {
			continue
		}
		s, err := c.store.Open(c.ctx, t.streams[p.Index])
		var place coord.Place
		if err == nil {
			place, err = s.Bookmarks().Load(c.ctx, name)
		}
		if err == nil {
			watermarks[p] = place.Offset
		} else if outcome.ClassOf(err).Transient() {
			return nil, err
		}
	}
	return watermarks, nil
}

// refuseCursor returns why a commit is refused, if it would make a group that hides a cursor on the same partitions.
// An operator who resets its offsets would otherwise be told that they had moved.
func (c *call) refuseCursor(name string, to commit) int16 {
	gs, code := c.groupsOf(name)
	exists := true
	if code == 0 {
		gs.lock(func() { exists = gs.byID[name] != nil })
	}
	if exists {
		return 0
	}
	offsets, err := c.cursorOffsets(name, to.offsets)
	if len(offsets) > 0 {
		return c.note(unknownMember) // as for a group that has members
	}
	return c.note(coordinatorCode(err))
}
