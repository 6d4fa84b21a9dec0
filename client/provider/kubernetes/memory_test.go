//go:build !race

package kubernetes_test

import (
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed/pressure"
	"github.com/agent-sandbox-go/abx/client/provider/kubernetes"
)

func TestServerKeepsToItsMemory(t *testing.T) {
	pressure.ForEngine().Apply(t, newNamespace(t).create(kubernetes.Options{}, client.Spec{Lifetime: time.Hour, Resources: client.Resources{MemoryMiB: 256}}))
}
