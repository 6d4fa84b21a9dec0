package kubernetes

import (
	"context"
	"io"
	"math"
	"net/http"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/client/internal/controlclient"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
)

const usageTimeout = 10 * time.Second

// Usage asks the sandbox's server, which reads the container's cgroup. The kubelet's own figures
// need a right to the whole node. A sandbox that is still being created uses nothing.
func (p *Provider) Usage(ctx context.Context, id string) (provider.Usage, error) {
	s, err := p.find(ctx, id)
	if err != nil || !s.ready() {
		return provider.Usage{}, err
	}
	handle, err := p.handle(ctx, s)
	if err != nil {
		return provider.Usage{}, err
	}
	asking, cancel := context.WithTimeout(ctx, usageTimeout)
	defer cancel()
	usage, err := askUsage(asking, controlOf(handle))
	return usage, controlclient.CallError(ctx, err)
}

func askUsage(ctx context.Context, server controlclient.Client) (provider.Usage, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, serverURL+control.UsagePath, nil)
	if err != nil {
		return provider.Usage{}, err
	}
	response, err := server.Do(request)
	if err != nil {
		return provider.Usage{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, 1<<10))
	if err != nil {
		return provider.Usage{}, err
	}
	var used controlv1.MeasureResponse
	if response.StatusCode != http.StatusOK || proto.Unmarshal(body, &used) != nil || math.IsNaN(used.GetCpuSeconds()) || math.IsInf(used.GetCpuSeconds(), 0) {
		return provider.Usage{}, contract.ErrFeatureNotSupported.Errorf("the sandbox's server gives no figures").
			Suggest("They need an init image of this release, and a runtime that shows a container its cgroup.")
	}
	return provider.Usage{CPUSeconds: max(used.GetCpuSeconds(), 0), MemoryBytes: max(used.GetMemoryBytes(), 0), DiskBytes: max(used.GetDiskBytes(), 0)}, nil
}
