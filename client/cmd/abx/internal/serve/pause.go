package serve

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/agent-sandbox-go/abx/client/internal/e2bapi"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

// A paused sandbox is kept by moving its deadline far off just before the pause, which works on
// any provider. Pausing at the deadline is the provider's job, so it happens while the service
// is down too. Resuming on traffic is the service's, since it must see a token first.

const (
	// changeTimeout bounds a pause or a resume, which go on if their caller does not wait.
	changeTimeout = 5 * time.Minute
	changePoll    = 20 * time.Millisecond
)

// remembersDeadline says that a pause moves the deadline by exactly [provider.Forever]. Any copy
// can then work the old one out, and a resume never shortens a lifetime, which programs rely on.
func (s *Service) remembersDeadline(info provider.Info) bool {
	return s.KeepPaused == 0 && !info.Lifecycle.PauseAtDeadline
}

// keptFor is how long a sandbox is kept if it is paused now.
func (s *Service) keptFor(info provider.Info) time.Duration {
	if s.remembersDeadline(info) {
		return provider.Forever + s.lifetimeLeft(info)
	}
	return cmp.Or(s.KeepPaused, provider.Forever)
}

// lifetimeLeft is what a sandbox would have left if it had not been paused, or 0 if that is not known.
func (s *Service) lifetimeLeft(info provider.Info) time.Duration {
	if !s.remembersDeadline(info) {
		return 0
	}
	left := time.Until(info.Deadline)
	if left > provider.Forever/2 { // one that was paused without the service has not been moved
		left -= provider.Forever
	}
	return min(max(left, 0), s.MaxLifetime)
}

// applyLifecycle adds what a create asks for to a spec that has its lifetime.
func (s *Service) applyLifecycle(spec *provider.Spec, body e2bapi.NewSandbox) error {
	dropsMemory := body.AutoPauseMemory != nil && !*body.AutoPauseMemory
	if _, able := s.Provider.(provider.MemoryDropper); dropsMemory && !able {
		return errPauseKeepsMemory()
	}
	if body.AutoPause {
		spec.Lifecycle = provider.Lifecycle{PauseAtDeadline: true, KeepPaused: s.KeepPaused, DropMemory: dropsMemory}
	}
	if body.AutoResume == nil || !body.AutoResume.Enabled {
		return nil
	}
	// As on E2B, traffic gives it the lifetime that it was created with, or five minutes if that is more.
	spec.Metadata[resumeMetadata] = strconv.Itoa(int(max(spec.Lifetime, provider.DefaultLifetime).Seconds()))
	_, err := able[provider.Pauser](s, "pause a sandbox")
	return err
}

func errPauseKeepsMemory() error {
	return contract.ErrFeatureNotSupported.Errorf("on this service's provider a paused sandbox always keeps its memory").Suggest("To keep only the files, take a snapshot.")
}

func errNotRunning(info provider.Info) error {
	return contract.ErrConflict.Errorf("sandbox %q is %s", info.ID, info.State).Suggest("Connect to it, which resumes it.")
}

func resumesOnTraffic(info provider.Info) bool { return info.Metadata[resumeMetadata] != "" }

func lifecycleOf(info provider.Info) *e2bapi.Lifecycle {
	lifecycle := &e2bapi.Lifecycle{OnTimeout: e2bapi.OnTimeoutKill, AutoResume: resumesOnTraffic(info)}
	if info.Lifecycle.PauseAtDeadline {
		lifecycle.OnTimeout = e2bapi.OnTimeoutPause
	}
	return lifecycle
}

// change calls do with the sandbox as it is once no other call, on any copy, is changing its state.
func (s *Service) change(ctx context.Context, id string, do func(context.Context, *provider.Info) error) error {
	for began := false; ; {
		lasting, cancel := context.WithTimeout(context.WithoutCancel(ctx), changeTimeout)
		err := s.alone(lasting, "change "+id, func(ctx context.Context) error {
			began = true
			sandbox, err := s.find(ctx, id)
			if err != nil {
				return err
			}
			defer release(sandbox)
			return do(ctx, &sandbox.Info)
		})
		if cancel(); began || err != nil {
			return err
		}
		if err := sleep(ctx, changePoll); err != nil {
			return err
		}
	}
}

