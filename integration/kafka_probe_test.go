package integration

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// wire sends requests just as they are: a client would correct or refuse the wrong ones.
type wire struct {
	address string
	conn    net.Conn
	sent    int32
}

func (w *wire) close() {
	if w.conn != nil {
		_ = w.conn.Close()
		w.conn = nil
	}
}

func (w *wire) exchange(req kmsg.Request) (resp kmsg.Response, err error) {
	defer func() {
		if err != nil {
			w.close()
		}
	}()
	resp = req.ResponseKind()
	if w.conn == nil {
		w.conn, err = net.Dial("tcp", w.address)
		if err != nil {
			return resp, err
		}
	}
	_ = w.conn.SetDeadline(time.Now().Add(30 * time.Second))
	w.sent++
	if _, err := w.conn.Write(kmsg.NewRequestFormatter(kmsg.FormatterClientID("probe")).AppendRequest(nil, req, w.sent)); err != nil {
		return resp, err
	}
	if produce, is := req.(*kmsg.ProduceRequest); is && produce.Acks == 0 {
		return resp, nil
	}
	var header struct{ Size, Correlation int32 }
	if err := binary.Read(w.conn, binary.BigEndian, &header); err != nil {
		return resp, err
	}
	if header.Correlation != w.sent {
		return resp, errUnreadable
	}
	body := make([]byte, header.Size-4)
	if _, err := io.ReadFull(w.conn, body); err != nil {
		return resp, err
	}
	if resp.IsFlexible() {
		body = body[1:] // the header's empty list of tags
	}
	if resp.ReadFrom(body) != nil {
		return resp, errUnreadable
	}
	return resp, nil
}

var errUnreadable = errors.New("unreadable answer")

// probe runs scripts against one server, and keeps its answers in a form that can be compared.
type probe struct {
	t       *testing.T
	wire    wire
	script  string
	answers []answer
	// aliases stand for the IDs that each server chooses for itself.
	aliases map[string]string
}

type answer struct{ step, request, text string }

// transient codes tell a client only to ask again.
var transient = regexp.MustCompile("COORDINATOR_LOAD_IN_PROGRESS|COORDINATOR_NOT_AVAILABLE|NOT_COORDINATOR|CONCURRENT_TRANSACTIONS|LEADER_NOT_AVAILABLE|NOT_LEADER")

// try repeats a request until done accepts the answer, or for so long that it never will.
func (p *probe) try(req kmsg.Request, done func(text string) bool) (kmsg.Response, error) {
	for end := time.Now().Add(20 * time.Second); ; time.Sleep(20 * time.Millisecond) {
		resp, err := p.wire.exchange(req)
		if text := p.show(resp); err != nil || !transient.MatchString(text) && done(text) || time.Now().After(end) {
			return resp, err
		}
	}
}

func (p *probe) send(req kmsg.Request) (kmsg.Response, error) {
	return p.try(req, func(string) bool { return true })
}

// ask makes one step.
func (p *probe) ask(step string, req kmsg.Request) kmsg.Response {
	resp, err := p.send(req)
	p.record(step, req, resp, err)
	return resp
}

// await is a step whose answer comes to include want: Apache Kafka applies changes of
// metadata, and writes markers, after it has answered.
func (p *probe) await(step string, req kmsg.Request, want string) kmsg.Response {
	resp, err := p.try(req, func(text string) bool { return strings.Contains(text, want) })
	p.record(step, req, resp, err)
	return resp
}

// park sends a request that waits, on a connection of its own. The function takes its answer.
func (p *probe) park(req kmsg.Request) func(step string) kmsg.Response {
	var resp kmsg.Response
	done := make(chan error, 1)
	go func() {
		w := wire{address: p.wire.address}
		defer w.close()
		var err error
		resp, err = w.exchange(req)
		done <- err
	}()
	return func(step string) kmsg.Response {
		err := <-done
		p.record(step, req, resp, err)
		return resp
	}
}

func (p *probe) record(step string, req kmsg.Request, resp kmsg.Response, err error) {
	text := p.show(resp)
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		text = "no answer"
	case errors.Is(err, errUnreadable):
		text = err.Error()
	case err != nil:
		text = "connection closed"
	}
	p.note(step, req, text)
}

func (p *probe) note(step string, req kmsg.Request, text string) {
	p.answers = append(p.answers, answer{p.script + ": " + step, fmt.Sprint(kmsg.NameForKey(req.Key()), " v", req.GetVersion()), text})
}

