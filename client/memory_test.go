//go:build !race

package client_test

import (
	"errors"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/internal/testbed/pressure"
)

func TestServerKeepsToItsMemory(t *testing.T) {
	sb, err := client.Create(t.Context(), client.Spec{Lifetime: time.Hour, Resources: client.Resources{MemoryMiB: 256}})
	if errors.Is(err, client.ErrFeatureNotSupported) {
		testbed.Missing(t, "this test needs a memory limit: %v", err)
	}
	check(t, err)
	defer func() { check(t, sb.Kill(t.Context())) }()
	pressure.Light.Apply(t, sb) // make soak applies the full load
}
