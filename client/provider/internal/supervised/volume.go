package supervised

import (
	"context"
	"errors"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/agent-sandbox-go/abx/client/internal/ids"
	"github.com/agent-sandbox-go/abx/client/internal/localstate"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
)

// A volume is a directory with a manifest and a tree of files. The supervisor of each sandbox
// that has it holds a shared lock on it. Without a manifest it is what a crash has left.

const volumeTree = "files"

type volumeManifest struct {
	localstate.Versioned
	Name      string    `json:"name"`
	CreatedAt time.Time `json:"created_at"`
}

func (p *Provider) volumeDir(name string) string {
	return filepath.Join(p.state.Volumes(), ids.New("volume "+name))
}

func (p *Provider) checkVolumes() error {
	return provider.Spec{Volumes: make([]provider.VolumeMount, 1)}.Check(p)
}

func noVolume(name string) error {
	return contract.ErrResourceNotFound.Errorf("there is no volume %q", name).Suggest("See `abx volume list`, or make it with `abx volume create`.")
}

func readVolume(dir string) (provider.Volume, error) {
	m, err := localstate.ReadJSON[volumeManifest](filepath.Join(dir, control.ManifestFile))
	if err != nil {
		return provider.Volume{}, err
	}
	return provider.Volume{Name: m.Name, CreatedAt: m.CreatedAt, Dir: filepath.Join(dir, volumeTree)}, nil
}

// Volume finds a volume by its name.
func (p *Provider) Volume(_ context.Context, name string) (provider.Volume, error) {
	if err := p.checkVolumes(); err != nil {
		return provider.Volume{}, err
	}
	volume, err := readVolume(p.volumeDir(name))
	if errors.Is(err, fs.ErrNotExist) {
		err = noVolume(name)
	}
	return volume, err
}

// CreateVolume makes an empty volume.
func (p *Provider) CreateVolume(ctx context.Context, name string) (provider.Volume, error) {
	if err := p.root.Prepare(); err != nil {
		return provider.Volume{}, err
	}
	for dir := p.volumeDir(name); ; {
		if _, err := p.Volume(ctx, name); err == nil {
			return provider.Volume{}, contract.ErrConflict.Errorf("there is a volume %q already", name).Suggest("Use it, or choose another name.")
		} else if !errors.Is(err, contract.ErrResourceNotFound) {
			return provider.Volume{}, err
		}
		made, err := p.tryCreateVolume(ctx, dir, name)
		if err != nil {
			return provider.Volume{}, contract.AsError(err)
		} else if made {
			return p.Volume(ctx, name)
		}
	}
}

// tryCreateVolume reports false if another process is at the directory, or something was in it.
func (p *Provider) tryCreateVolume(ctx context.Context, dir, name string) (made bool, err error) {
	held, err := localstate.Claim(dir)
	if errors.Is(err, localstate.ErrBusy) {
		return false, localstate.Wait(ctx)
	} else if err != nil {
		return false, err
	}
	if leftovers, _ := held.Readdirnames(1); len(leftovers) > 0 {
		localstate.Release(held)
		return false, p.remove(ctx, dir) // which spares a finished volume
	}
	defer localstate.Release(held)
	tree := filepath.Join(dir, volumeTree)
	if err := os.Mkdir(tree, 0o755); err != nil {
		return false, err
	}
	uid, gid := localstate.Owner()
	if err := os.Chown(tree, uid, gid); err != nil {
		return false, err
	}
	m := volumeManifest{Versioned: localstate.Versioned{Version: localstate.Version}, Name: name, CreatedAt: time.Now().UTC()}
	return true, localstate.WriteJSON(filepath.Join(dir, control.ManifestFile), m)
}

// Volumes yields the volumes.
func (p *Provider) Volumes(context.Context) iter.Seq2[provider.Volume, error] {
	return func(yield func(provider.Volume, error) bool) {
		known, err := listIDs(p.state.Volumes())
		if err == nil {
			err = p.checkVolumes()
		}
		if err != nil {
			yield(provider.Volume{}, err)
			return
		}
		for _, id := range known {
			volume, err := readVolume(filepath.Join(p.state.Volumes(), id))
			if !errors.Is(err, fs.ErrNotExist) && (!yield(volume, err) || err != nil) {
				return
			}
		}
	}
}

// DeleteVolume deletes a volume that no sandbox has.
func (p *Provider) DeleteVolume(ctx context.Context, name string) error {
	if _, err := p.Volume(ctx, name); err != nil {
		return err
	}
	dir := p.volumeDir(name)
	held, err := localstate.Seize(dir)
	if err == nil {
		err = os.Remove(filepath.Join(dir, control.ManifestFile))
		localstate.Release(held)
	}
	switch {
	case errors.Is(err, localstate.ErrBusy):
		return contract.ErrConflict.Errorf("a sandbox is using the volume %q", name).Suggest("Kill the sandboxes that have it, paused ones too.")
	case errors.Is(err, fs.ErrNotExist):
		return noVolume(name)
	case err != nil:
		return contract.AsError(err)
	}
	return p.remove(ctx, dir)
}

// mountVolumes holds the volumes, and adds them to the mounts that b has.
func (p *Provider) mountVolumes(ctx context.Context, b *blueprint, mounts []provider.VolumeMount) error {
	if count := len(b.Mounts) + len(mounts); count > maxMounts {
		return contract.ErrInvalidArgument.Errorf("there are %d mounts and volumes, and the limit is %d", count, maxMounts)
	}
	for _, m := range mounts {
		target, ok := mountTarget(m.Target)
		if !ok {
			return contract.ErrInvalidArgument.Errorf("cannot mount a volume at %q", m.Target).Suggest("Give an absolute path other than /, /proc, /dev and /sys.")
		}
		// One volume would decide, by a link in it, where the other is mounted.
		if slices.ContainsFunc(b.Mounts, func(other *controlv1.Mount) bool {
			return within(target, other.GetTarget()) || within(other.GetTarget(), target)
		}) {
			return contract.ErrInvalidArgument.Errorf("a volume at %s would lie inside or around another mount", target).Suggest("Mount them side by side.")
		}
		held, err := localstate.Share(p.volumeDir(m.Name))
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, localstate.ErrBusy) { // it is being made or deleted
			return noVolume(m.Name)
		} else if err != nil {
			return contract.AsError(err)
		}
		b.holds = append(b.holds, held)
		volume, err := p.Volume(ctx, m.Name)
		if err != nil {
			return err
		}
		b.Mounts = append(b.Mounts, &controlv1.Mount{Source: volume.Dir, Target: target, Writable: !m.ReadOnly, VolumeDir: held.Name()})
	}
	return nil
}
