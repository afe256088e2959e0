package main

import (
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestEachFaultIsNamedAndExported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		mux := http.NewServeMux()
		if err := run(t.Context(), mux, 10*time.Second, func() { time.Sleep(10 * time.Second) }, &out); err != nil {
			t.Fatal(err)
		}
		want := `no fault: healthy
a slow disk: degraded, slow_wal at ledger.append
slow metadata: degraded, slow_metadata at meta.commit
lost replies: degraded, provider_failing at meta.commit
a full disk: degraded, storage_full at ledger.append
no fault: healthy
`
		if regexp.MustCompile(`(?m)^    .*\n`).ReplaceAllString(out.String(), "") != want {
			t.Error(out.String())
		}
		stages := regexp.MustCompile(`limiting stage is (\w+)`).FindAllStringSubmatch(out.String(), -1)
		if !slices.EqualFunc(stages, []string{"wal", "commit", "commit", "wal"}, func(match []string, want string) bool { return match[1] == want }) {
			t.Error(out.String())
		}
		response := httptest.NewRecorder()
		mux.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))
		if !strings.Contains(response.Body.String(), `headwater_append_requests_total{error_type="no_space",headwater_outcome="known_not_committed"`) {
			t.Error(response.Body.String())
		}
	})
}
