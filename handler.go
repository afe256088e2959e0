package headwater

import (
	"context"
	"encoding/json"
	"net/http"
	"path"
	"sync"
	"time"

	"github.com/headwater-log/headwater/diagnosis"
)

const (
	// surveyTimeout bounds the handler's diagnosis, and surveyReuse is how long one is served again.
	surveyTimeout = 10 * time.Second
	surveyReuse   = time.Second
)

// Handler serves the store's [diagnosis.Report] as JSON, wherever it is mounted.
// A path that ends in /health gets [Store.Health], which needs no I/O and suits a
// probe, and status 503 if the store is down. Any other gets [Store.Diagnose], at most
// one at a time and one a second.
//
// Reports name streams and holds, and the handler checks no credentials: serve it to operators only.
func (s *Store) Handler() http.Handler { return &handler{store: s} }

type handler struct {
	store *Store

	mu   sync.Mutex
	last diagnosis.Report
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "only GET and HEAD are served", http.StatusMethodNotAllowed)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	var report diagnosis.Report
	if path.Base(r.URL.Path) == "health" {
		report = h.store.Health()
		if report.Health == diagnosis.Down {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	} else {
		report = h.diagnose(r.Context())
	}
	_ = json.NewEncoder(w).Encode(report) // it fails only if the client has gone
}

func (h *handler) diagnose(ctx context.Context) diagnosis.Report {
	h.mu.Lock()
	defer h.mu.Unlock()
	if age := time.Since(h.last.Time); age < 0 || age >= surveyReuse {
		// Others wait for this one, so it does not end with its own request.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), surveyTimeout)
		defer cancel()
		h.last, _ = h.store.Diagnose(ctx) // the report tells of its own error
	}
	return h.last
}
