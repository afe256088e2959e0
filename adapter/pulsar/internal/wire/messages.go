package wire

// Type is a command's. It is also the number of the field that holds the command.
type Type int32

const (
	TypeConnect                     Type = 2
	TypeConnected                   Type = 3
	TypeSubscribe                   Type = 4
	TypeProducer                    Type = 5
	TypeSend                        Type = 6
	TypeSendReceipt                 Type = 7
	TypeSendError                   Type = 8
	TypeMessage                     Type = 9
	TypeAck                         Type = 10
	TypeFlow                        Type = 11
	TypeUnsubscribe                 Type = 12
	TypeSuccess                     Type = 13
	TypeError                       Type = 14
	TypeCloseProducer               Type = 15
	TypeCloseConsumer               Type = 16
	TypeProducerSuccess             Type = 17
	TypePing                        Type = 18
	TypePong                        Type = 19
	TypeRedeliver                   Type = 20
	TypePartitionedMetadata         Type = 21
	TypePartitionedMetadataResponse Type = 22
	TypeLookup                      Type = 23
	TypeLookupResponse              Type = 24
	TypeConsumerStats               Type = 25
	TypeConsumerStatsResponse       Type = 26
	TypeEndOfTopic                  Type = 27
	TypeSeek                        Type = 28
	TypeLastID                      Type = 29
	TypeLastIDResponse              Type = 30
	TypeActiveChange                Type = 31
	TypeTopics                      Type = 32
	TypeTopicsResponse              Type = 33
	TypeGetSchema                   Type = 34
	TypeGetSchemaResponse           Type = 35
	TypeAckResponse                 Type = 38
	TypeAddSchema                   Type = 39
	TypeAddSchemaResponse           Type = 40
	TypeNewTransaction              Type = 50 // the even types up to 62 are a transaction's, and each is answered by the next
	TypeCoordinatorConnect          Type = 62
	TypeWatchTopics                 Type = 64
	TypeUnwatchTopics               Type = 67
)

// Code is a server's error.
type Code int32

const (
	UnknownError         Code = 0
	PersistenceError     Code = 2
	AuthenticationError  Code = 3
	AuthorizationError   Code = 4
	ConsumerBusy         Code = 5
	ServiceNotReady      Code = 6
	ProducerBlocked      Code = 8
	ChecksumError        Code = 9
	TopicNotFound        Code = 11
	SubscriptionNotFound Code = 12
	ConsumerNotFound     Code = 13
	TooManyRequests      Code = 14
	TopicTerminated      Code = 15
	ProducerBusy         Code = 16
	InvalidTopicName     Code = 17
	IncompatibleSchema   Code = 18
	ConsumerAssignError  Code = 19
	NotAllowedError      Code = 22
	ProducerFenced       Code = 25
)

func (c Code) Error() string {
	return map[Code]string{
		UnknownError: "UnknownError", PersistenceError: "PersistenceError", AuthenticationError: "AuthenticationError",
		AuthorizationError: "AuthorizationError", ConsumerBusy: "ConsumerBusy", ServiceNotReady: "ServiceNotReady", ChecksumError: "ChecksumError",
		TopicNotFound: "TopicNotFound", SubscriptionNotFound: "SubscriptionNotFound", ConsumerNotFound: "ConsumerNotFound",
		TooManyRequests: "TooManyRequests", ProducerBusy: "ProducerBusy", InvalidTopicName: "InvalidTopicName",
		IncompatibleSchema: "IncompatibleSchema", ConsumerAssignError: "ConsumerAssignError", NotAllowedError: "NotAllowedError",
		TopicTerminated: "TopicTerminatedError", ProducerFenced: "ProducerFenced", ProducerBlocked: "ProducerBlockedQuotaExceededException",
	}[c]
}

// MessageID has an AckSet, if only some of its batch are meant, with a bit set for each that is not acknowledged.
type MessageID struct {
	Ledger     int64    `pb:"1"`
	Entry      int64    `pb:"2"`
	Partition  *int32   `pb:"3"`
	BatchIndex *int32   `pb:"4"`
	AckSet     []uint64 `pb:"5"`
}

type Schema struct {
	Name       string     `pb:"1"`
	Data       []byte     `pb:"3"`
	Type       int32      `pb:"4"`
	Properties []KeyValue `pb:"5"`
}

type KeyValue struct {
	Key   string `pb:"1"`
	Value string `pb:"2"`
}

type Connect struct {
	ClientVersion   string `pb:"1"`
	AuthData        []byte `pb:"3"`
	ProtocolVersion int32  `pb:"4"`
	AuthMethod      string `pb:"5"`
}

