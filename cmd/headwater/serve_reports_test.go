package main

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/provider"
)

func TestAProbeIsAnsweredWhileTheMetadataHangs(t *testing.T) {
	for _, policyKnown := range []bool{true, false} {
		storetest.Run(t, func(w *storetest.World) {
			n := w.Open()
			gate := access.NewGate(n.Store, "http", nil, access.Options{})
			defer gate.Close()
			if policyKnown {
				check.OK(w, gate.Ready(w.Context()))
			}
			n.Delay(map[provider.Op]time.Duration{provider.MetaGet: time.Minute, provider.MetaScan: time.Minute})
			defer n.Delay(nil)
			mux, response, began := http.NewServeMux(), httptest.NewRecorder(), time.Now()
			routeReports(mux, gate, n.Handler(), http.NotFoundHandler())
			mux.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/health", nil))
			check.Equal(w, response.Code, http.StatusOK)
			check.Equal(w, response.Body.Len() > 0, policyKnown)
			check.True(w, time.Since(began) < time.Second)
		})
	}
}
