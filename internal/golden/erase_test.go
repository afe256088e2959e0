package golden

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/headwater-log/headwater/erase"
	"github.com/headwater-log/headwater/internal/check"
)

func TestFormat1GivesBackEveryDeadByteAndStaysWhole(t *testing.T) {
	at(t, written.Add(time.Minute), eraseFormat1)
}

func eraseFormat1(t *testing.T) {
	dir := filepath.Join(unpack(t, format1), "store")
	h := open(t, dir)
	before := check.Must(h.store.Space(h.ctx))(t)
	check.True(t, before.Objects.Dead > 0 && before.Ledgers.Dead > 0)

	check.True(t, check.Must(h.store.Erase(h.ctx, erase.PassOptions{}))(t).Moved > 0)
	after := check.Must(h.store.Space(h.ctx))(t)
	check.Equal(t, after.Dead(), 0)
	check.Equal(t, after.Ledgers.Count, 0)
	check.OK(t, h.store.Close(h.ctx))

	h = open(t, dir)
	h.checkStreams(false)
	h.checkPositions()
	h.verify()
	b := h.serve()
	b.checkKafka(false)
	b.checkPulsar(false)
}
