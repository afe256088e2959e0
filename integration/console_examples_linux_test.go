package integration

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/headwater-log/headwater/internal/check"
)

var (
	screenshot  = flag.String("screenshot", "", "save the README's picture of the console in this `file`, after two minutes of traffic")
	screenshots = flag.String("screenshots", "", "save a picture of each screen, wide and narrow, light and dark, in this `directory`")
)

// startExample runs one of the examples until the test ends. Its address is the first URL that it prints.
func startExample(t *testing.T, name string, stdin *os.File, args ...string) *daemon {
	bin := filepath.Join(t.TempDir(), name)
	building.Lock()
	out, err := exec.CommandContext(t.Context(), "go", "build", "-C", "..", "-o", bin, "./examples/"+name).CombinedOutput()
	building.Unlock()
	check.OK(t, err, string(out))
	d := &daemon{t: t, name: name, ready: regexp.MustCompile(`(http://[\d.:]+/(?:console/)?)[,\n]`), stopsCleanly: name == "console"}
	d.command = func() *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), bin, append([]string{"-listen", "127.0.0.1:0"}, args...)...)
		cmd.Stdin = stdin
		return cmd
	}
	d.start()
	return d
}

// lowContrast lists the texts whose contrast with what is behind them is under WCAG's 4.5. A canvas turns any colour into sRGB.
const lowContrast = `
	const paint = new OffscreenCanvas(1, 1).getContext('2d', {willReadFrequently: true});
	const rgba = colour => { paint.clearRect(0, 0, 1, 1); paint.fillStyle = colour; paint.fillRect(0, 0, 1, 1); return [...paint.getImageData(0, 0, 1, 1).data]; };
	const linear = c => c <= 10 ? c / 3294 : ((c / 255 + 0.055) / 1.055) ** 2.4;
	const light = ([r, g, b]) => 0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b) + 0.05;
	const behind = e => { const c = rgba(getComputedStyle(e).backgroundColor); return c[3] ? c : behind(e.parentElement); };
	all('body *').filter(e => e.checkVisibility() && [...e.childNodes].some(n => n.nodeType === Node.TEXT_NODE && n.data.trim())).filter(e => {
		const [a, b] = [light(rgba(getComputedStyle(e).color)), light(behind(e))];
		return Math.max(a / b, b / a) < 4.5;
	}).map(e => e.outerHTML.slice(0, 200))`

// checkLooks checks the screen that is shown, wide and narrow, light and dark.
func (b *browser) checkLooks(name string) {
	b.t.Helper()
	for _, width := range []int{360, 1280} {
		for _, scheme := range []string{"dark", "light"} {
			about := fmt.Sprintf("%s-%d-%s", name, width, scheme)
			b.resize(width, 900)
			b.prefer(scheme)
			check.Equal(b.t, evaluate[int](b, "document.documentElement.scrollWidth"), width, about, "the page's width")
			check.Equal(b.t, evaluate[[]string](b, lowContrast), []string{}, about, "texts that are hard to read")
			if *screenshots != "" {
				check.OK(b.t, os.MkdirAll(*screenshots, 0o755))
				b.screenshot(filepath.Join(*screenshots, about+".png"), 0)
			}
		}
	}
}

func TestTheConsoleShowsTheExampleShop(t *testing.T) {
	t.Parallel()
	b, page := newBrowser(t), startExample(t, "console", os.Stdin).address
	b.open(page)
	b.see(".verdict.good", "An append takes")
	if *screenshot != "" {
		for _, points := range []int{20, 40, 60} {
			b.await(fmt.Sprintf(`all('.line.first')[0].getAttribute('d').split('L').length > %d`, points))
		}
		b.prefer("light")
		b.screenshot(*screenshot, evaluate[int](b, `Math.round(all('.chart')[1].getBoundingClientRect().bottom) + 14`))
	}
	check.Equal(t, b.texts(".stage h3"), []string{"Admit", "WAL", "Head commit", "Materialize", "Collect"})
	b.see(`[data-stage=wal].slowest`, "Most time")
	b.see(`[data-stage=commit]`, "In the same flush")
	check.Equal(t, b.texts(".tile dt"), []string{"Committed", "Not committed", "May have committed", "Reads"})
	b.await(`parseFloat(texts('.tile .value')[0]) > 0 && all('.line.first')[0].getAttribute('d').includes('L')`)
	b.checkLooks("overview")

	b.click("nav a", "Streams")
	b.await(`texts('tbody td:nth-child(3)').filter(t => parseFloat(t) > 0).length === 4`)
	check.Equal(t, b.texts("tbody a"), []string{"clicks/app", "clicks/web", "orders", "stock"})
	b.checkLooks("streams")

	b.click("tbody a", "orders")
	b.see(".places li", "fraud-check")
	b.see(".placement .legend", "In ledgers")
	b.see(".tile", "B/s")
	b.checkLooks("stream")

	b.click("a.button", "Browse entries")
	b.click(".choice button", "JSON")
	b.see(".json-key", `"customer"`)
	b.see(".labels", "trace")
	b.checkLooks("entries")

	b.click("nav a", "Consumers")
	b.see("tbody tr", "fraud-check")
	b.see("tbody tr", "2 streams")
	b.checkLooks("consumers")

	b.click("nav a", "Storage")
	b.click("tbody a", "ledger-")
	b.see(".why", "ledger-")
	b.checkLooks("storage")

	b.mu.Lock()
	defer b.mu.Unlock()
	check.True(t, len(b.urls) > 10)
	for _, url := range b.urls {
		check.Equal(t, url[:min(len(url), len(page))], page, "a request of the page's")
	}
}

func TestTheConsoleMarksTheStageOfEachFault(t *testing.T) {
	t.Parallel()
	stdin, keys, err := os.Pipe()
	check.OK(t, err)
	example := startExample(t, "observe", stdin, "-step", "-each", "3s")
	t.Cleanup(func() { check.OK(t, cmp.Or(stdin.Close(), keys.Close())) })
	b := newBrowser(t)
	b.open(example.address)
	b.await(`texts('.verdict.good').join().includes('An append takes') && all('.limiting').length === 0`)
	for _, fault := range []struct{ finding, stage string }{
		{"Slow WAL", "wal"}, {"Slow metadata", "commit"}, {"Provider failing", "commit"}, {"Storage full", "wal"},
	} {
		check.Must(keys.WriteString("\n"))(t)
		b.await(fmt.Sprintf(`texts('.verdict h1')[0].startsWith(%q) && all('.limiting').map(e => e.dataset.stage).join() === %q`, fault.finding, fault.stage))
		b.see(".pill", "Degraded")
		b.see(".verdict .advice", "What to do")
	}
	b.await(`parseFloat(texts('.tile.warning .value')[0]) > 0`)
	b.checkLooks("fault")
	check.Must(keys.WriteString("\n"))(t)
	b.await(`all('.verdict.good').length === 1 && all('.limiting').length === 0`)
}
