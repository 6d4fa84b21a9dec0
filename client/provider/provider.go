// Package provider defines where sandboxes run. An app needs it only to choose
// a provider in code; whoever adds a provider implements [Provider] and calls
// [Register].
//
// A provider manages sandboxes and says how to reach them. The work inside one
// goes the same way on every provider, and is the client package's job.
//
// Ids here are bare: the client package puts the provider's name and a colon before
// them. An id of letters and digits alone is in lower case, and users may type it in
// any. One that also has hyphens or underscores, as a cloud's may, is kept exactly.
package provider

import (
	"context"
	"iter"
	"time"
)

// Provider runs sandboxes. It holds the truth about them, so that any process
// can connect to one. Its methods are safe for concurrent use, and return
// contract.ErrSandboxNotFound for an id that is unknown, killed or expired.
//
// A provider with [FeaturePause], [FeatureSnapshot] or [FeatureEgress] also
// implements [Pauser], [Snapshotter] or [NetworkUpdater].
type Provider interface {
	// Name is the prefix of the provider's ids.
	Name() string
	// Features lists the optional things that the provider can do.
	Features() []Feature
	// Create returns once the sandbox is ready, and leaves nothing behind if it
	// fails. It refuses what it cannot enforce: see [Spec.Check].
	Create(ctx context.Context, spec Spec) (*Handle, error)
	// Connect finds a sandbox. It does not resume a paused one.
	Connect(ctx context.Context, id string) (*Handle, error)
	// List yields the live sandboxes, and clears away those that have ended.
	List(ctx context.Context) iter.Seq2[Info, error]
	// SetLifetime moves the deadline to this long from now.
	SetLifetime(ctx context.Context, id string, lifetime time.Duration) error
	// Kill returns once the sandbox is gone.
	Kill(ctx context.Context, id string) error
}

// Feature is something that only some providers can do.
type Feature string

// The optional features.
const (
	FeatureImage     Feature = "image"      // Spec.Image
	FeaturePolicy    Feature = "policy"     // Spec.Policy
	FeatureLimits    Feature = "limits"     // Spec.Resources
	FeatureMounts    Feature = "mounts"     // Spec.Mounts
	FeatureNoNetwork Feature = "no-network" // Network.Off
	FeatureEgress    Feature = "egress"     // Network.Allow and Deny, and NetworkUpdater
	FeatureSecrets   Feature = "secrets"    // Spec.Secrets
	FeaturePause     Feature = "pause"      // Pauser
	FeatureSnapshot  Feature = "snapshot"   // Spec.Snapshot, and Snapshotter
	FeatureHostPorts Feature = "host-ports" // Network.HostPorts
	FeatureAccounts  Feature = "accounts"   // Spec.Accounts
	FeatureNested    Feature = "nested"     // Spec.Nested
	FeatureLifecycle Feature = "lifecycle"  // Spec.Lifecycle
	FeatureVolumes   Feature = "volumes"    // Spec.Volumes, and VolumeKeeper unless they are made elsewhere
	FeatureGPU       Feature = "gpu"        // Spec.GPU

	FeatureRequestRules   Feature = "request-rules"   // Network.RequestRules
	FeatureMemorySnapshot Feature = "memory-snapshot" // snapshots and forks keep the running processes
)

// Pauser stops and continues a sandbox's processes. Both calls succeed if the
// sandbox is in that state already.
type Pauser interface {
	Pause(ctx context.Context, id string) error
	Resume(ctx context.Context, id string) error
}

// Snapshotter saves a sandbox's file system. An unknown snapshot is
// contract.ErrResourceNotFound.
type Snapshotter interface {
	// Snapshot saves the sandbox's files under a new id, with the given metadata.
	Snapshot(ctx context.Context, id string, metadata map[string]string) (Snapshot, error)
	Snapshots(ctx context.Context) iter.Seq2[Snapshot, error]
	DeleteSnapshot(ctx context.Context, snapshotID string) error
}

// Forker makes running copies of a sandbox, with its files and its settings.
// If it fails, it leaves no copy.
type Forker interface {
	Fork(ctx context.Context, id string, count int) ([]*Handle, error)
}

// NetworkUpdater changes what a running sandbox may reach.
type NetworkUpdater interface {
	SetNetwork(ctx context.Context, id string, network Network) error
}

// EndReporter can tell why a sandbox has ended, where its errors do not say so by themselves.
type EndReporter interface {
	// EndReason returns a phrase such as "it ran out of memory", or "" if that is not known.
	EndReason(ctx context.Context, id string) (string, error)
}

// Meter measures what a sandbox uses.
type Meter interface {
	Usage(ctx context.Context, id string) (Usage, error)
}
