package pulsar_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/http/httptest"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/pulsar"
	"github.com/headwater-log/headwater/provider/memory"
)

// Pulsar clients connect to the listener, and administrators to the handler, wherever the host mounts it.
func Example() {
	ctx := context.Background()
	store, err := headwater.New(ctx, memory.New(), headwater.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = store.Close(ctx) }()
	listener, err := net.Listen("tcp", "127.0.0.1:0") // clients are given "pulsar://" and its address
	if err != nil {
		log.Fatal(err)
	}
	server, err := pulsar.Serve(ctx, store, listener, pulsar.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = server.Close(ctx) }()

	const namespace = "/admin/v2/persistent/public/default"
	admin, created, listed := server.Admin(), httptest.NewRecorder(), httptest.NewRecorder()
	admin.ServeHTTP(created, httptest.NewRequest(http.MethodPut, namespace+"/orders", nil))
	admin.ServeHTTP(listed, httptest.NewRequest(http.MethodGet, namespace, nil))
	fmt.Println(created.Code, listed.Body)
	// Output: 204 ["persistent://public/default/orders"]
}
