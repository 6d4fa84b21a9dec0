//go:build linux

package local_test

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/contract"
)

// throwawayEnv says that the tests run in a virtual machine with systemd and cgroup v2 that
// is thrown away afterwards. There limits must work for every user, and tests may change
// the machine's settings.
const throwawayEnv = "ABX_TEST_THROWAWAY_VM"

// limited returns a sandbox and its cgroups. Where there can be none, it checks the refusal and skips.
func (h *host) limited(resources client.Resources) (box, []string) {
	h.needSandboxes()
	sb, err := h.Create(h.t.Context(), client.Spec{Resources: resources})
	if errors.Is(err, contract.ErrFeatureNotSupported) {
		h.expectNothingLeft(nil)
		if os.Geteuid() == 0 || os.Getenv(throwawayEnv) != "" {
			testbed.Missing(h.t, "%v", err)
		}
		h.t.Skipf("refused, as it must be: %v", err)
	}
	check(h.t, err)
	listed, err := os.ReadFile(h.state("sandboxes")[0] + "/cgroups")
	check(h.t, err)
	groups := strings.Split(string(listed), "\n")
	h.t.Cleanup(func() {
		check(h.t, sb.Kill(h.t.Context()))
		for _, dir := range groups {
			if _, err := os.Stat(dir); err == nil {
				h.t.Errorf("%s is left", dir)
			}
		}
	})
	return box{sb, h.t}, groups
}

func TestMemoryLimit(t *testing.T) {
	sb, _ := newHost(t).limited(client.Resources{MemoryMiB: 48})
	sb.need("perl")
	const allocate = `$x = "x"; $x x= 256 << 20`
	err := sb.Command(t.Context(), "perl", "-e", allocate).Run()
	if exit, ok := errors.AsType[*client.ExitError](err); !ok || exit.Reason != "out of memory" {
		t.Errorf("got %v", err)
	}
	if result, err := sb.Shell(t.Context(), "perl -e '"+allocate+"'; exit $?", asRoot); err != nil || result.Reason != "out of memory" {
		t.Errorf("through a shell, as root: %+v, %v", result, err)
	}
	if result, err := sb.Shell(t.Context(), "kill -KILL $$"); err != nil || result.Reason != "" {
		t.Errorf("another kill is given the reason %q: %v", result.Reason, err)
	}
	sb.expect("echo ok; ls /proc/self/fd | xargs", "ok\n0 1 2 3")
}

func TestProcessLimitContainsASpawner(t *testing.T) {
	sb, _ := newHost(t).limited(client.Resources{Processes: 20})
	sb.need("perl")
	// It gives up at 200, so that a limit which failed would not harm the machine.
	spawner := sb.Command(t.Context(), "perl", "-e", `$| = 1; for ($n = 1; $n < 200; $n++) { $p = fork // last; $p or sleep 600, exit } print "$n\n"; sleep 600`)
	output, err := spawner.StdoutPipe()
	check(t, err)
	check(t, spawner.Start())
	reached := make([]byte, 8)
	if n, err := output.Read(reached); string(reached[:n]) != "20\n" {
		t.Fatalf("it reached %q processes: %v", reached[:n], err)
	}
	check(t, sb.Files().Write(t.Context(), "still", strings.NewReader("served")))
	sb.expect("read -r word <still || echo $word", "served")
	check(t, spawner.Signal(syscall.SIGKILL))
	_ = spawner.Wait()
	sb.expect("echo ok | cat", "ok")
}

func TestCPULimit(t *testing.T) {
	sb, groups := newHost(t).limited(client.Resources{CPUs: 0.2})
	sb.run("(while :; do :; done) >/dev/null 2>&1 &")
	testbed.Eventually(t, "throttling", func() bool {
		stat, _ := os.ReadFile(filepath.Join(groups[0], "cpu.stat"))
		_, after, _ := strings.Cut(string(stat), "nr_throttled ")
		periods, _ := strconv.Atoi(strings.Fields(after)[0])
		return periods >= 3
	})
}

func TestPauseWithFreezer(t *testing.T) {
	h := newHost(t)
	sb, _ := h.limited(client.Resources{Processes: 100})
	testPause(t, h, sb)
}

func TestCrashWhileFrozenIsCleared(t *testing.T) {
	h := newHost(t)
	sb, _ := h.limited(client.Resources{MemoryMiB: 64, Processes: 100})
	sb.run(mess)
	pids := h.processes()
	check(t, sb.Pause(t.Context()))
	check(t, syscall.Kill(pids[0], syscall.SIGKILL))
	testbed.Eventually(t, "the sweep", func() bool {
		return h.list() == 0 && len(h.state("sandboxes")) == 0 && !anyAlive(pids)
	})
}
