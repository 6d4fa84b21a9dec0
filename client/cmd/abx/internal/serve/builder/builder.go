// Package builder builds the templates of `abx serve`. Each step runs in a sandbox of its own,
// and its result is a snapshot. Progress is in the store, so any copy of the service can
// finish a build that another has begun.
package builder

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/store"
	"github.com/agent-sandbox-go/abx/client/internal/e2bapi"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

const (
	// The metadata of a build's sandboxes and snapshots. They have no owner, so no key sees them.
	buildMetadata = e2bapi.ReservedPrefix + "v1.building"
	layerMetadata = e2bapi.ReservedPrefix + "v1.layer"

	buildTimeout = time.Hour
	// maxAttempts stops a build that brings down each copy that takes it.
	maxAttempts   = 5
	pollInterval  = time.Second
	renewInterval = store.HoldFor / 5
	sweepInterval = 10 * time.Minute
	// orphanAge is how old a snapshot without a layer must be to count as left by a crash.
	orphanAge = time.Hour
)

// Config is what a [Builder] needs.
type Config struct {
	Client   *client.Client
	Provider provider.Provider
	Store    *store.Store
	// Limits are the operator's, for every sandbox.
	Limits provider.Resources
	// Reserve takes one sandbox of a team's quota until release is called.
	Reserve func(ctx context.Context, teamID string) (release func(), err error)
	Log     *slog.Logger
}

// Builder works on the store's builds.
type Builder struct {
	Config
	// label tells this database's snapshots from those of another service on the same provider.
	label       string
	wake, sweep chan struct{}
}

// New returns a builder, which does nothing until Run.
func New(ctx context.Context, config Config) (*Builder, error) {
	label, err := config.Store.Secret(ctx, "layer-label")
	return &Builder{Config: config, label: label, wake: make(chan struct{}, 1), sweep: make(chan struct{}, 1)}, err
}

// Wake has the builder look for builds now.
func (b *Builder) Wake() { signal(b.wake) }

// Sweep has the builder delete unused layers now.
func (b *Builder) Sweep() { signal(b.sweep) }

func signal(channel chan<- struct{}) {
	select {
	case channel <- struct{}{}:
	default:
	}
}

// Run builds until ctx ends, and then hands its builds over.
func (b *Builder) Run(ctx context.Context) {
	var jobs sync.WaitGroup
	defer jobs.Wait()
	jobs.Go(func() {
		for await(ctx, sweepInterval, b.sweep) {
			b.report(ctx, "delete unused layers", b.deleteUnusedLayers(ctx))
		}
	})
	for await(ctx, pollInterval, b.wake) {
		build, err := b.Store.ClaimBuild(ctx)
		if b.report(ctx, "look for builds", err); build != nil {
			jobs.Go(func() { b.work(ctx, *build) })
			b.Wake()
		}
	}
}

// await waits for an interval or a signal, and reports whether ctx is still alive.
func await(ctx context.Context, interval time.Duration, early <-chan struct{}) bool {
	select {
	case <-ctx.Done():
	case <-time.After(interval):
	case <-early:
	}
	return ctx.Err() == nil
}

func (b *Builder) report(ctx context.Context, job string, err error) {
	if err != nil && ctx.Err() == nil && !errors.Is(err, store.ErrNotHolder) {
		b.Log.Error("could not "+job, "error", contract.AsError(err).Message)
	}
}

func (b *Builder) work(life context.Context, build store.Build) {
	ctx, abandon := context.WithCancelCause(life)
	var renewing sync.WaitGroup
	defer renewing.Wait()
	defer abandon(nil)
	renewing.Go(func() {
		for await(ctx, renewInterval, nil) {
			if err := b.Store.KeepBuild(ctx, build); errors.Is(err, store.ErrNotHolder) {
				abandon(err)
			}
		}
	})

	j := &job{Builder: b, build: build, log: &buildLog{store: b.Store, build: build}}
	limited, cancel := context.WithTimeoutCause(ctx, buildTimeout, errors.New("the build has taken more than an hour"))
	defer cancel()
	err := j.run(limited)
	switch {
	case life.Err() != nil:
		b.report(context.Background(), "hand a build over", b.Store.HandOverBuild(ctx, build))
		return
	case ctx.Err() != nil, errors.Is(err, store.ErrNotHolder):
		return
	case errors.As(err, new(store.Failure)):
		b.report(ctx, "go on with a build", err) // it is claimed again when the hold has run out
		return
	case err != nil:
		failure := contract.AsError(cmp.Or(context.Cause(limited), err)).Message
		j.build.Progress.FailedStep, j.build.Progress.Failure = j.log.step, failure
		j.log.say(ctx, levelError, "Build failed: %s", failure)
	default:
		j.log.say(ctx, levelInfo, "Build finished")
	}
	b.report(ctx, "finish a build", b.Store.FinishBuild(ctx, j.build))
	b.Sweep()
}

// Snapshotter returns a provider's snapshots, if it has any as it is set up.
func Snapshotter(p provider.Provider) (provider.Snapshotter, bool) {
	snapshotter, ok := p.(provider.Snapshotter)
	return snapshotter, ok && slices.Contains(p.Features(), provider.FeatureSnapshot)
}

func (b *Builder) layerSnapshots(ctx context.Context) (map[string]provider.Snapshot, error) {
	found := map[string]provider.Snapshot{}
	if snapshotter, ok := Snapshotter(b.Provider); ok {
		for snapshot, err := range snapshotter.Snapshots(ctx) {
			if err != nil {
				return nil, err
			}
			if snapshot.Metadata[layerMetadata] == b.label {
				found[snapshot.ID] = snapshot
			}
		}
	}
	return found, nil
}

func (b *Builder) deleteUnusedLayers(ctx context.Context) error {
	dropped, kept, err := b.Store.DropUnusedLayers(ctx)
	if err != nil {
		return err
	}
	snapshots, err := b.layerSnapshots(ctx)
	for _, id := range kept {
		delete(snapshots, id)
	}
	for id, snapshot := range snapshots {
		if !slices.Contains(dropped, id) && time.Since(snapshot.CreatedAt) < orphanAge {
			continue
		}
		// One that a sandbox runs on goes at a later sweep, and another copy may have been quicker.
		failure := b.Provider.(provider.Snapshotter).DeleteSnapshot(ctx, id)
		if !errors.Is(failure, contract.ErrConflict) && !errors.Is(failure, contract.ErrResourceNotFound) {
			err = cmp.Or(err, failure)
		}
	}
	return err
}
