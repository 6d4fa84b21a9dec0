//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/internal/vmhost"
	"github.com/agent-sandbox-go/abx/client/internal/vmsetup"
	"github.com/agent-sandbox-go/abx/client/provider/microvm"
)

// microVM measures under KVM where that works, and otherwise under emulation.
func (b *bench) microVM() ([]row, error) {
	if b.kernel == "" {
		return []row{{work: "Restore a microVM", unit: milliseconds, markRatio: 0.1, rivalName: "-kernel"}}, nil
	}
	accelerator, under := "kvm", " (KVM)"
	if vmhost.CheckKVM() != nil {
		accelerator, under = "emulate", " (emulated)"
	}
	if _, err := vmsetup.Run(b.ctx, vmsetup.Options{Kernel: b.kernel}); err != nil {
		return nil, err
	}
	p, err := microvm.New(microvm.Options{Accelerator: accelerator})
	if err != nil {
		return nil, err
	}
	c, err := client.New(client.Options{Provider: p, Warn: func(string) {}})
	if err != nil {
		return nil, err
	}
	source, err := c.Create(b.ctx, client.Spec{Lifetime: time.Hour})
	if err != nil {
		return nil, err
	}
	defer source.Kill(b.ctx)
	boot, bootedMiB, err := b.boot(c, source)
	if err != nil {
		return nil, err
	}
	create := func() (*client.Sandbox, error) { return c.Create(b.ctx, client.Spec{}) }
	t, err := b.contest(1, b.startsVM(create, false), b.startsVM(create, true), b.startsVM(func() (*client.Sandbox, error) {
		forks, err := source.Fork(b.ctx, 1)
		return append(forks, nil)[0], err
	}, false))
	if err != nil {
		return nil, err
	}
	forkMiB, err := b.furtherFork(source)
	return []row{
		{work: "Restore a microVM, as a create does" + under, unit: milliseconds, markRatio: 0.1, abx: t[0].median(), rivalName: "boot", rival: boot.median()},
		{work: "The same, to its first result", unit: milliseconds, abx: t[1].median(), rivalName: "boot", rival: boot.median()},
		{work: "Fork a microVM" + under, unit: milliseconds, abx: t[2].median(), rivalName: "boot", rival: boot.median()},
		{work: "Memory of each further idle fork" + under, unit: mebibytes, markRatio: 0.333, abx: forkMiB, rivalName: "booted", rival: bootedMiB},
	}, err
}

func (b *bench) startsVM(start func() (*client.Sandbox, error), countsFirstResult bool) contestant {
	return func() (time.Duration, error) {
		began := time.Now()
		sb, err := start()
		if err != nil {
			return 0, err
		}
		took := time.Since(began)
		err = sb.Command(b.ctx, "true").Run()
		if countsFirstResult {
			took = time.Since(began)
		}
		return took, errors.Join(err, sb.Kill(b.ctx))
	}
}

// boot times a boot with nothing saved after it. A snapshot gets one when it is opened with
// another work directory.
func (b *bench) boot(c *client.Client, source *client.Sandbox) (boots times, mebibytes float64, err error) {
	snapshot, err := source.Snapshot(b.ctx, nil)
	if err != nil {
		return nil, 0, err
	}
	defer func() { err = errors.Join(err, c.DeleteSnapshot(b.ctx, snapshot.ID)) }()
	for len(boots) == 0 || len(boots) < 3 && b.span > 0 {
		began := time.Now()
		sb, err := c.Create(b.ctx, client.Spec{Snapshot: snapshot.ID, Workdir: "/tmp"})
		if err != nil {
			return nil, 0, err
		}
		boots = append(boots, time.Since(began))
		info, err := sb.Info(b.ctx)
		if err == nil && !strings.Contains(fmt.Sprint(info.Warnings), "started afresh") {
			err = errors.New("the sandbox was not booted")
		}
		if err == nil {
			mebibytes, err = b.memoryOf(sb)
		}
		if err := errors.Join(err, sb.Kill(b.ctx)); err != nil {
			return nil, 0, err
		}
	}
	slices.Sort(boots)
	return boots, mebibytes, nil
}

// furtherFork returns what one more idle fork adds to the memory of a group of them.
func (b *bench) furtherFork(source *client.Sandbox) (float64, error) {
	const count = 5
	forks, err := source.Fork(b.ctx, count)
	if err != nil {
		return 0, err
	}
	defer forks[0].Kill(b.ctx)
	all, err := b.memoryOf(forks...)
	for _, fork := range forks[1:] {
		err = errors.Join(err, fork.Kill(b.ctx))
	}
	if err != nil {
		return 0, err
	}
	one, err := b.memoryOf(forks[0])
	return (all - one) / (count - 1), err
}

// memoryOf adds up the proportional memory of the sandboxes' supervisors and their QEMUs.
func (b *bench) memoryOf(sandboxes ...*client.Sandbox) (total float64, err error) {
	entries, err := os.ReadDir("/proc")
	found := 0
	for _, entry := range entries {
		pid, _ := strconv.Atoi(entry.Name())
		lock, _ := os.Readlink("/proc/" + entry.Name() + "/fd/3")
		workDir, _ := os.Readlink("/proc/" + entry.Name() + "/cwd")
		if slices.ContainsFunc(sandboxes, func(sb *client.Sandbox) bool {
			id := strings.TrimPrefix(sb.ID(), microvm.Name+":")
			return filepath.Base(lock) == id || filepath.Base(filepath.Dir(workDir)) == id
		}) {
			share, shareErr := testbed.ProcessMiB(pid, "smaps_rollup", "Pss")
			total, found, err = total+share, found+1, errors.Join(err, shareErr)
		}
	}
	if found != 2*len(sandboxes) {
		return 0, fmt.Errorf("%d sandboxes have %d processes", len(sandboxes), found)
	}
	return total, err
}
