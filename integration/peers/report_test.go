package peers

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// row is each contender's records a second, round by round.
type row struct {
	title string
	rates map[string][]float64
}

func newRow(title string) *row { return &row{title, map[string][]float64{}} }

func (r *row) add(name string, rate float64) { r.rates[name] = append(r.rates[name], rate) }

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

func (r *row) bestPeer() (best string) {
	for name, rates := range r.rates {
		if name != ours && name != limit && (best == "" || median(rates) > median(r.rates[best])) {
			best = name
		}
	}
	return best
}

// against is the median and range of our rate over another's in the same round.
func (r *row) against(name string) string {
	var ratios []float64
	for i := range min(len(r.rates[ours]), len(r.rates[name])) {
		ratios = append(ratios, r.rates[ours][i]/r.rates[name][i])
	}
	if len(ratios) == 0 {
		return ""
	}
	return fmt.Sprintf("%.2f (%.2f–%.2f)", median(ratios), slices.Min(ratios), slices.Max(ratios))
}

func (r *row) report(b *testing.B) *row {
	b.ReportMetric(0, "ns/op")
	for name, rates := range r.rates {
		b.Logf("%s, %s: %.0f", r.title, name, rates)
	}
	return r
}

// thousands rounds to three figures.
func thousands(rate float64) string {
	rounded, _ := strconv.ParseFloat(fmt.Sprintf("%.3g", rate/1000), 64)
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}

// table is Markdown, in thousands of records a second.
func table(running []contender, rows []*row) string {
	var out strings.Builder
	out.WriteString("\n| |")
	for _, c := range running {
		fmt.Fprintf(&out, " %s |", c.name)
	}
	fmt.Fprintf(&out, " × best peer | × %s |\n|---|%s\n", limit, strings.Repeat("--:|", len(running)+2))
	for _, r := range rows {
		fmt.Fprintf(&out, "| %s |", r.title)
		for _, c := range running {
			fmt.Fprintf(&out, " %s |", thousands(median(r.rates[c.name])))
		}
		fmt.Fprintf(&out, " %s | %s |\n", r.against(r.bestPeer()), r.against(limit))
	}
	return out.String()
}

// draw makes a panel of bars for each row, on a scale of its own. A line on a bar spans its rounds.
func draw(running []contender, rows []*row) []byte {
	const width, left, longest, bar = 400, 80, 260, 16
	height := (len(running) + 3) * bar
	var out bytes.Buffer
	fmt.Fprintf(&out, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="12">
<rect width="100%%" height="100%%" fill="white"/>
<text x="8" y="16">Thousands of records a second: the median, and the range of the rounds. Longer is better.</text>
`, 2*width, (len(rows)+1)/2*height+bar)
	for i, r := range rows {
		var most float64
		for _, rates := range r.rates {
			most = max(most, slices.Max(rates))
		}
		fmt.Fprintf(&out, `<g transform="translate(%d %d)"><text x="8" y="20" font-weight="bold">%s</text>`+"\n", i%2*width, i/2*height+24, r.title)
		for j, c := range running {
			rates, y, colour := r.rates[c.name], 28+j*bar, "#a9b4bf"
			switch c.name {
			case ours:
				colour = "#1f77b4"
			case limit:
				colour = "#e1e4e8"
			}
			low, high := left+slices.Min(rates)/most*longest, left+slices.Max(rates)/most*longest
			fmt.Fprintf(&out, `<text x="8" y="%d">%s</text><rect x="%d" y="%d" width="%.0f" height="12" fill="%s"/>`, y+10, c.name, left, y, median(rates)/most*longest, colour)
			fmt.Fprintf(&out, `<path d="M%.0f %dH%.0f" stroke="black"/><text x="%.0f" y="%d">%s</text>`+"\n", low, y+6, high, high+4, y+10, thousands(median(rates)))
		}
		out.WriteString("</g>\n")
	}
	return append(out.Bytes(), "</svg>\n"...)
}

// watchSteal returns a call that says how much CPU time the hypervisor has taken since, where Linux tells.
func watchSteal() func() string {
	ticks := func() (stolen, total float64) {
		stat, _ := os.ReadFile("/proc/stat")
		if fields := strings.Fields(string(stat)); len(fields) > 8 {
			for _, field := range fields[1:9] {
				stolen, _ = strconv.ParseFloat(field, 64)
				total += stolen
			}
		}
		return stolen, total
	}
	stolen, total := ticks()
	return func() string {
		if s, t := ticks(); t > total {
			return fmt.Sprintf("\n%.1f%% of CPU time was stolen.\n", 100*(s-stolen)/(t-total))
		}
		return ""
	}
}
