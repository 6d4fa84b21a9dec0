// Code runs Python cells that share their state. It needs python3.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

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

	for _, source := range []string{"prices = [3, 4, 35]", "print('adding')\nsum(prices)", "prices[9]"} {
		cell, err := sb.RunCode(ctx, client.Code{Source: source, Stdout: os.Stdout})
		if err != nil {
			return err
		}
		for _, result := range cell.Results {
			fmt.Println("result:", result.Text) // a figure would be in result.PNG
		}
		if cell.Error != nil {
			fmt.Println("raised:", cell.Error)
		}
	}
	return nil
}
