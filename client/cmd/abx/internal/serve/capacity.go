package serve

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/agent-sandbox-go/abx/client/provider"
)

// A sandbox has what its limits say. Where it has no limit, it has what its machine has.

// machines remembers what sandboxes have said of their machines.
type machines struct {
	// own is this machine, if the provider's sandboxes run on it.
	own provider.Resources

	mu   sync.Mutex
	byID map[string]provider.Resources
}

// capacity returns what a sandbox has, as far as that is known without asking it.
func (s *Service) capacity(info provider.Info) provider.Resources {
	s.machines.mu.Lock()
	machine := cmp.Or(s.machines.own, s.machines.byID[info.ID])
	s.machines.mu.Unlock()
	limits := info.Resources
	return provider.Resources{
		CPUs: cmp.Or(limits.CPUs, machine.CPUs), MemoryMiB: cmp.Or(limits.MemoryMiB, machine.MemoryMiB), DiskMiB: cmp.Or(limits.DiskMiB, machine.DiskMiB),
	}
}

// askCapacity asks the sandbox for what is not known. What it does not tell stays 0.
func (s *Service) askCapacity(ctx context.Context, info provider.Info) provider.Resources {
	const maxRemembered = 10_000
	if known := s.capacity(info); min(known.CPUs, float64(known.MemoryMiB), float64(known.DiskMiB)) > 0 || info.State != provider.StateRunning {
		return known
	}
	if machine, err := s.askMachine(ctx, info.ID); err == nil {
		s.machines.mu.Lock()
		if s.machines.byID == nil || len(s.machines.byID) >= maxRemembered {
			s.machines.byID = map[string]provider.Resources{}
		}
		s.machines.byID[info.ID] = machine
		s.machines.mu.Unlock()
	}
	return s.capacity(info)
}

func (s *Service) askMachine(ctx context.Context, id string) (machine provider.Resources, err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	l, err := s.link(ctx, id)
	if err != nil {
		return machine, err
	}
	defer s.links.put(l)
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, l.handle.Server.URL+"/metrics", nil)
	if err != nil {
		return machine, err
	}
	request.Header.Set(accessTokenHeader, l.handle.Token)
	response, err := l.server.RoundTrip(request)
	if err != nil {
		return machine, err
	}
	defer response.Body.Close()
	var seen struct {
		CPUCount  uint16 `json:"cpu_count"`
		MemTotal  uint64 `json:"mem_total"`
		DiskTotal uint64 `json:"disk_total"`
	}
	err = json.NewDecoder(io.LimitReader(response.Body, maxBodyBytes)).Decode(&seen)
	return provider.Resources{CPUs: float64(seen.CPUCount), MemoryMiB: int64(seen.MemTotal >> 20), DiskMiB: int64(seen.DiskTotal >> 20)}, err
}
