//go:build linux

package local_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/localstate"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/contract"
)

// mess is what a careless workload leaves: daemons, and directories closed even to their owner.
const mess = "setsid sleep 600 >/dev/null 2>&1 & mkdir -p a/b/c; touch a/b/c/f; chmod 0 a/b/c/f a/b/c a"

func init() {
	roles["create and die"] = func(ctx context.Context) error {
		sb, err := client.Create(ctx, client.Spec{Metadata: map[string]string{"by": "another"}})
		if err != nil {
			return err
		}
		if _, err := sb.Shell(ctx, mess); err != nil {
			return err
		}
		fmt.Print(sb.ID())
		return syscall.Kill(os.Getpid(), syscall.SIGKILL)
	}
	roles["fill a small disk"] = fillSmallDisk
	roles["create without namespaces"] = func(ctx context.Context) error {
		// This is the setting of the test's own user namespace, not the machine's.
		if err := os.WriteFile("/proc/sys/user/max_user_namespaces", []byte("0"), 0); err != nil {
			return err
		}
		_, err := client.Create(ctx, client.Spec{})
		return err
	}
}

func (h *host) expectNothingLeft(pids []int) {
	h.t.Helper()
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	check(h.t, err)
	if left := h.state("sandboxes"); len(left) > 0 || anyAlive(pids) || strings.Contains(string(mounts), filepath.Dir(h.home)) {
		h.t.Errorf("left on the host: the directories %v, a mount, or some of the processes %v", left, pids)
	}
}

func TestKillLeavesNothing(t *testing.T) {
	h := newHost(t)
	sb := h.create(client.Spec{})
	sb.run(mess)
	pids := h.processes()
	if len(pids) != 3 {
		t.Errorf("want a supervisor, a server and a daemon, got %v", pids)
	}
	check(t, h.Kill(t.Context(), sb.ID()))
	h.expectNothingLeft(pids)
	_, runErr := sb.Shell(t.Context(), "true")
	_, connectErr := h.Connect(t.Context(), sb.ID())
	for _, err := range []error{runErr, connectErr, h.Kill(t.Context(), sb.ID()), sb.Pause(t.Context()), sb.SetLifetime(t.Context(), time.Hour)} {
		if !errors.Is(err, contract.ErrSandboxNotFound) {
			t.Errorf("after the kill: %v", err)
		}
	}
}

func TestOutlivesItsCreatorUntilTheDeadline(t *testing.T) {
	h := newHost(t)
	h.needSandboxes()
	id, _ := h.play("create and die").Output()
	sb, err := h.Connect(t.Context(), string(id))
	check(t, err)
	defer sb.Close()
	box{sb, t}.expect("ls", "a")
	check(t, sb.SetLifetime(t.Context(), 24*time.Hour))
	if info, err := sb.Info(t.Context()); err != nil || info.Metadata["by"] != "another" || time.Until(info.Deadline) < 23*time.Hour {
		t.Errorf("%+v: %v", info, err)
	}
	pids := h.processes()
	check(t, sb.Pause(t.Context()))
	if err := sb.SetLifetime(t.Context(), 50*time.Millisecond); !errors.Is(err, contract.ErrSandboxNotFound) {
		check(t, err)
	}
	testbed.Eventually(t, "the sandbox's end", func() bool { return !anyAlive(pids) })
	h.expectNothingLeft(pids)
}

func TestCrashIsClearedOnNextUse(t *testing.T) {
	for name, use := range map[string]func(*host, string){
		"list": func(h *host, _ string) {
			for info, err := range h.List(t.Context(), client.Filter{}) {
				t.Errorf("listed %v: %v", info, err)
			}
		},
		"connect": func(h *host, id string) {
			if _, err := h.Connect(t.Context(), id); !errors.Is(err, contract.ErrSandboxNotFound) {
				t.Error(err)
			}
		},
		"create": func(h *host, _ string) { check(h.t, h.create(client.Spec{}).Kill(t.Context())) },
		"retry": func(h *host, _ string) {
			again := h.create(client.Spec{RetryKey: "key"})
			again.expect("ls", "")
			check(h.t, again.Kill(t.Context()))
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			sb := h.create(client.Spec{RetryKey: "key"})
			sb.run(mess)
			pids := h.processes()
			check(t, syscall.Kill(pids[0], syscall.SIGKILL))
			testbed.Eventually(t, "the end of a sandbox without its supervisor", func() bool { return !anyAlive(pids) })
			use(h, sb.ID())
			h.expectNothingLeft(pids)
		})
	}
}

