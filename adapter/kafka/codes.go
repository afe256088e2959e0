package kafka

import (
	"context"
	"fmt"

	"github.com/headwater-log/headwater/outcome"
)

// Kafka's error codes. Package partition gives those of appends and fetches.
const (
	offsetOutOfRange         int16 = 1
	unknownTopic             int16 = 3
	leaderNotAvailable       int16 = 5
	requestTimedOut          int16 = 7
	offsetMetadataTooLarge   int16 = 12
	coordinatorLoading       int16 = 14
	coordinatorNotAvailable  int16 = 15
	notCoordinator           int16 = 16
	invalidTopic             int16 = 17
	notEnoughReplicas        int16 = 19
	invalidRequiredAcks      int16 = 21
	illegalGeneration        int16 = 22
	inconsistentProtocol     int16 = 23
	invalidGroupID           int16 = 24
	unknownMember            int16 = 25
	invalidSessionTimeout    int16 = 26
	rebalanceInProgress      int16 = 27
	topicForbidden           int16 = 29
	groupForbidden           int16 = 30
	clusterForbidden         int16 = 31
	unsupportedMechanism     int16 = 33
	illegalSASLState         int16 = 34
	unsupportedVersion       int16 = 35
	topicExists              int16 = 36
	invalidPartitions        int16 = 37
	invalidReplicationFactor int16 = 38
	invalidReplicaAssignment int16 = 39
	invalidConfig            int16 = 40
	invalidRequest           int16 = 42
	policyViolation          int16 = 44
	invalidProducerEpoch     int16 = 47
	invalidTxnState          int16 = 48
	invalidProducerMapping   int16 = 49
	invalidTxnTimeout        int16 = 50
	concurrentTransactions   int16 = 51
	transactionForbidden     int16 = 53
	securityDisabled         int16 = 54
	notAttempted             int16 = 55
	storageError             int16 = 56
	authenticationFailed     int16 = 58
	nonEmptyGroup            int16 = 68
	groupNotFound            int16 = 69
	fetchSessionNotFound     int16 = 70
	fencedLeaderEpoch        int16 = 74
	unknownLeaderEpoch       int16 = 75
	unsupportedCompression   int16 = 76
	memberIDRequired         int16 = 79
	groupTooLarge            int16 = 81
	fencedInstance           int16 = 82
	groupSubscribed          int16 = 86
	unstableOffsetCommit     int16 = 88
	producerFenced           int16 = 90
	resourceNotFound         int16 = 91
	duplicateResource        int16 = 92
	unacceptableCredential   int16 = 93
	unknownTopicID           int16 = 100
	transactionNotFound      int16 = 105
	unsupportedEndpoint      int16 = 115
	invalidPattern           int16 = 128
)

// refusal is an error code and its message. Nil is none.
type refusal struct {
	code int16
	text string
}

func refuse(code int16, format string, args ...any) *refusal {
	return &refusal{code, fmt.Sprintf("%.1000s", fmt.Sprintf(format, args...))}
}

// trouble is the refusal for a failure of the store in an administrator's request, which may have taken effect.
func (s *Server) trouble(err error) *refusal {
	if err == nil {
		return nil
	}
	s.rec.Log().Warn("a Kafka request failed in the store", "error", err)
	return refuse(requestTimedOut, "the store failed, with class %v", outcome.ClassOf(err))
}

func (r *refusal) fields() (code int16, message *string) {
	if r == nil {
		return 0, nil
	}
	return r.code, &r.text
}

// coordinatorCode returns the code for a coordinator that did not open, or failed. Clients retry each.
func coordinatorCode(err error) int16 {
	switch outcome.ClassOf(err) {
	case 0:
		return 0
	case outcome.Fenced, outcome.Closed:
		return notCoordinator
	default:
		return coordinatorNotAvailable
	}
}

// asError is the refusal to find or create a topic, for a caller in this process.
func (r *refusal) asError(ctx context.Context) error {
	class := outcome.Invalid
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case r.code == unknownTopic:
		class = outcome.NotFound
	case r.code == leaderNotAvailable:
		class = outcome.Unavailable
	}
	return outcome.New(class, "%s", r.text)
}
