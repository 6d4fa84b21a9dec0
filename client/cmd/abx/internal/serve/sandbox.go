package serve

import (
	"cmp"
	"context"
	"math"
	"net/http"
	"time"

	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/store"
	"github.com/agent-sandbox-go/abx/client/internal/e2bapi"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

// envdVersion is the release of envd whose features abx-server has. The SDKs turn theirs on by it.
const envdVersion = "0.6.13"

func (s *Service) describe(info provider.Info) e2bapi.Sandbox {
	template, has := info.Metadata[templateMetadata], s.capacity(info)
	return e2bapi.Sandbox{
		SandboxID: info.ID, TemplateID: template, Alias: cmp.Or(info.Metadata[aliasMetadata], template), ClientID: "abx", EnvdVersion: envdVersion, Domain: s.Domain,
		State: string(info.State), StartedAt: info.CreatedAt.UTC(), EndAt: info.Deadline.UTC(), Metadata: e2bapi.Visible(info.Metadata),
		CPUCount: math.Ceil(has.CPUs), MemoryMB: has.MemoryMiB, DiskSizeMB: has.DiskMiB, Lifecycle: lifecycleOf(info), VolumeMounts: volumeMountsOf(info),
	}
}

func (s *Service) withTokens(r *request, handle *provider.Handle) e2bapi.Sandbox {
	sandbox := s.describe(handle.Info)
	sandbox.EnvdAccessToken, sandbox.TrafficAccessToken = accessToken(handle.Token, r.keyID), trafficToken(handle.Token, r.keyID)
	return sandbox
}

func (s *Service) info(r *request, sandbox *provider.Handle) error {
	sandbox.Info.Resources = s.askCapacity(r.Context(), sandbox.Info)
	return r.reply(http.StatusOK, s.withTokens(r, sandbox))
}

func (s *Service) kill(r *request, sandbox *provider.Handle) error {
	defer s.links.drop(sandbox.Info.ID)
	if err := s.Provider.Kill(r.Context(), sandbox.Info.ID); err != nil {
		return err
	}
	row := rowOf(sandbox.Info)
	row.State, row.EndReason = store.StateEnded, endedByRequest
	s.logFailure("record a kill", s.Store.Record(r.Context(), row))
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
	if err != nil {
		return err
	}
	err = s.change(r.Context(), sandbox.Info.ID, func(ctx context.Context, info *provider.Info) error {
		switch {
		case info.State != provider.StatePaused:
			return s.setLifetime(ctx, info, lifetime)
		case s.remembersDeadline(*info):
			return s.setLifetime(ctx, info, provider.Forever+lifetime)
		}
		return errNotRunning(*info)
	})
	if err != nil {
		return err
	}
	return r.reply(http.StatusNoContent, nil)
}

// refresh lengthens a lifetime, as connect does, and leaves a paused sandbox as it is.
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
	isShorter := func(info *provider.Info) bool {
		return info.State != provider.StatePaused && time.Until(info.Deadline) < lifetime
	}
	if !isShorter(info) {
		return nil
	}
	return s.change(ctx, info.ID, func(ctx context.Context, now *provider.Info) error {
		if *info = *now; !isShorter(info) {
			return nil
		}
		return s.setLifetime(ctx, info, lifetime)
	})
}

func (s *Service) setLifetime(ctx context.Context, info *provider.Info, lifetime time.Duration) error {
	deadline := time.Now().Add(lifetime)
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
	status := http.StatusOK
	if sandbox.Info.State == provider.StatePaused {
		status = http.StatusCreated
		sandbox.Info, err = s.resume(r.Context(), sandbox.Info.ID, lifetime)
	} else {
		err = s.lengthen(r.Context(), &sandbox.Info, lifetime)
	}
	if err != nil {
		return err
	}
	return r.reply(status, s.withTokens(r, sandbox))
}

func (s *Service) setNetwork(r *request, sandbox *provider.Handle) error {
	var rules e2bapi.Network
	updater, err := able[provider.NetworkUpdater](s, "change a sandbox's network")
	if err := cmp.Or(err, r.decode(&rules), r.refuseUnsupported()); err != nil {
		return err
	}
	if rules.MaskRequestHost != "" {
		return contract.ErrInvalidArgument.Errorf("maskRequestHost can be set only when a sandbox is created")
	}
	network, err := s.networkOf(rules)
	if err == nil {
		err = provider.Spec{Network: provider.Network{RequestRules: network.RequestRules}}.Check(s.Provider)
	}
	if err == nil {
		err = updater.SetNetwork(r.Context(), sandbox.Info.ID, network)
	}
	if err != nil {
		return err
	}
	return r.reply(http.StatusNoContent, nil)
}
