//go:build linux

package local_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/provider/local"
)

const (
	// roleEnv makes the test binary play another program, one of roles.
	roleEnv = "ABX_TEST_ROLE"
	// secondRunEnv is set in the run as an ordinary user that root starts.
	secondRunEnv = "ABX_TEST_SECOND_RUN"
	// secondRunPatternEnv narrows that run as -run does.
	secondRunPatternEnv = "ABX_TEST_SECOND_RUN_PATTERN"
	nobody              = 65534
)

var roles = map[string]func(ctx context.Context) error{}

func TestMain(m *testing.M) {
	if role := os.Getenv(roleEnv); role != "" {
		if err := roles[role](context.Background()); err != nil {
			fmt.Println(err)
			os.Exit(1)
		}
		return
	}
	testbed.Main(inOwnWorld{m})
}

// The provider takes other paths for root, so root runs every test a second time as nobody.
func TestAsOrdinaryUser(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("these tests are running as one")
	}
	if testing.Short() {
		t.Skip("it doubles the time")
	}
	dir, err := os.MkdirTemp("", "abx-user")
	check(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	self, err := os.Executable()
	check(t, err)
	content, err := os.ReadFile(self)
	check(t, err)
	check(t, os.WriteFile(dir+"/tests", content, 0o755))
	check(t, os.Chown(dir+"/tests", nobody, nobody))
	check(t, os.Chown(dir, nobody, nobody))
	cmd := exec.CommandContext(t.Context(), dir+"/tests", "-test.v", "-test.timeout=15m", "-test.run="+os.Getenv(secondRunPatternEnv), "-test.skip="+flag.Lookup("test.skip").Value.String())
	cmd.Dir, cmd.SysProcAttr = dir, &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	cmd.Env = []string{
		"PATH=/usr/bin:/bin", "HOME=" + dir, "TMPDIR=" + dir, "CI=" + os.Getenv("CI"),
		secondRunEnv + "=1", worldEnv + "=" + os.Getenv(worldEnv), "TESTBED_PREPARED=1", "ABX_SERVER_BINARY=" + serverBinary(),
	}
	// An ordinary user cannot read root's cache, so the files of Debian are handed over.
	for _, name := range []string{debianEnv, packagesEnv} {
		if path := os.Getenv(name); path != "" && os.Getenv(worldEnv) != "" {
			cmd.Env = append(cmd.Env, name+"="+showAt(t, path, filepath.Join(dir, name)))
		}
	}
	output, err := cmd.CombinedOutput()
	if err == nil && strings.Contains(string(output), "--- SKIP: TestHostIsOutOfReach") {
		testbed.Missing(t, "ordinary users cannot run local sandboxes on this machine:\n%s", output)
	}
	ranAll := strings.Contains(string(output), "--- PASS: TestHostIsOutOfReach")
	if err != nil || !ranAll && os.Getenv(secondRunPatternEnv) == "" {
		t.Fatalf("%v\n%s", err, output)
	}
}

var check = testbed.Check

func serverBinary() string { return os.Getenv("ABX_SERVER_BINARY") }

// host is a machine's worth of state, all of which is killed when the test ends.
type host struct {
	*client.Client
	t    testing.TB
	home string
}

func newHost(t testing.TB) *host {
	// Longer than the path of a socket may be.
	return newHostAt(t, filepath.Join(t.TempDir(), strings.Repeat("a long: name,", 10)), serverBinary())
}

func newHostAt(t testing.TB, home, server string) *host {
	p, err := local.New(local.Options{Home: home, ServerBinary: server})
	check(t, err)
	c, err := client.New(client.Options{Provider: p})
	check(t, err)
	t.Cleanup(func() {
		for info, err := range c.List(context.Background(), client.Filter{}) {
			check(t, errors.Join(err, c.Kill(context.Background(), info.ID)))
		}
		for snapshot, err := range c.Snapshots(context.Background()) {
			check(t, errors.Join(err, c.DeleteSnapshot(context.Background(), snapshot.ID)))
		}
		(&host{c, t, home}).removeOwnedImages()
	})
	return &host{c, t, home}
}

func (h *host) create(spec client.Spec) box {
	h.t.Helper()
	sb, err := h.Create(h.t.Context(), spec)
	if err != nil && strings.Contains(err.Error(), "the kernel refused") {
		testbed.Missing(h.t, "this machine cannot run local sandboxes: %v", err)
	}
	if err != nil && strings.Contains(err.Error(), "cannot give a sandbox real accounts") {
		testbed.Missing(h.t, "%v", err)
	}
	check(h.t, err)
	h.t.Cleanup(func() { sb.Close() })
	return box{sb, h.t}
}

// needSandboxes skips the test on a machine that can run none.
func (h *host) needSandboxes() { check(h.t, h.create(client.Spec{}).Kill(h.t.Context())) }

// play starts the test binary in a role, with this host as its configuration.
func (h *host) play(role string, env ...string) *exec.Cmd {
	self, err := os.Executable()
	check(h.t, err)
	cmd := exec.CommandContext(h.t.Context(), self)
	cmd.Env = append(env, "PATH="+os.Getenv("PATH"), roleEnv+"="+role, "ABX_PROVIDER=local", "ABX_HOME="+h.home, "ABX_SERVER_BINARY="+serverBinary())
	return cmd
}

// list counts the sandboxes, and so sweeps.
func (h *host) list() (count int) {
	for _, err := range h.List(h.t.Context(), client.Filter{}) {
		check(h.t, err)
		count++
	}
	return count
}

// state lists what is under "sandboxes" or "snapshots".
func (h *host) state(kind string) []string {
	paths, err := filepath.Glob(filepath.Join(h.home, "local", kind, "*"))
	check(h.t, err)
	return paths
}

// processes returns the supervisors, which hold a sandbox's directory open, and then all beneath them.
func (h *host) processes() []int {
	var found []int
	children := map[int][]int{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, _ := strconv.Atoi(entry.Name())
		if state, parent := status(pid); state != "" {
			children[parent] = append(children[parent], pid)
			if dir, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/3", pid)); strings.HasPrefix(dir, h.home) && pid != os.Getpid() {
				found = append(found, pid)
			}
		}
	}
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i]]...)
	}
	return found
}

// status returns "" for a process that has ended.
func status(pid int) (state string, parent int) {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	_, _ = fmt.Sscan(string(stat[strings.LastIndexByte(string(stat), ')')+1:]), &state, &parent)
	// Its first thread can be a zombie while the others still hold its files and locks.
	if threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid)); len(threads) > 1 {
		return state, parent
	}
	return strings.Trim(state, "ZX"), parent
}

func anyAlive(pids []int) bool {
	return slices.ContainsFunc(pids, func(pid int) bool {
		state, _ := status(pid)
		return state != ""
	})
}

type box struct {
	*client.Sandbox
	t testing.TB
}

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

func (b box) need(programs ...string) {
	b.t.Helper()
	for _, program := range programs {
		if _, status := b.try("command -v " + program); status != 0 {
			testbed.Missing(b.t, "this test needs %s in the system directories", program)
		}
	}
}

var asRoot = client.WithUser("root")
