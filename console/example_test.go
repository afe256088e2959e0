package console_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/console"
	"github.com/headwater-log/headwater/provider/memory"
)

func Example() {
	ctx := context.Background()
	store, err := headwater.New(ctx, memory.New(), headwater.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = store.Close(ctx) }()

	page := console.New(store, console.Options{ShowEntries: true})
	defer page.Close()
	mux := http.NewServeMux()
	mux.Handle("/console/", page)

	response := httptest.NewRecorder()
	mux.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "http://localhost/console/", nil))
	fmt.Println(response.Code, response.Header().Get("Content-Type"))
	// Output: 200 text/html; charset=utf-8
}
