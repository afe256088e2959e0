package wal

import (
	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

// maxBatchHeaders is needed beside the limits on bytes, because an empty header has no size but does take room.
const maxBatchHeaders = 16 << 20

// Check returns the error of a batch that no writer would ever admit, or nil. It does no I/O.
func (e *Engine) Check(batch stream.Batch) error {
	_, err := e.opts.measure(&batch)
	return err
}

// CheckJoint is Check for the batches of a joint commit.
func (e wired) CheckJoint(batches []stream.Batch, with provider.Txn) error {
	_, err := e.opts.measureJoint(batches, with)
	return err
}

// measureJoint is measure for each batch of a joint commit. The limit on a batch's size is also that on their sum.
func (o *Options) measureJoint(batches []stream.Batch, with provider.Txn) (sizes []int64, err error) {
	operations := catalog.JointOperations(len(batches)) + len(with.If) + len(with.Then)
	switch {
	case len(batches)+len(with.Then) == 0:
		return nil, outcome.New(outcome.Invalid, "the commit changes nothing")
	case len(batches) > stream.MaxJointStreams:
		return nil, outcome.Exceeds("the number of streams in one commit", int64(len(batches)), stream.MaxJointStreams)
	case operations > provider.MaxTxnOps:
		return nil, outcome.Exceeds("the number of operations in one commit", int64(operations), provider.MaxTxnOps)
	}
	sizes = make([]int64, len(batches))
	var payload int64
	for i := range batches {
		sizes[i], err = o.measure(&batches[i])
		if err != nil {
			return nil, err
		}
		for k := range batches[i].Entries {
			payload += batches[i].Entries[k].Size()
		}
	}
	if payload > o.MaxBatchBytes {
		return nil, outcome.Exceeds("the size of the commit's batches", payload, o.MaxBatchBytes)
	}
	return sizes, with.Check()
}

// measure refuses a batch that could never be admitted. Otherwise it returns the most that the batch's entries take when encoded.
func (o *Options) measure(batch *stream.Batch) (size int64, err error) {
	switch {
	case len(batch.Entries) == 0 && batch.State == nil:
		return 0, outcome.New(outcome.Invalid, "the batch has no entries, and no state")
	case len(batch.Entries) > stream.MaxBatchEntries:
		return 0, outcome.Exceeds("the number of entries", int64(len(batch.Entries)), stream.MaxBatchEntries)
	case len(batch.State) > stream.MaxStateBytes:
		return 0, outcome.Exceeds("the state's size", int64(len(batch.State)), stream.MaxStateBytes)
	case batch.ExpectedEnd != nil && *batch.ExpectedEnd < 0:
		return 0, outcome.New(outcome.OutOfRange, "the expected end %d is negative", *batch.ExpectedEnd)
	}
	size, err = o.measureKeys(batch.ExpectedKeys)
	if err != nil {
		return 0, err
	}
	var payload, headers int64
	for i := range batch.Entries {
		entry := &batch.Entries[i]
		n := entry.Size()
		switch {
		case n > o.MaxEntryBytes:
			return 0, outcome.Exceeds("an entry's size", n, o.MaxEntryBytes)
		case len(entry.Headers) > stream.MaxHeaders:
			return 0, outcome.Exceeds("an entry's number of headers", int64(len(entry.Headers)), stream.MaxHeaders)
		case entry.Span > stream.MaxSpan:
			return 0, outcome.Exceeds("an entry's span", entry.Span, stream.MaxSpan)
		case entry.Span < 0:
			return 0, outcome.New(outcome.Invalid, "entry %d has a negative span", i)
		case !entry.Time.IsZero() && !format.TimeFits(entry.Time):
			return 0, outcome.New(outcome.Invalid, "entry %d has time %v, outside the years 1678 to 2261", i, entry.Time)
		}
		payload += n
		size += n + format.MaxOverhead(entry)
		headers += int64(len(entry.Headers))
	}
	switch {
	case payload > o.MaxBatchBytes:
		return 0, outcome.Exceeds("the batch's size", payload, o.MaxBatchBytes)
	case headers > maxBatchHeaders:
		return 0, outcome.Exceeds("the batch's number of headers", headers, maxBatchHeaders)
	}
	return size, nil
}

// measureKeys refuses conditions that make no sense. Otherwise it returns the bytes of their keys.
func (o *Options) measureKeys(expected []stream.KeyOffset) (size int64, err error) {
	if len(expected) > stream.MaxExpectedKeys {
		return 0, outcome.Exceeds("the number of expected keys", int64(len(expected)), stream.MaxExpectedKeys)
	}
	for i := range expected {
		switch {
		case expected[i].Key == nil:
			return 0, outcome.New(outcome.Invalid, "expected key %d is nil", i)
		case expected[i].Offset < stream.NoEntry:
			return 0, outcome.New(outcome.OutOfRange, "expected key %d has the negative offset %d", i, expected[i].Offset)
		}
		size += int64(len(expected[i].Key))
	}
	if size > o.MaxBatchBytes {
		return 0, outcome.Exceeds("the size of the expected keys", size, o.MaxBatchBytes)
	}
	return size, nil
}
