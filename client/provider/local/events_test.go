//go:build linux

package local_test

import (
	"context"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

// events returns the messages of one kind, a line each.
func (b box) events(kind provider.EventKind) string {
	b.t.Helper()
	var messages []string
	for event, err := range b.Events(b.t.Context()) {
		check(b.t, err)
		if event.Kind == kind {
			messages = append(messages, event.Message)
		}
	}
	return strings.Join(messages, "\n")
}

// expectEnd wants the reason both in the error of a call and in the record.
func (b box) expectEnd(reason string) {
	b.t.Helper()
	_, err := b.Shell(b.t.Context(), "true")
	testbed.ExpectError(b.t, err, contract.ErrSandboxNotFound, reason)
	if recorded := b.events(provider.EventEnded); !strings.Contains(recorded, reason) {
		b.t.Errorf("the record ends with %q, want %q", recorded, reason)
	}
}

func TestEndedSandboxSaysWhy(t *testing.T) {
	for reason, end := range map[string]func(h *host, sb box, pids []int) error{
		"it was killed": func(h *host, sb box, _ []int) error { return h.Kill(t.Context(), sb.ID()) },
		"it reached its deadline": func(_ *host, sb box, _ []int) error {
			_ = sb.SetLifetime(t.Context(), time.Millisecond) // the end may overtake the reply
			return nil
		},
		"its server ended (signal: killed)": func(_ *host, _ box, pids []int) error { return syscall.Kill(pids[1], syscall.SIGKILL) },
		"its supervisor was told to stop":   func(_ *host, _ box, pids []int) error { return syscall.Kill(pids[0], syscall.SIGTERM) },
		"its supervisor was killed":         func(_ *host, _ box, pids []int) error { return syscall.Kill(pids[0], syscall.SIGKILL) },
	} {
		t.Run(reason, func(t *testing.T) {
			h := newHost(t)
			sb := h.create(client.Spec{})
			pids := h.processes()
			check(t, sb.Command(t.Context(), "echo", "last words").Run())
			if strings.Contains(reason, "signal") || reason == "its supervisor was killed" {
				sb.events(provider.EventCommand) // a sudden death loses what has not been fetched yet
			}
			check(t, end(h, sb, pids))
			testbed.Eventually(t, "the end", func() bool { return !anyAlive(pids) })
			sb.expectEnd(reason)
			sb.expectEvents(provider.EventCommand, "echo 'last words'")
		})
	}
}

func (b box) expectEvents(kind provider.EventKind, want string) {
	b.t.Helper()
	if got := b.events(kind); got != want {
		b.t.Errorf("the %s events are %q, want %q", kind, got, want)
	}
}

func TestSandboxKilledWhilePausedKeepsItsCommands(t *testing.T) {
	sb := newHost(t).create(client.Spec{})
	check(t, sb.Command(t.Context(), "true").Run())
	check(t, sb.Command(t.Context(), "sleep", "600").Start())
	check(t, sb.Pause(t.Context()))
	sb.expectEvents(provider.EventCommand, "true\nsleep 600")
	check(t, sb.Kill(t.Context()))
	sb.expectEvents(provider.EventCommand, "true\nsleep 600")
}

func TestRecordHasCellsFilesAndLimits(t *testing.T) {
	sb, _ := newHost(t).limited(client.Resources{MemoryMiB: 64})
	ctx := t.Context()
	_, err := sb.RunCode(ctx, client.Code{Language: "bash", Source: "false"})
	check(t, err)
	sb.expectEvents(provider.EventCell, "bash: false")
	if exit := sb.events(provider.EventExit); !strings.HasPrefix(exit, "failed with ") {
		t.Errorf("the cell's end is %q", exit)
	}

	check(t, sb.Files().Mkdir(ctx, "/tmp/a"))
	check(t, sb.Files().Move(ctx, "/tmp/a", "/tmp/b"))
	check(t, sb.Files().Remove(ctx, "/tmp/b"))
	sb.expectEvents(provider.EventFile, "made the directory /tmp/a\nmoved /tmp/a to /tmp/b\nremoved /tmp/b")

	for _, line := range []string{"tail /dev/zero", "tail /dev/zero; true"} {
		_, err = sb.Shell(ctx, line)
		check(t, err)
	}
	sb.expectEvents(provider.EventLimit, "killed by the memory limit: tail /dev/zero\nthe memory limit killed a process while this ran: tail /dev/zero; true")
}

func TestTimeLimitIsRecorded(t *testing.T) {
	sb := newHost(t).create(client.Spec{})
	// On a loaded machine the time can run out before the command has been started.
	testbed.Eventually(t, "a time limit in the record", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
		defer cancel()
		testbed.ExpectError(t, sb.Command(ctx, "sleep", "600").Run(), contract.ErrTimeout)
		return strings.HasPrefix(sb.events(provider.EventLimit), "killed by its time limit: sleep 600")
	})
}

func TestRecordCanBeTurnedOff(t *testing.T) {
	h := newHost(t)
	sb := h.create(client.Spec{Env: map[string]string{"ABX_RECORD": " Off"}})
	check(t, sb.Command(t.Context(), "true").Run())
	sb.expectEvents(provider.EventCommand, "")
	_, err := h.Create(t.Context(), client.Spec{Env: map[string]string{"ABX_RECORD": "of"}})
	testbed.ExpectError(t, err, contract.ErrInvalidArgument, "ABX_RECORD")
}

func TestEventsOfAnUnknownSandbox(t *testing.T) {
	var last error
	for _, last = range newHost(t).Events(t.Context(), "0123456789abcdef") {
	}
	testbed.ExpectError(t, last, contract.ErrSandboxNotFound)
}

func TestServerOutOfMemoryIsNamed(t *testing.T) {
	h := newHost(t)
	sb, _ := h.limited(client.Resources{MemoryMiB: 8})
	pids := h.processes()
	check(t, sb.Command(t.Context(), "true").Run())
	sb.expectEvents(provider.EventCommand, "true")
	// The server keeps within its share, so the test takes that share away. Cgroup v1 refuses a
	// limit below what is in use, so there it is lowered in steps while the server is kept busy.
	limit, data := h.outerMemoryLimit(), strings.Repeat("x", 4<<20)
	if os.WriteFile(limit, []byte("4096"), 0) == nil {
		testbed.Eventually(t, "the server's end", func() bool { return !anyAlive(pids[1:]) })
	}
	for size := 32 << 20; anyAlive(pids[1:]); {
		if os.WriteFile(limit, []byte(strconv.Itoa(size)), 0) == nil {
			size -= size / 4
		}
		var writers sync.WaitGroup
		for i := range 16 {
			writers.Go(func() { _ = sb.Files().Write(t.Context(), strconv.Itoa(i), strings.NewReader(data)) })
		}
		writers.Wait()
	}
	testbed.Eventually(t, "the supervisor's end", func() bool { return !anyAlive(pids) })
	sb.expectEnd("its server ran out of memory")
	sb.expectEvents(provider.EventCommand, "true")
}

// outerMemoryLimit returns the file that limits the only sandbox, its server included.
func (h *host) outerMemoryLimit() string {
	listed, err := os.ReadFile(h.state("sandboxes")[0] + "/cgroups")
	check(h.t, err)
	for dir := range strings.SplitSeq(string(listed), "\n") {
		for _, name := range []string{"memory.max", "memory.limit_in_bytes"} {
			if _, err := os.Stat(filepath.Join(dir, name)); err == nil {
				return filepath.Join(dir, name)
			}
		}
	}
	h.t.Fatal("the sandbox has no memory cgroup")
	return ""
}
