// Package supervised is the body of the local and microvm providers. Each of their sandboxes is
// a directory under ABX_HOME, and a supervisor process that holds the lock on it.
package supervised

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"iter"
	"net"
	"os"
	"path/filepath"
	"slices"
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

// Kind is what sets one of the two providers apart.
type Kind struct {
	Name     string
	Features []provider.Feature
	// VM is nil for sandboxes that share the host's kernel.
	VM VM
}

// Provider implements all of package provider's interfaces.
type Provider struct {
	kind *Kind // a pointer, so that the providers built on this stay comparable
	// root has the images, which both kinds share. state has this kind's sandboxes and snapshots.
	root, state localstate.Root
	server      string
}

var _ interface {
	provider.Provider
	provider.Pauser
	provider.Snapshotter
	provider.Forker
	provider.NetworkUpdater
	provider.Meter
	provider.VolumeKeeper
	provider.Recorder
	provider.EventFollower
} = (*Provider)(nil)

// New returns a provider that keeps its state in root. server names abx-server, or is "".
func New(kind *Kind, root localstate.Root, server string) *Provider {
	p := &Provider{kind: kind, root: root, state: root, server: cmp.Or(server, os.Getenv("ABX_SERVER_BINARY"))}
	if kind.VM != nil {
		p.state = root.MicroVM()
	}
	return p
}

// Name returns the provider's name.
func (p *Provider) Name() string { return p.kind.Name }

// Features lists them all. Whether this host can give limits, accounts and host ports
// shows when a sandbox asks for them.
func (p *Provider) Features() []provider.Feature { return slices.Clone(p.kind.Features) }

// Connect finds a sandbox.
func (p *Provider) Connect(ctx context.Context, id string) (*provider.Handle, error) {
	record, err := p.findSettled(ctx, id)
	if err != nil {
		return nil, err
	}
	return p.handle(id, record), nil
}

// List yields the live sandboxes, and clears away those that died in a crash or a reboot.
func (p *Provider) List(ctx context.Context) iter.Seq2[provider.Info, error] {
	return func(yield func(provider.Info, error) bool) {
		ids, err := listIDs(p.state.Sandboxes())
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

func (p *Provider) dir(id string) string { return filepath.Join(p.state.Sandboxes(), id) }

func (p *Provider) notFound(id string) error {
	return contract.ErrSandboxNotFound.Errorf("there is no sandbox %s:%s: it has ended, or is under another ABX_HOME", p.kind.Name, id)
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
		return nil, p.notFound(id)
	}
	encoded, err := os.ReadFile(filepath.Join(p.dir(id), control.RecordFile))
	isAlone := err == nil && !isSupervised(p.dir(id))
	if errors.Is(err, fs.ErrNotExist) || isAlone && !p.isAsleep(id) {
		return nil, p.notFound(id)
	}
	record := &controlv1.LocalRecord{}
	if err == nil {
		err = proto.Unmarshal(encoded, record)
	}
	switch {
	case err != nil:
		return nil, contract.ErrProvider.Errorf("read the record of %s:%s: %w", p.kind.Name, id, err)
	case record.GetVersion() != control.Version:
		return nil, contract.ErrProvider.Errorf("%s:%s has a record of version %d, and this abx reads version %d", p.kind.Name, id, record.GetVersion(), control.Version).
			Suggest("Use the release of abx that created it.")
	case time.Now().After(record.GetDeadline().AsTime()) && (isAlone || !isPausing(record)):
		return nil, p.endedBecause(id, errExpired)
	}
	record.Paused = record.GetPaused() || isAlone // its supervisor may have died while resuming it
	return record, nil
}

func describe(id string, record *controlv1.LocalRecord) provider.Info {
	labels := record.GetLabels()
	info := provider.Info{
		ID: id, State: provider.StateRunning, Template: labels.GetTemplate(), Image: labels.GetImage(), Metadata: labels.GetMetadata(),
		CreatedAt: record.GetCreatedAt().AsTime(), Deadline: record.GetDeadline().AsTime(), Warnings: record.GetWarnings(),
		Resources: toResources(record.GetLimits()), Lifecycle: describeLifecycle(record.GetLifecycle()),
	}
	if record.GetPaused() {
		info.State = provider.StatePaused
	}
	return info
}

func toResources(limits *controlv1.Limits) provider.Resources {
	return provider.Resources{CPUs: limits.GetCpus(), MemoryMiB: limits.GetMemoryMib(), Processes: limits.GetProcesses(), DiskMiB: limits.GetDiskMib()}
}

func (p *Provider) handle(id string, record *controlv1.LocalRecord) *provider.Handle {
	dial := func(ctx context.Context) (net.Conn, error) {
		record, err := p.findSettled(ctx, id)
		if err != nil {
			return nil, err
		}
		if record.GetPaused() && record.GetLifecycle().GetResumeOnUse() {
			if err := p.Resume(ctx, id); err != nil {
				return nil, err
			}
		} else if record.GetPaused() {
			// The connection would be made, and then never answered.
			return nil, contract.ErrConflict.Errorf("%w", transport.ErrPaused).Suggest("Resume it first.")
		}
		conn, err := dialSocket(ctx, p.dir(id), control.ServerSocket)
		return conn, p.callError(ctx, id, err)
	}
	return &provider.Handle{Info: describe(id, record), Token: record.GetToken(), Server: provider.Route{URL: socketURL, Dial: dial}}
}
