package docker_test

import (
	"context"
	"strings"
	"testing"
	"time"

	moby "github.com/moby/moby/client"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/containertest"
	"github.com/agent-sandbox-go/abx/client/internal/ids"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/provider/docker"
)

func TestGateway(t *testing.T) {
	e := newEngine(t, docker.Options{})
	host := e.gateway()
	if host == "" {
		t.Skip("containers cannot reach this machine")
	}
	sb := containertest.Gateway(t, e.try, host)
	check(t, sb.Pause(t.Context()))
	check(t, sb.SetNetwork(t.Context(), client.Network{}))
	check(t, sb.Kill(t.Context()))
	if left := e.containers(sb.ID()); len(left) > 0 {
		t.Errorf("left: %v", left)
	}
}

func TestGatewayAndSandboxEndTogether(t *testing.T) {
	t.Parallel()
	e := newEngine(t, docker.Options{Gateway: true, Relay: true})
	expiring, orphaned := e.create(client.Spec{Lifetime: time.Second}), e.create(client.Spec{})
	for _, c := range e.containers(orphaned.ID()) {
		if strings.Contains(c.Names[0], "gateway") {
			must(e.api.ContainerKill(t.Context(), c.ID, moby.ContainerKillOptions{}))
		}
	}
	testbed.Eventually(t, "all four containers are gone", func() bool {
		for _, err := range e.List(t.Context(), client.Filter{}) { // Podman leaves a gateway to the sweep
			check(t, err)
		}
		return len(e.containers(expiring.ID()))+len(e.containers(orphaned.ID())) == 0
	})
}

func TestRulesThatCannotBeEnforced(t *testing.T) {
	t.Parallel()
	e, ruled := newEngine(t, docker.Options{}), client.Spec{Network: client.Network{Allow: []string{"allowed.test"}}}
	expectError(t, e.create(client.Spec{}).SetNetwork(t.Context(), ruled.Network), client.ErrFeatureNotSupported, "without egress rules")
	_, err := newEngine(t, docker.Options{Runtime: "runsc"}).try(ruled)
	expectError(t, err, client.ErrFeatureNotSupported, "runsc")
	if e.isPodman() {
		return // its name server is outside the container
	}
	network := must(e.api.NetworkCreate(t.Context(), "abx-test-"+ids.New(""), moby.NetworkCreateOptions{})).ID
	t.Cleanup(func() { must(e.api.NetworkRemove(context.Background(), network, moby.NetworkRemoveOptions{})) })
	_, err = newEngine(t, docker.Options{Network: network}).try(ruled)
	expectError(t, err, client.ErrFeatureNotSupported, "name server")
}

func TestUsage(t *testing.T) {
	t.Parallel()
	sb := newEngine(t, docker.Options{}).create(client.Spec{})
	containertest.Usage(t, sb)
	check(t, sb.Pause(t.Context()))
	must(sb.Info(t.Context()))
}
