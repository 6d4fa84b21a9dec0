// Toolloop is the loop at the heart of a coding agent: a model asks for a tool,
// the sandbox runs it, and the model sees the result. A script stands in for the
// model here; put a real one behind the model type.
package main

import (
	"context"
	"errors"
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

// step is a model's reply: a tool to call, or with no tool its final answer.
type step struct{ Tool, Path, Text string }

// model gets the results of the tools so far.
type model func(results []string) step

func run(ctx context.Context) error {
	// Nothing that the model runs can reach the network.
	sb, err := client.Create(ctx, client.Spec{Network: client.Network{Off: true}})
	if err != nil {
		return err
	}
	defer sb.Kill(ctx)
	return loop(ctx, sb, scripted)
}

func loop(ctx context.Context, sb *client.Sandbox, ask model) error {
	var results []string
	for range 20 {
		next := ask(results)
		if next.Tool == "" {
			fmt.Println("answer:", next.Text)
			return nil
		}
		result, err := call(ctx, sb, next)
		if errors.Is(err, client.ErrSandboxNotFound) {
			return err
		} else if err != nil {
			result += err.Error() // it names a cause and a remedy, which a model can act on
		}
		fmt.Printf("%s -> %q\n", next.Tool, result)
		results = append(results, result)
	}
	return errors.New("the model did not finish in 20 steps")
}

func call(ctx context.Context, sb *client.Sandbox, s step) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	switch s.Tool {
	case "write":
		return "written", sb.Files().Write(ctx, s.Path, strings.NewReader(s.Text))
	case "shell":
		result, err := sb.Shell(ctx, s.Text, client.WithOutputLimit(16<<10))
		return fmt.Sprintf("%s%sstatus %d", result.Stdout, result.Stderr, result.ExitCode), err
	}
	return "", fmt.Errorf("there is no tool %q", s.Tool)
}

// scripted writes a program with a mistake, and mends it when it sees the failure.
func scripted(results []string) step {
	if len(results) == 0 {
		return step{"write", "sum.sh", "echo $((6 * 7)"}
	}
	last := results[len(results)-1]
	answer, passed := strings.CutSuffix(last, "\nstatus 0")
	switch {
	case last == "written":
		return step{Tool: "shell", Text: "sh sum.sh"}
	case !passed:
		return step{"write", "sum.sh", "echo $((6 * 7))"}
	}
	return step{Text: answer}
}
