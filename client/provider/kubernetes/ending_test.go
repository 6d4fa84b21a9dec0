package kubernetes_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/provider/kubernetes"
)

func TestEndReason(t *testing.T) {
	t.Parallel()
	t.Run("memory", func(t *testing.T) {
		t.Parallel()
		p, sb := createWithProvider(t, client.Spec{Resources: client.Resources{MemoryMiB: 48}})
		// Killing the writer frees none of what is in /dev/shm, so in the end the kernel kills the server.
		runUntilItEnds(t, sb, "cat /dev/zero >> /dev/shm/fill")
		expectReason(t, p, sb, "ran out of memory")
	})
	t.Run("lifetime", func(t *testing.T) {
		t.Parallel()
		p, sb := createWithProvider(t, client.Spec{Lifetime: time.Second})
		runUntilItEnds(t, sb, "sleep 600")
		expectReason(t, p, sb, "lifetime ran out")
	})
}

// runUntilItEnds repeats a command until a call finds the sandbox gone.
func runUntilItEnds(t *testing.T, sb *client.Sandbox, line string) {
	testbed.Eventually(t, "the sandbox ends", func() bool {
		_, err := sb.Shell(t.Context(), line)
		return errors.Is(err, client.ErrSandboxNotFound)
	})
}

func expectReason(t *testing.T, p *kubernetes.Provider, sb *client.Sandbox, words string) {
	t.Helper()
	_, id, _ := strings.Cut(sb.ID(), ":")
	if reason, err := p.EndReason(t.Context(), id); err != nil || !strings.Contains(reason, words) {
		t.Errorf("got %q, want %q: %v", reason, words, err)
	}
}

// createWithProvider also returns the provider, which alone remembers a Pod that it has deleted.
func createWithProvider(t *testing.T, spec client.Spec) (*kubernetes.Provider, *client.Sandbox) {
	n := newNamespace(t)
	p := n.provider(kubernetes.Options{})
	spec.Image = n.image
	sb, err := must(client.New(client.Options{Provider: p})).Create(t.Context(), spec)
	check(t, err)
	return p, sb
}
