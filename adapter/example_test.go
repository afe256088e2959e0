package adapter_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/headwater-log/headwater/adapter"
)

// The options that a server takes also guard the host's own HTTP handlers.
func Example() {
	opts := adapter.Options{Users: map[string]string{"ada": "secret"}} // as in kafka.Options{Options: opts}

	r := httptest.NewRequest(http.MethodGet, "/metrics", nil)
	fmt.Println("no login:", opts.Admits(r))
	r.SetBasicAuth("ada", "secret")
	fmt.Println("name and password:", opts.Admits(r))
	r.Header.Set("Authorization", "Bearer secret")
	fmt.Println("password as a token:", opts.Admits(r))
	// Output:
	// no login: false
	// name and password: true
	// password as a token: true
}
