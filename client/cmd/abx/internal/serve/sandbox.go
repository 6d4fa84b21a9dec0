package serve

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/store"
	"github.com/agent-sandbox-go/abx/client/internal/e2bapi"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

// envdVersion is the release of envd whose features abx-server has. The SDKs turn theirs on by it.
const envdVersion = "0.6.13"

func (s *Service) describe(info provider.Info) e2bapi.Sandbox {
	template := info.Metadata[templateMetadata]
	return e2bapi.Sandbox{
		SandboxID: info.ID, TemplateID: template, Alias: cmp.Or(info.Metadata[aliasMetadata], template), ClientID: "abx", EnvdVersion: envdVersion, Domain: s.Domain,
		State: string(info.State), StartedAt: info.CreatedAt.UTC(), EndAt: info.Deadline.UTC(), Metadata: e2bapi.Visible(info.Metadata),
		CPUCount: math.Ceil(info.Resources.CPUs), MemoryMB: info.Resources.MemoryMiB, DiskSizeMB: info.Resources.DiskMiB,
	}
}

func (s *Service) withTokens(r *request, handle *provider.Handle) e2bapi.Sandbox {
	sandbox := s.describe(handle.Info)
	sandbox.EnvdAccessToken, sandbox.TrafficAccessToken = accessToken(handle.Token, r.keyID), trafficToken(handle.Token, r.keyID)
	return sandbox
}

func (s *Service) info(r *request, sandbox *provider.Handle) error {
	return r.reply(http.StatusOK, s.withTokens(r, sandbox))
}

func (s *Service) kill(r *request, sandbox *provider.Handle) error {
	defer s.links.drop(sandbox.Info.ID)
	if err := s.Provider.Kill(r.Context(), sandbox.Info.ID); err != nil {
		return err
	}
	sandbox.Info.State = store.StateEnded
	s.record(r.Context(), sandbox.Info)
	return r.reply(http.StatusNoContent, nil)
}

func (s *Service) requestedLifetime(r *request, required bool) (time.Duration, error) {
	var body e2bapi.Timeout
	if err := r.decode(&body); err != nil {
		return 0, err
	}
	if required && body.Timeout == nil {
		return 0, contract.ErrInvalidArgument.Errorf("the body has no timeout")
	}
	return s.lifetime(r, body.Timeout)
}

func (s *Service) setTimeout(r *request, sandbox *provider.Handle) error {
	lifetime, err := s.requestedLifetime(r, true)
	if err == nil {
		err = s.Provider.SetLifetime(r.Context(), sandbox.Info.ID, lifetime)
	}
	if err != nil {
		return err
	}
	sandbox.Info.Deadline = time.Now().Add(lifetime)
	s.record(r.Context(), sandbox.Info)
	return r.reply(http.StatusNoContent, nil)
}

// refresh lengthens a lifetime, as connect does, and leaves a paused sandbox paused.
func (s *Service) refresh(r *request, sandbox *provider.Handle) error {
	var body struct{ Duration *int64 }
	if err := r.decode(&body); err != nil {
		return err
	}
	lifetime, err := s.lifetime(r, body.Duration)
	if err == nil {
		err = s.lengthen(r.Context(), &sandbox.Info, lifetime)
	}
	if err != nil {
		return err
	}
	return r.reply(http.StatusNoContent, nil)
}

func (s *Service) lengthen(ctx context.Context, info *provider.Info, lifetime time.Duration) error {
	deadline := time.Now().Add(lifetime)
	if !deadline.After(info.Deadline) {
		return nil
	}
	if err := s.Provider.SetLifetime(ctx, info.ID, lifetime); err != nil {
		return err
	}
	info.Deadline = deadline
	s.record(ctx, *info)
	return nil
}

// connect resumes a paused sandbox, and only ever lengthens a lifetime.
func (s *Service) connect(r *request, sandbox *provider.Handle) error {
	lifetime, err := s.requestedLifetime(r, false)
	if err != nil {
		return err
	}
	info, status := &sandbox.Info, http.StatusOK
	if pauser, ok := s.Provider.(provider.Pauser); ok && info.State == provider.StatePaused {
		defer s.links.drop(info.ID)
		if err := pauser.Resume(r.Context(), info.ID); err != nil {
			return err
		}
		info.State, status = provider.StateRunning, http.StatusCreated
		s.record(r.Context(), *info)
	}
	if err := s.lengthen(r.Context(), info, lifetime); err != nil {
		return err
	}
	return r.reply(status, s.withTokens(r, sandbox))
}

