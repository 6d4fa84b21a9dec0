package clienttest

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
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
		provider.FeatureHostPorts, provider.FeatureAccounts, provider.FeatureNested,
	}
}

func (p fakeProvider) Create(_ context.Context, spec provider.Spec) (*provider.Handle, error) {
	if err := p.record(OpCreate, cmp.Or(spec.Template, spec.Image)); err != nil {
		return nil, contract.AsError(err)
	}
	m, err := newMachine(p.Fake, spec)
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
		return contract.ErrSandboxNotFound.Errorf("there is no sandbox fake:%s", id)
	}
	do(m)
	return nil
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

func (p fakeProvider) SetLifetime(_ context.Context, id string, lifetime time.Duration) error {
	return p.with(id, func(m *machine) {
		m.info.Deadline = time.Now().Add(lifetime)
		m.expiry.Reset(lifetime)
	})
}

func (p fakeProvider) Kill(_ context.Context, id string) error {
	if err := p.record(OpKill, "fake:"+id); err != nil {
		return contract.AsError(err)
	}
	return p.with(id, func(m *machine) { m.stop() })
}

func (p fakeProvider) SetNetwork(_ context.Context, id string, _ provider.Network) error {
	return p.with(id, func(*machine) {})
}
