package alicloud_test

import (
	"context"
	"log"
	"os"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/provider/alicloud"
)

func ExampleNew() {
	p, err := alicloud.New(alicloud.Options{Region: "cn-shanghai", APIKey: os.Getenv("SANDBOX_KEY")})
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