func (s *Service) pause(r *request, sandbox *provider.Handle) error {
	var body struct{ Memory *bool }
	pauser, err := able[provider.Pauser](s, "pause a sandbox")
	switch err = cmp.Or(err, r.decode(&body)); {
	case err != nil:
		return err
	case body.Memory != nil && !*body.Memory:
		return contract.ErrFeatureNotSupported.Errorf("a paused sandbox always keeps its memory").Suggest("To keep only the files, take a snapshot.")
	case sandbox.Info.State == provider.StatePaused:
		return contract.ErrConflict.Errorf("sandbox %q is already paused", sandbox.Info.ID)
	}
	defer s.links.drop(sandbox.Info.ID)
	if err := pauser.Pause(r.Context(), sandbox.Info.ID); err != nil {
		return err
	}
	sandbox.Info.State = provider.StatePaused
	s.record(r.Context(), sandbox.Info)
	return r.reply(http.StatusNoContent, nil)
}

func (s *Service) setNetwork(r *request, sandbox *provider.Handle) error {
	var rules e2bapi.Network
	updater, err := able[provider.NetworkUpdater](s, "change a sandbox's network")
	if err := cmp.Or(err, r.decode(&rules), r.refuseUnsupported()); err != nil {
		return err
	}
	network, err := s.networkOf(rules)
	if err == nil {
		err = updater.SetNetwork(r.Context(), sandbox.Info.ID, network)
	}
	if err != nil {
		return err
	}
	return r.reply(http.StatusNoContent, nil)
}

type metric struct {
	Timestamp     time.Time `json:"timestamp"`
	TimestampUnix int64     `json:"timestampUnix"`
	CPUCount      int       `json:"cpuCount"`
	CPUUsedPct    float64   `json:"cpuUsedPct"`
	MemUsed       int64     `json:"memUsed"`
	MemTotal      int64     `json:"memTotal"`
	MemCache      int64     `json:"memCache"`
	DiskUsed      int64     `json:"diskUsed"`
	DiskTotal     int64     `json:"diskTotal"`
}

// usage gives one sample, taken now: no history is kept.
func (s *Service) usage(r *request, sandbox *provider.Handle) error {
	// What the sandbox sees of itself is the whole machine's. Only the provider knows its share.
	meter, err := able[provider.Meter](s, "measure a sandbox")
	if err != nil {
		return err
	}
	now := time.Now()
	start, _ := strconv.ParseInt(r.URL.Query().Get("start"), 10, 64)
	end, err := strconv.ParseInt(r.URL.Query().Get("end"), 10, 64)
	if start > now.Unix() || err == nil && end < now.Unix()-1 || sandbox.Info.State == provider.StatePaused {
		return r.reply(http.StatusOK, []metric{})
	}
	sample, err := s.sample(r, sandbox.Info.ID)
	if err != nil {
		return err
	}
	sample.Timestamp, sample.TimestampUnix = now.UTC().Truncate(time.Second), now.Unix()
	usage, err := meter.Usage(r.Context(), sandbox.Info.ID)
	if err != nil {
		return err
	}
	sample.MemUsed, sample.DiskUsed = usage.MemoryBytes, usage.DiskBytes
	sample.CPUUsedPct = min(100, 100*usage.CPUSeconds/now.Sub(sandbox.Info.CreatedAt).Seconds()/float64(max(sample.CPUCount, 1)))
	sample.MemTotal = cmp.Or(sandbox.Info.Resources.MemoryMiB<<20, sample.MemTotal)
	return r.reply(http.StatusOK, []metric{sample})
}

func (s *Service) sample(r *request, id string) (metric, error) {
	l, err := s.link(r.Context(), id)
	if err != nil {
		return metric{}, err
	}
	defer s.links.put(l)
	request, err := http.NewRequestWithContext(r.Context(), http.MethodGet, l.handle.Server.URL+"/metrics", nil)
	if err != nil {
		return metric{}, err
	}
	request.Header.Set(accessTokenHeader, l.handle.Token)
	response, err := l.server.RoundTrip(request)
	if err != nil {
		return metric{}, err
	}
	defer response.Body.Close()
	var seen struct {
		CPUCount   int     `json:"cpu_count"`
		CPUUsedPct float64 `json:"cpu_used_pct"`
		MemUsed    int64   `json:"mem_used"`
		MemTotal   int64   `json:"mem_total"`
		MemCache   int64   `json:"mem_cache"`
		DiskUsed   int64   `json:"disk_used"`
		DiskTotal  int64   `json:"disk_total"`
	}
	if json.NewDecoder(io.LimitReader(response.Body, maxBodyBytes)).Decode(&seen) != nil || response.StatusCode != http.StatusOK {
		return metric{}, contract.ErrServer.Errorf("the sandbox answered %s for its metrics", response.Status)
	}
	return metric{time.Time{}, 0, seen.CPUCount, seen.CPUUsedPct, seen.MemUsed, seen.MemTotal, seen.MemCache, seen.DiskUsed, seen.DiskTotal}, nil
}
