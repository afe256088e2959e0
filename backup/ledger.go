package backup

import (
	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// A ledger is not copied as it is. It may still be growing, a directory's has the metadata's changes
// between its frames, and BookKeeper's positions leave gaps of up to 64 KiB. So its live commits
// are packed into an ordinary container, which a restore can store as an object.

// maxGap is the most that is read between two commits to save a request.
const maxGap = 128 << 10

// pack returns a container of some commits of one ledger, which it has verified. The bytes are in own.pack.
func pack(read reader, store uint64, commits []catalog.Use, name namer, own *buffers) ([]byte, error) {
	const aboutRow = 64 // of the directory, less its table
	var size int64
	for i := range commits {
		size += commits[i].Size + aboutRow + int64(len(commits[i].Table))
	}
	container := sized(&own.pack, size)[:0]
	dir := format.Directory{Store: store, Sections: make([]format.Section, 0, len(commits))}
	for len(commits) > 0 {
		near := neighbours(commits)
		commits = commits[len(near):]
		start := near[0].Pos
		window := sized(&own.window, endOf(&near[len(near)-1])-start)
		windowErr := read(start, window)
		if windowErr != nil && outcome.ClassOf(windowErr) != outcome.Damaged {
			return nil, windowErr
		}
		for i := range near {
			c := &near[i]
			data := window[c.Pos-start : endOf(c)-start]
			if windowErr != nil { // the damage may be in bytes that nothing needs
				if err := read(c.Pos, data); err != nil {
					return nil, name.damage(c, format.Block{Range: c.Range}, err)
				}
			}
			if err := checkCommit(c, data, name); err != nil {
				return nil, err
			}
			section := format.Section{Stream: c.Stream, Extent: c.Extent}
			section.Pos = int64(len(container))
			dir.Sections = append(dir.Sections, section)
			container = append(container, data...)
		}
	}
	own.pack = dir.AppendTo(container)
	return own.pack, nil
}

func endOf(c *catalog.Use) int64 { return c.Pos + c.Size + c.TableSize }

// neighbours returns the first commits, as many as one read should fetch.
func neighbours(commits []catalog.Use) []catalog.Use {
	for i := 1; i < len(commits); i++ {
		gap := commits[i].Pos - endOf(&commits[i-1])
		if gap < 0 || gap > maxGap || endOf(&commits[i])-commits[0].Pos > windowBytes {
			return commits[:i]
		}
	}
	return commits
}

// checkCommit verifies a commit's bytes.
func checkCommit(c *catalog.Use, data []byte, name namer) error {
	table := c.Table
	if b, apart := c.TableBlock(); apart {
		table = data[c.Size:]
		if format.Checksum(table) != b.Sum {
			return name.damage(c, b, failsChecksum())
		}
	}
	for b, err := range c.Blocks(table) {
		if err == nil && c.Fails(b, data[b.Pos-c.Pos:][:b.Size]) {
			err = failsChecksum()
		}
		if err != nil {
			return name.damage(c, b, err)
		}
	}
	return nil
}

// unpack reads a container that pack made into own.pack, verifies some commits in it, and returns their positions there.
func unpack(read reader, size int64, commits []catalog.Use, name namer, own *buffers) (positions []int64, err error) {
	container := sized(&own.pack, size)
	var dir format.Directory
	err = read(0, container)
	if err == nil {
		dir, err = format.ReadDirectory(size, func(pos int64, p []byte) error {
			copy(p, container[pos:])
			return nil
		})
	}
	if err != nil {
		return nil, name.damage(&commits[0], format.Block{Range: commits[0].Range}, err)
	}
	type identity struct {
		stream stream.ID
		end    stream.Offset
	}
	packed := make(map[identity]int64, len(dir.Sections))
	for i := range dir.Sections {
		s := &dir.Sections[i]
		packed[identity{s.Stream, s.End}] = s.Pos
	}
	for i := range commits {
		c := &commits[i]
		pos, found := packed[identity{c.Stream, c.End}]
		length := endOf(c) - c.Pos
		if !found || pos > size-length {
			return nil, name.damage(c, format.Block{Range: c.Range}, outcome.New(outcome.Damaged, "the copy lacks them"))
		}
		if err := checkCommit(c, container[pos:][:length], name); err != nil {
			return nil, err
		}
		positions = append(positions, pos)
	}
	return positions, nil
}