type Connected struct {
	ServerVersion   string   `pb:"1"`
	ProtocolVersion int32    `pb:"2"`
	MaxMessageSize  int32    `pb:"3"`
	Features        Features `pb:"4"`
}

type Features struct {
	MetadataWithoutCreation bool `pb:"5"`
}

// Empty is a Ping or a Pong.
type Empty struct{}

type Success struct {
	Request uint64 `pb:"1"`
}

// Failure is an Error, and also how the transaction coordinator's connection and the schema commands fail.
type Failure struct {
	Request uint64 `pb:"1"`
	Code    Code   `pb:"2"`
	Message string `pb:"3"`
}

// TransactionFailure answers the other commands of a transaction.
type TransactionFailure struct {
	Request uint64 `pb:"1"`
	Code    Code   `pb:"4"`
	Message string `pb:"5"`
}

// Request is any command that begins with its request's ID.
type Request struct {
	Request uint64 `pb:"1"`
}

// Of is any command that has only a producer's or a consumer's ID, and a request's.
type Of struct {
	ID      uint64 `pb:"1"`
	Request uint64 `pb:"2"`
}

type PartitionedMetadata struct {
	Topic     string `pb:"1"`
	Request   uint64 `pb:"2"`
	MayCreate *bool  `pb:"6"`
}

type PartitionedMetadataResponse struct {
	Partitions uint32  `pb:"1"`
	Request    uint64  `pb:"2"`
	Failed     bool    `pb:"3"`
	Code       *Code   `pb:"4"`
	Message    *string `pb:"5"`
}

type Lookup struct {
	Topic         string `pb:"1"`
	Request       uint64 `pb:"2"`
	Authoritative bool   `pb:"3"`
}

// LookupResponse has a Response of 0 to redirect, 1 to connect, or 2 if it failed.
type LookupResponse struct {
	URL           *string `pb:"1"`
	TLSURL        *string `pb:"2"`
	Response      int32   `pb:"3"`
	Request       uint64  `pb:"4"`
	Authoritative bool    `pb:"5"`
	Code          *Code   `pb:"6"`
	Message       *string `pb:"7"`
}

// Topics has a Mode of 1 if it wants only those that are not persistent.
type Topics struct {
	Request   uint64 `pb:"1"`
	Namespace string `pb:"2"`
	Mode      int32  `pb:"3"`
}

type TopicsResponse struct {
	Request uint64   `pb:"1"`
	Topics  []string `pb:"2"`
}

type GetSchema struct {
	Request uint64 `pb:"1"`
	Topic   string `pb:"2"`
	Version []byte `pb:"3"`
}

type GetSchemaResponse struct {
	Request uint64 `pb:"1"`
	Schema  Schema `pb:"4"`
	Version []byte `pb:"5"`
}

type AddSchema struct {
	Request uint64 `pb:"1"`
	Topic   string `pb:"2"`
	Schema  Schema `pb:"3"`
}

type AddSchemaResponse struct {
	Request uint64 `pb:"1"`
	Version []byte `pb:"4"`
}

type Producer struct {
	Topic               string     `pb:"1"`
	ID                  uint64     `pb:"2"`
	Request             uint64     `pb:"3"`
	Name                string     `pb:"4"`
	Metadata            []KeyValue `pb:"6"`
	Schema              *Schema    `pb:"7"`
	Epoch               uint64     `pb:"8"`
	NamedByUser         *bool      `pb:"9"`
	Access              int32      `pb:"10"`
	TopicEpoch          *uint64    `pb:"11"`
	Transactional       bool       `pb:"12"`
	InitialSubscription string     `pb:"13"`
}

type ProducerSuccess struct {
	Request       uint64  `pb:"1"`
	Name          string  `pb:"2"`
	LastSequence  int64   `pb:"3"`
	SchemaVersion []byte  `pb:"4"`
	TopicEpoch    *uint64 `pb:"5"`
	Ready         bool    `pb:"6"`
}

type Send struct {
	Producer uint64 `pb:"1"`
	Sequence int64  `pb:"2"`
	TxnLow   uint64 `pb:"4"`
	TxnHigh  uint64 `pb:"5"`
	Highest  int64  `pb:"6"`
}

type SendReceipt struct {
	Producer uint64    `pb:"1"`
	Sequence int64     `pb:"2"`
	ID       MessageID `pb:"3"`
	Highest  int64     `pb:"4"`
}

type SendError struct {
	Producer uint64 `pb:"1"`
	Sequence int64  `pb:"2"`
	Code     Code   `pb:"3"`
	Message  string `pb:"4"`
}

