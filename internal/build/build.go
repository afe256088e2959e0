// Package build says what code is running.
package build

import (
	"cmp"
	"runtime"
	"runtime/debug"

	"github.com/headwater-log/headwater/diagnosis"
)

// Info returns what the binary knows of itself.
func Info() diagnosis.Build {
	b := diagnosis.Build{Version: "unknown", Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, module := range append([]*debug.Module{&info.Main}, info.Deps...) {
			if module.Path == "github.com/headwater-log/headwater" {
				b.Version = cmp.Or(module.Version, b.Version)
			}
		}
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				b.Revision = setting.Value
			}
		}
	}
	return b
}
