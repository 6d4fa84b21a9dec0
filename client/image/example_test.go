package image_test

import (
	"context"
	"fmt"
	"log"

	"github.com/agent-sandbox-go/abx/client/image"
	"github.com/agent-sandbox-go/abx/client/provider"
)

// Pulling ahead of time keeps the download out of the first create.
func ExampleCache_Pull() {
	cache, err := image.OpenCache("")
	if err != nil {
		log.Fatal(err)
	}
	pulled, err := cache.Pull(context.Background(), "python:3.12-slim", func(p provider.Progress) {
		fmt.Println(p.Step, p.Done, "of", p.Total)
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(pulled.ID, pulled.SizeBytes)
}
