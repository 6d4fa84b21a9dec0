package supervised

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"iter"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/client/internal/ids"
	"github.com/agent-sandbox-go/abx/client/internal/localstate"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/provider/internal/launch"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
)

const maxForks = 1000

// manifest makes a saved tree a snapshot. A tree without one serves forks, and is
// removed when the last of them ends.
type manifest struct {
	localstate.Versioned
	provider.Snapshot
	ImageID  string `json:"image_id,omitempty"`
	Image    string `json:"image,omitempty"`
	Template string `json:"template,omitempty"`
	Account  string `json:"account"`
	User     string `json:"user"`
	Workdir  string `json:"workdir"`
	// Accounts says that its files have real owners.
	Accounts bool `json:"accounts,omitempty"`
	// ImageAccount is set if Account is one that the image has.
	ImageAccount *imageAccount `json:"image_account,omitempty"`
	// Resources are the sizes of a virtual machine.
	Resources provider.Resources `json:"resources,omitzero"`
	// Policy and Settings are what a virtual machine's server has in its memory. They must hold too
	// for a copy that has to boot.
	Policy   []byte            `json:"policy,omitempty"`
	Settings map[string]string `json:"settings,omitempty"`
}

type imageAccount struct {
	UID  uint32 `json:"uid"`
	GID  uint32 `json:"gid"`
	Home string `json:"home"`
}

func (p *Provider) snapshotDir(id string) string { return filepath.Join(p.state.Snapshots(), id) }

func (p *Provider) manifestPath(id string) string {
	return filepath.Join(p.snapshotDir(id), control.ManifestFile)
}

func (p *Provider) noSnapshot(id string) error {
	return contract.ErrResourceNotFound.Errorf("there is no snapshot %s:%s", p.kind.Name, id)
}

// Snapshot saves the files that the sandbox has changed, but not its mounts, and a
// virtual machine's memory too. Its processes stand still meanwhile.
func (p *Provider) Snapshot(ctx context.Context, id string, metadata map[string]string) (snapshot provider.Snapshot, err error) {
	err = p.withSavedTree(ctx, id, func(source *controlv1.LocalLaunch, dir string) error {
		m := manifest{
			Versioned: localstate.Versioned{Version: localstate.Version},
			Snapshot:  provider.Snapshot{ID: filepath.Base(dir), SandboxID: id, Metadata: metadata, CreatedAt: time.Now().UTC()},
			Image:     source.GetLabels().GetImage(), Template: source.GetLabels().GetTemplate(),
			Account: source.GetAccount(), User: source.GetLaunch().GetUser(), Workdir: source.GetLaunch().GetWorkdir(),
		}
		m.Accounts = source.GetLaunch().GetAccounts()
		if p.kind.VM != nil {
			m.Memory, m.Resources = true, toResources(source.GetLimits())
			m.Policy, m.Settings = source.GetLaunch().GetPolicy(), maps.Clone(source.GetLaunch().GetEnv())
			maps.DeleteFunc(m.Settings, func(name, _ string) bool {
				return !control.IsServerSetting(name) || name == control.StartEnv || name == control.ReadyEnv
			})
		}
		if own := source.GetImageAccount(); own != nil {
			m.ImageAccount = &imageAccount{UID: own.GetUid(), GID: own.GetGid(), Home: own.GetHome()}
		}
		if imageDir := source.GetImageDir(); imageDir != "" {
			m.ImageID = filepath.Base(imageDir)
			if err := localstate.Pin(imageDir, dir); err != nil {
				return err
			}
		}
		snapshot = m.Snapshot
		return localstate.WriteJSON(p.manifestPath(m.ID), m)
	})
	return snapshot, err
}

// withSavedTree saves a sandbox's files in a new directory, which it holds while use
// runs, and removes if use fails.
func (p *Provider) withSavedTree(ctx context.Context, id string, use func(source *controlv1.LocalLaunch, dir string) error) error {
	described, err := p.supervisor(id).Describe(ctx, &controlv1.DescribeRequest{})
	if err != nil {
		return p.callError(ctx, id, err)
	}
	held, err := p.newSnapshotDir()
	if err != nil {
		return contract.AsError(err)
	}
	_, err = p.supervisor(id).Save(ctx, &controlv1.SaveRequest{Dir: held.Name()})
	if err = p.callError(ctx, id, err); err == nil {
		err = use(described.GetDescription(), held.Name())
	}
	localstate.Release(held)
	if err != nil {
		_ = p.remove(context.WithoutCancel(ctx), held.Name()) // or the next sweep does
		return contract.AsError(err)
	}
	return nil
}

func (p *Provider) newSnapshotDir() (*os.File, error) {
	for {
		dir := p.snapshotDir(ids.New(""))
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return nil, err
		}
		// A sweep in another process may have taken it for abandoned.
		if held, err := localstate.Share(dir); !errors.Is(err, localstate.ErrBusy) && !errors.Is(err, fs.ErrNotExist) {
			return held, err
		}
	}
}

