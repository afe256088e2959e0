package main

import (
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/headwater-log/headwater/stream"
)

// timeForms says what parseMoment takes.
const timeForms = "10m, 2h or 3d for that long ago, 2026-01-02, or 2026-01-02T15:04:05Z"

// parseMoment parses a time that a person has typed. One without a zone is in that of now.
func parseMoment(text string, now time.Time) (t time.Time, ok bool) {
	text = strings.TrimSpace(text)
	if ago, ok := parseAge(strings.ToLower(text)); ok {
		return now.Add(-ago), true
	}
	text = strings.Replace(strings.ToUpper(text), " ", "T", 1)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05Z0700", "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.ParseInLocation(layout, text, now.Location()); err == nil {
			return t, true
		}
	}
	return time.Time{}, false
}

// agePattern has days, and then what [time.ParseDuration] takes, with no sign and always a unit.
var agePattern = regexp.MustCompile(`^(?:([0-9][0-9.]*)d)?([0-9.].*[a-z])?$`)

// parseAge parses a duration that may begin with days of 24 hours, such as 1d12h.
func parseAge(text string) (age time.Duration, ok bool) {
	parts := agePattern.FindStringSubmatch(text)
	if parts == nil || text == "" {
		return 0, false
	}
	days, daysErr := time.ParseDuration("0" + parts[1] + "h")
	rest, restErr := time.ParseDuration("0s" + parts[2])
	if daysErr != nil || restErr != nil || days > (math.MaxInt64-rest)/24 {
		return 0, false
	}
	return 24*days + rest, true
}

func parseOffset(text string) (offset stream.Offset, ok bool) {
	n, err := strconv.ParseUint(strings.TrimSpace(text), 10, 63)
	return stream.Offset(n), err == nil
}
