package kafka_test

import (
	"crypto/pbkdf2"
	"crypto/sha512"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/adapter/kafka"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/kafkatest"
)

func upsertion(user, password string) *kmsg.AlterUserSCRAMCredentialsRequest {
	salt := []byte("some salt")
	salted, _ := pbkdf2.Key(sha512.New, password, salt, 4096, sha512.Size)
	return &kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: []kmsg.AlterUserSCRAMCredentialsRequestUpsertion{
		{Name: user, Mechanism: 2, Iterations: 4096, Salt: salt, SaltedPassword: salted},
	}}
}

func TestKafkasRequestsAddAndRemoveUsers(t *testing.T) {
	bubble(t, func(w *world) {
		s := w.start(0, enforcing)
		other, root := w.start(1, func(o *kafka.Options) { o.Access.StoredUsers = true }), s.as("root")
		alter := func(req *kmsg.AlterUserSCRAMCredentialsRequest) int16 {
			defer time.Sleep(3 * time.Second)
			return check.Must(kafkatest.Ask[*kmsg.AlterUserSCRAMCredentialsResponse](root, req))(w).Results[0].ErrorCode
		}
		weak := upsertion("cy", "x")
		weak.Upsertions[0].Iterations = 1
		coded(w, alter(weak), kerr.UnacceptableCredential)
		coded(w, alter(upsertion("root", "planted")), kerr.UnacceptableCredential)
		twice := upsertion("cy", "cy's")
		twice.Deletions = []kmsg.AlterUserSCRAMCredentialsRequestDeletion{{Name: "cy", Mechanism: 1}}
		coded(w, alter(twice), kerr.DuplicateResource)
		coded(w, alter(upsertion("cy", "cy's")), nil)
		described := check.Must(kafkatest.Ask[*kmsg.DescribeUserSCRAMCredentialsResponse](root, &kmsg.DescribeUserSCRAMCredentialsRequest{}))(w).Results
		check.Equal(w, len(described), 1)
		check.Equal(w, described[0].CredentialInfos, []kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo{{Mechanism: 2, Iterations: 4096}})

		for password, want := range map[string]bool{"cy's": true, "wrong": false} {
			client := check.Must(kgo.NewClient(w.client(kgo.SASL(scram.Auth{User: "cy", Pass: password}.AsSha512Mechanism()))...))(w)
			check.Equal(w, client.Ping(w.Context()) == nil, want)
			client.Close()
		}
		cy := other.as("cy")
		removal := &kmsg.AlterUserSCRAMCredentialsRequest{Deletions: []kmsg.AlterUserSCRAMCredentialsRequestDeletion{{Name: "cy", Mechanism: 2}}}
		coded(w, alter(removal), nil)
		coded(w, alter(removal), kerr.ResourceNotFound)
		check.True(w, check.ErrOf(kafkatest.Ask[kmsg.Response](cy, &kmsg.MetadataRequest{})) != nil)
	})
}

func TestNobodyCanLeaveALoginOnAServerThatHasNoStoredUsers(t *testing.T) {
	bubble(t, func(w *world) {
		coded(w, ask[*kmsg.AlterUserSCRAMCredentialsResponse](w.start(0), upsertion("root", "planted")).Results[0].ErrorCode, kerr.SecurityDisabled)
	})
}

func TestARemovedUserCannotFinishARequestThatTheyHadBegun(t *testing.T) {
	bubble(t, func(w *world) {
		s := w.start(0, func(o *kafka.Options) { o.Access.StoredUsers = true })
		change := func(edit func(*access.Policy) error) {
			check.OK(w, access.Update(w.Context(), s.store, edit))
			time.Sleep(3 * time.Second)
		}
		change(func(p *access.Policy) error { return p.SetPassword("cy", "cy's") })
		cy, frame := s.as("cy"), kafkatest.Frame(upsertion("cy", "back again"))
		check.Must(cy.Write(frame[:1]))(w)
		synctest.Wait() // or the check at a request's first byte might see the removal, and hang up sooner
		change(func(p *access.Policy) error {
			clear(p.Users)
			return nil
		})
		check.Must(cy.Write(frame[1:]))(w)
		hungUp(w, cy)
		check.Equal(w, len(check.Must(access.Load(w.Context(), s.store))(w).Users), 0)
	})
}