type Subscribe struct {
	Topic           string     `pb:"1"`
	Subscription    string     `pb:"2"`
	Type            int32      `pb:"3"`
	ID              uint64     `pb:"4"`
	Request         uint64     `pb:"5"`
	Name            string     `pb:"6"`
	Priority        int32      `pb:"7"`
	Durable         *bool      `pb:"8"`
	Start           *MessageID `pb:"9"`
	Metadata        []KeyValue `pb:"10"`
	Compacted       bool       `pb:"11"`
	Schema          *Schema    `pb:"12"`
	FromEarliest    bool       `pb:"13"`
	Replicated      bool       `pb:"14"`
	MayCreate       *bool      `pb:"15"`
	RollbackSeconds int64      `pb:"16"`
	KeyShared       *KeyShared `pb:"17"`
	Epoch           *uint64    `pb:"19"`
}

type KeyShared struct {
	Sticky     bool        `pb:"1"`
	Ranges     []HashRange `pb:"3"`
	OutOfOrder bool        `pb:"4"`
}

type HashRange struct {
	First int32 `pb:"1"`
	Last  int32 `pb:"2"`
}

type Flow struct {
	Consumer uint64 `pb:"1"`
	Permits  uint32 `pb:"2"`
}

type Message struct {
	Consumer     uint64    `pb:"1"`
	ID           MessageID `pb:"2"`
	Redeliveries uint32    `pb:"3"`
	AckSet       []uint64  `pb:"4"`
	Epoch        *uint64   `pb:"5"`
}

type EndOfTopic struct {
	Consumer uint64 `pb:"1"`
}

type ActiveChange struct {
	Consumer uint64 `pb:"1"`
	Active   bool   `pb:"2"`
}

type Ack struct {
	Consumer   uint64      `pb:"1"`
	Cumulative bool        `pb:"2"`
	IDs        []MessageID `pb:"3"`
	TxnLow     uint64      `pb:"6"`
	TxnHigh    uint64      `pb:"7"`
	Request    *uint64     `pb:"8"`
}

type AckResponse struct {
	Consumer uint64  `pb:"1"`
	Code     *Code   `pb:"4"`
	Message  *string `pb:"5"`
	Request  uint64  `pb:"6"`
}

type Redeliver struct {
	Consumer uint64      `pb:"1"`
	IDs      []MessageID `pb:"2"`
	Epoch    *uint64     `pb:"3"`
}

type Unsubscribe struct {
	Consumer uint64 `pb:"1"`
	Request  uint64 `pb:"2"`
	Force    bool   `pb:"3"`
}

type Seek struct {
	Consumer uint64     `pb:"1"`
	Request  uint64     `pb:"2"`
	ID       *MessageID `pb:"3"`
	Time     *int64     `pb:"4"`
}

type LastIDResponse struct {
	Last       MessageID `pb:"1"`
	Request    uint64    `pb:"2"`
	MarkDelete MessageID `pb:"3"`
}

type ConsumerStats struct {
	Request  uint64 `pb:"1"`
	Consumer uint64 `pb:"4"`
}

type ConsumerStatsResponse struct {
	Request uint64 `pb:"1"`
	Name    string `pb:"7"`
	Permits uint64 `pb:"8"`
	Unacked uint64 `pb:"9"`
	Type    string `pb:"13"`
	Backlog uint64 `pb:"15"`
}

// Metadata comes before an entry's payload. Count is set if that is a batch.
type Metadata struct {
	Producer       string  `pb:"1"`
	Sequence       int64   `pb:"2"`
	PublishTime    int64   `pb:"3"`
	Key            *string `pb:"6"`
	Compression    int32   `pb:"8"`
	PlainSize      uint32  `pb:"9"`
	Count          *int32  `pb:"11"`
	EncryptionKeys []Empty `pb:"13"`
	KeyInBase64    bool    `pb:"17"`
	OrderingKey    []byte  `pb:"18"`
	DeliverAt      int64   `pb:"19"`
	Highest        int64   `pb:"24"`
	NullValue      bool    `pb:"25"`
	UUID           string  `pb:"26"`
	Chunks         int32   `pb:"27"`
	Chunk          int32   `pb:"29"`
}

// Details is more of an entry's metadata, which only an administrator is shown.
type Details struct {
	Properties []KeyValue `pb:"4"`
	EventTime  int64      `pb:"12"`
}

// Single comes before each message of a batch.
type Single struct {
	Key          *string `pb:"2"`
	Size         int32   `pb:"3"`
	CompactedOut bool    `pb:"4"`
	OrderingKey  []byte  `pb:"7"`
	Sequence     *int64  `pb:"8"`
}

// SingleDetails is more of what comes before a message of a batch, which only an administrator is shown.
type SingleDetails struct {
	Properties  []KeyValue `pb:"1"`
	EventTime   int64      `pb:"5"`
	KeyInBase64 bool       `pb:"6"`
	NullValue   bool       `pb:"9"`
}
