package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/live"
	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/outcome"
)

const (
	minTopInterval = 100 * time.Millisecond
	// A full diagnosis reads the whole catalog, so top asks for one only every surveyEvery.
	// The first frame waits for firstSurveyWait, and no other waits at all.
	surveyEvery, firstSurveyWait = 15 * time.Second, 2 * time.Second
)

// reporter is a running store. Health does no I/O there.
type reporter interface {
	Health(context.Context) (diagnosis.Report, error)
	Diagnose(context.Context) (diagnosis.Report, error)
}

// top is one run of that command.
type top struct {
	*app
	interval time.Duration
	count    int
	// shared says that the command has opened the store itself, and so sees none of its traffic.
	shared bool
}

func (a *app) topCommand() *cobra.Command {
	t := &top{app: a}
	var cmd *cobra.Command
	cmd = a.command("top {DIR | URL | --store DIR}", "Show a running store's rates, latency, lag and limiting stage", cobra.MaximumNArgs(1),
		func(ctx context.Context, args []string) error {
			if t.interval < minTopInterval || t.count < 0 {
				return outcome.New(outcome.Invalid, "--interval must be at least %v, and --count must not be negative", minTopInterval)
			}
			if err := a.chooseStore(cmd, args); err != nil {
				return err
			}
			err := t.run(ctx)
			if ctx.Err() != nil {
				return nil //nolint:nilerr // an interrupt is the usual way out
			}
			return err
		})
	cmd.Long = cmd.Short + ".\nOn a terminal it redraws the screen. Elsewhere it prints one frame after another, and with --json one report to a line."
	cmd.Flags().DurationVar(&t.interval, "interval", time.Second, "the time between frames")
	cmd.Flags().IntVar(&t.count, "count", 0, "stop after this many frames (default: when interrupted)")
	return a.reporting(cmd)
}

func (t *top) run(ctx context.Context) error {
	if isURL(t.dir) {
		return t.watch(ctx, handlerURL(t.dir))
	}
	return t.reach(ctx, existing(), func(store live.Store) error {
		if holder, ok := store.(*live.Client); ok {
			return t.watch(ctx, holder)
		}
		if t.meta == "" { // to keep the directory open would only lock its program out
			return outcome.New(outcome.NotFound, "no process has %s open, so there is nothing to watch: start serve, or ask doctor", display(t.dir))
		}
		t.shared = true
		return t.watch(ctx, ownStore{store.(live.Local).Store})
	})
}

// ownStore is a store that the command has opened.
type ownStore struct{ *headwater.Store }

func (s ownStore) Health(context.Context) (diagnosis.Report, error) { return s.Store.Health(), nil }

func (t *top) watch(ctx context.Context, store reporter) error {
	ctx, cancel := context.WithCancel(ctx)
	var wg sync.WaitGroup
	defer wg.Wait()
	defer cancel()
	surveys := make(chan survey)
	wg.Go(func() { keepSurveying(ctx, store, surveys) })

	var last survey
	select {
	case last = <-surveys:
	case <-time.After(firstSurveyWait):
		last.incomplete = "the catalog is still being read"
	case <-ctx.Done():
	}
	for frame := 1; ; frame++ {
		r, err := askHealth(ctx, store)
		if err != nil {
			return err
		}
		select {
		case last = <-surveys:
		default:
		}
		last.addTo(&r)
		if err := t.show(&r, frame == 1); err != nil {
			return err
		}
		if frame == t.count || !wait.Sleep(ctx, t.interval) {
			return nil
		}
	}
}

func askHealth(ctx context.Context, store reporter) (diagnosis.Report, error) {
	ctx, cancel := context.WithTimeout(ctx, doctorTimeout)
	defer cancel()
	return store.Health(ctx)
}

// survey is what a full diagnosis has that Health lacks.
type survey struct {
	findings   []diagnosis.Finding
	incomplete string
}

// keepSurveying runs beside the frames, because metadata that hangs is just what they must go on showing.
func keepSurveying(ctx context.Context, store reporter, surveys chan<- survey) {
	for {
		select {
		case surveys <- takeSurvey(ctx, store):
		case <-ctx.Done():
		}
		if !wait.Sleep(ctx, surveyEvery) {
			return
		}
	}
}

