package console_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/console"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/stream"
)

var enforcing = console.Options{
	ShowEntries: true,
	Users:       map[string]string{"root": "root's", "ann": "ann's"},
	Access:      access.Options{Enforce: true, SuperUsers: []string{"root"}},
}

func (s site) getAs(user, route string) *httptest.ResponseRecorder {
	r := httptest.NewRequest(http.MethodGet, "http://ops.example/console/"+route, nil)
	r.SetBasicAuth(user, user+"'s")
	return serve(s.page, r)
}

// update changes the policy, and lets the bubble's clock run until the console has it.
func (s site) update(change func(*access.Policy) error) {
	check.OK(s.World, access.Update(s.World.Context(), s.Store, change))
	time.Sleep(10 * time.Second)
}

func (s site) setRules(rules ...access.Rule) {
	s.update(func(p *access.Policy) error {
		p.Rules = rules
		return nil
	})
}

func TestEveryRouteRefusesAUserWithoutItsRight(t *testing.T) {
	cluster := access.Rule{User: "ann", Operation: access.Describe, Kind: access.Cluster, Name: access.ClusterName}
	describe := access.Rule{User: "ann", Operation: access.Describe, Kind: access.Stream, Name: "hidden"}
	read := access.Rule{User: "ann", Operation: access.Read, Kind: access.Stream, Name: "hidden"}
	cases := map[string]struct {
		query string
		right access.Rule
		// shows is in the answer only for a user with the right. A route that has it answers any user, and leaves things out.
		shows string
	}{
		"session.json":   {"", cluster, `"whole_store":true`},
		"streams.json":   {"", describe, "hidden"},
		"overview.json":  {"", cluster, ""},
		"consumers.json": {"", cluster, ""},
		"storage.json":   {"", cluster, ""},
		"root.json":      {"?root=ROOT", cluster, ""},
		"stream.json":    {"?stream=hidden", describe, ""},
		"entries.json":   {"?stream=hidden", read, ""},
		"entry.bin":      {"?stream=hidden&at=0", read, ""},
	}
	storetest.Run(t, func(w *storetest.World) {
		s := open(w, enforcing)
		s.Stream("hidden", stream.Config{Profile: stream.ObjectSync}).Add("secret")
		var root string
		for x, err := range s.ExplainAll(w.Context()) {
			check.OK(w, err)
			if strings.Contains(fmt.Sprint(x.Reasons), "hidden") {
				root = x.Root
			}
		}
		check.Equal(w, slices.Sorted(maps.Keys(cases)), s.page.Routes(), "every route has a case")
		for name, c := range cases {
			route, denial := name+strings.Replace(c.query, "ROOT", root, 1), c.right
			denial.Deny = true
			everything := []access.Rule{
				{User: "ann", Operation: access.All, Kind: access.Cluster, Name: access.ClusterName},
				{User: "ann", Operation: access.All, Kind: access.Stream, Name: access.Any},
			}
			for _, rules := range [][]access.Rule{nil, append(everything, denial)} {
				s.setRules(rules...)
				response := s.getAs("ann", route)
				if c.shows == "" {
					check.Equal(w, response.Code, http.StatusForbidden, route)
					check.Equal(w, response.Body.String(), fmt.Sprintf(
						`{"class":"refused","message":%q}`+"\n", fmt.Sprintf(`refused: user "ann" may not %s %s %q`, c.right.Operation, c.right.Kind, c.right.Name)))
				} else {
					check.True(w, response.Code == http.StatusOK && !strings.Contains(response.Body.String(), c.shows), route)
				}
				check.Equal(w, s.getAs("root", route).Code, http.StatusOK, route)
			}
			s.setRules(c.right)
			response := s.getAs("ann", route)
			check.True(w, response.Code == http.StatusOK && strings.Contains(response.Body.String(), c.shows), route, response.Body.String())
			check.Equal(w, s.get(route).Code, http.StatusUnauthorized, route)
		}
	})
}

// stalled is a client that takes no answer until its channel is closed.
type stalled struct {
	http.ResponseWriter
	until <-chan struct{}
}

func (s stalled) Write(p []byte) (int, error) {
	<-s.until
	return s.ResponseWriter.Write(p)
}

func TestAWaitForATurnToReadDoesNotOutlastTheRight(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		s := open(w, enforcing)
		h := s.Stream("s", stream.Config{})
		h.Add("open")
		s.setRules(access.Rule{User: "ann", Operation: access.Read, Kind: access.Stream, Name: "s"})
		resume := make(chan struct{})
		for range console.MaxReaders {
			r := httptest.NewRequest(http.MethodGet, "http://ops.example/console/entries.json?stream=s", nil)
			r.SetBasicAuth("ann", "ann's")
			go s.page.ServeHTTP(stalled{httptest.NewRecorder(), resume}, r)
		}
		synctest.Wait()
		answered := make(chan *httptest.ResponseRecorder)
		go func() { answered <- s.getAs("ann", "entry.bin?stream=s&at=1") }()
		synctest.Wait()
		s.setRules()
		h.Add("secret")
		close(resume)
		response := <-answered
		check.Equal(w, response.Code, http.StatusForbidden, response.Body.String())
	})
}

func TestARouteThatHasNoRuleIsDenied(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		s := open(w, enforcing)
		s.page.AddRoute("new.json", func(http.ResponseWriter, *http.Request) {})
		check.Equal(w, s.getAs("root", "new.json").Code, http.StatusForbidden)
	})
}

