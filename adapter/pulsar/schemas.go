package pulsar

import (
	"bytes"
	"context"
	"encoding/binary"
	"slices"

	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/adapter/pulsar/internal/wire"
	"github.com/headwater-log/headwater/adapter/pulsar/topic"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/outcome"
)

const maxSchemaVersions, maxSchemasBytes = 1000, 16 << 20

// schemas is a topic's record in "pulsar/schemas", which its partitions share. A version is an index in it.
// One with no type marks a deletion: those before it serve only to read the messages that were written with them.
type schemas struct {
	Versions []wire.Schema `pb:"1"`
}

// firstLive returns the first version after the last deletion.
func (all schemas) firstLive() int {
	first := len(all.Versions)
	for first > 0 && all.Versions[first-1].Type != 0 {
		first--
	}
	return first
}

func (s *Server) schemaRecords() *coord.Namespace { return s.store.Namespace("pulsar/schemas") }

// schemasOf returns the record with the encoded schemas as its value, also if they are in its blob.
func (s *Server) schemasOf(ctx context.Context, name topic.Name) (all schemas, r coord.Record, err error) {
	base, _ := partitionOf(name)
	r, err = s.schemaRecords().Get(ctx, string(base))
	if err != nil {
		return all, r, err
	}
	if r.BlobSize() > 0 {
		r.Value, err = s.schemaRecords().Blob(ctx, r)
	}
	if err == nil && wire.Decode(r.Value, &all) != nil {
		err = outcome.New(outcome.Damaged, "the schemas of %v are malformed", base)
	}
	return all, r, err
}

func versionOf(index int) []byte { return binary.BigEndian.AppendUint64(nil, uint64(index)) }

// typed reports whether a schema says anything. Raw bytes, and the types that only adapt to what is there, do not.
func typed(schema *wire.Schema) bool { return schema != nil && schema.Type > 0 && schema.Type <= 20 }

// storing says when a schema that is new is stored.
type storing int

const (
	storeNone storing = iota
	storeFirst
	storeAny
)

// register returns a schema's version, and stores it if it is new and the caller has it stored. Its type must be the topic's.
func (s *Server) register(ctx context.Context, name topic.Name, schema *wire.Schema, stores storing) (version []byte, err error) {
	for typed(schema) {
		all, r, err := s.schemasOf(ctx, name)
		first := all.firstLive()
		live := all.Versions[first:]
		i := slices.IndexFunc(live, func(known wire.Schema) bool { return known.Type == schema.Type && bytes.Equal(known.Data, schema.Data) })
		switch {
		case err != nil:
		case i >= 0:
			return versionOf(first + i), nil
		case len(live) > 0 && live[0].Type != schema.Type:
			return nil, outcome.Wrap(outcome.Invalid, wire.IncompatibleSchema, "the topic's schema has type %d, not %d", live[0].Type, schema.Type)
		case stores == storeNone || (stores == storeFirst && len(live) > 0):
			return nil, nil
		default:
			err = s.appendSchema(ctx, all, r, *schema)
		}
		if err != nil && outcome.ClassOf(err) != outcome.Conflict {
			return nil, err
		}
	}
	return []byte{}, nil
}

func (s *Server) appendSchema(ctx context.Context, all schemas, r coord.Record, added wire.Schema) error {
	added.Data = append([]byte{}, added.Data...) // clients need the field, even if it is empty
	// Adding to the stored bytes keeps the fields that only a later version knows.
	change := coord.Change{Old: r, Value: wire.Append(r.Value, &schemas{[]wire.Schema{added}})}
	if len(all.Versions) >= maxSchemaVersions || len(change.Value) > maxSchemasBytes {
		return outcome.New(outcome.TooLarge, "a topic has at most %d schemas, of %d bytes together", maxSchemaVersions, maxSchemasBytes)
	}
	if len(change.Value) > coord.MaxValueBytes {
		change.Value, change.Blob = nil, change.Value
	}
	_, err := s.schemaRecords().Commit(ctx, coord.Txn{Changes: []coord.Change{change}})
	return err
}

// unversioned is the version of a message that was written as raw bytes. Pulsar's own meaning of it is "the latest".
const unversioned = -1

// findSchema returns a version of a topic's schema, or with a nil version the latest. A message that
// was written as raw bytes has an empty version or unversioned. It is read by the latest schema, or as bytes if there is none.
func (s *Server) findSchema(ctx context.Context, name topic.Name, version []byte) (_ wire.Schema, index int, err error) {
	all, _, err := s.schemasOf(ctx, name)
	if err != nil {
		return wire.Schema{}, 0, err
	}
	wanted := int64(unversioned)
	if len(version) == 8 {
		wanted = int64(binary.BigEndian.Uint64(version))
	}
	if wanted == unversioned {
		if all.firstLive() < len(all.Versions) {
			wanted = int64(len(all.Versions)) - 1
		}
		if wanted < 0 && version != nil {
			return wire.Schema{Data: []byte{}}, unversioned, nil
		}
	}
	if wanted < 0 || wanted >= int64(len(all.Versions)) {
		return wire.Schema{}, 0, outcome.New(outcome.NotFound, "the topic has no such schema")
	}
	return all.Versions[wanted], int(wanted), nil
}

func (c *conn) getSchema(ctx context.Context, req *wire.GetSchema) ([]byte, error) {
	name, err := c.topicFor(access.Describe, req.Topic)
	var schema wire.Schema
	var index int
	if err == nil {
		schema, index, err = c.findSchema(ctx, name, req.Version)
	}
	if err != nil {
		return wire.Frame(wire.TypeGetSchemaResponse, failure(req.Request, err), 0), err
	}
	return wire.Frame(wire.TypeGetSchemaResponse, &wire.GetSchemaResponse{Request: req.Request, Schema: schema, Version: versionOf(index)}, 0), nil
}

func (c *conn) addSchema(ctx context.Context, req *wire.AddSchema) ([]byte, error) {
	name, err := c.topicFor(access.Write, req.Topic)
	var version []byte
	if err == nil {
		_, err = c.store.Open(ctx, name.Stream())
	}
	if err == nil {
		version, err = c.register(ctx, name, &req.Schema, storeAny)
	}
	if err != nil {
		return wire.Frame(wire.TypeAddSchemaResponse, failure(req.Request, err), 0), err
	}
	if len(version) == 0 { // Go's client puts an empty version in its messages, and panics when it looks that up over HTTP
		version = versionOf(unversioned)
	}
	return wire.Frame(wire.TypeAddSchemaResponse, &wire.AddSchemaResponse{Request: req.Request, Version: version}, 0), nil
}
