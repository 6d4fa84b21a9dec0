// Package vmsetup prepares what every microVM on this machine starts from: a kernel, its modules
// and a small default root.
package vmsetup

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/agent-sandbox-go/abx/client/internal/ids"
	"github.com/agent-sandbox-go/abx/client/internal/localstate"
	"github.com/agent-sandbox-go/abx/client/internal/vmhost"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
)

// Options say what to prepare. The zero value works.
type Options struct {
	// Home is as ABX_HOME.
	Home string
	// Kernel is a kernel's .deb, or a vmlinuz whose modules are in ../lib/modules. Empty means
	// Debian's cloud kernel through apt, or else the kernel that this machine runs.
	Kernel   string
	Progress func(provider.Progress)
}

// Run makes a new system, and puts it in the place of the one before. Sandboxes and snapshots
// that have started from that one keep what they need of it.
func Run(ctx context.Context, options Options) (*vmhost.Manifest, error) {
	if options.Progress == nil {
		options.Progress = func(provider.Progress) {}
	}
	root, err := localstate.At(options.Home)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(root.Prepare(), vmhost.CheckPrograms()); err != nil {
		return nil, contract.AsError(err)
	}
	busybox, err := findBusyBox()
	if err != nil {
		return nil, err
	}
	held, err := localstate.Claim(root.System() + "-" + ids.New(""))
	if err != nil {
		return nil, contract.AsError(err)
	}
	defer removeOthers(root)
	defer localstate.Release(held)
	manifest, err := build(ctx, held.Name(), busybox, options)
	if err == nil {
		err = localstate.Flush(held)
	}
	if err == nil {
		err = makeCurrent(root, held.Name())
	}
	if err != nil {
		return nil, contract.AsError(err)
	}
	return manifest, nil
}

func build(ctx context.Context, dir, busybox string, options Options) (*vmhost.Manifest, error) {
	scratch := filepath.Join(dir, "scratch")
	if err := os.Mkdir(scratch, 0o700); err != nil {
		return nil, err
	}
	k, err := findKernel(ctx, options, scratch)
	if err != nil {
		return nil, err
	}
	if err := k.copyImage(filepath.Join(dir, control.KernelFile)); err != nil {
		return nil, err
	}
	if err := k.writeModules(ctx, dir, options.Progress); err != nil {
		return nil, err
	}
	options.Progress(provider.Progress{Step: "making the default root"})
	manifest := &vmhost.Manifest{Versioned: localstate.Versioned{Version: localstate.Version}, Kernel: k.release}
	if manifest.Programs, err = writeRoot(ctx, filepath.Join(dir, control.RootDisk), busybox); err != nil {
		return nil, err
	}
	return manifest, errors.Join(os.RemoveAll(scratch), localstate.WriteJSON(filepath.Join(dir, control.ManifestFile), manifest))
}

func makeCurrent(root localstate.Root, dir string) error {
	draft := filepath.Join(dir, "link")
	if err := os.Symlink(filepath.Base(dir), draft); err != nil {
		return err
	}
	return os.Rename(draft, root.System())
}

// removeOthers removes earlier systems, and those that a setup has not finished.
func removeOthers(root localstate.Root) {
	entries, _ := os.ReadDir(string(root.MicroVM())) // what is left waits for the next setup
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), filepath.Base(root.System())+"-") {
			continue
		}
		if held, err := localstate.Seize(filepath.Join(string(root.MicroVM()), entry.Name())); err == nil {
			if current, _ := os.Readlink(root.System()); current != entry.Name() {
				_ = os.RemoveAll(held.Name())
			}
			localstate.Release(held)
		}
	}
}
