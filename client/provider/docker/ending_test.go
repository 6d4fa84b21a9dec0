package docker_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/provider/docker"
)

func TestEndReason(t *testing.T) {
	t.Parallel()
	t.Run("memory", func(t *testing.T) {
		t.Parallel()
		e := newEngine(t, docker.Options{})
		sb := e.create(client.Spec{Resources: client.Resources{MemoryMiB: 48}})
		// Killing the writer frees none of what is in /dev/shm, so in the end the kernel kills the server.
		runUntilItEnds(t, sb, "cat /dev/zero >> /dev/shm/fill")
		words := "ran out of memory"
		if e.isPodman() {
			words = "lack of memory"
		}
		expectReason(t, sb, words)
	})
	t.Run("lifetime", func(t *testing.T) {
		t.Parallel()
		sb := newEngine(t, docker.Options{}).create(client.Spec{})
		check(t, sb.SetLifetime(t.Context(), 3*time.Second))
		runUntilItEnds(t, sb, "sleep 600")
		expectReason(t, sb, "lifetime ran out")
	})
	t.Run("a kill from elsewhere", func(t *testing.T) {
		t.Parallel()
		e := newEngine(t, docker.Options{})
		sb := e.create(client.Spec{})
		check(t, e.Kill(t.Context(), sb.ID()))
		runUntilItEnds(t, sb, "true")
		expectReason(t, sb, "it was killed")
	})
}

// runUntilItEnds repeats a command until a call finds the sandbox gone.
func runUntilItEnds(t *testing.T, sb *client.Sandbox, line string) {
	testbed.Eventually(t, "the sandbox ends", func() bool {
		_, err := sb.Shell(t.Context(), line)
		return errors.Is(err, client.ErrSandboxNotFound)
	})
}

func expectReason(t *testing.T, sb *client.Sandbox, words string) {
	t.Helper()
	_, id, _ := strings.Cut(sb.ID(), ":")
	if reason, err := must(docker.New(docker.Options{})).EndReason(t.Context(), id); err != nil || !strings.Contains(reason, words) {
		t.Errorf("got %q, want %q: %v", reason, words, err)
	}
}
