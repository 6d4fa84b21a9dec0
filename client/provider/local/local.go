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
	"cmp"
	"context"
	"errors"
	"io/fs"
	"iter"
	"net"
	"os"
	"path/filepath"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/client/internal/controlclient"
	"github.com/agent-sandbox-go/abx/client/internal/ids"
	"github.com/agent-sandbox-go/abx/client/internal/localstate"
	"github.com/agent-sandbox-go/abx/client/internal/transport"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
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

// Provider is the local provider. It implements all of package provider's interfaces.
type Provider struct {
	root   localstate.Root
	server string
}

var _ interface {
	provider.Provider
	provider.Pauser
	provider.Snapshotter
	provider.Forker
	provider.NetworkUpdater
	provider.Meter
	provider.Recorder
} = (*Provider)(nil)

// New returns the provider, or contract.ErrFeatureNotSupported on any system but Linux.
func New(options Options) (*Provider, error) {
	if err := localstate.Supported(); err != nil {
		return nil, err
	}
	root, err := localstate.At(options.Home)
	if err != nil {
		return nil, err
	}
	return &Provider{root: root, server: cmp.Or(options.ServerBinary, os.Getenv("ABX_SERVER_BINARY"))}, nil
}

// Name returns [Name].
func (p *Provider) Name() string { return Name }

// Features lists them all. Whether this host can give limits, accounts and host ports
// shows when a sandbox asks for them.
func (p *Provider) Features() []provider.Feature {
	return []provider.Feature{
		provider.FeatureImage, provider.FeaturePolicy, provider.FeatureLimits, provider.FeatureMounts, provider.FeatureNoNetwork,
		provider.FeatureEgress, provider.FeatureSecrets, provider.FeaturePause, provider.FeatureSnapshot,
		provider.FeatureHostPorts, provider.FeatureAccounts, provider.FeatureNested,
	}
}

// Connect finds a sandbox.
func (p *Provider) Connect(ctx context.Context, id string) (*provider.Handle, error) {
	record, err := p.find(ctx, id)
	if err != nil {
		return nil, err
	}
	return p.handle(id, record), nil
}

// List yields the live sandboxes, and clears away those that died in a crash or a reboot.
func (p *Provider) List(ctx context.Context) iter.Seq2[provider.Info, error] {
	return func(yield func(provider.Info, error) bool) {
		ids, err := listIDs(p.root.Sandboxes())
		if err != nil {
			yield(provider.Info{}, err)
			return
		}
		p.sweep(ctx, len(ids), "")
		for _, id := range ids {
			switch record, err := p.read(id); {
			case errors.Is(err, contract.ErrSandboxNotFound):
			case !yield(describe(id, record), err):
				return
			}
		}
	}
}

// SetLifetime moves the deadline to this long from now.
func (p *Provider) SetLifetime(ctx context.Context, id string, lifetime time.Duration) error {
	deadline, err := controlclient.DeadlineAfter(lifetime)
	if err != nil {
		return err
	}
	_, err = p.supervisor(id).MoveDeadline(ctx, &controlv1.MoveDeadlineRequest{Deadline: deadline})
	return p.callError(ctx, id, err)
}

func (p *Provider) dir(id string) string { return filepath.Join(p.root.Sandboxes(), id) }

func notFound(id string) error {
	return contract.ErrSandboxNotFound.Errorf("there is no sandbox %s:%s: it has ended, or is under another ABX_HOME", Name, id)
}

// find is read that also clears what a dead sandbox has left, and says why it ended.
func (p *Provider) find(ctx context.Context, id string) (*controlv1.LocalRecord, error) {
	record, err := p.read(id)
	if !errors.Is(err, contract.ErrSandboxNotFound) || errors.Is(err, errExpired) || !ids.Valid(id) {
		return record, err
	}
	if abandoned(p.dir(id)) {
		_ = p.remove(ctx, p.dir(id)) // the next create or list tries again
	}
	return nil, p.explainEnd(id)
}

// errExpired is for the moment between a deadline and the supervisor's acting on it.
var errExpired = errors.New("it reached its deadline")

// read returns the record of a live sandbox.
func (p *Provider) read(id string) (*controlv1.LocalRecord, error) {
	if !ids.Valid(id) {
		return nil, notFound(id)
	}
	encoded, err := os.ReadFile(filepath.Join(p.dir(id), control.RecordFile))
	if errors.Is(err, fs.ErrNotExist) || err == nil && !supervised(p.dir(id)) {
		return nil, notFound(id)
	}
	record := &controlv1.LocalRecord{}
	if err == nil {
		err = proto.Unmarshal(encoded, record)
	}
	switch {
	case err != nil:
		return nil, contract.ErrProvider.Errorf("read the record of %s:%s: %w", Name, id, err)
	case record.GetVersion() != control.Version:
		return nil, contract.ErrProvider.Errorf("%s:%s has a record of version %d, and this abx reads version %d", Name, id, record.GetVersion(), control.Version).
			Suggest("Use the release of abx that created it.")
	case time.Now().After(record.GetDeadline().AsTime()):
		return nil, endedBecause(id, errExpired)
	}
	return record, nil
}

func describe(id string, record *controlv1.LocalRecord) provider.Info {
	labels, limits := record.GetLabels(), record.GetLimits()
	info := provider.Info{
		ID: id, State: provider.StateRunning, Template: labels.GetTemplate(), Image: labels.GetImage(), Metadata: labels.GetMetadata(),
		CreatedAt: record.GetCreatedAt().AsTime(), Deadline: record.GetDeadline().AsTime(), Warnings: record.GetWarnings(),
		Resources: provider.Resources{CPUs: limits.GetCpus(), MemoryMiB: limits.GetMemoryMib(), Processes: limits.GetProcesses(), DiskMiB: limits.GetDiskMib()},
	}
	if record.GetPaused() {
		info.State = provider.StatePaused
	}
	return info
}

func (p *Provider) handle(id string, record *controlv1.LocalRecord) *provider.Handle {
	dial := func(ctx context.Context) (net.Conn, error) {
		record, err := p.find(ctx, id)
		if err != nil {
			return nil, err
		}
		// The connection would be made, and then never answered.
		if record.GetPaused() {
			return nil, contract.ErrConflict.Errorf("%w", transport.ErrPaused).Suggest("Resume it first.")
		}
		conn, err := dialSocket(ctx, p.dir(id), control.ServerSocket)
		return conn, p.callError(ctx, id, err)
	}
	return &provider.Handle{Info: describe(id, record), Token: record.GetToken(), Server: provider.Route{URL: socketURL, Dial: dial}}
}
