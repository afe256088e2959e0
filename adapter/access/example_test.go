package access_test

import (
	"context"
	"fmt"
	"log"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/provider/memory"
)

// A team may use its own topics, but for one.
func Example() {
	ctx := context.Background()
	store, err := headwater.New(ctx, memory.New(), headwater.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = store.Close(ctx) }()
	err = access.Update(ctx, store, func(p *access.Policy) error {
		p.On = true
		p.Rules = append(p.Rules,
			access.Rule{User: "ann", Operation: access.All, Kind: access.Topic, Name: "shop.", Prefix: true},
			access.Rule{User: "ann", Deny: true, Operation: access.Delete, Kind: access.Topic, Name: "shop.orders"})
		return p.SetPassword("ann", "a long secret")
	})
	if err != nil {
		log.Fatal(err)
	}

	// The Kafka and Pulsar servers and the console do the rest by themselves. A server of your own does this.
	gate := access.NewGate(store, "mine", nil, access.Options{})
	defer gate.Close()
	if err := gate.Ready(ctx); err != nil {
		log.Fatal(err)
	}
	ann, err := gate.LogIn(ctx, access.Credentials{User: "ann", Password: "a long secret"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(ann.Check(access.Write, access.Topic, "shop.orders"))
	fmt.Println(ann.Check(access.Delete, access.Topic, "shop.orders"))
	// Output:
	// <nil>
	// refused: user "ann" may not delete topic "shop.orders"
}
