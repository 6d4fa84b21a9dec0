//go:build linux && !race

package soak

import (
	"errors"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/internal/testbed/pressure"
)

func TestMemoryPressure(t *testing.T) {
	if !*full {
		t.Skip("the short form is the client's TestServerKeepsToItsMemory")
	}
	sb, err := newHost(t, t.TempDir()).Create(t.Context(), client.Spec{Lifetime: time.Hour, Resources: client.Resources{MemoryMiB: 256}})
	if errors.Is(err, client.ErrFeatureNotSupported) {
		testbed.Missing(t, "this test needs a memory limit: %v", err)
	}
	check(t, err)
	defer func() { check(t, sb.Kill(t.Context())) }()
	pressure.Full.Apply(t, sb)
}