func TestServerCrashEndsTheSandbox(t *testing.T) {
	h := newHost(t)
	h.create(client.Spec{}).run(mess)
	pids := h.processes()
	check(t, syscall.Kill(pids[1], syscall.SIGKILL))
	testbed.Eventually(t, "the supervisor's end", func() bool { return !anyAlive(pids) })
	h.expectNothingLeft(pids)
}

func TestRetriedCreateMakesOneSandbox(t *testing.T) {
	h := newHost(t)
	other := h.create(client.Spec{RetryKey: "other"})
	ids := make([]string, 8)
	var all sync.WaitGroup
	for i := range ids {
		all.Go(func() {
			sb, err := h.Create(t.Context(), client.Spec{RetryKey: "job 7"})
			if err == nil {
				defer sb.Close()
				ids[i] = sb.ID()
				_, err = sb.Shell(t.Context(), "echo x >>log")
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	again := h.create(client.Spec{RetryKey: "job 7"})
	again.expect("wc -l <log", "8")
	if len(h.state("sandboxes")) != 2 || again.ID() != ids[0] || again.ID() == other.ID() {
		t.Errorf("got the ids %v", ids)
	}
}

func TestCancelledCreateLeavesNothing(t *testing.T) {
	h := newHost(t)
	h.needSandboxes()
	for patience := 100 * time.Microsecond; ; patience += patience / 2 {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		sb, err := h.Create(ctx, client.Spec{})
		cancel()
		if err == nil {
			sb.Close()
			return
		}
		if !errors.Is(err, contract.ErrTimeout) {
			t.Fatal(err)
		}
		h.expectNothingLeft(h.processes())
	}
}

func TestFailedCreateNamesItsCauseAndLeavesNothing(t *testing.T) {
	h := newHost(t)
	h.needSandboxes()
	for _, test := range []struct {
		spec  client.Spec
		kind  contract.ErrorKind
		cause string
	}{
		{client.Spec{Template: "nope"}, contract.ErrTemplateNotFound, "nope"},
		{client.Spec{Snapshot: "0123456789abcdef"}, contract.ErrResourceNotFound, "0123456789abcdef"},
		{client.Spec{User: "a:b"}, contract.ErrInvalidArgument, "a:b"},
		{client.Spec{Workdir: "/usr/nope"}, contract.ErrSandboxCreation, "/usr/nope: read-only"},
		{client.Spec{Env: map[string]string{"A": "\xff"}}, contract.ErrInvalidArgument, "UTF-8"},
		{client.Spec{Env: map[string]string{"A": strings.Repeat("a", 9<<20)}}, contract.ErrInvalidArgument, "8 MiB"},
		{client.Spec{Resources: client.Resources{DiskMiB: 1 << 29}}, contract.ErrFeatureNotSupported, "disk"},
		{client.Spec{Resources: client.Resources{MemoryMiB: 1}}, contract.ErrInvalidArgument, "1 MiB"},
		{client.Spec{Network: client.Network{Allow: []string{"https://a.test"}}}, contract.ErrInvalidArgument, "https://a.test"},
		{client.Spec{Secrets: []client.Secret{{Name: "KEY", Value: "v"}}}, contract.ErrInvalidArgument, "no host"},
		{client.Spec{Mounts: []client.Mount{{Source: "/no/such", Target: "/m"}}}, contract.ErrFileNotFound, "/no"},
		{client.Spec{Mounts: []client.Mount{{Source: t.TempDir(), Target: "/x/../proc"}}}, contract.ErrInvalidArgument, "/proc"},
		{client.Spec{Mounts: []client.Mount{{Source: filepath.Dir(h.home), Target: "/m"}}}, contract.ErrInvalidArgument, "ABX_HOME"},
	} {
		if _, err := h.Create(t.Context(), test.spec); !errors.Is(err, test.kind) || !strings.Contains(err.Error(), test.cause) {
			t.Errorf("want %s about %q, got %.300v", string(test.kind), test.cause, err)
		}
		h.expectNothingLeft(h.processes())
	}
	for server, cause := range map[string]string{"/no/abx-server": "/no/abx-server", "/bin/false": "ended without starting"} {
		if _, err := newHostAt(t, h.home, server).Create(t.Context(), client.Spec{}); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: %v", server, err)
		}
		h.expectNothingLeft(nil)
	}
}

// playApart plays a role in namespaces of its own, where it may change settings and mount.
func (h *host) playApart(role string) ([]byte, error) {
	cmd := h.play(role)
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS, AmbientCaps: []uintptr{unix.CAP_SYS_RESOURCE, unix.CAP_SYS_ADMIN},
		UidMappings: []syscall.SysProcIDMap{{ContainerID: 1000, HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: 1000, HostID: os.Getegid(), Size: 1}},
	}
	return cmd.CombinedOutput()
}

func TestFullDisk(t *testing.T) {
	h := newHost(t)
	h.needSandboxes()
	if output, err := h.playApart("fill a small disk"); err != nil {
		t.Errorf("%v: %s", err, output)
	}
}

func fillSmallDisk(ctx context.Context) error {
	home := os.Getenv("ABX_HOME")
	if err := unix.Mount("tmpfs", home, "tmpfs", 0, "size=1m"); err != nil {
		return err
	}
	sb, err := client.Create(ctx, client.Spec{})
	if err != nil {
		return err
	}
	_, fillErr := sb.Shell(ctx, "echo kept >file; cat /dev/zero >filler")
	_, createErr := client.Create(ctx, client.Spec{})
	_, snapshotErr := sb.Snapshot(ctx, nil)
	_, forkErr := sb.Fork(ctx, 1)
	errs := []error{fillErr}
	for call, err := range map[string]error{
		"create": createErr, "snapshot": snapshotErr, "fork": forkErr,
		"long write": sb.Files().Write(ctx, "file", strings.NewReader(strings.Repeat("x", 32<<20))),
		"write":      sb.Files().Write(ctx, "file", strings.NewReader("new")),
	} {
		if !errors.Is(err, contract.ErrDiskFull) {
			errs = append(errs, fmt.Errorf("%s: %w", call, err))
		}
	}
	// These need no room.
	errs = append(errs, sb.Pause(ctx))
	errs = append(errs, sb.SetLifetime(ctx, time.Hour))
	errs = append(errs, sb.Resume(ctx))
	if info, err := sb.Info(ctx); err != nil || info.State != "running" || time.Until(info.Deadline) < 30*time.Minute {
		errs = append(errs, fmt.Errorf("after resume and extend it is %+v: %w", info, err))
	}
	if content, err := sb.Files().Read(ctx, "file"); string(content) != "kept\n" {
		errs = append(errs, fmt.Errorf("the file holds %q: %w", content, err))
	}
	errs = append(errs, sb.Kill(ctx))
	if left, _ := filepath.Glob(home + "/local/*/*"); len(left) > 0 {
		errs = append(errs, fmt.Errorf("%v is left", left))
	}
	return errors.Join(errs...)
}

func TestCreateWhereUserNamespacesAreDenied(t *testing.T) {
	h := newHost(t)
	h.needSandboxes()
	output, _ := h.playApart("create without namespaces")
	for _, want := range []string{"[E2000]", "the kernel refused to create the namespaces", "AppArmor", "max_user_namespaces", "docker"} {
		if !strings.Contains(string(output), want) {
			t.Errorf("%q is missing from: %s", want, output)
		}
	}
	h.expectNothingLeft(nil)
}

func TestUsage(t *testing.T) {
	sb := newHost(t).create(client.Spec{})
	sb.need("perl")
	before, err := sb.Info(t.Context())
	check(t, err)
	sb.run(`head -c 8388608 /dev/urandom >big; ln big same; mkdir closed; mv big same closed; chmod 0 closed
		perl -e '1 until (times)[0] >= 0.2'
		perl -e '$x = "x"; $x x= 64 << 20; fork and exit; close STDOUT; close STDERR; sleep 600'`)
	after, err := sb.Info(t.Context())
	check(t, err)
	was, is := before.Usage, after.Usage
	if disk := is.DiskBytes - was.DiskBytes; is.CPUSeconds-was.CPUSeconds < 0.19 || is.MemoryBytes < 64<<20 || was.MemoryBytes > 60<<20 || disk < 8<<20 || disk > 9<<20 {
		t.Errorf("from %+v to %+v", was, is)
	}
}

func TestCallDuringASupervisorsDeathSaysThatTheSandboxEnded(t *testing.T) {
	h := newHost(t)
	sb := h.create(client.Spec{})
	pids := h.processes()
	check(t, syscall.Kill(pids[0], syscall.SIGKILL))
	testbed.Eventually(t, "the supervisor's end", func() bool { return !anyAlive(pids) })
	// This draws out the moment in which its sockets have closed and its lock is still held.
	held, err := localstate.Seize(h.state("sandboxes")[0])
	check(t, err)
	time.AfterFunc(50*time.Millisecond, func() { localstate.Release(held) })
	if err := sb.SetLifetime(t.Context(), time.Hour); !errors.Is(err, contract.ErrSandboxNotFound) {
		t.Error(err)
	}
}
