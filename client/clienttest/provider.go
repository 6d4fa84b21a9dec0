package clienttest

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"testing/fstest"
	"time"

	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

// fakeProvider accepts every setting of a Spec, so that the program under test can ask for them.
type fakeProvider struct{ *Fake }

func (fakeProvider) Name() string { return "fake" }

func (fakeProvider) Features() []provider.Feature {
	return []provider.Feature{
		provider.FeatureImage, provider.FeaturePolicy, provider.FeatureLimits, provider.FeatureMounts,
		provider.FeatureNoNetwork, provider.FeatureEgress, provider.FeatureSecrets,
		provider.FeatureHostPorts, provider.FeatureAccounts, provider.FeatureNested, provider.FeaturePause, provider.FeatureSnapshot,
		provider.FeatureLifecycle, provider.FeatureRequestRules,
	}
}

func (p fakeProvider) Create(_ context.Context, spec provider.Spec) (*provider.Handle, error) {
	if err := p.record(OpCreate, cmp.Or(spec.Template, spec.Image, spec.Snapshot)); err != nil {
		return nil, contract.AsError(err)
	}
	if spec.Snapshot != "" {
		return p.startFromSnapshot(spec)
	}
	return p.start(spec, nil)
}

// start makes a sandbox with these files, or if they are nil with the fake's own.
func (p fakeProvider) start(spec provider.Spec, files fstest.MapFS) (*provider.Handle, error) {
	m, err := newMachine(p.Fake, spec, files)
	if err != nil {
		return nil, contract.AsError(err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.created++
	m.info.ID = fmt.Sprintf("box%d", p.created)
	p.machines[m.info.ID] = m
	return m.handle(), nil
}

// with calls do on a live sandbox, under the fake's lock.
func (p fakeProvider) with(id string, do func(*machine)) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	m := p.machines[id]
	if m == nil || m.life.Err() != nil {
		return noSandbox(id)
	}
	do(m)
	return nil
}

func noSandbox(id string) error {
	return contract.ErrSandboxNotFound.Errorf("there is no sandbox fake:%s", id)
}

// call is with for a call that is recorded, and can be made to fail.
func (p fakeProvider) call(op Op, id string, do func(*machine)) error {
	if err := p.record(op, "fake:"+id); err != nil {
		return contract.AsError(err)
	}
	return p.with(id, do)
}

func (p fakeProvider) Connect(_ context.Context, id string) (handle *provider.Handle, err error) {
	err = p.with(id, func(m *machine) { handle = m.handle() })
	return handle, err
}

func (p fakeProvider) List(ctx context.Context) iter.Seq2[provider.Info, error] {
	p.mu.Lock()
	ids := slices.Sorted(maps.Keys(p.machines))
	p.mu.Unlock()
	return func(yield func(provider.Info, error) bool) {
		for _, id := range ids {
			if handle, err := p.Connect(ctx, id); err == nil && !yield(handle.Info, nil) {
				return
			}
		}
	}
}

func (p fakeProvider) SetLifetime(_ context.Context, id string, lifetime time.Duration) (refusal error) {
	err := p.with(id, func(m *machine) {
		if m.spec.Lifecycle.PauseAtDeadline && m.info.State == provider.StatePaused {
			refusal = contract.ErrConflict.Errorf("the sandbox is paused").Suggest("Resume it first.")
			return
		}
		m.setLifetime(lifetime)
	})
	return cmp.Or(err, refusal)
}

func (p fakeProvider) Kill(_ context.Context, id string) error {
	return p.call(OpKill, id, func(m *machine) { m.end("it was killed") })
}

func (p fakeProvider) Pause(_ context.Context, id string) error {
	return p.call(OpPause, id, func(m *machine) { m.setState(provider.StatePaused) })
}

func (p fakeProvider) Resume(_ context.Context, id string) error {
	return p.call(OpResume, id, func(m *machine) { m.setState(provider.StateRunning) })
}

func (p fakeProvider) SetNetwork(_ context.Context, id string, _ provider.Network) error {
	return p.with(id, func(*machine) {})
}
