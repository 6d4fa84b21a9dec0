package client

import (
	"cmp"
	"context"
	"iter"
	"log/slog"

	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

// Snapshot is a saved file system. Start a sandbox from it with [Spec].Snapshot.
type Snapshot = provider.Snapshot

// able returns p as one of the optional interfaces, or the error for a provider that lacks it.
func able[T any](p provider.Provider, to string) (T, error) {
	ability, ok := p.(T)
	if !ok {
		return ability, contract.ErrFeatureNotSupported.Errorf("the %s provider cannot %s", p.Name(), to)
	}
	return ability, nil
}

// Pause stops every process of the sandbox, and succeeds if it is paused already.
// Until [Sandbox.Resume], new calls fail and commands in progress wait. Its lifetime goes on.
// [Spec].Lifecycle changes both.
func (s *Sandbox) Pause(ctx context.Context) (err error) {
	ctx, observed := s.observe(ctx, "Pause")
	defer observed.end(&err)
	pauser, err := able[provider.Pauser](s.provider, "pause a sandbox")
	if err != nil {
		return err
	}
	// A call on a connection that is open already would wait, instead of being told.
	defer s.server.CloseIdleConnections()
	return pauser.Pause(ctx, s.handle.Info.ID)
}

// Resume continues a paused sandbox, and succeeds if it is running already.
func (s *Sandbox) Resume(ctx context.Context) (err error) {
	ctx, observed := s.observe(ctx, "Resume")
	defer observed.end(&err)
	pauser, err := able[provider.Pauser](s.provider, "pause a sandbox")
	if err != nil {
		return err
	}
	return pauser.Resume(ctx, s.handle.Info.ID)
}

// SetNetwork replaces the rules for what the sandbox may reach.
func (s *Sandbox) SetNetwork(ctx context.Context, network Network) (err error) {
	ctx, observed := s.observe(ctx, "SetNetwork")
	defer observed.end(&err)
	updater, err := able[provider.NetworkUpdater](s.provider, "change a running sandbox's network")
	if err != nil {
		return err
	}
	if err := (Spec{Network: Network{HostPorts: network.HostPorts, RequestRules: network.RequestRules}}).Check(s.provider); err != nil {
		return err
	}
	return updater.SetNetwork(ctx, s.handle.Info.ID, network)
}

// Fork starts count independent sandboxes with the files and the settings that this one
// has now, and none of its processes. If it fails, it leaves none.
func (s *Sandbox) Fork(ctx context.Context, count int) (_ []*Sandbox, err error) {
	ctx, observed := s.observe(ctx, "Fork")
	defer observed.end(&err)
	forker, err := able[provider.Forker](s.provider, "fork a sandbox")
	if err != nil {
		return nil, err
	}
	handles, err := forker.Fork(ctx, s.handle.Info.ID, count)
	var forks []*Sandbox
	for _, handle := range handles {
		fork, openErr := s.client.sandbox(s.provider, handle)
		forks, err = append(forks, fork), cmp.Or(err, openErr)
	}
	if err != nil {
		for _, handle := range handles {
			_ = s.provider.Kill(context.WithoutCancel(ctx), handle.Info.ID) // it ends at its deadline anyway
		}
		return nil, err
	}
	return forks, nil
}

// Snapshot saves the sandbox's files until [Client.DeleteSnapshot]. metadata is the
// caller's own, and may be nil.
func (s *Sandbox) Snapshot(ctx context.Context, metadata map[string]string) (_ Snapshot, err error) {
	ctx, observed := s.observe(ctx, "Snapshot")
	defer observed.end(&err)
	snapshotter, err := able[provider.Snapshotter](s.provider, "take snapshots")
	if err != nil {
		return Snapshot{}, err
	}
	snapshot, err := snapshotter.Snapshot(ctx, s.handle.Info.ID, metadata)
	if err != nil {
		return Snapshot{}, err
	}
	return qualifySnapshot(s.provider, snapshot), nil
}

func qualifySnapshot(p provider.Provider, snapshot Snapshot) Snapshot {
	snapshot.ID, snapshot.SandboxID = qualify(p, snapshot.ID), qualify(p, snapshot.SandboxID)
	return snapshot
}

// Snapshots yields the provider's snapshots. An error is the last thing yielded.
func (c *Client) Snapshots(ctx context.Context) iter.Seq2[Snapshot, error] {
	return observeLoop(ctx, c, "Snapshots", func(ctx context.Context) iter.Seq2[Snapshot, error] { return c.snapshots(ctx) })
}

func (c *Client) snapshots(ctx context.Context) iter.Seq2[Snapshot, error] {
	p, err := c.provider(c.name)
	if err != nil {
		return failed[Snapshot](err)
	}
	snapshotter, err := able[provider.Snapshotter](p, "take snapshots")
	if err != nil {
		return failed[Snapshot](err)
	}
	return func(yield func(Snapshot, error) bool) {
		for snapshot, err := range snapshotter.Snapshots(ctx) {
			if err != nil {
				yield(Snapshot{}, err)
				return
			}
			if !yield(qualifySnapshot(p, snapshot), nil) {
				return
			}
		}
	}
}

// DeleteSnapshot deletes a snapshot by its id. An unknown one is [ErrResourceNotFound].
func (c *Client) DeleteSnapshot(ctx context.Context, id string) (err error) {
	ctx, observed := c.observe(ctx, "DeleteSnapshot", slog.String("snapshot", id))
	defer observed.end(&err)
	p, bare, err := c.locate(id)
	if err != nil {
		return err
	}
	snapshotter, err := able[provider.Snapshotter](p, "take snapshots")
	if err != nil {
		return err
	}
	return snapshotter.DeleteSnapshot(ctx, bare)
}
