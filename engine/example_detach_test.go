package engine_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/weir/weir/engine"
)

// A bid reserves its price. The win notice may come to any replica, and may come twice.
func ExampleEngine_Detach() {
	ctx := context.Background()
	e, err := engine.New(&engine.Policy{DefaultPlan: "campaign", Plans: map[string][]engine.Rule{
		"campaign": {{Name: "budget", Limit: "total 1000", Weighted: true}},
	}})
	if err != nil {
		log.Fatal(err)
	}
	res, _ := e.Take(ctx, engine.Request{Tenant: "acme", Cost: 50})
	id, _ := e.Detach(ctx, &res, time.Minute, engine.RefundCharge)

	for range 2 {
		won, err := e.Attach(ctx, id)
		if errors.Is(err, engine.ErrUnknownGrant) {
			fmt.Println("settled already")
			continue
		}
		_ = e.Settle(ctx, &won, 42)
	}
	usage, _ := e.Usage(ctx, "acme")
	fmt.Println(usage[0].Remaining)
	// Output:
	// settled already
	// 958
}
