package plugins_test

import (
	"context"
	"fmt"
	"log"

	"github.com/agent-sandbox-go/abx/client"
	_ "github.com/agent-sandbox-go/abx/client/plugins"
)

// After `abx provider install ./my-cloud`, run this with ABX_PROVIDER=my-cloud.
func Example() {
	ctx := context.Background()
	sb, err := client.Create(ctx, client.Spec{})
	if err != nil {
		log.Fatal(err)
	}
	defer sb.Kill(ctx)
	fmt.Println(sb.ID())
}
