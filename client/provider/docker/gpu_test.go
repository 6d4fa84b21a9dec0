package docker_test

import (
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/provider/docker"
)

func TestTheEngineIsAskedForGPUs(t *testing.T) {
	t.Parallel()
	e := newEngine(t, docker.Options{})
	_, err := e.Create(t.Context(), client.Spec{Image: e.image, GPU: "A10"})
	testbed.ExpectError(t, err, client.ErrInvalidArgument, "A10")
	// No engine has so many, whether or not it has a driver.
	sb, err := e.Create(t.Context(), client.Spec{Image: e.image, GPU: "1000"})
	if err == nil {
		_ = sb.Kill(t.Context())
	}
	if err == nil || !strings.Contains(strings.ToLower(err.Error()), "gpu") {
		t.Errorf("got %v", err)
	}
}
