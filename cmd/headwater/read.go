package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"

	"github.com/spf13/cobra"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/stream"
)

func (a *app) readCommand() *cobra.Command {
	f, req := formatLines, stream.ScanRequest{View: stream.Committed}
	var cmd *cobra.Command
	cmd = a.command("read --store DIR STREAM", "Print a stream's entries", cobra.ExactArgs(1),
		func(ctx context.Context, args []string) error {
			if !cmd.Flags().Changed("from") {
				req.From = stream.Oldest
			}
			return a.withStream(ctx, args[0], func(s *headwater.Stream) error { return a.read(ctx, s, req, f) })
		})
	flags := cmd.Flags()
	flags.Int64Var((*int64)(&req.From), "from", 0, "the first `offset` (default: the oldest kept)")
	flags.BoolVar(&req.Follow, "follow", false, "wait for more, until interrupted or the stream is sealed")
	flags.Var(textFlag{&req.View, "view"}, "view", "committed or compacted")
	flags.Var(textFlag{&f, "format"}, "format", "lines, jsonl or raw")
	return cmd
}

func (a *app) read(ctx context.Context, s *headwater.Stream, req stream.ScanRequest, f format) error {
	out := bufio.NewWriterSize(a.stdout, 256<<10)
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	bar := a.progress()
	defer bar.clear()
	quiet := isTerminal(a.stdout) // the entries themselves show progress there
	for entry, err := range s.Scan(ctx, req) {
		if err != nil {
			if req.Follow && ctx.Err() != nil {
				break // an interrupt is how following ends
			}
			return cmp.Or(out.Flush(), err)
		}
		if f == formatJSONL {
			err = encoder.Encode(encodeEntry(&entry))
		} else if _, err = out.Write(entry.Value); err == nil && f == formatLines {
			err = out.WriteByte('\n')
		}
		if err == nil && req.Follow {
			err = out.Flush()
		}
		if err != nil {
			return err
		}
		if !quiet && entry.Offset%256 == 0 {
			bar.show("at offset %d", entry.Offset)
		}
	}
	return out.Flush()
}
