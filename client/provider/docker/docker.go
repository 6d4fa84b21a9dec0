// Package docker runs sandboxes as containers of Docker or Podman, and so also on macOS
// and Windows. Importing it makes the provider "docker" available by name:
//
//	import _ "github.com/agent-sandbox-go/abx/client/provider/docker"
//
// Any Linux image works as it is, with its own user and work directory. The provider
// copies a static abx-server into the container, in place of the image's entrypoint.
// docs/containers.md has the settings and the limits.
package docker

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"os"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	moby "github.com/moby/moby/client"

	"github.com/agent-sandbox-go/abx/client/internal/config"
	"github.com/agent-sandbox-go/abx/client/internal/controlclient"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/provider/internal/containers"
	"github.com/agent-sandbox-go/abx/contract"
)

// Name is the provider's name, on Podman too.
const Name = "docker"

func init() {
	config.DeclareProviderKeys(Name, "host", "runtime", "network", "relay", "gateway")
	provider.Register(Name, func(settings provider.Settings) (provider.Provider, error) {
		relay, relayErr := containers.Switch(settings, Name+".relay")
		gateway, gatewayErr := containers.Switch(settings, Name+".gateway")
		if err := cmp.Or(relayErr, gatewayErr); err != nil {
			return nil, err
		}
		return New(Options{
			Host: settings(Name + ".host"), Runtime: settings(Name + ".runtime"), Network: settings(Name + ".network"), Relay: relay, Gateway: gateway,
			Home: settings(contract.ConfigHome), ServerBinary: settings(contract.ConfigServerBinary),
		})
	})
}

// Options configure a [Provider]. The zero value works.
type Options struct {
	// Host is the engine's address, such as unix:///run/podman/podman.sock. Empty means
	// $DOCKER_HOST, or else that of the current `docker context`, or else Docker's usual socket.
	Host string
	// Runtime names one of Docker's runtimes, such as "runsc" for gVisor. Empty means its default.
	Runtime string
	// Network is the engine's network that sandboxes join. Empty means its default.
	Network string
	// Relay reaches sandboxes through the engine's API and publishes no port. A program
	// needs it if its loopback is not the engine's, as when it runs in a container itself.
	// It is implied where Host is not a socket or a pipe.
	Relay bool
	// ServerBinary is the path of a static abx-server for the images' architecture. Empty
	// means $ABX_SERVER_BINARY, or else the one that the local provider would run, or
	// else the one that `abx provider setup` has built under Home.
	ServerBinary string
	// Home is abx's own directory. Empty means $ABX_HOME, or else ~/.abx.
	Home string
	// Gateway gives every sandbox the second container that otherwise only one with egress rules or
	// secrets gets. It then reaches no private address by default, and its rules can be changed.
	Gateway bool
}

// Provider is the provider of containers.
type Provider struct {
	options Options
	host    string // the engine's address, as the user gave it
	engine  *moby.Client
}

var _ interface {
	provider.Provider
	provider.Pauser
	provider.Snapshotter
	provider.NetworkUpdater
	provider.Meter
} = (*Provider)(nil)

// New returns the provider. It does not reach the engine yet.
func New(options Options) (*Provider, error) {
	host, engine, err := openEngine(options.Host)
	if err != nil {
		return nil, err
	}
	if options.Home == "" {
		configuration, err := config.Load(config.Sources{})
		if err != nil {
			return nil, err
		}
		options.Home = configuration.Get(contract.ConfigHome)
	}
	options.ServerBinary = cmp.Or(options.ServerBinary, os.Getenv("ABX_SERVER_BINARY"))
	return &Provider{options: options, host: host, engine: engine}, nil
}

// Name returns [Name].
func (p *Provider) Name() string { return Name }

// Features lists what the provider can do.
func (p *Provider) Features() []provider.Feature {
	return []provider.Feature{
		provider.FeatureImage, provider.FeaturePolicy, provider.FeatureLimits, provider.FeatureMounts,
		provider.FeatureNoNetwork, provider.FeaturePause, provider.FeatureSnapshot, provider.FeatureAccounts,
		provider.FeatureEgress, provider.FeatureSecrets, provider.FeatureRequestRules, provider.FeatureGPU,
	}
}

// Connect finds a sandbox.
func (p *Provider) Connect(ctx context.Context, id string) (*provider.Handle, error) {
	s, err := p.find(ctx, id)
	if err != nil {
		return nil, err
	}
	return p.handle(ctx, s)
}

