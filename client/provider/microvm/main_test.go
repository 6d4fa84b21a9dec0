//go:build linux && amd64

package microvm_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/internal/vmhost"
	"github.com/agent-sandbox-go/abx/client/internal/vmsetup"
	"github.com/agent-sandbox-go/abx/client/provider/microvm"
)

const (
	// kernelEnv names a kernel's package, and dockerRootEnv a tar of a Debian root with Docker.
	kernelEnv     = "ABX_TEST_KERNEL"
	dockerRootEnv = "ABX_TEST_DOCKER_ROOT"
	// roleEnv makes the test binary play another program, one of roles.
	roleEnv        = "ABX_TEST_ROLE"
	acceleratorEnv = "ABX_MICROVM_ACCELERATOR"
	// patience is a lifetime that no test reaches.
	patience = 30 * time.Minute
)

var (
	check = testbed.Check
	roles = map[string]func(ctx context.Context) error{}
)

// The tests run under emulation, unless the environment asks for KVM.
func TestMain(m *testing.M) {
	if role := os.Getenv(roleEnv); role != "" {
		if err := roles[role](context.Background()); err != nil {
			fmt.Println(err)
			os.Exit(1)
		}
		return
	}
	if err := os.Setenv(acceleratorEnv, cmp.Or(os.Getenv(acceleratorEnv), "emulate")); err != nil {
		panic(err)
	}
	testbed.Main(m)
}

// The tests share one ABX_HOME, since each first boot takes some seconds.
func home() string { return os.Getenv("ABX_HOME") }

func state(parts ...string) string {
	return filepath.Join(append([]string{home(), "local", "microvm"}, parts...)...)
}

var setUp = sync.OnceValue(func() error {
	if _, err := os.Stat(state("system")); err == nil {
		return nil // this is a child of the tests
	}
	_, err := vmsetup.Run(context.Background(), vmsetup.Options{Kernel: os.Getenv(kernelEnv)})
	return err
})

func needMachines(t testing.TB) {
	t.Helper()
	if os.Getenv("ABX_TEST_RACE") != "" {
		t.Skip("a server with the race detector is too large to emulate")
	}
	for _, program := range []string{vmhost.QEMU, "busybox", "/usr/bin/python3", "/usr/bin/curl"} {
		testbed.Need(t, program)
	}
	if os.Getenv(kernelEnv) == "" {
		testbed.Missing(t, "this test needs a kernel's package in %s", kernelEnv)
	}
	check(t, setUp())
}

func newClient(t testing.TB) *client.Client {
	needMachines(t)
	p, err := microvm.New(microvm.Options{})
	check(t, err)
	c, err := client.New(client.Options{Provider: p})
	check(t, err)
	return c
}

type box struct {
	*client.Sandbox
	t testing.TB
}

func create(t testing.TB, spec client.Spec) box {
	t.Helper()
	spec.Lifetime = cmp.Or(spec.Lifetime, patience)
	sb, err := newClient(t).Create(t.Context(), spec)
	check(t, err)
	return own(t, sb)
}

// own kills the sandbox when the test ends.
func own(t testing.TB, sb *client.Sandbox) box {
	t.Cleanup(func() {
		if err := newClient(t).Kill(context.Background(), sb.ID()); !errors.Is(err, client.ErrSandboxNotFound) {
			check(t, err)
		}
		sb.Close()
	})
	return box{sb, t}
}

func (b box) fork(count int) (forks []box) {
	b.t.Helper()
	made, err := b.Fork(b.t.Context(), count)
	check(b.t, err)
	for _, fork := range made {
		forks = append(forks, own(b.t, fork))
	}
	return forks
}

func (b box) snapshot() client.Snapshot {
	b.t.Helper()
	snapshot, err := b.Snapshot(b.t.Context(), nil)
	check(b.t, err)
	b.t.Cleanup(func() { check(b.t, newClient(b.t).DeleteSnapshot(context.Background(), snapshot.ID)) })
	return snapshot
}

func bare(id string) string { return strings.TrimPrefix(id, microvm.Name+":") }

func (b box) dir() string { return state("sandboxes", bare(b.ID())) }

// try returns a line's trimmed output, both streams together, and its status.
func (b box) try(line string, options ...client.ShellOption) (string, int) {
	b.t.Helper()
	result, err := b.Shell(b.t.Context(), line, options...)
	check(b.t, err)
	return strings.TrimSpace(string(result.Stdout) + string(result.Stderr)), result.ExitCode
}

func (b box) run(line string, options ...client.ShellOption) string {
	b.t.Helper()
	output, status := b.try("set -e\n"+line, options...)
	if status != 0 {
		b.t.Fatalf("%s: exit status %d\n%s", line, status, output)
	}
	return output
}

func (b box) expect(line, want string, options ...client.ShellOption) {
	b.t.Helper()
	if got := b.run(line, options...); got != want {
		b.t.Errorf("%s:\n got %q\nwant %q", line, got, want)
	}
}

// refuses wants the line to fail for the given reason, so that a typing mistake cannot pass.
func (b box) refuses(line, reason string, options ...client.ShellOption) {
	b.t.Helper()
	if output, status := b.try(line, options...); status == 0 || !strings.Contains(output, reason) {
		b.t.Errorf("%s: want a failure with %q, got status %d and %q", line, reason, status, output)
	}
}

func (b box) warnings() string {
	b.t.Helper()
	info, err := b.Info(b.t.Context())
	check(b.t, err)
	return strings.Join(info.Warnings, "\n")
}

// record returns the messages of the sandbox's events.
func (b box) record() string {
	b.t.Helper()
	var all strings.Builder
	for event, err := range newClient(b.t).Events(b.t.Context(), b.ID()) {
		check(b.t, err)
		all.WriteString(event.Message + "\n")
	}
	return all.String()
}

// awaitEnd waits until the sandbox has gone, and wants its error to give the reason.
func (b box) awaitEnd(reason string) {
	b.t.Helper()
	var err error
	testbed.Eventually(b.t, "the sandbox's end", func() bool {
		_, err = newClient(b.t).Connect(b.t.Context(), b.ID())
		return err != nil && isGone(b.dir())
	})
	testbed.ExpectError(b.t, err, client.ErrSandboxNotFound)
	_, err = newClient(b.t).Connect(b.t.Context(), b.ID())
	testbed.ExpectError(b.t, err, client.ErrSandboxNotFound, reason)
}

func isGone(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, os.ErrNotExist)
}

// processesIn returns those whose link of this name in /proc leads into dir.
func processesIn(dir, link string) (pids []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if target, _ := os.Readlink("/proc/" + entry.Name() + "/" + link); err == nil && pid != os.Getpid() && strings.HasPrefix(target, dir) {
			pids = append(pids, pid)
		}
	}
	return pids
}

func qemusIn(dir string) []int { return processesIn(dir, "cwd") }

func supervisorsIn(dir string) []int {
	return slices.DeleteFunc(processesIn(dir, "fd/3"), func(pid int) bool {
		arguments, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		return !strings.Contains(string(arguments), "supervise")
	})
}

var asRoot = client.WithUser("root")
