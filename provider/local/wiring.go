package local

import "github.com/headwater-log/headwater/internal/wiring"

// wired has the methods that only this module's other packages call.
type wired struct{ *Provider }

// Wiring is for this module's own packages. A host cannot call it.
func (p *Provider) Wiring(wiring.Key) wired { return wired{p} }
