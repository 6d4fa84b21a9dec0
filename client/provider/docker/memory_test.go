//go:build !race

package docker_test

import (
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed/pressure"
	"github.com/agent-sandbox-go/abx/client/provider/docker"
)

func TestServerKeepsToItsMemory(t *testing.T) {
	pressure.ForEngine().Apply(t, newEngine(t, docker.Options{}).create(client.Spec{Lifetime: time.Hour, Resources: client.Resources{MemoryMiB: 256}}))
}