func (s *Service) pause(r *request, sandbox *provider.Handle) error {
	var body struct{ Memory *bool }
	pauser, err := able[provider.Pauser](s, "pause a sandbox")
	if err := cmp.Or(err, r.decode(&body)); err != nil {
		return err
	}
	dropper, canDrop := s.Provider.(provider.MemoryDropper)
	dropsMemory := body.Memory != nil && !*body.Memory
	if dropsMemory && !canDrop {
		return errPauseKeepsMemory()
	}
	err = s.change(r.Context(), sandbox.Info.ID, func(ctx context.Context, info *provider.Info) error {
		if info.State == provider.StatePaused {
			return contract.ErrConflict.Errorf("sandbox %q is already paused", info.ID)
		}
		defer s.links.drop(info.ID)
		if err := s.pauseAndKeep(ctx, pauser, *info); err != nil {
			return err
		}
		info.State, info.Deadline = provider.StatePaused, time.Now().Add(s.keptFor(*info))
		s.record(ctx, *info)
		if dropsMemory {
			return dropper.DropMemory(ctx, info.ID)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return r.reply(http.StatusNoContent, nil)
}

func (s *Service) pauseAndKeep(ctx context.Context, pauser provider.Pauser, info provider.Info) error {
	if info.Lifecycle.PauseAtDeadline { // the provider keeps it
		return pauser.Pause(ctx, info.ID)
	}
	if err := s.Provider.SetLifetime(ctx, info.ID, s.keptFor(info)); err != nil {
		return err
	}
	if err := pauser.Pause(ctx, info.ID); err != nil {
		s.logFailure("put a deadline back", s.Provider.SetLifetime(ctx, info.ID, max(time.Until(info.Deadline), time.Millisecond)))
		return err
	}
	return nil
}

// resume continues a paused sandbox for this long at least. It leaves one that runs as it is.
func (s *Service) resume(ctx context.Context, id string, lifetime time.Duration) (now provider.Info, err error) {
	pauser, err := able[provider.Pauser](s, "pause a sandbox")
	if err != nil {
		return now, err
	}
	err = s.change(ctx, id, func(ctx context.Context, info *provider.Info) error {
		if now = *info; now.State != provider.StatePaused {
			return nil
		}
		s.record(ctx, now) // a pause at the deadline may not have been noticed yet
		lifetime = max(lifetime, s.lifetimeLeft(now))
		if err := pauser.Resume(ctx, id); err != nil {
			return err
		}
		if err := s.Provider.SetLifetime(ctx, id, lifetime); err != nil {
			return err
		}
		now.State, now.Deadline = provider.StateRunning, time.Now().Add(lifetime)
		s.record(ctx, now)
		return nil
	})
	return now, err
}

// ensureRunning comes before a request to a sandbox that may have paused itself since its link
// was checked, or that traffic resumes. Only a request that mayResume does that.
func (s *Service) ensureRunning(ctx context.Context, linked provider.Info, mayResume bool) error {
	if !linked.Lifecycle.PauseAtDeadline && !resumesOnTraffic(linked) {
		return nil
	}
	sandbox, err := s.find(ctx, linked.ID)
	if err != nil {
		return err
	}
	defer release(sandbox)
	switch info := sandbox.Info; {
	case info.State == provider.StateRunning:
		return nil
	case !mayResume || !resumesOnTraffic(info):
		return errNotRunning(info)
	}
	seconds, _ := strconv.Atoi(linked.Metadata[resumeMetadata]) // the service wrote it
	_, err = s.resume(ctx, linked.ID, min(time.Duration(seconds)*time.Second, s.MaxLifetime))
	return err
}

// runsWithoutEnd is true of a sandbox that was resumed behind the service's back, or whose copy
// died in the middle of a pause or a resume.
func (s *Service) runsWithoutEnd(info provider.Info) bool {
	return info.State == provider.StateRunning && time.Until(info.Deadline) > max(provider.Forever/2, s.MaxLifetime)
}

// limitLifetime gives such a sandbox the longest lifetime that a caller could have asked for.
func (s *Service) limitLifetime(ctx context.Context, id string) error {
	// If a copy is changing it, the next census looks again.
	return s.alone(ctx, "change "+id, func(ctx context.Context) error {
		sandbox, err := s.find(ctx, id)
		if errors.Is(err, contract.ErrSandboxNotFound) {
			return nil
		} else if err != nil {
			return err
		}
		defer release(sandbox)
		if !s.runsWithoutEnd(sandbox.Info) {
			return nil
		}
		return s.Provider.SetLifetime(ctx, id, s.MaxLifetime)
	})
}