// Snapshots yields the snapshots.
func (p *Provider) Snapshots(context.Context) iter.Seq2[provider.Snapshot, error] {
	return func(yield func(provider.Snapshot, error) bool) {
		ids, err := listIDs(p.state.Snapshots())
		if err != nil {
			yield(provider.Snapshot{}, err)
		}
		for _, id := range ids {
			m, err := localstate.ReadJSON[manifest](p.manifestPath(id))
			if err != nil {
				m = &manifest{Snapshot: provider.Snapshot{ID: id}}
			}
			if !errors.Is(err, fs.ErrNotExist) && !yield(m.Snapshot, err) {
				return
			}
		}
	}
}

// DeleteSnapshot deletes a snapshot. Sandboxes that started from it keep their files.
func (p *Provider) DeleteSnapshot(ctx context.Context, id string) error {
	if !ids.Valid(id) {
		return p.noSnapshot(id)
	}
	switch err := os.Remove(p.manifestPath(id)); {
	case errors.Is(err, fs.ErrNotExist):
		return p.noSnapshot(id)
	case err != nil:
		return contract.AsError(err)
	}
	return p.remove(ctx, p.snapshotDir(id))
}

// fromSnapshot holds a snapshot, and returns the image under it, which may be nil.
func (p *Provider) fromSnapshot(b *blueprint, spec *provider.Spec) (*localstate.Image, error) {
	if !ids.Valid(spec.Snapshot) {
		return nil, p.noSnapshot(spec.Snapshot)
	}
	held, err := localstate.Share(p.snapshotDir(spec.Snapshot))
	if err != nil {
		return nil, p.noSnapshot(spec.Snapshot)
	}
	b.holds = append(b.holds, held)
	m, err := localstate.ReadJSON[manifest](p.manifestPath(spec.Snapshot))
	if errors.Is(err, fs.ErrNotExist) {
		err = p.noSnapshot(spec.Snapshot)
	}
	if err != nil {
		return nil, err
	}
	b.SnapshotDir, b.Account, b.Labels.Image, b.Labels.Template = held.Name(), m.Account, m.Image, m.Template
	spec.User, spec.Workdir = cmp.Or(spec.User, m.User), cmp.Or(spec.Workdir, m.Workdir)
	if spec.Accounts && !m.Accounts {
		return nil, contract.ErrInvalidArgument.Errorf("the snapshot %s:%s is of a sandbox without accounts, so its files have no owners", p.kind.Name, m.ID).
			Suggest("Leave out --accounts, or take the snapshot of a sandbox that was created with it.")
	}
	spec.Accounts = m.Accounts
	if len(spec.Policy) == 0 {
		spec.Policy = m.Policy
	}
	if len(m.Settings) > 0 {
		maps.Copy(m.Settings, spec.Env)
		spec.Env = m.Settings
	}
	asked, saved := &spec.Resources, m.Resources
	asked.CPUs, asked.MemoryMiB, asked.DiskMiB = cmp.Or(asked.CPUs, saved.CPUs), cmp.Or(asked.MemoryMiB, saved.MemoryMiB), cmp.Or(asked.DiskMiB, saved.DiskMiB)
	if own := m.ImageAccount; own != nil {
		b.ImageAccount = &controlv1.ImageAccount{Uid: own.UID, Gid: own.GID, Home: own.Home}
	}
	if m.ImageID == "" {
		return nil, nil
	}
	image, err := p.root.HoldImage(m.ImageID)
	if err != nil {
		return nil, contract.ErrResourceNotFound.Errorf("the image under the snapshot %s:%s is gone: %w", p.kind.Name, m.ID, err).
			Suggest("Pull the same build of " + m.Image + " again.")
	}
	return image, nil
}

// Fork starts count sandboxes with the files, the settings and the deadline that this one
// has now. Only those of a virtual machine have its processes too.
func (p *Provider) Fork(ctx context.Context, id string, count int) ([]*provider.Handle, error) {
	if count < 1 || count > maxForks {
		return nil, contract.ErrInvalidArgument.Errorf("cannot make %d forks", count).Suggest("Ask for 1 to 1000 at a time.")
	}
	forks := make([]*provider.Handle, count)
	err := p.withSavedTree(ctx, id, func(source *controlv1.LocalLaunch, dir string) error {
		starting, fail := context.WithCancelCause(ctx)
		defer fail(nil)
		var all sync.WaitGroup
		slots := make(chan struct{}, 2*runtime.GOMAXPROCS(0))
		for i := range forks {
			slots <- struct{}{}
			all.Go(func() {
				defer func() { <-slots }()
				fork := proto.CloneOf(source)
				fork.SnapshotDir, fork.Launch.Token = dir, launch.NewToken()
				var err error
				if forks[i], err = p.start(starting, ids.New(""), fork); err != nil {
					fail(err)
				}
			})
		}
		all.Wait()
		err := context.Cause(starting)
		for _, fork := range forks {
			if err != nil && fork != nil {
				_ = p.Kill(context.WithoutCancel(ctx), fork.Info.ID) // it ends at its deadline anyway
			}
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return forks, nil
}
