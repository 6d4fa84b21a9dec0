package serve

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net/http"
	"time"

	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/store"
	"github.com/agent-sandbox-go/abx/client/internal/e2bapi"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

const (
	sampleInterval = 5 * time.Second
	// askedInterval is how old a sample may be when a caller asks for a sandbox's metrics.
	askedInterval = time.Second
	// samplerRest is how many times as long as a sample took the sampler then rests. With many
	// sandboxes it takes samples less often, and not more of the machine.
	samplerRest = 19
)

// metric is E2B's SandboxMetric.
type metric struct {
	Timestamp     time.Time `json:"timestamp"`
	TimestampUnix int64     `json:"timestampUnix"`
	CPUCount      int       `json:"cpuCount"`
	CPUUsedPct    float64   `json:"cpuUsedPct"`
	MemUsed       int64     `json:"memUsed"`
	MemTotal      int64     `json:"memTotal"`
	// MemCache is 0, since no provider measures it.
	MemCache  int64 `json:"memCache"`
	DiskUsed  int64 `json:"diskUsed"`
	DiskTotal int64 `json:"diskTotal"`
}

func metricOf(sample store.Sample, has provider.Resources) metric {
	m := metric{
		Timestamp: sample.Time.Truncate(time.Second), TimestampUnix: sample.Time.Unix(), CPUCount: int(math.Ceil(has.CPUs)),
		MemUsed: sample.MemoryBytes, MemTotal: has.MemoryMiB << 20, DiskUsed: sample.DiskBytes, DiskTotal: has.DiskMiB << 20,
	}
	m.CPUUsedPct = math.Round(min(1, sample.CPUsBusy/cmp.Or(has.CPUs, 1))*10_000) / 100
	return m
}

// meter fails for a provider that has none. What a sandbox sees of itself is the whole machine's use.
func (s *Service) meter() (provider.Meter, error) {
	return able[provider.Meter](s, "measure a sandbox")
}

// sample returns a sandbox's last sample, after taking one if it runs and that is too old. It is nil if there is none.
func (s *Service) sample(ctx context.Context, meter provider.Meter, sandbox store.Sandbox, maxAge time.Duration) (*store.Sample, error) {
	last, err := s.Store.LastSample(ctx, sandbox.ID, sandbox.StartedAt)
	if err != nil || sandbox.State != provider.StateRunning || last != nil && time.Since(last.Time) < maxAge {
		return last, err
	}
	usage, err := meter.Usage(ctx, sandbox.ID)
	if err != nil {
		return nil, err
	}
	before, taken := cmp.Or(last, &store.Sample{Time: sandbox.StartedAt}), store.Sample{Time: time.Now().UTC(), Usage: usage}
	taken.CPUsBusy = max(0, usage.CPUSeconds-before.CPUSeconds) / max(taken.Time.Sub(before.Time), time.Millisecond).Seconds()
	return &taken, s.Store.AddSample(ctx, sandbox.ID, taken, last == nil || taken.Time.Truncate(time.Minute).After(last.Time))
}

func (s *Service) sampleAll(ctx context.Context) error {
	meter, ok := s.Provider.(provider.Meter)
	if !ok {
		return nil
	}
	return s.alone(ctx, "sample "+s.Provider.Name(), func(ctx context.Context) error {
		sandboxes, failure := s.Store.LiveSandboxes(ctx)
		for _, sandbox := range sandboxes {
			began := time.Now()
			limited, cancel := context.WithTimeout(ctx, sampleInterval)
			_, err := s.sample(limited, meter, sandbox, sampleInterval/2)
			if limited.Err() == nil && !errors.Is(err, contract.ErrSandboxNotFound) {
				failure = cmp.Or(failure, err)
			}
			cancel()
			if sleep(ctx, min(samplerRest*time.Since(began), sampleInterval)) != nil {
				break
			}
		}
		return failure
	})
}

func (s *Service) usage(r *request, sandbox *provider.Handle) error {
	meter, unable := s.meter()
	start, startErr := r.number("start", 0, maxUnixSeconds)
	end, endErr := r.number("end", maxUnixSeconds, maxUnixSeconds)
	if err := cmp.Or(unable, startErr, endErr); err != nil {
		return err
	}
	row := rowOf(sandbox.Info)
	if _, err := s.sample(r.Context(), meter, row, askedInterval); err != nil {
		return err
	}
	samples, err := s.Store.Samples(r.Context(), row.ID, time.UnixMicro(max(start*1e6, row.StartedAt.UnixMicro())), time.Unix(end+1, 0))
	if err != nil {
		return err
	}
	has := s.askCapacity(r.Context(), sandbox.Info)
	return r.reply(http.StatusOK, mapped(samples, func(sample store.Sample) metric { return metricOf(sample, has) }))
}

// latestUsage leaves out a sandbox that has ended, or is another team's.
func (s *Service) latestUsage(r *request) error {
	meter, err := s.meter()
	if err != nil {
		return err
	}
	ids := r.list("sandbox_ids")
	if len(ids) == 0 || len(ids) > e2bapi.PageSize {
		return contract.ErrInvalidArgument.Errorf("sandbox_ids must name 1 to %d sandboxes", e2bapi.PageSize)
	}
	latest := map[string]metric{}
	for _, id := range ids {
		sandbox, err := s.findOwn(r, id)
		var sample *store.Sample
		if err == nil {
			release(sandbox)
			sample, err = s.sample(r.Context(), meter, rowOf(sandbox.Info), sampleInterval)
		}
		if err != nil && !errors.Is(err, contract.ErrSandboxNotFound) {
			return err
		} else if sample != nil {
			latest[sandbox.Info.ID] = metricOf(*sample, s.askCapacity(r.Context(), sandbox.Info))
		}
	}
	return r.reply(http.StatusOK, map[string]map[string]metric{"sandboxes": latest})
}
