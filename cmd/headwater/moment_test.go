package main

import (
	"testing"
	"time"

	"github.com/headwater-log/headwater/internal/check"
)

func TestTimesAsPeopleTypeThem(t *testing.T) {
	now := time.Date(2026, 3, 10, 12, 0, 0, 0, time.FixedZone("", 2*60*60))
	for text, want := range map[string]string{
		"10m": "2026-03-10T09:50:00Z", " 2H ": "2026-03-10T08:00:00Z", "3d": "2026-03-07T10:00:00Z", "1d12h": "2026-03-08T22:00:00Z",
		"1.5d": "2026-03-08T22:00:00Z", "1h30m": "2026-03-10T08:30:00Z", "0s": "2026-03-10T10:00:00Z",
		"2026-01-02": "2026-01-01T22:00:00Z", "2026-01-02 15:04": "2026-01-02T13:04:00Z", "2026-01-02T15:04:05": "2026-01-02T13:04:05Z",
		"2026-01-02t15:04:05.5z": "2026-01-02T15:04:05.5Z", "2026-01-02T15:04:05-01:00": "2026-01-02T16:04:05Z", "2026-01-02 15:04:05+0100": "2026-01-02T14:04:05Z",
	} {
		got, ok := parseMoment(text, now)
		check.True(t, ok, text)
		check.Equal(t, got.UTC().Format(time.RFC3339Nano), want, text)
	}
	for _, text := range []string{"", "10", "d", ".d", "-5m", "3w", "1d2", "1d-2h", "999999d", "2026-13-01", "yesterday"} {
		_, ok := parseMoment(text, now)
		check.False(t, ok, text)
	}
}
