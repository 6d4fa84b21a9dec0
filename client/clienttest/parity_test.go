package clienttest_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/clienttest"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

func TestMain(m *testing.M) {
	if runtime.GOOS == "linux" {
		testbed.Main(m)
	}
	m.Run()
}

var check = testbed.Check

// onBoth runs a test on a fake and on a real sandbox, so that the fake cannot drift.
func onBoth(t *testing.T, test func(t *testing.T, c *client.Client, sb *client.Sandbox)) {
	run := func(t *testing.T, c *client.Client) {
		sb := must(c.Create(t.Context(), client.Spec{Env: map[string]string{"A": "spec"}}))
		defer sb.Kill(t.Context())
		test(t, c, sb)
	}
	t.Run("fake", func(t *testing.T) {
		fake := clienttest.New(t, nil)
		fake.OnCode("echo *", client.Execution{})
		fake.HandleCommand("cat", func(_ context.Context, c clienttest.Command) int {
			_, _ = io.Copy(c.Stdout, c.Stdin)
			return 0
		})
		fake.HandleCommand("echo $PWD $A", func(_ context.Context, c clienttest.Command) int {
			fmt.Fprintln(c.Stdout, c.Dir, c.Env["A"])
			return 0
		})
		run(t, fake.Client())
	})
	if runtime.GOOS == "linux" {
		t.Run("local", func(t *testing.T) { run(t, must(client.New(client.Options{}))) })
	}
}

func TestSnapshotsAndForks(t *testing.T) {
	onBoth(t, func(t *testing.T, c *client.Client, sb *client.Sandbox) {
		ctx := t.Context()
		write := func(sb *client.Sandbox, text string) { check(t, sb.Files().Write(ctx, "f", strings.NewReader(text))) }
		write(sb, "saved")
		saved := must(sb.Snapshot(ctx, map[string]string{"k": "v"}))
		write(sb, "forked")
		forks := must(sb.Fork(ctx, 2))
		write(forks[0], "own")
		restored := must(c.Create(ctx, client.Spec{Snapshot: saved.ID}))
		for listed, err := range c.Snapshots(ctx) {
			if listed.ID != saved.ID || listed.SandboxID != sb.ID() || listed.Metadata["k"] != "v" {
				t.Errorf("listed %+v, %v", listed, err)
			}
		}
		check(t, c.DeleteSnapshot(ctx, saved.ID))
		if got := must(forks[1].Shell(ctx, "echo $PWD $A")); string(got.Stdout) != "/home/user spec\n" {
			t.Errorf("a fork has %q", got.Stdout)
		}
		for each, want := range map[*client.Sandbox]string{restored: "saved", forks[0]: "own", forks[1]: "forked"} {
			if got := string(must(each.Files().Read(ctx, "f"))); got != want {
				t.Errorf("got %q, want %q", got, want)
			}
			check(t, each.Kill(ctx))
		}
		_, err := c.Create(ctx, client.Spec{Snapshot: saved.ID})
		testbed.ExpectError(t, err, client.ErrResourceNotFound)
		testbed.ExpectError(t, c.DeleteSnapshot(ctx, saved.ID), client.ErrResourceNotFound)
		_, err = sb.Fork(ctx, 0)
		testbed.ExpectError(t, err, client.ErrInvalidArgument)
	})
}

func TestChanges(t *testing.T) {
	onBoth(t, func(t *testing.T, _ *client.Client, source *client.Sandbox) {
		ctx := t.Context()
		check(t, errors.Join(source.Files().Write(ctx, "edited", strings.NewReader("1\n")), source.Files().Mkdir(ctx, "old")))
		sb := must(source.Fork(ctx, 1))[0]
		defer sb.Kill(ctx)
		check(t, errors.Join(sb.Files().Write(ctx, "edited", strings.NewReader("2\n")), sb.Files().Move(ctx, "old", "/tmp/new")))
		const name = "/home/user/edited"
		want := []client.Change{
			{Path: name, Kind: provider.ChangeModified, Diff: fmt.Sprintf("diff --git a%[1]s b%[1]s\n--- a%[1]s\n+++ b%[1]s\n@@ -1 +1 @@\n-1\n+2\n", name)},
			{Path: "/home/user/old", Kind: provider.ChangeRemoved, IsDir: true},
		}
		if got := must(sb.Changes(ctx, client.ChangeOptions{Paths: []string{"."}, Diff: true})); !slices.Equal(got, want) {
			t.Errorf("got %+v", got)
		}
	})
}

func TestPause(t *testing.T) {
	onBoth(t, func(t *testing.T, _ *client.Client, sb *client.Sandbox) {
		ctx := t.Context()
		cat := sb.Command(ctx, "cat")
		input, output := must(cat.StdinPipe()), must(cat.StdoutPipe())
		check(t, cat.Start())
		check(t, errors.Join(sb.Pause(ctx), sb.Pause(ctx)))
		_, err := sb.Files().Stat(ctx, "/tmp")
		if testbed.ExpectError(t, err, contract.ErrConflict); must(sb.Info(ctx)).State != provider.StatePaused {
			t.Error("it is not listed as paused")
		}
		go func() {
			_, _ = io.WriteString(input, "waited")
			input.Close()
		}()
		check(t, sb.Resume(ctx))
		if got := string(must(io.ReadAll(output))); got != "waited" || cat.Wait() != nil {
			t.Errorf("got %q", got)
		}
		_, err = sb.Files().Stat(ctx, "missing")
		testbed.ExpectError(t, err, fs.ErrNotExist)
	})
}

