package main

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/headwater-log/headwater/diagnosis"
)

// sharedRates stands in for the activity of a shared store that a command has opened itself.
const sharedRates = "rates belong to the processes that write: give the URL of one's Store.Handler, or of its serve --http\n"

// describeActivity returns a table of rates and latencies, and what they come to.
func describeActivity(a *diagnosis.Activity) string {
	if len(a.Stages) == 0 {
		return "its version of Headwater reports no rates\n"
	}
	rows := []string{
		fmt.Sprintf("LAST %v\tPER SECOND\tFAILED\tBYTES/S\tP50\tP99\tSHARE", a.Window.Round(time.Second)),
		flowRow("appends", a.Appends),
	}
	for _, s := range a.Stages {
		row := flowRow("  "+s.Stage.String(), s.Flow)
		switch {
		case s.Fused:
			row = fmt.Sprintf("  %v\t%s\t-\t%s\t-\t-\tin the wal's flush", s.Stage, rate(s.PerSecond), byteRate(s.BytesPerSecond))
		case s.Share > 0:
			row += fmt.Sprintf("%3.0f%% %s", 100*s.Share, strings.Repeat("#", int(10*min(s.Share, 1)+0.5)))
		}
		if s.Stage == a.Limiting {
			row = ">" + row[1:]
		}
		rows = append(rows, row)
	}
	rows = append(rows, flowRow("reads", a.Reads))

	var text strings.Builder
	for line := range strings.Lines(table(rows)) {
		text.WriteString(strings.TrimRight(line, " \n") + "\n")
	}
	fmt.Fprintf(&text, "\noutcomes a second: %s committed, %s not committed, %s may have committed\n",
		rate(a.Outcomes.Committed), rate(a.Outcomes.NotCommitted), rate(a.Outcomes.MayHaveCommitted))
	if a.Slowest != 0 {
		fmt.Fprintf(&text, "slowest stage:     %v, with %.0f%% of an append's time\n", a.Slowest, 100*a.Of(a.Slowest).Share)
	}
	if a.Limiting != 0 {
		fmt.Fprintf(&text, "limiting stage:    %v\n", a.Limiting)
	}
	return text.String()
}

func flowRow(name string, f diagnosis.Flow) string {
	failed := "-"
	if f.FailedPerSecond > 0 {
		failed = rate(f.FailedPerSecond)
	}
	return strings.Join([]string{name, rate(f.PerSecond), failed, byteRate(f.BytesPerSecond), latency(f.P50), latency(f.P99), ""}, "\t")
}

// describeLag returns who is behind, or "" if nothing is known of that.
func describeLag(lag *diagnosis.Lag) string {
	var text string
	if u := lag.Unmaterialized; u != nil {
		text = fmt.Sprintf("not materialized:  %d offsets, %s", u.Offsets, size(u.Bytes))
		if u.Age >= time.Second {
			text += fmt.Sprintf(", the oldest for %v", u.Age.Round(time.Second))
		}
		text += "\n"
	}
	if len(lag.Readers) == 0 {
		return text
	}
	rows := []string{"BEHIND BY\tREADER\tOF"}
	for _, r := range lag.Readers {
		reader, of := "cursor", "stream"
		if r.Group {
			reader, of = "group", "topic"
		}
		rows = append(rows, fmt.Sprintf("%d\t%s %s\t%s %s", r.Offsets, reader, display(r.Name), of, display(r.Stream)))
	}
	return text + "\n" + table(rows)
}

// rate has enough decimals that a pass in two minutes is not 0.
func rate(perSecond float64) string {
	switch {
	case perSecond == 0 || perSecond >= 100:
		return strconv.FormatFloat(perSecond, 'f', 0, 64)
	case perSecond >= 1:
		return strconv.FormatFloat(perSecond, 'f', 1, 64)
	default:
		return strconv.FormatFloat(perSecond, 'f', 2, 64)
	}
}

func byteRate(perSecond float64) string {
	if perSecond == 0 {
		return "-"
	}
	return size(int64(perSecond + 0.5))
}

// latency has two digits, which is all that the figures are good for.
func latency(d time.Duration) string {
	if d == 0 {
		return "-"
	}
	unit := time.Duration(1)
	for d/unit >= 100 {
		unit *= 10
	}
	return d.Round(unit).String()
}
