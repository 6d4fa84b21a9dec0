package docker

import (
	"cmp"
	"context"
	"encoding/json"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	moby "github.com/moby/moby/client"

	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract/control"
)

// Usage asks the engine what the container uses. Memory leaves out the cache that the kernel
// can drop, and disk space is that of the files that the sandbox has written.
func (p *Provider) Usage(ctx context.Context, id string) (provider.Usage, error) {
	s, err := p.find(ctx, id)
	if err != nil {
		return provider.Usage{}, err
	}
	usage, err := p.measure(ctx, s)
	if errdefs.IsNotFound(err) {
		err = notFound(id)
	}
	return usage, p.explain(ctx, "measure the container", err)
}

func (p *Provider) measure(ctx context.Context, s sandbox) (usage provider.Usage, err error) {
	sized, err := p.engine.ContainerInspect(ctx, s.container, moby.ContainerInspectOptions{Size: true})
	if err != nil {
		return usage, err
	}
	server, err := p.engine.ContainerStatPath(ctx, s.container, moby.ContainerStatPathOptions{Path: control.InjectedServer})
	if err != nil && !errdefs.IsNotFound(err) { // the sandbox's root may have removed it
		return usage, err
	}
	usage.DiskBytes = max(*cmp.Or(sized.Container.SizeRw, new(int64))-server.Stat.Size, 0)
	answer, err := p.engine.ContainerStats(ctx, s.container, moby.ContainerStatsOptions{})
	if err != nil {
		return usage, err
	}
	defer answer.Body.Close()
	var stats container.StatsResponse
	err = json.NewDecoder(answer.Body).Decode(&stats)
	memory := stats.MemoryStats
	usage.CPUSeconds = float64(stats.CPUStats.CPUUsage.TotalUsage) / 1e9
	usage.MemoryBytes = max(int64(memory.Usage)-int64(cmp.Or(memory.Stats["total_inactive_file"], memory.Stats["inactive_file"])), 0)
	return usage, err
}
