package pulsar_test

import (
	"net/http"
	"testing"

	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/internal/check"
)

const topicGrants, namespaceGrants = inAB + "t/permissions", " /admin/v2/namespaces/a/b/permissions"

func (s guarded) rules() []access.Rule {
	return check.Must(access.Load(s.Context(), s.store))(s).Rules
}

func TestAGrantOnATopicReplacesWhatWasAllowedOnThatNameAlone(t *testing.T) {
	guardedBubble(t, func(s guarded) {
		denial, fromOneHost := may(access.Delete, "a/b/t"), may(access.Alter, "a/b/t")
		denial.Deny, fromOneHost.Host = true, "10.0.0.1"
		others := []access.Rule{denial, may(access.Read, "a/b/other"), {User: "ann", Operation: access.Read, Kind: access.Topic, Name: "a/b/t"}}
		s.setRules(append([]access.Rule{fromOneHost}, others...)...)
		ann := s.as("ann")

		s.must("root", "POST"+topicGrants+"/ann", `["produce","functions"]`)
		check.Equal(s, s.rules()[len(others):], []access.Rule{may(access.Write, "a/b/t"), may(access.Create, "a/b/t")})
		check.Equal(s, s.must("root", "GET"+topicGrants, ""), `{"ann":["produce"]}`)
		check.Equal(s, s.must("root", "GET"+namespaceGrants, ""), `{}`)
		check.Equal(s, ann.exchange(subscribe("a/b/t")), forbidden)
		check.Equal(s, ann.exchange(producer("a/b/t2")), forbidden)
		check.Equal(s, ann.exchange(producer("a/b/t")), producing)

		s.must("root", "POST"+topicGrants+"/ann", `["consume"]`)
		check.Equal(s, s.must("root", "GET"+topicGrants, ""), `{"ann":["consume"]}`)
		ann.hungUp()
		check.Equal(s, s.as("ann").exchange(subscribe("a/b/t")), succeeded)

		for _, wrong := range []string{`["produce","fly"]`, `"produce"`} {
			status, _ := s.rest("root", "POST"+topicGrants+"/ann", wrong)
			check.Equal(s, status, http.StatusPreconditionFailed, wrong)
		}
		check.Equal(s, s.must("root", "GET"+topicGrants, ""), `{"ann":["consume"]}`)

		s.must("root", "DELETE"+topicGrants+"/ann", "")
		check.Equal(s, s.must("root", "GET"+topicGrants, ""), `{}`)
		check.Equal(s, s.rules(), others)
	})
}

func TestAGrantOnANamespaceCoversItsTopicsAndNoOthers(t *testing.T) {
	guardedBubble(t, func(s guarded) {
		s.must("root", "POST"+namespaceGrants+"/ann", `["produce","consume"]`)
		s.must("root", "POST"+topicGrants+"/bob", `["consume"]`)
		s.must("root", "DELETE"+topicGrants+"/ann", "") // which leaves the namespace's
		check.Equal(s, s.must("root", "GET"+namespaceGrants, ""), `{"ann":["produce","consume"]}`)
		check.Equal(s, s.must("root", "GET"+topicGrants, ""), `{"ann":["produce","consume"],"bob":["consume"]}`)
		ann := s.as("ann")
		check.Equal(s, ann.exchange(producer("a/bb/t")), forbidden)
		check.Equal(s, ann.exchange(producer("a/b/t")), producing)
		check.Equal(s, ann.exchange(subscribe("a/b/u")), succeeded)

		s.must("root", "DELETE"+namespaceGrants+"/ann", "")
		ann.hungUp()
		check.Equal(s, s.must("root", "GET"+topicGrants, ""), `{"bob":["consume"]}`)
	})
}

func TestNothingIsGrantedWhilePermissionsAreOff(t *testing.T) {
	bubble(t, func(s *server) {
		s.expect(http.StatusNotImplemented, "POST", "/t/permissions/ann", `["produce"]`)
		s.expect(http.StatusNotImplemented, "GET", "/t/permissions", "")
		check.Equal(s, len(check.Must(access.Load(s.Context(), s.store))(s).Rules), 0)
	})
}
