package backup_test

import (
	"path/filepath"
	"testing"

	"github.com/headwater-log/headwater/backup"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/providertest"
)

func TestADirectoryKeepsTheContractOfObjects(t *testing.T) {
	providertest.TestObjects(t, func(t *testing.T) provider.Objects { return backup.Directory(filepath.Join(t.TempDir(), "new")) })
}
