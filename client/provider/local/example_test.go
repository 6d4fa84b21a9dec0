package local_test

import (
	"context"
	"fmt"
	"log"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/provider/local"
)

// Prepare one sandbox, then try two changes side by side.
func Example() {
	ctx := context.Background()
	p, err := local.New(local.Options{})
	if err != nil {
		log.Fatal(err)
	}
	c, err := client.New(client.Options{Provider: p})
	if err != nil {
		log.Fatal(err)
	}
	sb, err := c.Create(ctx, client.Spec{Network: client.Network{Off: true}})
	if err != nil {
		log.Fatal(err)
	}
	defer sb.Kill(ctx)
	if _, err := sb.Shell(ctx, "printf base >file"); err != nil {
		log.Fatal(err)
	}

	forks, err := sb.Fork(ctx, 2)
	if err != nil {
		log.Fatal(err)
	}
	for i, fork := range forks {
		result, err := fork.Shell(ctx, fmt.Sprintf("printf +%d >>file; cat file", i))
		fmt.Println(string(result.Stdout), err, fork.Kill(ctx)) // base+0, then base+1
	}
}