func TestARefusalDoesNotTellWhetherAStreamExists(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		s := open(w, enforcing)
		mine := s.Stream("mine", stream.Config{})
		mine.Add("open")
		s.setRules(access.Rule{User: "ann", Operation: access.Read, Kind: access.Stream, Name: "mine"})
		answers := func() (all []string) {
			for _, route := range []string{"stream.json?", "entries.json?", "entry.bin?at=0&", "entry.bin?at=0&id=" + mine.ID().String() + "&"} {
				response := s.getAs("ann", route+"stream=hidden&stream=mine")
				check.Equal(w, response.Code, http.StatusForbidden, route)
				all = append(all, response.Body.String())
			}
			return all
		}
		absent := answers()
		hidden := s.Stream("hidden", stream.Config{})
		hidden.Add("secret")
		check.Equal(w, answers(), absent)
		check.Equal(w, s.getAs("ann", "entry.bin?at=0&id="+hidden.ID().String()).Code, http.StatusForbidden)
		check.Equal(w, s.getAs("ann", "entry.bin?at=0&stream=mine&id="+hidden.ID().String()).Code, http.StatusNotFound)
		check.Equal(w, s.getAs("ann", "entry.bin?at=0&stream=mine").Body.String(), "open")
	})
}

func TestPagesOfStreamsTellNothingOfHiddenOnes(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		s := open(w, enforcing)
		var want []string
		for i := range 100 {
			want = append(want, s.Stream(fmt.Sprintf("m/%03d", i), stream.Config{}).Name())
		}
		for i := range 600 { // more than one search gives
			s.Stream(fmt.Sprintf("%c/hidden%d", "aaaaaz"[i%6], i), stream.Config{})
		}
		s.setRules(access.Rule{User: "ann", Operation: access.Describe, Kind: access.Stream, Name: "m/", Prefix: true})
		list := func(query string, names []string, next string) {
			var page struct {
				Streams []struct{ Name string }
				Next    string
			}
			response := s.getAs("ann", "streams.json"+query)
			check.Equal(w, response.Code, http.StatusOK)
			check.OK(w, json.Unmarshal(response.Body.Bytes(), &page))
			var got []string
			for _, row := range page.Streams {
				got = append(got, row.Name)
			}
			check.Equal(w, got, names, query)
			check.Equal(w, page.Next, next, query)
		}
		list("", want[:50], "m/049")
		list("?after=m/049", want[50:], "")
		list("?q=hidden", nil, "")
	})
}

func TestAStreamGoesByTheRulesOfItsTopic(t *testing.T) {
	id := strings.Repeat("0a", 16)
	for name, want := range map[string]string{
		"orders":                           "stream orders",
		"orders-partition-1":               "stream orders-partition-1",
		"kafka/topics/t/" + id + "/12":     "topic t",
		"kafka/topics/t/other":             "stream kafka/topics/t/other",
		"t/" + id + "/12":                  "stream t/" + id + "/12",
		"pulsar/topics/a/b/t":              "pulsar-topic a/b/t",
		"pulsar/topics/a/b/t-partition-12": "pulsar-topic a/b/t",
		"pulsar/topics/a/b/-partition-0":   "pulsar-topic a/b/-partition-0",
		"pulsar/topics/a/b/t-partition-x":  "pulsar-topic a/b/t-partition-x",
	} {
		kind, resource := console.ResourceOf(name)
		check.Equal(t, string(kind)+" "+resource, want)
	}
}

func TestTheConsoleFollowsTheStoresPolicy(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		s := open(w, console.Options{})
		check.Equal(w, s.get("overview.json").Code, http.StatusOK)
		s.update(func(p *access.Policy) error {
			p.On = true
			return p.SetPassword("ann", "ann's")
		})
		check.Equal(w, s.get("").Code, http.StatusUnauthorized)
		check.Equal(w, s.getAs("ann", "").Code, http.StatusOK)
		check.Equal(w, s.getAs("ann", "overview.json").Code, http.StatusForbidden)
		s.update(func(p *access.Policy) error {
			p.On = false
			return nil
		})
		check.Equal(w, s.get("overview.json").Code, http.StatusOK)
		check.Equal(w, s.getAs("ann", "").Code, http.StatusForbidden, "without a login, another host name is refused again")
	})
}

func TestNobodyIsLetInUntilThePolicyHasBeenRead(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		n.Delay(map[provider.Op]time.Duration{provider.MetaGet: time.Hour})
		began := time.Now()
		s := site{n, console.New(n.Store, console.Options{})}
		defer s.page.Close()
		check.Equal(w, time.Since(began), 2*time.Second)
		check.Equal(w, s.get("overview.json").Code, http.StatusServiceUnavailable)
		n.Delay(nil)
		time.Sleep(time.Minute)
		check.Equal(w, s.get("overview.json").Code, http.StatusOK)
	})
}

// A closed gate denies everything, which must not look like a refusal, or like a store with no streams.
func TestARequestThatCloseOvertakesGetsStatus503(t *testing.T) {
	for _, route := range []string{"streams.json", "entry.bin?stream=s&at=0"} {
		t.Run(route, func(t *testing.T) {
			storetest.Run(t, func(w *storetest.World) {
				s := open(w, enforcing)
				s.Stream("s", stream.Config{}).Add("open")
				resume := make(chan struct{})
				for range console.MaxReaders {
					r := httptest.NewRequest(http.MethodGet, "http://ops.example/console/entries.json?stream=s", nil)
					r.SetBasicAuth("root", "root's")
					go s.page.ServeHTTP(stalled{httptest.NewRecorder(), resume}, r)
				}
				synctest.Wait()
				s.Inject(func(faults.Call) faults.Fault { return faults.Fault{Delay: time.Second} })
				answered := make(chan *httptest.ResponseRecorder)
				go func() { answered <- s.getAs("root", route) }()
				synctest.Wait()
				s.Inject(nil)
				s.page.Close()
				close(resume)
				response := <-answered
				check.Equal(w, response.Code, http.StatusServiceUnavailable, response.Body.String())
			})
		})
	}
}
