package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/internal/live"
)

const (
	doctorTimeout  = 30 * time.Second
	maxReportBytes = 16 << 20
)

func (a *app) doctorCommand() *cobra.Command {
	var limits bool
	var cmd *cobra.Command
	cmd = a.command("doctor {DIR | URL | --store DIR}", "Say what is holding a store back", cobra.MaximumNArgs(1),
		func(ctx context.Context, args []string) error {
			if err := a.chooseStore(cmd, args); err != nil {
				return err
			}
			r, running, err := a.examine(ctx)
			if r.Health == "" {
				return err
			}
			err = cmp.Or(report(a, r, a.describe(&r, running, limits)), err)
			if err == nil && r.Health != diagnosis.Healthy {
				err = fmt.Errorf("the store is %s", plain(string(r.Health)))
			} else if err == nil && r.Incomplete != "" {
				err = errors.New("the diagnosis is incomplete")
			}
			return err
		})
	cmd.Long = cmd.Short + ". For a store that is running, it also gives each stage's rate and latency.\nThe exit status is 1 unless the store is healthy."
	cmd.Flags().BoolVar(&limits, "limits", false, "also list the limits in force")
	return a.reporting(cmd)
}

// chooseStore takes the store from a command's argument, if it has one.
func (a *app) chooseStore(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	if a.dir != "" || cmd.Flags().Changed("meta") {
		return errors.New("name one store: a directory, or the URL at which a running one serves its Handler")
	}
	a.dir, a.meta = args[0], ""
	return nil
}

func isURL(store string) bool {
	scheme, _, _ := strings.Cut(strings.ToLower(store), "://")
	return scheme == "http" || scheme == "https"
}

// examine returns a diagnosis, and whether that is from a process that runs the store.
func (a *app) examine(ctx context.Context) (r diagnosis.Report, running bool, err error) {
	if isURL(a.dir) {
		r, err = handlerURL(a.dir).Diagnose(ctx)
		return r, true, err
	}
	err = a.reach(ctx, existing(), func(store live.Store) error {
		_, running = store.(*live.Client)
		if running {
			ctx, cancel := context.WithTimeout(ctx, doctorTimeout)
			defer cancel()
			r, err = store.Diagnose(ctx)
			return err
		}
		_, _ = store.Collect(ctx, gc.PassOptions{DryRun: true}) // the diagnosis tells what this found, a failure too
		if own, ok := store.(live.Local); ok {                  // a server reports these itself
			listed := foreignOnRecord(ctx, own.Store)
			defer own.Recorder().Examine(func() []diagnosis.Finding { return listed })()
		}
		r, err = store.Diagnose(ctx)
		forgetActivity(&r)
		return err
	})
	return r, running, err
}

// forgetActivity drops what a store that the command has opened itself cannot know: its own calls are not the store's traffic.
func forgetActivity(r *diagnosis.Report) {
	r.Activity = diagnosis.Activity{}
	if r.Lag.Unmaterialized != nil {
		r.Lag.Unmaterialized.Age = 0
	}
}

// handlerURL is where a store serves its Handler.
type handlerURL string

// Health asks at the path that does no I/O.
func (h handlerURL) Health(ctx context.Context) (diagnosis.Report, error) {
	address, err := url.Parse(string(h))
	if err != nil {
		return diagnosis.Report{}, err
	}
	if path.Base(address.Path) != "health" {
		address = address.JoinPath("health")
	}
	return handlerURL(address.String()).Diagnose(ctx)
}

// Diagnose asks at the URL itself.
func (h handlerURL) Diagnose(ctx context.Context) (r diagnosis.Report, err error) {
	ctx, cancel := context.WithTimeout(ctx, doctorTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, string(h), nil)
	if err != nil {
		return r, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return r, err
	}
	defer func() { _ = response.Body.Close() }() // it has only been read
	err = json.NewDecoder(io.LimitReader(response.Body, maxReportBytes)).Decode(&r)
	if err == nil && r.Health == "" {
		err = errors.New("it has no health")
	}
	if err != nil {
		return diagnosis.Report{}, fmt.Errorf("%s answered %s, and not with a store's report: %w", request.URL.Redacted(), plain(response.Status), err)
	}
	return r, nil
}

func (a *app) describe(r *diagnosis.Report, running, limits bool) string {
	text := fmt.Sprintf("store %s is %s (Headwater %s)", display(r.Store), plain(string(r.Health)), plain(r.Build.Version))
	switch {
	case running:
		text += "\n" + describeFindings(r) + "\n" + describeActivity(&r.Activity) + describeLag(&r.Lag)
	case !a.inDirectory():
		text += "\n" + describeFindings(r) + "\n" + sharedRates
	default:
		text += " (not running, so it has no rates)\n" + describeFindings(r)
	}
	if !limits {
		return text
	}
	var rows []string
	for _, l := range r.Limits {
		rows = append(rows, display(l.Name)+"\t"+limitValue(l))
	}
	return text + "\n" + table(rows)
}

func describeFindings(r *diagnosis.Report) string {
	var text strings.Builder
	for i, f := range r.Findings {
		fmt.Fprintf(&text, "\n%d. %s: %s", i+1, f.Severity, f.Bottleneck)
		for _, subject := range [][2]string{{"stream", f.Stream}, {"hold", f.Hold}, {"root", f.Root}, {"provider", f.Provider}, {"operation", f.Operation}} {
			if subject[1] != "" {
				fmt.Fprintf(&text, ", %s %s", subject[0], display(subject[1]))
			}
		}
		fmt.Fprintf(&text, "\n   evidence: %s\n   advice:   %s\n", plain(f.Evidence), plain(f.Advice))
	}
	if r.Incomplete != "" {
		fmt.Fprintf(&text, "\nfindings may be missing: %s\n", plain(r.Incomplete))
	} else if r.Omitted > 0 {
		fmt.Fprintf(&text, "\nand %d more like those\n", r.Omitted)
	} else if len(r.Findings) == 0 {
		text.WriteString("nothing is holding it back\n")
	}
	return text.String()
}

func limitValue(l diagnosis.Limit) string {
	switch l.Unit {
	case "bytes":
		return size(l.Value)
	case "ns":
		return time.Duration(l.Value).String()
	}
	return strconv.FormatInt(l.Value, 10)
}

// plain keeps a sentence from elsewhere from acting on the terminal.
func plain(text string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, text)
}
