package local

import (
	"testing"
	"time"

	"github.com/headwater-log/headwater/internal/check"
)

func TestWhichLedgersLeaveThePageCache(t *testing.T) {
	for name, c := range map[string]struct {
		commit int64
		after  time.Duration
		read   uint64
		want   []uint64
	}{
		"all but the latest of a bulk load": {commit: 256 << 10, want: []uint64{1, 2, 3}},
		"none with small commits":           {commit: 1 << 10},
		"none that were written slowly":     {commit: 256 << 10, after: bulkLoadWithin},
		"none that a reader is coming to":   {commit: 256 << 10, read: 2, want: []uint64{1}},
		"all behind a reader of the tail":   {commit: 256 << 10, read: 7, want: []uint64{1, 2, 3}},
	} {
		t.Run(name, func(t *testing.T) {
			l := &logs{}
			for number := range uint64(7) {
				file := &logFile{number: number + 1, end: 64 << 20, txns: 64 << 20 / c.commit}
				if file.number == c.read {
					file.in = &reader{used: true}
					l.reading = append(l.reading, file)
				}
				l.noteSealed(file)
			}
			var got []uint64
			for _, file := range l.takeUnwanted(time.Now().Add(c.after)) {
				got = append(got, file.number)
			}
			check.Equal(t, got, c.want)
			check.True(t, len(l.cached) <= 4)
		})
	}
}
