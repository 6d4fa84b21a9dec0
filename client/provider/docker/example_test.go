package docker_test

import (
	"context"
	"fmt"
	"log"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/provider/docker"
)

func Example() {
	p, err := docker.New(docker.Options{Runtime: "runsc"})
	if err != nil {
		log.Fatal(err)
	}
	c, err := client.New(client.Options{Provider: p})
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	sb, err := c.Create(ctx, client.Spec{Image: "node:22-slim"})
	if err != nil {
		log.Fatal(err)
	}
	defer sb.Kill(ctx)
	version, err := sb.Command(ctx, "node", "--version").Output()
	fmt.Println(string(version), err)
}
