package salvage_test

import (
	"fmt"
	"testing"

	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
)

func TestALostAccessPolicyLeavesPermissionsOn(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*testing.T, string){
		"blob":   func(t *testing.T, dir string) { flipIn(t, dir, []byte(`"topic 999"`)) },
		"record": func(t *testing.T, dir string) { spoil(t, dir, "u") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			n := storetest.OpenDir(t, dir, small)
			check.OK(t, access.Update(t.Context(), n.Store, func(p *access.Policy) error {
				p.On = true
				for i := range 1000 { // which need a blob
					p.Rules = append(p.Rules, access.Rule{User: "ann", Operation: access.Read, Kind: access.Topic, Name: fmt.Sprint("topic ", i)})
				}
				return nil
			}))
			n.MustClose()
			lose(t, dir)

			n, report := rescueDir(t, dir)
			check.Equal(t, check.Must(access.Load(t.Context(), n.Store))(t), access.Policy{On: true})
			check.Equal(t, len(report.LostRecords), 1)
		})
	}
}
