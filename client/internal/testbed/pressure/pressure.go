// Package pressure is the load that a sandbox with 256 MiB of memory must survive on every provider.
package pressure

import (
	"fmt"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/contract/abxv1"
)

// Load is how much each command prints, and how many files each listing has.
type Load struct{ OutputBytes, Files int }

var (
	// Full is the whole load.
	Full = Load{OutputBytes: 8_000_000, Files: 100_000}
	// Light takes seconds. Its output is still enough to kill a server that keeps to no budget,
	// but only the listings of Full are.
	Light = Load{OutputBytes: 1_000_000, Files: 10_000}
)

// ForEngine returns the load for a container engine or a cluster, where the whole takes
// minutes. It is lighter unless ABX_TEST_FULL_PRESSURE is set.
func ForEngine() Load {
	if os.Getenv("ABX_TEST_FULL_PRESSURE") != "" {
		return Full
	}
	return Light
}

// Apply makes many large calls at once, and demands the whole of every result.
func (l Load) Apply(t *testing.T, sb *client.Sandbox) {
	if t.Run("output", func(t *testing.T) { printAtOnce(t, sb, l.OutputBytes) }) {
		t.Run("listings", func(t *testing.T) { listAtOnce(t, sb, l.Files) })
	}
}

func printAtOnce(t *testing.T, sb *client.Sandbox, outputBytes int) {
	ctx := t.Context()
	// All the commands have started before any of them prints.
	together(t, "commands", 400, outputBytes, func(started func()) (int, error) {
		var output counter
		cmd := sb.Command(ctx, "sh", "-c", fmt.Sprintf("read go; exec head -c %d /dev/zero", outputBytes))
		cmd.Stdout = &output
		input, _ := cmd.StdinPipe() // cmd is new
		err := cmd.Start()
		if started(); err != nil {
			return 0, err
		}
		if err := input.Close(); err != nil {
			return 0, err
		}
		err = cmd.Wait()
		return int(output), err
	})
	together(t, "REST commands", 24, outputBytes, func(started func()) (int, error) {
		started()
		line := fmt.Sprintf("sh -c 'yes abcdefghijklmnopqrstuvwxyz | head -c %d'", outputBytes)
		reply, err := sb.Server().Shell(ctx, &abxv1.ShellRequest{Command: line})
		return len(reply.GetStdout()), err
	})
}

func listAtOnce(t *testing.T, sb *client.Sandbox, files int) {
	ctx := t.Context()
	_, err := sb.Shell(ctx, fmt.Sprintf("mkdir /tmp/many && cd /tmp/many && seq %d | xargs touch", files))
	testbed.Check(t, err)
	together(t, "listings", 10, files, func(started func()) (int, error) {
		started()
		entries, err := sb.Files().List(ctx, "/tmp/many")
		return len(entries), err
	})
	together(t, "REST listings", 10, files, func(started func()) (int, error) {
		started()
		reply, err := sb.Server().FilesList(ctx, &abxv1.FilesListRequest{Path: "/tmp/many", MaxEntries: new(int32(files))})
		return len(reply.GetEntries()), err
	})
}

// together runs call n times at once. Each calls started, which returns when all have, and must give want.
func together(t *testing.T, what string, n, want int, call func(started func()) (int, error)) {
	t.Helper()
	began := time.Now()
	defer func() { t.Logf("%d %s took %v", n, what, time.Since(began).Round(time.Second/10)) }()
	var starting, running sync.WaitGroup
	starting.Add(n)
	failures := make(chan error, n)
	for range n {
		running.Go(func() {
			got, err := call(func() {
				starting.Done()
				starting.Wait()
			})
			if err != nil || got != want {
				failures <- fmt.Errorf("got %d of %d, %w", got, want, err)
			}
		})
	}
	if running.Wait(); len(failures) > 0 {
		t.Fatalf("%d of %d %s failed, the first with: %v", len(failures), n, what, <-failures)
	}
}

type counter int

func (c *counter) Write(p []byte) (int, error) {
	*c += counter(len(p))
	return len(p), nil
}
