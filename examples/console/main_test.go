package main

import (
	"context"
	"encoding/json"
	"net"
	"net/http"
	"testing"
	"time"
)

func TestTheConsoleShowsTheShopsOrders(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	ended := make(chan error, 1)
	go func() { ended <- run(ctx, t.TempDir(), listener) }()

	var page struct{ Rows []json.RawMessage }
	for len(page.Rows) < 10 && ctx.Err() == nil {
		time.Sleep(20 * time.Millisecond)
		response, err := http.Get("http://" + listener.Addr().String() + "/entries.json?stream=orders")
		if err == nil {
			err = json.NewDecoder(response.Body).Decode(&page)
			_ = response.Body.Close()
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	stop()
	if err := <-ended; err != nil || len(page.Rows) < 10 {
		t.Fatalf("it showed %d orders, and ended with %v", len(page.Rows), err)
	}
}
