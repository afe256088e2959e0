package access

import (
	"cmp"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/headwater-log/headwater/outcome"
)

// Kind is a kind of resource.
type Kind string

const (
	// Topic is a Kafka topic, or a stream that is offered as one.
	Topic Kind = "topic"
	// Group is a Kafka consumer group.
	Group Kind = "group"
	// Transaction is a Kafka transactional ID.
	Transaction Kind = "transaction"
	// PulsarTopic is named "tenant/namespace/topic", and covers its partitions. A namespace is "tenant/namespace/", and a tenant "tenant/".
	PulsarTopic Kind = "pulsar-topic"
	// Stream is any other stream, as the console shows it.
	Stream Kind = "stream"
	// Cluster is the servers as a whole, with their rules and users. Its name is [ClusterName].
	Cluster Kind = "cluster"
)

// ClusterName is the one that Kafka's tools give the cluster.
const ClusterName = "kafka-cluster"

// Operation is something that is done to a resource. They are those of Kafka's ACLs.
type Operation string

const (
	// All stands in a rule for every operation.
	All    Operation = "all"
	Read   Operation = "read"
	Write  Operation = "write"
	Create Operation = "create"
	Delete Operation = "delete"
	// Alter is to administer.
	Alter Operation = "alter"
	// Describe is to see that a resource exists, and how it stands. To allow Read, Write, Delete or Alter allows it too.
	Describe Operation = "describe"
	// DescribeConfigs is also allowed by allowing AlterConfigs.
	DescribeConfigs Operation = "describe-configs"
	AlterConfigs    Operation = "alter-configs"
	// IdempotentWrite and ClusterAction are on the cluster, for Kafka's tools. A user who may write to some topic needs neither.
	IdempotentWrite Operation = "idempotent-write"
	ClusterAction   Operation = "cluster-action"
)

var (
	kinds      = []Kind{Topic, Group, Transaction, PulsarTopic, Stream, Cluster}
	operations = []Operation{All, Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs, IdempotentWrite, ClusterAction}
)

var (
	// pulsarName matches every name, a tenant, a namespace or a topic.
	pulsarName      = regexp.MustCompile(`^(\*|[^/]+/([^/]+/[^/]*)?)$`)
	pulsarPartition = regexp.MustCompile(`-partition-[0-9]{1,9}$`)
)

// Any stands in a rule for every user, every host, or every name of its kind.
const Any = "*"

// maxNameBytes bounds the name of a user or a resource.
const maxNameBytes = 4 << 10

// Rule allows or denies one operation. A rule that denies wins over all that allow.
type Rule struct {
	User      string    `json:"user"`
	Deny      bool      `json:"deny,omitempty"`
	Operation Operation `json:"operation"`
	Kind      Kind      `json:"kind"`
	Name      string    `json:"name"`
	// Prefix makes it a rule for every name that begins with Name.
	Prefix bool `json:"prefix,omitempty"`
	// Host is the IP address that the client must come from. Empty is any.
	Host string `json:"host,omitempty"`
}

// Check returns class Invalid for a rule that could never apply. One that was meant to deny would otherwise fail in silence.
func (r Rule) Check() error {
	_, notAddress := netip.ParseAddr(r.Host)
	switch {
	case !slices.Contains(kinds, r.Kind):
		return outcome.New(outcome.Invalid, "%.100q is not a kind of resource: those are %v", r.Kind, kinds)
	case !slices.Contains(operations, r.Operation):
		return outcome.New(outcome.Invalid, "%.100q is not an operation: those are %v", r.Operation, operations)
	case r.Host != "" && notAddress != nil:
		return outcome.New(outcome.Invalid, "a rule's host is an IP address, and %.100q is not", r.Host)
	case r.Kind == Cluster && r.Name != ClusterName:
		return outcome.New(outcome.Invalid, "the cluster's name is %s", ClusterName)
	case r.Prefix && r.Name == Any:
		return outcome.New(outcome.Invalid, "%s is no prefix: as a whole name, it stands for every name", Any)
	case r.Kind == PulsarTopic && (strings.Contains(r.Name, "://") || (!r.Prefix && (!pulsarName.MatchString(r.Name) || pulsarPartition.MatchString(r.Name)))):
		return outcome.New(outcome.Invalid, "a rule names a Pulsar topic as tenant/namespace/topic, with no persistent:// and no partition")
	}
	return cmp.Or(checkName("user", r.User), checkName("resource", r.Name))
}

func checkName(of, name string) error {
	if name == "" || len(name) > maxNameBytes || !utf8.ValidString(name) {
		return outcome.New(outcome.Invalid, "a %s's name is from 1 to %d bytes of UTF-8", of, maxNameBytes)
	}
	return nil
}

// covers reports whether a rule for one operation applies to a request for another. Only what is allowed implies more.
func (o Operation) covers(asked Operation, deny bool) bool {
	switch {
	case o == asked || o == All:
		return true
	case deny:
		return false
	case asked == Describe:
		return o == Read || o == Write || o == Delete || o == Alter
	}
	return asked == DescribeConfigs && o == AlterConfigs
}
