package kubernetes_test

import (
	"context"
	"fmt"
	"log"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/provider/kubernetes"
)

func Example() {
	p, err := kubernetes.New(kubernetes.Options{
		InitImage: "registry.example.com/team/abx-init:v0.1.0",
		Namespace: "sandboxes",
		Resources: client.Resources{CPUs: 1, MemoryMiB: 1024},
	})
	if err != nil {
		log.Fatal(err)
	}
	c, err := client.New(client.Options{Provider: p})
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	sb, err := c.Create(ctx, client.Spec{Image: "python:3.13-slim"})
	if err != nil {
		log.Fatal(err)
	}
	defer sb.Kill(ctx)
	four, err := sb.Command(ctx, "python3", "-c", "print(2+2)").Output()
	fmt.Println(string(four), err)
}
