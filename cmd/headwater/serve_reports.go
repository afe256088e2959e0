package main

import (
	"context"
	"net/http"
	"time"

	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/outcome"
)

// routeReports serves what tells of the whole store.
func routeReports(mux *http.ServeMux, gate *access.Gate, reports, metrics http.Handler) {
	guarded := guard(gate, reports)
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) {
		// Only a browser that is opening a page sends this header. Accept would not do: Java's client asks for HTML too.
		if r.Header.Get("Upgrade-Insecure-Requests") != "" {
			w.Header().Set("Location", "console/")
			w.WriteHeader(http.StatusFound)
			return
		}
		guarded.ServeHTTP(w, r)
	})
	mux.Handle("GET /metrics", guard(gate, metrics))
	mux.Handle("GET /diagnosis", guarded)
	mux.Handle("GET /diagnosis/health", guarded)
	// A probe has no password, so it is given the status, and not the report.
	mux.HandleFunc("GET /health", func(w http.ResponseWriter, r *http.Request) {
		if !seesHealth(gate, r) {
			w = statusOnly{w}
		}
		reports.ServeHTTP(w, r)
	})
}

// seesHealth gives up on a login that has to wait, for its turn or for the policy, because a probe soon gives up on its status.
func seesHealth(gate *access.Gate, r *http.Request) bool {
	const longestWait = 250 * time.Millisecond
	ctx, cancel := context.WithTimeout(r.Context(), longestWait)
	defer cancel()
	session, err := gate.LogInHTTP(r.WithContext(ctx))
	return err == nil && session.May(access.Describe, access.Cluster, access.ClusterName)
}

type statusOnly struct{ http.ResponseWriter }

func (statusOnly) Write(p []byte) (int, error) { return len(p), nil }

// guard lets through the users who may describe the cluster.
func guard(gate *access.Gate, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		session, err := gate.LogInHTTP(r)
		if outcome.ClassOf(err) == outcome.Refused {
			w.Header().Set("WWW-Authenticate", `Basic realm="headwater"`)
			http.Error(w, "log in as one of the server's users", http.StatusUnauthorized)
			return
		}
		if err != nil {
			http.Error(w, "the store's access policy cannot be read, so nobody can be let in", http.StatusServiceUnavailable)
			return
		}
		if err := session.Check(access.Describe, access.Cluster, access.ClusterName); err != nil {
			http.Error(w, err.Error(), http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}
