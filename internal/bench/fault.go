package bench

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
)

// Fault is a time in the run when something is wrong. Its text is NAME@AT+FOR. One of
// [Injected] is caused by the run itself; any other only declares what somebody else does.
type Fault struct {
	Name    string
	At, For time.Duration
}

func (f Fault) String() string { return fmt.Sprintf("%s@%v+%v", f.Name, f.At, f.For) }

func (f Fault) MarshalText() ([]byte, error) { return []byte(f.String()), nil }

func (f *Fault) UnmarshalText(text []byte) error {
	name, times, _ := strings.Cut(string(text), "@")
	from, length, _ := strings.Cut(times, "+")
	at, atErr := time.ParseDuration(from)
	lasts, forErr := time.ParseDuration(length)
	if name == "" || atErr != nil || forErr != nil || at < 0 || lasts < 0 || max(at, lasts) > maxRunLength {
		return outcome.New(outcome.Invalid, "%.60q is not a fault like outage@2s+500ms", text)
	}
	*f = Fault{name, at, lasts}
	return nil
}

// injections give the fault of a call, from how long the trouble has left to run.
var injections = map[string]func(c faults.Call, left time.Duration) faults.Fault{
	"outage": func(faults.Call, time.Duration) faults.Fault { return faults.Fault{Kind: faults.Fail} },
	"stall":  func(_ faults.Call, left time.Duration) faults.Fault { return faults.Fault{Delay: left} },
	"objects-outage": func(c faults.Call, _ time.Duration) faults.Fault {
		return only(strings.HasPrefix(c.Op.String(), "object."), faults.Fault{Kind: faults.Fail})
	},
	"lost-replies": func(c faults.Call, _ time.Duration) faults.Fault {
		// Those that write a head. A lost reservation would only have appends refused.
		return only(len(c.Txns) > 0 && strings.HasPrefix(c.Txns[0].Then[0].Key, "h"), faults.Fault{Kind: faults.LoseReply})
	},
	"no-space": func(c faults.Call, _ time.Duration) faults.Fault {
		writes := c.Op == provider.ObjectPut || c.Op == provider.LedgerCreate || c.Op == provider.LedgerAppend
		return only(writes, faults.Fault{Kind: faults.Fail, Class: outcome.NoSpace})
	},
}

func only(applies bool, f faults.Fault) faults.Fault {
	if applies {
		return f
	}
	return faults.Fault{}
}

// Injected lists the faults that a run can cause.
func Injected() []string { return slices.Sorted(maps.Keys(injections)) }

// Injects reports whether the run causes any of its faults, and so needs [Options.Faulty].
func (w *Workload) Injects() bool {
	return slices.ContainsFunc(w.Faults, func(f Fault) bool { return injections[f.Name] != nil })
}

func (w *Workload) inject(start time.Time) func(faults.Call) faults.Fault {
	return func(c faults.Call) faults.Fault {
		now := time.Since(start)
		for _, f := range w.Faults {
			if inject := injections[f.Name]; inject != nil && now >= f.At && now < f.At+f.For {
				return inject(c, f.At+f.For-now)
			}
		}
		return faults.Fault{}
	}
}

// Recovery is how long after a fault's end things were well again. Nil is never, within the run.
type Recovery struct {
	Fault    Fault `json:"fault"`
	Injected bool  `json:"injected"`
	// Appends is until the first acknowledgement.
	Appends *time.Duration `json:"appends_ns"`
	// Backlog is until every request that was due by the fault's end had ended, and sending was on schedule again.
	Backlog *time.Duration `json:"backlog_ns"`
}
