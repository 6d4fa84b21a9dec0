package e2b_test

import (
	"context"
	"log"
	"os"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/provider/e2b"
)

func ExampleNew() {
	p, err := e2b.New(e2b.Options{BaseURL: "https://sandboxes.example", APIKey: os.Getenv("SERVE_KEY")})
	if err != nil {
		log.Fatal(err)
	}
	c, err := client.New(client.Options{Provider: p})
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	sb, err := c.Create(ctx, client.Spec{})
	if err != nil {
		log.Fatal(err)
	}
	defer sb.Kill(ctx)
}
