package coord

import "github.com/headwater-log/headwater/internal/wiring"

// wired has the methods that only this module's other packages call.
type wired struct{ *Engine }

// Wiring is for this module's own packages. A host cannot call it.
func (e *Engine) Wiring(wiring.Key) wired { return wired{e} }
