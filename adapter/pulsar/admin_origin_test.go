package pulsar_test

import (
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestAWebPageCannotDeleteATopic(t *testing.T) {
	bubble(t, func(s *server) {
		s.expect(http.StatusNoContent, "PUT", "/t", "")
		for host, origin := range map[string]string{"127.0.0.1:8080": "https://other.example", "other.example:8080": "http://other.example:8080"} {
			req, res := httptest.NewRequest("DELETE", "http://"+host+"/admin/v2/persistent/a/b/t", nil), httptest.NewRecorder()
			req.Header.Set("Origin", origin)
			s.Admin().ServeHTTP(res, req)
			if res.Code != http.StatusForbidden {
				s.Errorf("a page at %s got %d: %s", origin, res.Code, res.Body)
			}
		}
		s.expect(http.StatusNoContent, "DELETE", "/t", "") // so it was still there
	})
}

func TestAWebPageCannotReadAMessage(t *testing.T) {
	bubble(t, func(s *server) {
		s.expect(http.StatusNoContent, "PUT", "/t", "")
		for site, status := range map[string]int{ // the topic is empty, so a request that is let through finds nothing
			"http://other.example:8080": http.StatusForbidden, "http://localhost.other.example": http.StatusForbidden,
			"http://127.0.0.1:8080": http.StatusNotFound, "http://localhost": http.StatusNotFound, "https://ops.example": http.StatusNotFound,
		} {
			res := httptest.NewRecorder()
			s.Admin().ServeHTTP(res, httptest.NewRequest("GET", site+"/admin/v2/persistent/a/b/t/ledger/0/entry/0", nil))
			if res.Code != status {
				s.Errorf("a page at %s got %d: %s", site, res.Code, res.Body)
			}
		}
	})
}
