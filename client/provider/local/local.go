// Package local runs sandboxes on this Linux machine, with no daemon and no root.
//
// A sandbox is a set of namespaces, restricted by seccomp and Landlock. It shares the
// host's kernel: docs/security.md says what that stops and what it does not. Beside it
// runs a small supervisor that ends it at its deadline, so it outlives its creator.
//
// The provider needs the abx-server binary, which a program can be for itself by calling
// Main of package server/embedded. To run OCI images, import package client/image.
package local

import (
	"slices"

	"github.com/agent-sandbox-go/abx/client/internal/localstate"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/provider/internal/supervised"
)

// Name is the provider's name.
const Name = "local"

func init() {
	provider.Register(Name, func(settings provider.Settings) (provider.Provider, error) {
		return New(Options{Home: settings("home"), ServerBinary: settings("server_binary")})
	})
}

// Options configure a [Provider]. The zero value works.
type Options struct {
	// Home is where state is kept. Empty means $ABX_HOME, or else ~/.abx.
	Home string
	// ServerBinary is the path of abx-server. Empty means $ABX_SERVER_BINARY, or else
	// this program if it has called embedded.Main, or else the abx-server beside this
	// program or on PATH.
	ServerBinary string
}

// Provider is the local provider. It is a [provider.Provider], and also a Pauser, Snapshotter,
// Forker, NetworkUpdater, Meter, Recorder, EventFollower, ChangeLister and VolumeKeeper of that package.
type Provider struct{ body }

type body = supervised.Provider

var kind = &supervised.Kind{Name: Name, Features: []provider.Feature{
	provider.FeatureImage, provider.FeaturePolicy, provider.FeatureLimits, provider.FeatureMounts, provider.FeatureNoNetwork,
	provider.FeatureEgress, provider.FeatureSecrets, provider.FeaturePause, provider.FeatureSnapshot,
	provider.FeatureHostPorts, provider.FeatureAccounts, provider.FeatureNested, provider.FeatureLifecycle, provider.FeatureRequestRules, provider.FeatureVolumes,
}}

// Name returns [Name].
func (p *Provider) Name() string { return Name }

// Features lists what the provider can do. Whether this host can give limits, accounts and
// host ports shows when a sandbox asks for them.
func (p *Provider) Features() []provider.Feature { return slices.Clone(kind.Features) }

// New returns the provider, or contract.ErrFeatureNotSupported on any system but Linux.
func New(options Options) (*Provider, error) {
	if err := localstate.Supported(); err != nil {
		return nil, err
	}
	root, err := localstate.At(options.Home)
	if err != nil {
		return nil, err
	}
	return &Provider{*supervised.New(kind, root, options.ServerBinary)}, nil
}
