// Package wiring has the types through which this module's public packages call each other, for what no host needs.
//
// Go exports a name to everyone or to no one. So such a call takes a [Key], or has another type of this package
// in its signature. A host cannot name those types, and so cannot come to depend on the call.
package wiring

import "context"

// Key can be made only within this module.
type Key struct{ _ struct{} }

// Erasing is how a store has an erasure take turns with its own background work.
type Erasing struct {
	// ReplaceSnapshots replaces the snapshots of the catalog that lie among the objects.
	ReplaceSnapshots func(context.Context) error
	// CleanIndexes rewrites the key indexes without the entries that are gone.
	CleanIndexes func(context.Context) error
}
