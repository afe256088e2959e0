package local

import (
	"fmt"
	"strings"

	"github.com/headwater-log/headwater/provider"
)

func (p *Provider) objectFile(key string) string {
	return p.dir.at(objectsDir, shardOf(key), strings.ReplaceAll(key, "/", "+"))
}

// ledgerFile returns a pattern if the file was already missing at Open, because only its name had its number.
func (p *Provider) ledgerFile(id provider.LedgerID) string {
	if file, err := p.logs.find(id); err == nil {
		return p.logs.path(file.name)
	}
	return p.logs.path(fmt.Sprintf("*-%016x", uint64(id)))
}
