package main

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/term"
)

// progress keeps one line on a terminal up to date, once work has lasted a second.
// Anywhere else it prints nothing. It is safe for concurrent use.
type progress struct {
	out io.Writer // nil if there is no terminal

	mu    sync.Mutex
	next  time.Time
	shown bool
}

func (a *app) progress() *progress {
	p := &progress{next: time.Now().Add(time.Second)}
	if isTerminal(a.stderr) {
		p.out = a.stderr
	}
	return p
}

func isTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

const clearLine = "\r\x1b[K"

func (p *progress) show(format string, args ...any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.out != nil && time.Now().After(p.next) {
		p.next, p.shown = time.Now().Add(200*time.Millisecond), true
		_, _ = fmt.Fprintf(p.out, clearLine+format, args...)
	}
}

// clear removes the line, to make way for other output.
func (p *progress) clear() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.shown {
		p.shown = false
		_, _ = io.WriteString(p.out, clearLine)
	}
}

func size(bytes int64) string {
	value, unit := float64(bytes), "B"
	for _, next := range []string{"KiB", "MiB", "GiB", "TiB"} {
		if value >= 1024 {
			value, unit = value/1024, next
		}
	}
	if unit == "B" {
		return fmt.Sprintf("%d B", bytes)
	}
	return fmt.Sprintf("%.1f %s", value, unit)
}

// tick shows how long work that reports no progress has taken, until done is called.
func (p *progress) tick(doing string) (done func()) {
	stop, start := make(chan struct{}), time.Now()
	var wg sync.WaitGroup
	wg.Go(func() {
		for {
			select {
			case <-time.After(time.Second):
				p.show("%s for %v", doing, time.Since(start).Truncate(time.Second))
			case <-stop:
				return
			}
		}
	})
	return func() {
		close(stop)
		wg.Wait()
		p.clear()
	}
}