// List yields the live sandboxes, and removes the containers of those that have ended.
func (p *Provider) List(ctx context.Context) iter.Seq2[provider.Info, error] {
	return func(yield func(provider.Info, error) bool) {
		live, err := p.sweep(ctx, "")
		if err != nil {
			yield(provider.Info{}, err)
		}
		for _, s := range live {
			if !yield(s.info()) {
				return
			}
		}
	}
}

// SetLifetime moves the deadline to this long from now. A paused sandbox could not be
// told, so that is contract.ErrConflict.
func (p *Provider) SetLifetime(ctx context.Context, id string, lifetime time.Duration) error {
	s, err := p.find(ctx, id)
	if err != nil {
		return err
	}
	handle, err := p.handle(ctx, s)
	if err != nil {
		return err
	}
	return p.setLifetime(ctx, s, handle, lifetime)
}

// setLifetime tells the server, which keeps the deadline, and then the engine, which shows it.
func (p *Provider) setLifetime(ctx context.Context, s sandbox, handle *provider.Handle, lifetime time.Duration) error {
	earliestEnd := time.Now().Add(lifetime) // the server counts from some moment of the call
	if err := controlOf(handle).SetLifetime(ctx, lifetime); err != nil {
		return err
	}
	s.deadline = time.UnixMilli(time.Now().Add(lifetime).UnixMilli())
	_, err := p.engine.ContainerRename(ctx, s.container, moby.ContainerRenameOptions{NewName: s.name()})
	// Another caller may have given it that very name, or a short lifetime may be over.
	if err != nil && time.Now().Before(earliestEnd) {
		if now, findErr := p.find(ctx, s.id); findErr != nil || !now.deadline.Equal(s.deadline) {
			return cmp.Or(findErr, p.explain(ctx, "record the deadline", err))
		}
	}
	handle.Info.State, handle.Info.Deadline = provider.StateRunning, s.deadline.UTC()
	return nil
}

// Kill removes the sandbox's container.
func (p *Provider) Kill(ctx context.Context, id string) error {
	s, err := p.find(ctx, id)
	if err != nil {
		return err
	}
	return p.removeSandbox(ctx, s)
}

// Pause freezes the container. Past its deadline it is removed by the next create or list.
func (p *Provider) Pause(ctx context.Context, id string) error {
	return p.moveTo(ctx, id, container.StatePaused, func(name string) error {
		_, err := p.engine.ContainerPause(ctx, name, moby.ContainerPauseOptions{})
		return err
	})
}

// Resume thaws the container.
func (p *Provider) Resume(ctx context.Context, id string) error {
	return p.moveTo(ctx, id, container.StateRunning, func(name string) error {
		_, err := p.engine.ContainerUnpause(ctx, name, moby.ContainerUnpauseOptions{})
		return err
	})
}

// moveTo succeeds if the container is in the state, whoever brought it there.
func (p *Provider) moveTo(ctx context.Context, id string, want container.ContainerState, move func(container string) error) error {
	s, err := p.find(ctx, id)
	if err != nil || s.state == want {
		return err
	}
	moveErr := move(s.container)
	if moveErr == nil {
		return nil
	}
	if s, err = p.find(ctx, id); err != nil || s.state == want {
		return err
	}
	return p.explain(ctx, "pause or resume the container", moveErr)
}

func controlOf(handle *provider.Handle) controlclient.Client {
	return controlclient.Client{Route: handle.Server, Token: handle.Token}
}

// explain returns the coded form of an engine's error, and nil for nil.
func (p *Provider) explain(ctx context.Context, doing string, err error) error {
	_, coded := errors.AsType[*contract.Error](err)
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return contract.AsError(context.Cause(ctx))
	case coded:
		return err
	case moby.IsErrConnectionFailed(err):
		return contract.ErrProvider.Errorf("no container engine answers at %s: %w", p.host, err).
			Suggest("Start Docker or `podman system service`, check that you may use its socket, and name that in DOCKER_HOST or with `docker context use` if it is elsewhere.")
	case errdefs.IsInvalidArgument(err):
		return contract.ErrInvalidArgument.Errorf("%s: %w", doing, err)
	}
	return contract.ErrProvider.Errorf("%s: %w", doing, err).Suggest("The container engine's own log may say more.")
}
