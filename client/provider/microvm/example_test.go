package microvm_test

import (
	"context"
	"fmt"
	"log"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/provider/microvm"
)

// Warm up an interpreter once, and go on with it in three copies.
func Example() {
	ctx := context.Background()
	p, err := microvm.New(microvm.Options{})
	if err != nil {
		log.Fatal(err)
	}
	c, err := client.New(client.Options{Provider: p})
	if err != nil {
		log.Fatal(err)
	}
	sb, err := c.Create(ctx, client.Spec{})
	if err != nil {
		log.Fatal(err)
	}
	defer sb.Kill(ctx)
	if _, err := sb.RunCode(ctx, client.Code{Source: "x = 100"}); err != nil {
		log.Fatal(err)
	}
	forks, err := sb.Fork(ctx, 3)
	if err != nil {
		log.Fatal(err)
	}
	for i, fork := range forks {
		defer fork.Kill(ctx)
		result, err := fork.RunCode(ctx, client.Code{Source: fmt.Sprint("x + ", i)})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(result.Text())
	}
}
