package microvm

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/agent-sandbox-go/abx/client/internal/localstate"
	"github.com/agent-sandbox-go/abx/client/internal/vmhost"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
)

// A virtual machine has sizes whether or not they were asked for.
const (
	defaultCPUs, maxCPUs                   = 1, 64
	defaultMemoryMiB, maxMemoryMiB         = 1 << 10, 256 << 10
	defaultDiskMiB, minDiskMiB, maxDiskMiB = 10 << 10, 8, 1 << 20
)

// host is this machine, as a place for virtual ones.
type host struct {
	root     localstate.Root
	emulates bool
}

func (h *host) Check() error {
	if !h.emulates {
		if err := vmhost.CheckKVM(); err != nil {
			return err
		}
	}
	if err := vmhost.CheckPrograms(); err != nil {
		return err
	}
	_, err := vmhost.System(h.root)
	return err
}

func (h *host) Size(r provider.Resources) (provider.Resources, error) {
	r.CPUs, r.MemoryMiB, r.DiskMiB = cmp.Or(r.CPUs, defaultCPUs), cmp.Or(r.MemoryMiB, defaultMemoryMiB), cmp.Or(r.DiskMiB, defaultDiskMiB)
	if r.CPUs > maxCPUs || r.MemoryMiB > maxMemoryMiB || r.DiskMiB < minDiskMiB || r.DiskMiB > maxDiskMiB {
		return r, contract.ErrInvalidArgument.Errorf("a microVM cannot have %g CPUs, %d MiB of memory and a disk of %d MiB", r.CPUs, r.MemoryMiB, r.DiskMiB).
			Suggest("Ask for at most 64 CPUs and 256 GiB of memory, and a disk from 8 MiB to 1 TiB.")
	}
	return r, nil
}

func (h *host) Describe(ctx context.Context, imageDir string, progress func(provider.Progress)) (*controlv1.MicroVM, error) {
	system, err := vmhost.System(h.root)
	if err != nil {
		return nil, err
	}
	vm := &controlv1.MicroVM{
		Emulate: h.emulates, SystemDir: system, RootDisk: filepath.Join(system, control.RootDisk),
		BootsDir: filepath.Join(string(h.root.MicroVM()), "boots"),
	}
	if vm.Qemu, err = exec.LookPath(vmhost.QEMU); err != nil {
		return nil, vmhost.CheckPrograms()
	}
	if imageDir == "" {
		return vm, nil
	}
	// A program without package image gets here from a snapshot, whose image has its disk already.
	vm.RootDisk = filepath.Join(imageDir, control.RootDisk)
	if _, err := os.Stat(vm.GetRootDisk()); err == nil || localstate.ImageDisk == nil {
		return vm, nil
	}
	vm.RootDisk, err = localstate.ImageDisk(ctx, imageDir, progress)
	return vm, err
}
