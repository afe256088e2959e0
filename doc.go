// Package headwater stores many durable append-only streams inside a Go program: the
// storage half of a broker.
//
// [Open] keeps a store in one directory; [New] runs one on a host's own providers.
// An append returns once it is durable, and every error says whether it committed:
//
//	res, err := s.Append(ctx, stream.Entry{Key: k, Value: v})
//	switch outcome.Of(err) {
//	case outcome.KnownCommitted:    // never send again; an error here is an unfinished last step
//	case outcome.KnownNotCommitted: // send again if outcome.Retryable(err)
//	case outcome.MayHaveCommitted:  // store.Settle(ctx, res.Attempt) gives the final answer
//	}
//
// [Store.Commit] appends to several streams at once, together with acknowledgements and changes of records.
//
// Reads return only verified bytes, and report damage instead of skipping it.
//
// This package only wires the engines together. Each of them (packages wal, read,
// materialize and gc) can also be built alone from a provider.Set, with package catalog
// to create streams. Package wrap puts a host's own code around their work.
package headwater
