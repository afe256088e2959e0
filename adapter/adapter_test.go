package adapter_test

import (
	"net/http/httptest"
	"testing"

	"github.com/headwater-log/headwater/adapter"
	"github.com/headwater-log/headwater/internal/check"
)

func TestAnEmptyPasswordAdmitsNobody(t *testing.T) {
	opts := adapter.Options{Users: map[string]string{"root": "", "": ""}}
	r := httptest.NewRequestWithContext(t.Context(), "GET", "/", nil)
	check.False(t, opts.Admits(r))
	r.SetBasicAuth("root", "")
	check.False(t, opts.Admits(r))
}
