//go:build !race

package headwater_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/consume"
	"github.com/headwater-log/headwater/stream"
)

func TestAThousandRestartsAndAMillionCommitsLeaveNoSeriesBehind(t *testing.T) {
	bubble(t, func(w *world) {
		m := newMeters()
		n := w.open(m.option)
		s := n.stream("s", ledgerOnly)
		ok(w, second(s.Append(w.Context(), stream.Entry{Span: 2e6})))
		var at stream.Offset
		series := func(restarts, commits int) (names []string) {
			for range restarts {
				c, err := consume.Start(w.Context(), fmt.Sprint("c", at), []*headwater.Stream{s.Stream}, byKey, consume.Options{Workers: 1, Cursor: consume.CursorOptions{Start: consume.Newest()}})
				ok(w, errors.Join(err, c.Close(w.Context())))
				cursor, err := consume.Open(w.Context(), s.Stream, "c", consume.CursorOptions{})
				ok(w, err)
				for range commits {
					at++
					ok(w, cursor.AckBefore(w.Context(), at))
				}
				cursor.Close()
			}
			for _, p := range m.points(w) {
				if strings.HasPrefix(p.name, "headwater.cursor") || strings.HasPrefix(p.name, "headwater.consume") {
					names = append(names, p.name)
				}
			}
			return names
		}
		few := series(1, 1)
		equal(w, series(1000, 1000), few)
		equal(w, len(few), 5)
	})
}
