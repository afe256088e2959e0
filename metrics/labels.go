package metrics

import (
	"fmt"

	"go.opentelemetry.io/otel/attribute"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// Labels are the dimensions of a measurement. Zero fields are left out.
type Labels struct {
	Profile stream.Profile
	View    stream.View
	Outcome outcome.Outcome
	Class   outcome.Class
	Level   Level
	// Provider is the Name in a provider's Info.
	Provider string
	// Protocol is an adapter's, and Code one of that protocol's fixed set of errors.
	Protocol, Code string
	// Kind is a value of the instrument's own dimension: an enum, or a constant [Word].
	Kind fmt.Stringer
}

// Word is a value of a dimension that has no enum of its own.
type Word string

func (w Word) String() string { return string(w) }

// Level stands for a generation, whose numbers have no bound.
type Level uint8

const (
	Commit Level = iota + 1 // generation 0: commits in the primary WAL, and their index
	Built                   // written from commits, or by compaction
	Merged                  // written from other generations, or to replace a bad one
)

func (l Level) String() string {
	if l > Merged {
		l = 0
	}
	return [...]string{"unset", "commit", "built", "merged"}[l]
}

// Dimension is a label's key and the values that it can take. Values is nil where the host chooses them.
type Dimension struct {
	Key    string
	Values []string
}

const (
	storeKey    = "headwater.store"
	streamKey   = "headwater.stream"
	cursorKey   = "headwater.cursor"
	protocolKey = "headwater.protocol"
	codeKey     = "headwater.code"
	profileKey  = "headwater.profile"
	viewKey     = "headwater.view"
	outcomeKey  = "headwater.outcome"
	classKey    = "error.type"
	levelKey    = "headwater.generation"
	providerKey = "headwater.provider"
)

func enum[T outcome.Enum](key string) Dimension { return Dimension{key, names(outcome.All[T]()...)} }

func names[T fmt.Stringer](values ...T) (names []string) {
	for _, v := range values {
		names = append(names, v.String())
	}
	return names
}

// attributes returns the labels of a measurement of d.
func (l Labels) attributes(store attribute.KeyValue, d *Definition) []attribute.KeyValue {
	list := []attribute.KeyValue{store}
	add := func(set bool, key string, value fmt.Stringer) {
		if set {
			list = append(list, attribute.Stringer(key, value))
		}
	}
	add(l.Profile != 0, profileKey, l.Profile)
	add(l.View != 0, viewKey, l.View)
	add(l.Outcome != 0, outcomeKey, l.Outcome)
	add(l.Class != 0, classKey, l.Class)
	add(l.Level != 0, levelKey, l.Level)
	add(l.Provider != "", providerKey, Word(l.Provider))
	add(l.Protocol != "", protocolKey, Word(l.Protocol))
	add(l.Code != "", codeKey, Word(l.Code))
	if l.Kind != nil {
		add(true, d.Dimensions[0].Key, l.Kind)
	}
	return list
}
