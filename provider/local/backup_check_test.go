package local_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

func TestABackupOfDamageFailsAndDoesNotOpen(t *testing.T) {
	value := storetest.Noise(1, 100)
	harms := map[string]func(path string, data []byte, at int) error{
		"removed": func(path string, _ []byte, _ int) error { return os.Remove(path) },
		"cut":     func(path string, _ []byte, at int) error { return os.Truncate(path, int64(at)) },
		"flipped": func(path string, data []byte, at int) error {
			data[at] ^= 1
			return os.WriteFile(path, data, 0o600)
		},
	}
	for pattern, config := range map[string]stream.Config{"logs/*": storetest.LedgerOnly, "objects/*/*": storetest.ObjectWAL} {
		for how, harm := range harms {
			t.Run(config.Profile.String()+" "+how, func(t *testing.T) {
				t.Parallel()
				dir, to := check.Must(filepath.EvalSymlinks(t.TempDir()))(t), t.TempDir()
				small := func(o *headwater.Options) { o.Append.LedgerBytes = 64 << 10 }
				n := storetest.OpenDir(t, dir, small)
				n.Stream("s", config).MustAppend(stream.Entry{Value: value})
				n.MustClose()
				n = storetest.OpenDir(t, dir, small)
				s := n.Stream("s", config)
				s.Add("later")
				var harmed string
				for _, path := range check.Must(filepath.Glob(filepath.Join(dir, pattern)))(t) {
					data, _ := os.ReadFile(path) // a spare ledger may have been renamed
					if at := bytes.Index(data, value); at >= 0 {
						harmed = path
						check.OK(t, harm(path, data, at))
					}
				}

				err := check.Refused(t, n.Backup(t.Context(), to), outcome.Damaged)
				check.Equal(t, err.Stream, "s")
				check.Equal(t, []int64{err.Damage.Start, err.Damage.End}, []int64{0, 1})
				check.True(t, strings.Contains(err.Error(), "the file is "+harmed+";"), err.Error())
				check.True(t, strings.Contains(err.Error(), "keep your earlier backups"), err.Error())
				check.Refused(t, check.ErrOf(headwater.Open(t.Context(), to, headwater.Options{})), outcome.Damaged)
				found := n.Findings(diagnosis.Damage)
				check.Equal(t, len(found), 1)
				check.True(t, strings.HasPrefix(found[0].Evidence, "offsets [0, 1): "+harmed+" "), found[0].Evidence)

				s.MustTrim(1)
				to = t.TempDir()
				check.OK(t, n.Backup(t.Context(), to))
				storetest.OpenDir(t, to, small).Stream("s", config).CheckValues("later")
			})
		}
	}
}
