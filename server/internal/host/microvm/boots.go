package microvm

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
	"github.com/agent-sandbox-go/abx/server/internal/host/machine"
	"github.com/agent-sandbox-go/abx/server/internal/stage"
	"github.com/agent-sandbox-go/abx/server/internal/vmlink"
)

// This file makes a create a restore. A machine is booted once for each distinct way of starting
// it, and saved. Those snapshots are a cache: any of them may be removed at any time.

const (
	// keptBoots bounds the cache. Each takes about 200 MiB, and what its start command has used.
	keptBoots = 16
	// bootHostname is the name of a machine that is not yet any sandbox.
	bootHostname = "template"
)

// startFromBoot restores the boot that fits the sandbox, and makes it first if it is missing.
func (v *vm) startFromBoot(ctx context.Context) error {
	wanted, err := v.shape()
	if err != nil {
		return err
	}
	key, err := v.bootKey(wanted)
	if err != nil {
		return err
	}
	dir := filepath.Join(v.config.Description.GetMicrovm().GetBootsDir(), key)
	for isRetry := false; ; isRetry = true {
		from, err := v.openBoot(ctx, dir, wanted)
		if err != nil {
			return err
		}
		err = v.restore(ctx, from)
		if _, isDamaged := errors.AsType[*loadError](err); !isDamaged || isRetry {
			return err
		}
		from.close()
		_ = os.Remove(filepath.Join(dir, shapeFile)) // or another create has, and either way it is booted again
	}
}

// openBoot holds the directory's lock meanwhile, so that many creates wait for one boot.
func (v *vm) openBoot(ctx context.Context, dir string, wanted shape) (*snapshot, error) {
	lock, err := lockBoot(ctx, dir)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	ownDir := v.config.Description.GetDir()
	if from, err := openSnapshot(dir, ownDir); err == nil && from.isWhole() {
		return from, os.Chtimes(dir, time.Time{}, time.Now()) // it is the last to be evicted now
	}
	evictBoots(filepath.Dir(dir))
	// It is made in the sandbox's directory, so whatever clears up after a crash takes it along.
	draft := filepath.Join(ownDir, "boot")
	if err := os.Mkdir(draft, 0o700); err != nil {
		return nil, err
	}
	if err := v.bootAndSave(ctx, draft, wanted); err != nil {
		return nil, err
	}
	if err := errors.Join(linkSnapshot(draft, dir), os.RemoveAll(draft)); err != nil {
		return nil, err
	}
	return openSnapshot(dir, ownDir)
}

func lockBoot(ctx context.Context, dir string) (*os.File, error) {
	for {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return nil, err
		}
		lock, err := tryLock(dir)
		if !errors.Is(err, unix.EWOULDBLOCK) && !errors.Is(err, fs.ErrNotExist) {
			return lock, err
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(5 * time.Millisecond):
		}
	}
}

func tryLock(dir string) (*os.File, error) {
	lock, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	var stat unix.Stat_t
	err = cmp.Or(unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.Fstat(int(lock.Fd()), &stat))
	if err == nil && stat.Nlink == 0 { // evicted between the open and the lock
		err = fs.ErrNotExist
	}
	if err != nil {
		lock.Close()
		return nil, err
	}
	return lock, nil
}

// evictBoots removes the boots that were never finished, and those used longest ago.
func evictBoots(all string) {
	entries, _ := os.ReadDir(all) // what cannot be evicted now waits for the next boot
	used := func(entry os.DirEntry) (at time.Time) {
		if info, err := entry.Info(); err == nil {
			at = info.ModTime()
		}
		return at
	}
	slices.SortFunc(entries, func(a, b os.DirEntry) int { return used(b).Compare(used(a)) })
	for i, entry := range entries {
		dir := filepath.Join(all, entry.Name())
		if lock, err := tryLock(dir); err == nil {
			if _, err := os.Stat(filepath.Join(dir, shapeFile)); err != nil || i >= keptBoots {
				_ = os.RemoveAll(dir)
			}
			lock.Close()
		}
	}
}

