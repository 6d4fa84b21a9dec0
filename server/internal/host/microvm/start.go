package microvm

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
	"github.com/agent-sandbox-go/abx/server/internal/host/machine"
	"github.com/agent-sandbox-go/abx/server/internal/identity"
	"github.com/agent-sandbox-go/abx/server/internal/layout"
	"github.com/agent-sandbox-go/abx/server/internal/vmlink"
)

// bootTimeout has room for emulation on a busy host, and for a template's ready_cmd.
const bootTimeout = 5 * time.Minute

// startFrom resumes a snapshot. If that cannot be done here it boots the snapshot's files
// instead, and returns a warning that says why.
func (v *vm) startFrom(ctx context.Context, dir string) (warning string, err error) {
	from, err := openSnapshot(dir, v.config.Description.GetDir())
	if err != nil {
		return "", err
	}
	wanted, err := v.shape()
	if err != nil {
		return "", err
	}
	if from.shape.DiskMiB != wanted.DiskMiB {
		return "", contract.ErrFeatureNotSupported.Errorf("the snapshot has a disk of %d MiB, which cannot be made %d MiB", from.shape.DiskMiB, wanted.DiskMiB).
			Suggest("Leave the disk's size out.")
	}
	obstacle := from.shape.obstacle(wanted)
	if errors.Is(from.lack, errDropped) {
		obstacle = errDropped.Error()
	}
	if obstacle == "" {
		err := v.restore(ctx, from)
		unreadable, ok := errors.AsType[*loadError](err)
		if !ok {
			return "", err
		}
		obstacle = unreadable.Error()
	}
	if err := v.bootFiles(ctx, from, wanted); err != nil {
		return "", err
	}
	return "The sandbox was started afresh with its files. Its processes were not resumed, because " + obstacle + ".", nil
}

// restore makes the sandbox a copy of a snapshot.
func (v *vm) restore(ctx context.Context, from *snapshot) error {
	err := from.lack
	if err == nil {
		err = v.config.Egress.Recall(from.egress)
	}
	if err != nil {
		return &loadError{"the snapshot is damaged: " + err.Error()}
	}
	setup, err := v.setup(v.config.Launch, v.config.Description.GetId())
	if err != nil {
		return err
	}
	q, l, err := v.run(ctx, from, vmlink.Order{Renew: setup})
	if err == nil {
		v.adopt(q, l)
	}
	return err
}

// bootFiles boots a snapshot's disks with this host's kernel.
func (v *vm) bootFiles(ctx context.Context, from *snapshot, wanted shape) error {
	setup, err := v.setup(v.config.Launch, v.config.Description.GetId())
	if err != nil {
		return err
	}
	if err := v.clearMemory(from, wanted); err != nil {
		return err
	}
	q, l, err := v.run(ctx, from, vmlink.Order{Boot: setup})
	if err == nil {
		v.adopt(q, l)
	}
	return err
}

// clearMemory turns a snapshot into one to boot: it has no state, and the system's own modules.
func (v *vm) clearMemory(s *snapshot, wanted shape) (err error) {
	d := v.config.Description
	s.shape, s.devices = wanted, nil
	if err := replaceLink(filepath.Join(systemDir(d), control.ModulesDisk), filepath.Join(d.GetDir(), control.ModulesDisk)); err != nil {
		return err
	}
	s.memory, err = blankFile(d.GetDir(), wanted.MemoryMiB<<20, func(string) error { return nil })
	return err
}

// systemDir returns the directory of the kernel to boot. A paused sandbox can outlast the one that
// it was created with, since a later setup removes that.
func systemDir(d *controlv1.LocalLaunch) string {
	dir := d.GetMicrovm().GetSystemDir()
	if _, err := os.Stat(filepath.Join(dir, control.KernelFile)); err != nil {
		return filepath.Join(filepath.Dir(dir), control.SystemLink)
	}
	return dir
}

