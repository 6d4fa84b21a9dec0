//go:build linux && amd64

package microvm_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

func init() {
	roles["create"] = func(ctx context.Context) error {
		_, err := client.Create(ctx, client.Spec{User: os.Getenv("NAME")})
		return err
	}
	for name, work := range map[string]func(context.Context, *client.Sandbox) error{
		"snapshot": func(ctx context.Context, sb *client.Sandbox) (err error) { _, err = sb.Snapshot(ctx, nil); return err },
		"fork":     func(ctx context.Context, sb *client.Sandbox) (err error) { _, err = sb.Fork(ctx, 1); return err },
	} {
		roles[name] = func(ctx context.Context) error {
			sb, err := client.Connect(ctx, os.Getenv("NAME"))
			if err != nil {
				return err
			}
			return work(ctx, sb)
		}
	}
}

func names(t *testing.T, kind string) []string {
	paths, err := filepath.Glob(state(kind, "*"))
	check(t, err)
	return paths
}

// newcomer waits for a directory of a kind that was not there before, and for which isBegun holds.
func newcomer(t *testing.T, kind string, before []string, isBegun func(dir string) bool) (dir string) {
	testbed.Eventually(t, "a new one of the "+kind, func() bool {
		for _, dir = range names(t, kind) {
			if !strings.Contains(strings.Join(before, "\n"), dir) && isBegun(dir) {
				return true
			}
		}
		return false
	})
	return dir
}

func hasQEMU(dir string) bool { return len(qemusIn(dir)) > 0 }

// It runs alone, since it looks at all that there is in ABX_HOME.
func TestKillsLeaveNothing(t *testing.T) {
	first := create(t, client.Spec{})
	first.startCounter()
	first.expectSum(3, 3)
	earlier := first.snapshot()
	check(t, first.Kill(t.Context()))

	for _, work := range []string{"boot", "create", "snapshot", "fork"} {
		for _, victim := range []string{"QEMU", "supervisor", "client"} {
			t.Run(victim+" during "+work, func(t *testing.T) { killDuring(t, work, victim) })
		}
	}
	create(t, client.Spec{Snapshot: earlier.ID}).expectSum(1, 4)
}

func killDuring(t *testing.T, work, victim string) {
	sandboxes, snapshots := names(t, "sandboxes"), names(t, "snapshots")
	role, name := work, ""
	var source box
	switch work {
	case "boot":
		role, name = "create", "never-booted"
	case "snapshot", "fork":
		source = create(t, client.Spec{})
		name = source.ID()
	}
	self, err := os.Executable()
	check(t, err)
	player := exec.CommandContext(t.Context(), self)
	player.Env = append(os.Environ(), roleEnv+"="+role, "NAME="+name, "ABX_PROVIDER=microvm")
	var said strings.Builder
	player.Stdout = &said
	withSource := names(t, "sandboxes")
	check(t, player.Start())

	var dir string
	if work == "snapshot" {
		newcomer(t, "snapshots", snapshots, func(dir string) bool { return !isGone(filepath.Join(dir, "memory")) })
		dir = source.dir()
	} else {
		dir = newcomer(t, "sandboxes", withSource, hasQEMU)
	}
	pids := map[string][]int{"QEMU": qemusIn(dir), "supervisor": supervisorsIn(dir), "client": {player.Process.Pid}}[victim]
	check(t, syscall.Kill(pids[0], syscall.SIGKILL))
	// On a busy host the kill can come after the work is done. What was made is then whole, and is removed below.
	isDone := player.Wait() == nil
	if want := "QEMU was ended (signal: killed)"; !isDone && victim == "QEMU" && !strings.Contains(said.String(), want) {
		t.Errorf("the error lacks %q: %s", want, &said)
	}

	if victim == "client" && work == "snapshot" || work == "fork" {
		source.expect("echo unharmed", "unharmed")
	}
	if source.Sandbox != nil {
		_ = source.Kill(t.Context()) // it may have been the victim
	}
	testbed.Eventually(t, "an ABX_HOME as it was before", func() bool {
		removeAllBut(t, sandboxes, snapshots)
		return fmt.Sprint(names(t, "sandboxes"), names(t, "snapshots")) == fmt.Sprint(sandboxes, snapshots) &&
			!hasQEMU(state()) && len(supervisorsIn(state())) == 0
	})
}

// removeAllBut removes the finished sandboxes and snapshots that are not among those given. Listing
// them clears away the unfinished ones.
func removeAllBut(t *testing.T, sandboxes, snapshots []string) {
	c := newClient(t)
	for info, err := range c.List(t.Context(), client.Filter{}) {
		check(t, err)
		if !strings.Contains(strings.Join(sandboxes, "\n"), bare(info.ID)) {
			_ = c.Kill(t.Context(), info.ID) // it may be ending by itself
		}
	}
	for snapshot, err := range c.Snapshots(t.Context()) {
		check(t, err)
		if !strings.Contains(strings.Join(snapshots, "\n"), bare(snapshot.ID)) {
			check(t, c.DeleteSnapshot(t.Context(), snapshot.ID))
		}
	}
}

func TestBadGuestHarmsOnlyItself(t *testing.T) {
	t.Parallel()
	source := create(t, client.Spec{})
	hostile := filepath.Join(t.TempDir(), "hostile")
	check(t, testbed.Build("./testdata/hostile", hostile))
	program, err := os.Open(hostile)
	check(t, err)
	defer program.Close()
	check(t, source.Files().Write(t.Context(), "/tmp/hostile", program))
	source.run("chmod +x /tmp/hostile", asRoot)

	acts := [][2]string{
		{"echo c >/proc/sysrq-trigger", "its kernel panicked: sysrq triggered crash"},
		{"/tmp/hostile garbage", "it sent garbage on its channel"},
		{"/tmp/hostile flood", "it flooded its channel"},
		{"head -c 100000 /dev/urandom >/dev/console; echo b >/proc/sysrq-trigger", "shut down from inside"},
	}
	for i, fork := range source.fork(len(acts)) {
		_, err := fork.Shell(t.Context(), acts[i][0]+"; sleep 1d", asRoot)
		testbed.ExpectError(t, err, client.ErrSandboxNotFound, acts[i][1])
		fork.awaitEnd(acts[i][1])
	}
	source.expect("echo unharmed", "unharmed")

	check(t, source.SetLifetime(t.Context(), time.Second))
	source.awaitEnd("it reached its deadline")
	if record := source.record(); !strings.Contains(record, "echo unharmed") {
		t.Errorf("the record is:\n%s", record)
	}
}

func TestQEMUIsConfined(t *testing.T) {
	t.Parallel()
	proc := fmt.Sprintf("/proc/%d/", qemusIn(create(t, client.Spec{}).dir())[0])
	for file, wants := range map[string][]string{
		"status":   {"NoNewPrivs:\t1", "Seccomp:\t2", "CapEff:\t0000000000000000", "CapPrm:\t0000000000000000"},
		"fdinfo/0": {"flags:\t0100000\n"}, // the memory that it shares is open only for reading
	} {
		content, err := os.ReadFile(proc + file)
		check(t, err)
		for _, want := range wants {
			if !strings.Contains(string(content), want) || strings.Contains(string(content), "Uid:\t0\t") {
				t.Errorf("%s lacks %q, or is root's:\n%s", file, want, content)
			}
		}
	}
}