func (v *vm) bootAndSave(ctx context.Context, dir string, wanted shape) (err error) {
	d := v.config.Description
	blank := &snapshot{}
	if blank.disk, err = blankFile(d.GetDir(), wanted.DiskMiB<<20, func(path string) error { return format(ctx, path) }); err != nil {
		return err
	}
	if err := errors.Join(v.clearMemory(blank, wanted), replaceLink(d.GetMicrovm().GetRootDisk(), filepath.Join(d.GetDir(), control.RootDisk))); err != nil {
		return err
	}
	setup, err := v.setup(v.bootLaunch(), bootHostname)
	if err != nil {
		return err
	}
	if !isParticular(d) {
		setup.RuntimeFiles, setup.HostPorts = nil, nil
	}
	q, l, err := v.run(ctx, blank, vmlink.Order{Boot: setup})
	if err != nil {
		return err
	}
	defer l.close()
	defer q.wait()
	defer q.kill()
	if err := errors.Join(rehearse(ctx, l, setup), pause(ctx, q, l)); err != nil {
		return q.explain(err)
	}
	if err := v.save(ctx, q, dir); err != nil || isParticular(d) {
		return err
	}
	// Sandboxes that have only their boot in common must not have one authority.
	return os.WriteFile(filepath.Join(dir, egressFile), []byte("{}"), 0o600)
}

// isParticular reports whether the way that a sandbox starts can depend on its variables, its
// secrets or its network. So it can with a policy or a start command. Its boot then serves only
// the sandboxes that have all of those the same.
func isParticular(d *controlv1.LocalLaunch) bool {
	return len(d.GetLaunch().GetPolicy()) > 0 || len(serverSettings(d.GetLaunch())) > 0
}

// bootLaunch has nothing that only this sandbox may know, since others will get the boot's memory.
func (v *vm) bootLaunch() *controlv1.Launch {
	launch := proto.CloneOf(v.config.Launch)
	launch.Token = rand.Text()
	if !isParticular(v.config.Description) {
		launch.Env = map[string]string{"PATH": usualPath(v.config)}
	}
	for name, value := range launch.GetEnv() {
		launch.Env[name] = strings.ReplaceAll(value, v.config.Description.GetId(), bootHostname)
	}
	return launch
}

// bootKey is a digest of all that a boot depends on.
func (v *vm) bootKey(wanted shape) (string, error) {
	d := v.config.Description
	depends := &controlv1.LocalLaunch{Account: d.GetAccount(), ImageAccount: d.GetImageAccount()}
	if isParticular(d) {
		depends.Network, depends.Secrets, depends.Nested, depends.Limits = d.GetNetwork(), d.GetSecrets(), d.GetNested(), d.GetLimits()
		depends.Launch = &controlv1.Launch{Env: d.GetLaunch().GetEnv()}
	}
	encoded, err := proto.MarshalOptions{Deterministic: true}.Marshal(depends)
	if err != nil {
		return "", err
	}
	digest := sha256.New()
	fmt.Fprintf(digest, "%q %+v\n", encoded, wanted)
	for _, path := range []string{stage.Self, d.GetMicrovm().GetQemu(), d.GetMicrovm().GetRootDisk(), filepath.Join(systemDir(d), control.KernelFile)} {
		info, err := os.Stat(path)
		if err != nil {
			return "", err
		}
		fmt.Fprintln(digest, info.Sys().(*syscall.Stat_t).Ino, info.Size(), info.ModTime().UnixNano())
	}
	return hex.EncodeToString(digest.Sum(nil)[:16]), nil
}

// format makes an empty file system in a sparse file, writing as little as it can.
func format(ctx context.Context, path string) error {
	program := "mke2fs"
	for _, candidate := range []string{"/usr/sbin/mke2fs", "/sbin/mke2fs"} { // which an ordinary user's PATH lacks
		if _, err := exec.LookPath(candidate); err == nil {
			program = candidate
		}
	}
	cmd := exec.CommandContext(ctx, program, "-q", "-F", "-t", "ext4", "-b", "4096", "-I", "256", "-m", "0", "-O", "^resize_inode",
		"-E", "lazy_itable_init=1,lazy_journal_init=1,nodiscard,root_owner=0:0", path)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("format its disk: %w: %s", err, output)
	}
	return nil
}

func usualPath(config machine.Config) string {
	plain := machine.Config{Description: config.Description, Launch: &controlv1.Launch{User: config.Launch.GetUser()}}
	completeEnv(plain)
	return plain.Launch.GetEnv()["PATH"]
}