// run starts QEMU on a new link, and returns once the guest has carried out its first order.
func (v *vm) run(ctx context.Context, from *snapshot, first vmlink.Order) (_ *qemu, _ *link, err error) {
	l, err := newLink()
	if err != nil {
		return nil, nil, err
	}
	q, err := startQEMU(ctx, v.config.Description, from, l)
	if err != nil {
		l.close()
		return nil, nil, err
	}
	// A guest that boots may call out before it answers. A copy's old channel must be gone first.
	if first.Boot != nil {
		err = l.open(v.serveGuest)
	}
	if err == nil {
		_, err = l.order(ctx, first, bootTimeout)
	}
	if err == nil && first.Boot == nil {
		err = l.open(v.serveGuest)
	}
	if err != nil {
		err = q.explain(err)
		q.kill()
		q.wait()
		l.close()
		return nil, nil, err
	}
	return q, l, nil
}

// continueOn wakes the machine as it was, on the link that it had.
func (v *vm) continueOn(ctx context.Context, l *link) error {
	from, err := openSnapshot(v.sleepDir(), v.config.Description.GetDir())
	if err != nil {
		return err
	}
	if l.isClosed() || !from.isWhole() {
		from.close()
		return os.ErrClosed
	}
	q, err := startQEMU(ctx, v.config.Description, from, l)
	if err != nil {
		return err
	}
	if err := l.release(v.currentHostPorts()); err != nil {
		q.kill()
		q.wait()
		return err
	}
	v.adopt(q, l)
	return nil
}

func (v *vm) setup(launch *controlv1.Launch, hostname string) (*vmlink.Setup, error) {
	d := v.config.Description
	encoded, err := proto.Marshal(launch)
	seed := make([]byte, 64)
	_, _ = rand.Read(seed) // it never fails
	return &vmlink.Setup{
		Launch: encoded, Hostname: hostname, Seed: seed, WorkDir: launch.GetWorkdir(), Nested: d.GetNested(),
		Account: account(d), IsAccountAdded: d.GetImageAccount() == nil, RuntimeFiles: v.config.RuntimeFiles(), HostPorts: v.currentHostPorts(),
		CPUs: d.GetLimits().GetCpus(), MemoryBytes: d.GetLimits().GetMemoryMib() << 20, Processes: d.GetLimits().GetProcesses(),
	}, err
}

func account(d *controlv1.LocalLaunch) identity.Account {
	if own := d.GetImageAccount(); own != nil {
		return identity.Account{Name: d.GetAccount(), UID: int(own.GetUid()), GID: int(own.GetGid()), Home: own.GetHome()}
	}
	return identity.Account{Name: d.GetAccount(), UID: identity.UserID, GID: identity.UserID, Home: "/home/" + d.GetAccount()}
}

// completeEnv gives the commands the PATH that they have in a local sandbox.
func completeEnv(config machine.Config) {
	home := account(config.Description).Home
	if config.Launch.GetUser() == "root" {
		home = "/root"
	}
	env := map[string]string{"PATH": layout.UsualPath + ":" + home + "/.local/bin"}
	maps.Copy(env, config.Launch.GetEnv())
	env["PATH"] += ":" + layout.BinDir
	config.Launch.Env = env
}

// startError gives a code to the error of a start, unless it has one.
func startError(err error) error {
	if _, isCoded := errors.AsType[*contract.Error](err); isCoded {
		return err
	}
	if err = blameHostDisk(fmt.Errorf("cannot start a virtual machine: %w", err)); errors.Is(err, contract.ErrDiskFull) {
		return err
	}
	return contract.ErrSandboxCreation.Errorf("%w", err)
}

// blameHostDisk says whose disk is full, if one is. The usual remedy is for the sandbox's own.
func blameHostDisk(err error) error {
	// QEMU and mke2fs give only their words.
	if err == nil || !errors.Is(contract.AsError(err), contract.ErrDiskFull) && !strings.Contains(err.Error(), "No space left on device") {
		return err
	}
	return contract.ErrDiskFull.Errorf("the host's disk is full: %w", err).Suggest("Make room on the file system that holds ABX_HOME, and try again.")
}
