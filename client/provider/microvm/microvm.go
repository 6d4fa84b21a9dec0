// Package microvm runs each sandbox in a small virtual machine with a Linux kernel of its own.
//
// It needs QEMU, KVM, and one run of `abx provider setup --provider microvm`. Its snapshots and
// forks keep the running processes, and a paused sandbox is written to disk. In all else it is
// used as package local is, except that it has no mounts. docs/microvm.md has the details.
package microvm

import (
	"cmp"
	"context"
	"os"
	"runtime"
	"strings"

	"github.com/agent-sandbox-go/abx/client/internal/config"
	"github.com/agent-sandbox-go/abx/client/internal/localstate"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/provider/internal/supervised"
	"github.com/agent-sandbox-go/abx/contract"
)

// Name is the provider's name.
const Name = "microvm"

func init() {
	config.DeclareProviderKeys(Name, "accelerator")
	provider.Register(Name, func(settings provider.Settings) (provider.Provider, error) {
		return New(Options{Home: settings("home"), ServerBinary: settings("server_binary"), Accelerator: settings(Name + ".accelerator")})
	})
}

// Options configure a [Provider]. The zero value works.
type Options struct {
	// Home is where state is kept. Empty means $ABX_HOME, or else ~/.abx.
	Home string
	// ServerBinary is the path of a static abx-server. Empty means $ABX_SERVER_BINARY, or else
	// this program if it has called embedded.Main, or else the abx-server beside this
	// program or on PATH.
	ServerBinary string
	// Accelerator is "kvm" or "emulate". Empty means $ABX_MICROVM_ACCELERATOR, or else "kvm".
	// Emulation works on any host, but it is slow and it is no security boundary.
	Accelerator string
}

// Provider is the microvm provider. It is a [provider.Provider], and also a Pauser, Snapshotter,
// Forker, NetworkUpdater, Meter, Recorder, EventFollower and ChangeLister of that package.
type Provider struct{ body }

type body = supervised.Provider

var features = []provider.Feature{
	provider.FeatureImage, provider.FeaturePolicy, provider.FeatureLimits, provider.FeatureNoNetwork,
	provider.FeatureEgress, provider.FeatureSecrets, provider.FeaturePause, provider.FeatureLifecycle, provider.FeatureRequestRules, provider.FeatureSnapshot,
	provider.FeatureHostPorts, provider.FeatureAccounts, provider.FeatureNested, provider.FeatureMemorySnapshot,
}

// New returns the provider, or contract.ErrFeatureNotSupported on any system but Linux on amd64.
func New(options Options) (*Provider, error) {
	if runtime.GOOS != "linux" || runtime.GOARCH != "amd64" {
		return nil, contract.ErrFeatureNotSupported.Errorf("the microvm provider runs on linux/amd64, and this is %s/%s", runtime.GOOS, runtime.GOARCH).
			Suggest("Use the docker provider.")
	}
	root, err := localstate.At(options.Home)
	if err != nil {
		return nil, err
	}
	h := &host{root: root}
	switch accelerator := cmp.Or(options.Accelerator, os.Getenv("ABX_MICROVM_ACCELERATOR")); strings.ToLower(strings.TrimSpace(accelerator)) {
	case "", "kvm":
	case "emulate":
		h.emulates = true
	default:
		return nil, contract.ErrConfig.Errorf("microvm.accelerator is %q", accelerator).Suggest("Set it to kvm or to emulate.")
	}
	return &Provider{*supervised.New(&supervised.Kind{Name: Name, Features: features, VM: h}, root, options.ServerBinary)}, nil
}

// DropMemory implements [provider.MemoryDropper].
func (p *Provider) DropMemory(ctx context.Context, id string) error {
	return supervised.DropMemory(ctx, &p.body, id)
}