func takeSurvey(ctx context.Context, store reporter) survey {
	ctx, cancel := context.WithTimeout(ctx, doctorTimeout)
	defer cancel()
	// What Health tells of is left to each frame, so that it goes as soon as it is mended. The frames report its errors too.
	before, _ := store.Health(ctx)
	full, err := store.Diagnose(ctx)
	after, _ := store.Health(ctx)
	remembered := slices.Concat(before.Findings, after.Findings)
	s := survey{incomplete: full.Incomplete}
	s.findings = slices.DeleteFunc(full.Findings, func(f diagnosis.Finding) bool {
		return slices.ContainsFunc(remembered, func(o diagnosis.Finding) bool {
			return o.Bottleneck == f.Bottleneck && o.Stream == f.Stream && o.Hold == f.Hold && o.Operation == f.Operation
		})
	})
	if err != nil {
		s.incomplete = cmp.Or(s.incomplete, err.Error())
	}
	return s
}

func (s *survey) addTo(r *diagnosis.Report) {
	var omitted int
	r.Findings, omitted = diagnosis.Rank(slices.Concat(r.Findings, s.findings))
	r.Omitted, r.Incomplete = r.Omitted+omitted, s.incomplete
	r.Activity.Limiting = r.Activity.LimitedBy(r.Findings)
	if r.Health != diagnosis.Down {
		r.Health = diagnosis.HealthOf(r.Findings)
	}
}

func (t *top) show(r *diagnosis.Report, first bool) error {
	r.Incomplete = t.redact(r.Incomplete)
	if t.shared {
		forgetActivity(r)
	}
	if t.json {
		encoder := json.NewEncoder(t.stdout)
		encoder.SetEscapeHTML(false)
		return encoder.Encode(r)
	}
	rates := sharedRates
	if !t.shared {
		rates = describeActivity(&r.Activity)
	}
	frame := fmt.Sprintf("%s  store %s is %s\n\n%s%s", r.Time.Local().Format(time.TimeOnly), display(r.Store), plain(string(r.Health)), rates, describeLag(&r.Lag))
	findings := "\n" + strings.TrimPrefix(describeFindings(r), "\n")
	if width, height, ok := screenSize(t.stdout); ok {
		frame = redraw(frame+wrapLines(findings, width), height, first)
	} else {
		frame += findings + "\n"
	}
	_, err := io.WriteString(t.stdout, frame)
	return err
}

func screenSize(w io.Writer) (width, height int, ok bool) {
	f, ok := w.(*os.File)
	if !ok || !isTerminal(w) || os.Getenv("TERM") == "dumb" {
		return 0, 0, false
	}
	width, height, _ = term.GetSize(int(f.Fd())) // it gives zeros if it fails
	return cmp.Or(width, 80), cmp.Or(height, 24), true
}

// redraw returns what puts a frame in place of the last one. Nothing may scroll, so long lines are cut, and the last row stays empty.
func redraw(frame string, height int, first bool) string {
	const clearScreen, home, clearRight, clearBelow, wrapOff, wrapOn = "\x1b[2J", "\x1b[H", "\x1b[K", "\x1b[J", "\x1b[?7l", "\x1b[?7h"
	lines := strings.Split(strings.TrimSuffix(frame, "\n"), "\n")
	if room := max(height-1, 2); len(lines) > room {
		lines = append(lines[:room-1], fmt.Sprintf("(%d more lines: doctor shows all)", len(lines)-room+1))
	}
	text := home + wrapOff + strings.Join(lines, clearRight+"\n") + clearRight + "\n" + clearBelow + wrapOn
	if first {
		return clearScreen + text
	}
	return text
}

// wrapLines breaks the lines of findings between words, and indents what follows as far as their evidence.
func wrapLines(text string, width int) string {
	const indent = "             "
	var wrapped strings.Builder
	for line := range strings.Lines(text) {
		var column int
		for word := range strings.SplitAfterSeq(line, " ") {
			length := utf8.RuneCountInString(word)
			if column > len(indent) && column+length > width {
				wrapped.WriteString("\n" + indent)
				column = len(indent)
			}
			wrapped.WriteString(word)
			column += length
		}
	}
	return wrapped.String()
}
