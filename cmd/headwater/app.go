package main

import (
	"cmp"
	"context"
	"encoding"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/provider"
)

// app is what the commands share.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer

	dir, meta, objects, ledgers string
	json                        bool
	// args is the command line, and wrap, if set, goes round the providers.
	args []string
	wrap func(provider.Set) provider.Set
	// resident says that the command is serve, which keeps its store until it is stopped.
	resident bool
}

// command returns a command with the flags that choose a store.
func (a *app) command(use, short string, args cobra.PositionalArgs, do func(ctx context.Context, args []string) error) *cobra.Command {
	cmd := &cobra.Command{
		Use: use, Short: short,
		Args: func(cmd *cobra.Command, given []string) error {
			if err := args(cmd, given); err != nil {
				return fmt.Errorf("%w\nusage: %s", err, cmd.UseLine())
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if a.dir == "" {
				a.meta = cmp.Or(a.meta, os.Getenv("HEADWATER_META"))
			}
			return do(cmd.Context(), args)
		},
	}
	cmd.Flags().StringVar(&a.dir, "store", "", "the store's `directory`, or the s3://, gs:// or azblob:// URL of a store that is wholly in a bucket")
	cmd.Flags().StringVar(&a.meta, "meta", "", "in place of --store, share the store through this etcd:// or postgres:// `URL` (default $HEADWATER_META)")
	cmd.Flags().StringVar(&a.objects, "objects", "", "keep objects in this bucket: an s3://, gs:// or azblob:// `URL`")
	cmd.Flags().StringVar(&a.ledgers, "ledgers", "", "with --meta, keep ledgers in the cluster at this bookkeeper:// `URL`")
	return cmd
}

// reporting adds --json to a command.
func (a *app) reporting(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolVar(&a.json, "json", false, "report in JSON")
	return cmd
}

// existing is the options of a command that does one thing to a store that is there already.
func existing() headwater.Options {
	return headwater.Options{MustExist: true, Materialize: materialize.Options{Manual: true}, GC: gc.Options{Manual: true}}
}

// warn tells of something that does not end the command.
func (a *app) warn(format string, args ...any) {
	_, _ = fmt.Fprintln(a.stderr, "headwater:", a.redact(fmt.Sprintf(format, args...))) // there is nowhere else to tell of a failure
}

// report prints value as JSON, or else the text.
func report[T any](a *app, value T, text string) error {
	if !a.json {
		_, err := io.WriteString(a.stdout, text)
		return err
	}
	encoder := json.NewEncoder(a.stdout)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

// display quotes a name that would break a line of text, or act on the terminal.
func display(name string) string {
	if strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) || r == ' ' || r == '"' }) {
		return strconv.Quote(name)
	}
	return name
}

// textFlag is a flag whose value parses itself.
type textFlag struct {
	value interface {
		encoding.TextUnmarshaler
		fmt.Stringer
	}
	kind string
}

func (f textFlag) Set(text string) error { return f.value.UnmarshalText([]byte(text)) }
func (f textFlag) String() string        { return f.value.String() }
func (f textFlag) Type() string          { return f.kind }
