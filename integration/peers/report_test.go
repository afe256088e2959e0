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

// row is each contender's records a second, and the p99 of its appends in seconds, round by round.
type row struct {
	title        string
	rates, tails map[string][]float64
}

func newRow(title string) *row { return &row{title, map[string][]float64{}, map[string][]float64{}} }

func isPeer(name string) bool { return name != limit && !slices.Contains(ours, name) }

func (r *row) add(name string, rate float64) { r.rates[name] = append(r.rates[name], rate) }

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

func (r *row) bestPeer() (best string) {
	for name, rates := range r.rates {
		if isPeer(name) && (best == "" || median(rates) > median(r.rates[best])) {
			best = name
		}
	}
	return best
}

// against is the median and range of one contender's rate over another's in the same round.
func (r *row) against(own, name string) string {
	var ratios []float64
	for i := range min(len(r.rates[own]), len(r.rates[name])) {
		ratios = append(ratios, r.rates[own][i]/r.rates[name][i])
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

// markdown returns a table whose first column is the rows' titles. A row for which cells gives nothing is left out.
func markdown(headings []string, rows []*row, cells func(*row) []string) string {
	var out strings.Builder
	fmt.Fprintf(&out, "\n| | %s |\n|---|%s\n", strings.Join(headings, " | "), strings.Repeat("--:|", len(headings)))
	for _, r := range rows {
		if line := cells(r); line != nil {
			fmt.Fprintf(&out, "| %s | %s |\n", r.title, strings.Join(line, " | "))
		}
	}
	return out.String()
}

// table is in thousands of records a second.
func table(running []contender, rows []*row) string {
	var names []string
	for _, c := range running {
		names = append(names, c.name)
	}
	return markdown(names, rows, func(r *row) (line []string) {
		for _, name := range names {
			line = append(line, thousands(median(r.rates[name])))
		}
		return line
	})
}

// ratios has our rates over the best peer's, and the plain one over the limit.
func ratios(rows []*row) string {
	return markdown(append(slices.Clone(ours), plain+" × "+limit), rows, func(r *row) (line []string) {
		for _, own := range ours {
			line = append(line, r.against(own, r.bestPeer()))
		}
		return append(line, r.against(plain, limit))
	})
}

// tails is the p99 of an append, in milliseconds.
func tails(running []contender, rows []*row) string {
	var names []string
	for _, c := range running {
		if c.name != limit {
			names = append(names, c.name)
		}
	}
	return markdown(names, rows, func(r *row) (line []string) {
		for i := 0; i < len(names) && len(r.tails) > 0; i++ {
			line = append(line, thousands(1e6*median(r.tails[names[i]])))
		}
		return line
	})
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
			case plain:
				colour = "#1f77b4"
			case ledgerOnly, tuned:
				colour = "#8fbbd9"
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
