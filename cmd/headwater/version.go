package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/build"
	stored "github.com/headwater-log/headwater/internal/format"
)

type version struct {
	diagnosis.Build
	// Format is the highest version of the stored format that it reads.
	Format int `json:"format"`
}

func (a *app) versionCommand() *cobra.Command {
	return a.reporting(&cobra.Command{
		Use: "version", Short: "Print the version of the command, and of the stored format", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			v := version{build.Info(), stored.Version}
			text := "headwater " + v.Version
			if v.Revision != "" {
				text += ", commit " + v.Revision
			}
			return report(a, v, fmt.Sprintf("%s, format %d, %s %s\n", text, v.Format, v.Go, v.Platform))
		},
	})
}