// compared lists the fields that are compared beside error codes and the lists that hold them.
var compared = map[kmsg.Key]string{
	kmsg.Produce:              "Partition BaseOffset LogStartOffset",
	kmsg.Fetch:                "Partition HighWatermark LastStableOffset LogStartOffset ProducerID FirstOffset RecordBatches",
	kmsg.ListOffsets:          "Offset Timestamp",
	kmsg.Metadata:             "IsInternal Partition AuthorizedOperations",
	kmsg.OffsetCommit:         "Partition",
	kmsg.OffsetFetch:          "Group Topic Partition Offset LeaderEpoch Metadata",
	kmsg.JoinGroup:            "Generation Protocol LeaderID SkipAssignment MemberID InstanceID ProtocolMetadata",
	kmsg.SyncGroup:            "MemberAssignment",
	kmsg.DescribeGroups:       "State ProtocolType Protocol MemberID InstanceID ClientID MemberAssignment AuthorizedOperations",
	kmsg.ListGroups:           "Group ProtocolType GroupState GroupType",
	kmsg.CreateTopics:         "NumPartitions ReplicationFactor",
	kmsg.DeleteRecords:        "LowWatermark",
	kmsg.InitProducerID:       "ProducerID",
	kmsg.OffsetForLeaderEpoch: "EndOffset",
	kmsg.AddPartitionsToTxn:   "Partition",
	kmsg.DescribeConfigs:      "Name Value Source",
	kmsg.OffsetDelete:         "Partition",
	kmsg.DescribeCluster:      "ClusterAuthorizedOperations",
	kmsg.DescribeLogDirs:      "Topic Partition Size OffsetLag IsFuture",
	kmsg.DescribeProducers:    "Partition ProducerID ProducerEpoch LastSequence CurrentTxnStartOffset",
	kmsg.DescribeTransactions: "State TimeoutMillis ProducerID ProducerEpoch Topic Partitions",
	kmsg.ListTransactions:     "UnknownStateFilters TransactionalID ProducerID TransactionState",

	kmsg.ConsumerGroupHeartbeat: "MemberID MemberEpoch Assignment",
	kmsg.ConsumerGroupDescribe: "State Epoch AssignmentEpoch AssignorName MemberID InstanceID RackID MemberEpoch ClientID " +
		"SubscribedTopics SubscribedTopicRegex Assignment TargetAssignment MemberType AuthorizedOperations",

	kmsg.DescribeACLs:                 aclFields,
	kmsg.DeleteACLs:                   aclFields,
	kmsg.DescribeUserSCRAMCredentials: "User Mechanism Iterations",
	kmsg.AlterUserSCRAMCredentials:    "User",
}

func (p *probe) show(resp kmsg.Response) string {
	if text := p.showStruct(reflect.ValueOf(resp).Elem(), strings.Fields(compared[kmsg.Key(resp.Key())])); text != "" {
		return text
	}
	return "ok"
}

func (p *probe) showStruct(v reflect.Value, fields []string) string {
	var parts []string
	if code := v.FieldByName("ErrorCode"); code.IsValid() && code.Int() != 0 {
		// Clients read nothing else beside an error.
		if partition := v.FieldByName("Partition"); partition.IsValid() && slices.Contains(fields, "Partition") {
			parts = append(parts, fmt.Sprint("Partition=", partition))
		}
		return strings.Join(append(parts, kerr.TypedErrorForCode(int16(code.Int())).Message), " ")
	}
	for field, value := range v.Fields() {
		if value.Kind() == reflect.Slice && value.Type().Elem().Kind() == reflect.Struct {
			var items []string
			for i := range value.Len() {
				if item := p.showStruct(value.Index(i), fields); item != "" {
					items = append(items, item)
				}
			}
			slices.Sort(items)
			if len(items) > 1 || len(items) == 1 && field.Name != "Topics" && field.Name != "Partitions" {
				parts = append(parts, field.Name+"["+strings.Join(items, "; ")+"]")
			} else {
				parts = append(parts, items...)
			}
		} else if slices.Contains(fields, field.Name) {
			parts = append(parts, field.Name+"="+p.showValue(field.Name, reflect.Indirect(value)))
		}
	}
	return strings.Join(parts, " ")
}

func (p *probe) showValue(name string, v reflect.Value) string {
	switch {
	case !v.IsValid():
		return "null"
	case name == "RecordBatches":
		return showBatches(v.Bytes())
	case name == "Assignment" || name == "TargetAssignment":
		return p.showAssignment(v.Interface())
	case name == "ProducerID":
		return p.alias("producer", fmt.Sprint(v))
	case (name == "MemberID" || name == "LeaderID") && v.String() != "":
		return p.alias("member", v.String())
	case v.Kind() == reflect.Slice || v.Kind() == reflect.String:
		return fmt.Sprintf("%q", v)
	}
	return fmt.Sprint(v)
}

// alias numbers a script's IDs in the order in which they first appear.
func (p *probe) alias(kind, id string) string {
	prefix := p.script + "/" + kind + "/"
	if p.aliases[prefix+id] == "" {
		n := 1
		for key := range p.aliases {
			if strings.HasPrefix(key, prefix) {
				n++
			}
		}
		p.aliases[prefix+id] = fmt.Sprint(kind, n)
	}
	return p.aliases[prefix+id]
}
