// Package kubernetes runs sandboxes as plain Pods of any cluster, with nothing to install
// there. Importing it makes the provider "kubernetes" available by name:
//
//	import _ "github.com/agent-sandbox-go/abx/client/provider/kubernetes"
//
// Any Linux image works as it is: an init container brings abx-server, from an image that
// `abx provider setup --init-image NAME` builds and pushes. The directory manifests has the
// permissions that the provider needs and a NetworkPolicy. docs/containers.md has the
// settings and the limits.
package kubernetes

import (
	"context"
	"iter"
	"time"

	"github.com/agent-sandbox-go/abx/client/internal/config"
	"github.com/agent-sandbox-go/abx/client/internal/controlclient"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/provider/internal/containers"
	"github.com/agent-sandbox-go/abx/contract"
)

// Name is the provider's name.
const Name = "kubernetes"

func init() {
	config.DeclareProviderKeys(Name, "init_image", "context", "namespace", "reach", "runtime_class", "pull_secrets", "node_selector",
		"cpus", "memory_mib", "disk_mib", "max_lifetime", "schedule_timeout", "gateway", "snapshot_repository")
	provider.Register(Name, func(settings provider.Settings) (provider.Provider, error) {
		options, err := readSettings(settings)
		if err != nil {
			return nil, err
		}
		return New(options)
	})
}

// Provider is the provider of Pods in one namespace.
type Provider struct {
	options Options
	api     *api
	// mayExec says that the user has left the way to a Pod open, so exec may stand in for a port-forward.
	mayExec bool
	endings endings
	// registry is nil without a repository for snapshots.
	registry *registry
}

var _ interface {
	provider.Provider
	provider.Snapshotter
	provider.NetworkUpdater
	provider.Meter
} = (*Provider)(nil)

// New returns the provider. It does not reach the cluster yet.
func New(options Options) (*Provider, error) {
	reachIsOpen := options.Reach == ""
	if err := options.complete(); err != nil {
		return nil, err
	}
	api, err := newAPI(options.Config, options.Namespace)
	if err != nil {
		return nil, err
	}
	p := &Provider{options: options, api: api, mayExec: reachIsOpen && options.Reach == ReachPortForward}
	if options.SnapshotRepository != "" {
		if p.registry, err = newRegistry(options.SnapshotRepository); err != nil {
			return nil, err
		}
	}
	return p, nil
}

// Name returns [Name].
func (p *Provider) Name() string { return Name }

// Features lists what the provider can do. Snapshots need a repository.
func (p *Provider) Features() []provider.Feature {
	features := []provider.Feature{
		provider.FeatureImage, provider.FeaturePolicy, provider.FeatureLimits, provider.FeatureAccounts,
		provider.FeatureNoNetwork, provider.FeatureEgress, provider.FeatureSecrets, provider.FeatureRequestRules, provider.FeatureGPU,
	}
	if p.registry != nil {
		features = append(features, provider.FeatureSnapshot)
	}
	return features
}

// Connect finds a sandbox.
func (p *Provider) Connect(ctx context.Context, id string) (*provider.Handle, error) {
	s, err := p.find(ctx, id)
	if err != nil {
		return nil, err
	}
	return p.handle(ctx, s)
}

// List yields the live sandboxes, and deletes the Pods of those that have ended.
func (p *Provider) List(ctx context.Context) iter.Seq2[provider.Info, error] {
	return func(yield func(provider.Info, error) bool) {
		for s, err := range p.sweep(ctx, "") {
			if err != nil {
				yield(provider.Info{}, err)
				return
			}
			if !yield(s.info()) {
				return
			}
		}
	}
}

// SetLifetime moves the deadline to this long from now. Past the maximum that the sandbox
// was created with, that is contract.ErrInvalidArgument.
func (p *Provider) SetLifetime(ctx context.Context, id string, lifetime time.Duration) error {
	s, err := p.find(ctx, id)
	if err != nil {
		return err
	}
	if lifetime > time.Until(s.ceiling()) {
		return contract.ErrInvalidArgument.Errorf("%s:%s cannot live past %s, the end of its maximum lifetime", Name, id, s.ceiling().UTC().Format(time.RFC3339)).
			Suggest("Ask for less, or raise " + Name + ".max_lifetime for later sandboxes.")
	}
	handle, err := p.handle(ctx, s)
	if err != nil {
		return err
	}
	return p.setLifetime(ctx, s, handle, lifetime)
}

// setLifetime tells the server, which keeps the deadline, and then the cluster, which shows it.
func (p *Provider) setLifetime(ctx context.Context, s sandbox, handle *provider.Handle, lifetime time.Duration) error {
	if err := controlOf(handle).SetLifetime(ctx, lifetime); err != nil {
		return err
	}
	handle.Info.State, handle.Info.Deadline = provider.StateRunning, time.Now().Add(lifetime).UTC()
	err := p.api.annotate(ctx, s, containers.DeadlineAnnotation, handle.Info.Deadline.Format(time.RFC3339Nano))
	return p.explainFor(ctx, s.id(), "record the deadline", err)
}

// Kill deletes the sandbox's Pod, and with it the Secret.
func (p *Provider) Kill(ctx context.Context, id string) error {
	s, err := p.find(ctx, id)
	if err != nil {
		return err
	}
	return p.remove(ctx, s)
}

func controlOf(handle *provider.Handle) controlclient.Client {
	return controlclient.Client{Route: handle.Server, Token: handle.Token}
}
