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

const maxForks = 1000

// snapshot shares its files with the sandbox that it came from, since a write replaces a file and never changes one.
type snapshot struct {
	provider.Snapshot
	spec  provider.Spec
	files fstest.MapFS
}

// save returns a sandbox's files, and its settings with the lifetime that is left.
func (p fakeProvider) save(op Op, id string) (saved snapshot, err error) {
	err = p.call(op, id, func(m *machine) {
		saved.spec = m.spec
		if !m.spec.Lifecycle.PauseAtDeadline {
			saved.spec.Lifetime = time.Until(m.info.Deadline)
		}
		m.update(func() { saved.files = maps.Clone(m.files) })
	})
	return saved, err
}

func (p fakeProvider) Snapshot(_ context.Context, id string, metadata map[string]string) (provider.Snapshot, error) {
	saved, err := p.save(OpSnapshot, id)
	if err != nil {
		return provider.Snapshot{}, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.saved++
	saved.Snapshot = provider.Snapshot{ID: fmt.Sprint("snap", p.saved), SandboxID: id, Metadata: maps.Clone(metadata), CreatedAt: time.Now()}
	p.snapshots = append(p.snapshots, saved)
	return saved.Snapshot, nil
}

func (p fakeProvider) Snapshots(context.Context) iter.Seq2[provider.Snapshot, error] {
	return func(yield func(provider.Snapshot, error) bool) {
		p.mu.Lock()
		all := slices.Clone(p.snapshots)
		p.mu.Unlock()
		for _, saved := range all {
			if !yield(saved.Snapshot, nil) {
				return
			}
		}
	}
}

// withSnapshot calls do with a snapshot's index, under the fake's lock.
func (p fakeProvider) withSnapshot(id string, do func(at int)) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	at := slices.IndexFunc(p.snapshots, func(saved snapshot) bool { return saved.ID == id })
	if at < 0 {
		return contract.ErrResourceNotFound.Errorf("there is no snapshot fake:%s", id)
	}
	do(at)
	return nil
}

func (p fakeProvider) DeleteSnapshot(_ context.Context, id string) error {
	if err := p.record(OpDeleteSnapshot, "fake:"+id); err != nil {
		return contract.AsError(err)
	}
	return p.withSnapshot(id, func(at int) { p.snapshots = slices.Delete(p.snapshots, at, at+1) })
}

func (p fakeProvider) startFromSnapshot(spec provider.Spec) (*provider.Handle, error) {
	var saved snapshot
	if err := p.withSnapshot(spec.Snapshot, func(at int) { saved = p.snapshots[at] }); err != nil {
		return nil, err
	}
	spec.Template, spec.Image, spec.Workdir = saved.spec.Template, saved.spec.Image, cmp.Or(spec.Workdir, saved.spec.Workdir)
	return p.start(spec, saved.files)
}

func (p fakeProvider) Fork(_ context.Context, id string, count int) ([]*provider.Handle, error) {
	if count < 1 || count > maxForks {
		return nil, contract.ErrInvalidArgument.Errorf("cannot make %d forks", count).Suggest("Ask for 1 to 1000 at a time.")
	}
	saved, err := p.save(OpFork, id)
	if err != nil {
		return nil, err
	}
	forks := make([]*provider.Handle, count)
	for i := range forks {
		forks[i], _ = p.start(saved.spec, saved.files) // only reading the fake's own files can fail
	}
	return forks, nil
}
