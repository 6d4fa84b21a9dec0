package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/agent-sandbox-go/abx/client/internal/controlclient"
	"github.com/agent-sandbox-go/abx/client/internal/poll"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/provider/internal/containers"
	"github.com/agent-sandbox-go/abx/contract"
)

const (
	// probeTimeout is how long one try to reach a new server may take.
	probeTimeout = 10 * time.Second
	// reachPatience is for how long new tries begin, once the server is known to listen.
	reachPatience = 5 * time.Second
	// listensWithin is when a running server is taken to listen, even if the kubelet cannot see that it does.
	listensWithin = time.Minute
)

// findWay returns once the server of a new Pod has been reached, and records by which way.
//
// The kubelet makes a port-forward by connecting inside the Pod's network namespace. With
// gVisor or Kata the server listens in another kernel, so that connection is refused, just as
// it is while a server still starts. The kubelet's startup probe tells the two apart.
func (p *Provider) findWay(ctx context.Context, s sandbox) error {
	began := time.Now()
	var giveUpAt time.Time
	return poll.Until(ctx, func() (bool, error) {
		now, err := p.current(ctx, s)
		if errors.Is(err, contract.ErrConnection) {
			return false, nil
		}
		if err != nil {
			return false, err
		}
		listens := now.listens() || time.Since(began) > listensWithin
		if giveUpAt.IsZero() && listens {
			giveUpAt = time.Now().Add(reachPatience)
		}
		lastTry := !giveUpAt.IsZero() && time.Now().After(giveUpAt)

		ways := []Reach{p.options.Reach}
		if p.mayExec && listens {
			ways = append(ways, ReachExec)
		}
		var failures []error
		for _, way := range ways {
			err := p.probe(ctx, now, way)
			if err == nil {
				return true, p.recordWay(ctx, now, way)
			}
			failures = append(failures, err)
		}
		triedAll := !p.mayExec || len(ways) > 1
		notForbidden := func(err error) bool { return !errors.Is(err, contract.ErrAuthentication) }
		switch {
		case triedAll && !slices.ContainsFunc(failures, notForbidden):
			return false, failures[0]
		case lastTry:
			return false, unreachable(now, ways, failures)
		}
		return false, nil
	})
}

// listens reports whether the kubelet's startup probe has connected to the server.
func (s sandbox) listens() bool {
	return slices.ContainsFunc(s.Status.ContainerStatuses, func(status corev1.ContainerStatus) bool {
		return status.Name == serverContainer && status.Started != nil && *status.Started
	})
}

// probe returns nil if the server gives any answer by this way. It does even before it is ready.
func (p *Provider) probe(ctx context.Context, s sandbox, way Reach) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	health, _ := contract.LookupEndpoint(contract.EndpointHealth)
	request, err := http.NewRequestWithContext(ctx, health.Method, serverURL+health.Path, nil)
	if err != nil {
		return err
	}
	dial := func(context.Context) (net.Conn, error) { return p.dialBy(ctx, s, way) }
	response, err := controlclient.Client{Route: provider.Route{Dial: dial}}.Do(request)
	if err != nil {
		return err
	}
	return response.Body.Close()
}

func (p *Provider) recordWay(ctx context.Context, s sandbox, way Reach) error {
	usual := way == ReachPortForward && s.Spec.RuntimeClassName == nil
	if usual || way == ReachAddress {
		return nil
	}
	return p.explainFor(ctx, s.id(), "record the way to the Pod", p.api.annotate(ctx, s, containers.ReachAnnotation, string(way)))
}

func unreachable(s sandbox, ways []Reach, failures []error) error {
	var causes []string
	for i, way := range ways {
		causes = append(causes, fmt.Sprintf("by %s (%s)", way, contract.AsError(failures[i]).Message))
	}
	remedy := "With gVisor or Kata only exec gets there from outside the cluster. Leave " + Name + ".reach unset. " + grantRole
	if ways[0] == ReachAddress {
		remedy = "Check that this machine has a route to Pods and that no NetworkPolicy is in the way, or set " + Name + ".reach to exec."
	}
	return contract.ErrSandboxCreation.Errorf("the server of the Pod %s has started, but cannot be reached %s", s.Name, strings.Join(causes, " or ")).
		Suggest(remedy)
}
