//go:build linux && !race

package soak

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/provider/local"
)

// host runs local sandboxes. When its test ends, nothing of them may be left.
type host struct {
	*client.Client
	t        *testing.T
	home     string
	provider *local.Provider
}

func newHost(t *testing.T, home string) *host {
	needNamespaces(t)
	p := must(local.New(local.Options{Home: home}))
	h := &host{must(client.New(client.Options{Provider: p})), t, home, p}
	sb, err := h.Create(t.Context(), client.Spec{})
	if err != nil && strings.Contains(err.Error(), "the kernel refused") {
		testbed.Missing(t, "this machine cannot run local sandboxes: %v", err)
	}
	check(t, err)
	check(t, sb.Kill(t.Context()))
	settle(t, func() error { return none(others()) })
	before := h.traces()
	t.Cleanup(func() {
		if t.Failed() {
			h.killAll()
			return
		}
		settle(t, func() error { return h.traces().beyond(before) })
	})
	return h
}

func (h *host) killAll() {
	ctx := context.Background()
	for info, err := range h.List(ctx, client.Filter{}) {
		if err = errors.Join(err, h.Kill(ctx, info.ID)); !errors.Is(err, client.ErrSandboxNotFound) {
			check(h.t, err)
		}
	}
	for snapshot, err := range h.Snapshots(ctx) {
		check(h.t, errors.Join(err, h.DeleteSnapshot(ctx, snapshot.ID)))
	}
}

func (h *host) count() (n int) {
	for _, err := range h.List(context.Background(), client.Filter{}) {
		check(h.t, err)
		n++
	}
	return n
}

func (h *host) state() []string { return must(filepath.Glob(filepath.Join(h.home, "local/*/*"))) }

// traces are what sandboxes could leave, on the host and in this process.
type traces struct {
	processes               []int
	files                   []string
	mounts                  map[string]string
	descriptors, goroutines int
}

func (h *host) traces() traces {
	return traces{
		processes: others(), files: h.state(), mounts: mounts(),
		descriptors: len(must(os.ReadDir("/proc/self/fd"))), goroutines: runtime.NumGoroutine(),
	}
}

// mounts gives each one's place by its id and device. Only those stay the same: a mount that came
// with the namespace moves or goes when someone outside renames or removes its directory.
func mounts() map[string]string {
	places := map[string]string{}
	for line := range strings.Lines(string(must(os.ReadFile("/proc/self/mountinfo")))) {
		fields := strings.Fields(line)
		places[fields[0]+" "+fields[2]] = fields[4]
	}
	return places
}

// beyond complains of all that is new.
func (now traces) beyond(before traces) error {
	maps.DeleteFunc(now.mounts, func(id, _ string) bool { return before.mounts[id] != "" })
	if len(now.processes)+len(now.files)+len(now.mounts) == 0 && now.descriptors <= before.descriptors && now.goroutines <= before.goroutines {
		return nil
	}
	stacks := make([]byte, 16<<10)
	return fmt.Errorf("%s\nleft: %+v, after %d descriptors and %d goroutines", stacks[:runtime.Stack(stacks, true)], now, before.descriptors, before.goroutines)
}

// others are the processes of this namespace, zombies too, but for its init and the tests.
// The oldest is first, so a parent comes before a child that still has its command line.
func others() (pids []int) {
	for _, entry := range must(os.ReadDir("/proc")) {
		if pid, _ := strconv.Atoi(entry.Name()); pid > 1 && pid != os.Getpid() {
			pids = append(pids, pid)
		}
	}
	slices.Sort(pids)
	return pids
}

// settle waits until there is no complaint, and otherwise fails with the last.
func settle(t *testing.T, complaint func() error) {
	t.Helper()
	err := complaint()
	for deadline := time.Now().Add(30 * time.Second); err != nil && time.Now().Before(deadline); err = complaint() {
		time.Sleep(2 * time.Millisecond)
	}
	check(t, err)
}

// together has 8 clients do the work count times in all, and stops at the first error.
func together(t *testing.T, count int, work func(n int) error) {
	t.Helper()
	var next atomic.Int64
	var clients sync.WaitGroup
	for range 8 {
		clients.Go(func() {
			for n := int(next.Add(1)); n <= count && !t.Failed(); n = int(next.Add(1)) {
				if err := work(n); err != nil {
					t.Errorf("number %d: %v", n, err)
				}
			}
		})
	}
	if clients.Wait(); t.Failed() {
		t.FailNow()
	}
}

// echo demands that a command says a number back.
func echo(ctx context.Context, sb *client.Sandbox, n int) error {
	said, err := sb.Command(ctx, "echo", strconv.Itoa(n)).Output()
	if err == nil && string(said) != fmt.Sprintln(n) {
		return fmt.Errorf("echo said %q", said)
	}
	return err
}

// bash runs a script in which every line must succeed. `refused WORDS COMMAND...` succeeds if
// the command fails and says those words, so that a typing mistake cannot pass.
func bash(ctx context.Context, sb *client.Sandbox, user, script string) error {
	const prelude = `set -e; trap 'echo "failed: $BASH_COMMAND"' ERR
		refused() { ! said=$("${@:2}" 2>&1) && [[ $said == *"$1"* ]] || { echo "${*:2}: $said"; false; }; }
		`
	cmd := sb.Command(ctx, "bash", "-c", prelude+script)
	cmd.User = user
	if said, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, said)
	}
	return nil
}

func none[T any](left []T) error {
	if len(left) > 0 {
		return fmt.Errorf("%v is left", left)
	}
	return nil
}
