// This is a program moved from Modal, with the Python that each step replaces.
package main

import (
	"context"
	"fmt"
	"log"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/server/embedded"
)

func main() {
	embedded.Main()
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	// sb = modal.Sandbox.create(app=app, timeout=600, workdir="/tmp/job", block_network=True)
	sb, err := client.Create(ctx, client.Spec{Lifetime: 10 * time.Minute, Workdir: "/tmp/job", Network: client.Network{Off: true}})
	if err != nil {
		return err
	}
	defer sb.Kill(ctx) // sb.terminate()

	// with sb.open("input", "w") as f: f.write("moved from modal")
	if err := sb.Files().Write(ctx, "input", strings.NewReader("moved from modal")); err != nil {
		return err
	}
	// same = modal.Sandbox.from_id(sb.object_id)
	same, err := client.Connect(ctx, sb.ID())
	if err != nil {
		return err
	}
	defer same.Close()

	// print(same.exec("sh", "-c", "tr a-z A-Z < input").stdout.read())
	output, err := same.Command(ctx, "sh", "-c", "tr a-z A-Z < input").Output()
	fmt.Println(string(output))
	return err
}