func TestCodeContexts(t *testing.T) {
	onBoth(t, func(t *testing.T, _ *client.Client, sb *client.Sandbox) {
		ctx := t.Context()
		made := must(sb.CreateCodeContext(ctx, client.CodeContextOptions{Language: "Shell", Dir: "/tmp"}))
		must(sb.RunCode(ctx, client.Code{Context: made.ID, Source: "echo 1"}))
		for range 2 {
			must(sb.RunCode(ctx, client.Code{Language: "bash", Source: "echo 2"}))
		}
		if all := must(sb.CodeContexts(ctx)); len(all) != 4 || !slices.Contains(all, client.CodeContext{ID: made.ID, Language: "bash", Dir: "/tmp"}) {
			t.Errorf("got %+v", all)
		}
		check(t, sb.RestartCodeContext(ctx, made.ID))
		check(t, sb.RemoveCodeContext(ctx, made.ID))
		_, err := sb.RunCode(ctx, client.Code{Context: made.ID, Source: "echo 3"})
		testbed.ExpectError(t, err, client.ErrProcessNotFound)
		testbed.ExpectError(t, sb.RestartCodeContext(ctx, made.ID), client.ErrProcessNotFound)
	})
}

func TestShell(t *testing.T) {
	onBoth(t, func(t *testing.T, _ *client.Client, sb *client.Sandbox) {
		ctx, shell := t.Context(), sb.NewShell(client.WithDir("/tmp"))
		check(t, sb.Files().Mkdir(ctx, "/tmp/it's"))
		for line, status := range map[string]int{`cd "it's"`: 0, "export A='1 2'": 0, "cd missing": 1, "nosuchprog": 127} {
			if got := must(shell.Run(ctx, line)); got.ExitCode != status || (len(got.Stderr) > 0) != (status > 0) {
				t.Errorf("%s: status %d, %q", line, got.ExitCode, got.Stderr)
			}
		}
		got := string(must(shell.Run(ctx, "echo $PWD $A")).Stdout) + string(must(shell.Run(ctx, "cat", client.WithStdin(strings.NewReader("in")))).Stdout)
		if got != "/tmp/it's 1 2\nin" || shell.Dir() != "/tmp/it's" {
			t.Errorf("got %q in %s", got, shell.Dir())
		}
	})
}

func record(t *testing.T, sb *client.Sandbox) (events []client.Event) {
	for event, err := range sb.Events(t.Context()) {
		events = append(events, must(event, err))
	}
	return events
}

func TestEvents(t *testing.T) {
	onBoth(t, func(t *testing.T, c *client.Client, sb *client.Sandbox) {
		expiring := must(c.Create(t.Context(), client.Spec{}))
		_ = expiring.SetLifetime(t.Context(), time.Millisecond) // it may be gone before it answers
		check(t, sb.Kill(t.Context()))
		for each, reason := range map[*client.Sandbox]string{sb: "killed", expiring: "deadline"} {
			testbed.Eventually(t, "the end, by "+reason, func() bool {
				events := record(t, each)
				last := events[len(events)-1]
				return events[0].Kind == provider.EventCreated && last.Kind == provider.EventEnded && strings.Contains(last.Message, reason)
			})
		}
	})
}

func TestFollowedEvents(t *testing.T) {
	onBoth(t, func(t *testing.T, _ *client.Client, sb *client.Sandbox) {
		ctx := t.Context()
		must(sb.NewShell().Run(ctx, "nosuchprog"))
		must(sb.RunCode(ctx, client.Code{Language: "bash", Source: "echo 1"}))
		check(t, sb.Files().Write(ctx, "a", strings.NewReader("")))
		var got []string
		for event, err := range sb.FollowEvents(ctx) {
			switch got = append(got, string(must(event, err).Kind)+event.Path); {
			case event.Kind == provider.EventCommand || event.Kind == provider.EventCell:
				got = append(got, event.Message)
			case event.Kind == provider.EventExit:
				got = append(got, fmt.Sprint(*event.ExitCode))
			case event.Path == "/home/user/a":
				check(t, sb.Files().Move(ctx, "a", "b"))
			case event.Path == "/home/user/b":
				check(t, sb.Kill(ctx))
			}
		}
		if want := "created command nosuchprog exit 127 cell bash: echo 1 exit 0 file/home/user/a file/home/user/b ended"; strings.Join(got, " ") != want {
			t.Errorf("got %q", got)
		}
	})
}

func TestAddedEventsAndLifecycleFaults(t *testing.T) {
	fake := clienttest.New(t, nil)
	sb := fake.Sandbox()
	fake.AddEvent(sb.ID(), client.Event{Kind: provider.EventRefused, Message: "example.com:22"})
	if events := record(t, sb); len(events) != 2 || events[1].Message != "example.com:22" || events[1].Time.IsZero() {
		t.Errorf("got %+v", events)
	}
	fake.FailOnce(clienttest.OpSnapshot, sb.ID(), client.ErrDiskFull)
	_, err := sb.Snapshot(t.Context(), nil)
	testbed.ExpectError(t, err, client.ErrDiskFull)
	must(sb.NewShell().Run(t.Context(), "make"))
	if calls := fake.Calls(); !slices.Equal(calls[1:], []clienttest.Call{{Op: clienttest.OpSnapshot, Subject: sb.ID()}, {Op: clienttest.OpCommand, Subject: "make"}}) {
		t.Errorf("got %v", calls)
	}
}
