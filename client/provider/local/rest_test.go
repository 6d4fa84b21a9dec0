//go:build linux

package local_test

import (
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

func describe(t *testing.T, sb *client.Sandbox) client.Info {
	t.Helper()
	info, err := sb.Info(t.Context())
	check(t, err)
	return info
}

// awaitRest brings the deadline about, and returns once the supervisor has acted on it.
func awaitRest(t *testing.T, sb *client.Sandbox) {
	t.Helper()
	check(t, sb.SetLifetime(t.Context(), time.Millisecond))
	testbed.Eventually(t, "a pause", func() bool { return time.Until(describe(t, sb).Deadline) > provider.Forever/2 })
}

func TestPauseAtDeadline(t *testing.T) {
	ctx, h := t.Context(), newHost(t)
	sb := h.create(client.Spec{Lifetime: time.Hour, Lifecycle: client.Lifecycle{PauseAtDeadline: true}})
	sb.run("echo kept > note")
	awaitRest(t, sb.Sandbox)
	_, err := sb.Shell(ctx, "true")
	testbed.ExpectError(t, err, contract.ErrConflict, "paused")
	testbed.ExpectError(t, sb.SetLifetime(ctx, time.Second), contract.ErrConflict, "paused")

	forks, err := sb.Fork(ctx, 1)
	check(t, err)
	check(t, sb.Resume(ctx))
	for _, running := range []*client.Sandbox{sb.Sandbox, forks[0]} {
		if info := describe(t, running); info.State != provider.StateRunning || time.Until(info.Deadline).Round(time.Hour) != time.Hour {
			t.Errorf("want a new lifetime, got %+v", info)
		}
		box{running, t}.expect("cat note", "kept")
	}
	awaitRest(t, forks[0])

	check(t, sb.Pause(ctx))
	if info := describe(t, sb.Sandbox); time.Until(info.Deadline) < provider.Forever/2 {
		t.Errorf("after a pause by hand: %+v", info)
	}
	pids := h.processes()
	check(t, sb.Kill(ctx))
	check(t, forks[0].Kill(ctx))
	h.expectNothingLeft(pids)
}

func TestKeepPausedEndsASandbox(t *testing.T) {
	h := newHost(t)
	sb := h.create(client.Spec{Lifecycle: client.Lifecycle{PauseAtDeadline: true, KeepPaused: time.Millisecond}})
	check(t, sb.SetLifetime(t.Context(), time.Millisecond))
	testbed.Eventually(t, "the end", func() bool { return len(h.state("sandboxes")) == 0 })
	_, err := sb.Shell(t.Context(), "true")
	testbed.ExpectError(t, err, contract.ErrSandboxNotFound, "deadline")
}

func TestResumeOnUse(t *testing.T) {
	ctx, h := t.Context(), newHost(t)
	sb := h.create(client.Spec{Lifecycle: client.Lifecycle{PauseAtDeadline: true, ResumeOnUse: true}})
	// Each round uses the sandbox twice at once, just after the supervisor has paused it.
	for round := range rounds(30) {
		check(t, sb.SetLifetime(ctx, time.Millisecond))
		testbed.Eventually(t, "a pause", func() bool { return describe(t, sb.Sandbox).State == provider.StatePaused })
		var users sync.WaitGroup
		users.Go(func() { sb.expect("echo one", "one") })
		users.Go(func() {
			if err := sb.Files().Write(ctx, "note", strings.NewReader("two")); err != nil {
				t.Error(err)
			}
		})
		users.Wait()
		if info := describe(t, sb.Sandbox); info.State != provider.StateRunning {
			t.Fatalf("round %d: %+v", round, info)
		}
	}

	awaitRest(t, sb.Sandbox)
	check(t, sb.SetLifetime(ctx, time.Hour))
	if info := describe(t, sb.Sandbox); info.State != provider.StateRunning || time.Until(info.Deadline).Round(time.Hour) != time.Hour {
		t.Errorf("after a new lifetime: %+v", info)
	}

	plain := h.create(client.Spec{Lifecycle: client.Lifecycle{ResumeOnUse: true}})
	deadline := describe(t, plain.Sandbox).Deadline
	check(t, plain.Pause(ctx))
	plain.expect("echo back", "back")
	if got := describe(t, plain.Sandbox).Deadline; !got.Equal(deadline) {
		t.Errorf("the deadline moved from %v to %v", deadline, got)
	}
}
