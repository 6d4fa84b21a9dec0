// Commands streams output, ends a command at a time limit, and comes back to one in the background.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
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
	sb, err := client.Create(ctx, client.Spec{})
	if err != nil {
		return err
	}
	defer sb.Kill(ctx)

	cmd := sb.Command(ctx, "sh", "-c", "for n in 1 2 3; do echo step $n; done")
	cmd.Stdout = os.Stdout
	if err := cmd.Run(); err != nil {
		return err
	}

	limited, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	err = sb.Command(limited, "sleep", "60").Run()
	fmt.Println("timed out:", errors.Is(err, client.ErrTimeout))

	job := sb.Command(ctx, "sh", "-c", "sleep 0.1; echo built")
	if err := job.Detach(); err != nil {
		return err
	}
	// With the two ids, another program could do this.
	output, err := sb.Attach(ctx, job.ID(), 0).Output()
	fmt.Printf("the background job said: %s", output)
	return err
}
