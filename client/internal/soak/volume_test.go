//go:build linux && !race

package soak

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/contract/abxv1"
)

// relative times work against a fixed job that is done beside it, which takes out how busy the machine is.
func relative(t *testing.T, times int, work func()) float64 {
	var ratios []float64
	for range times {
		began := time.Now()
		work()
		middle := time.Now()
		check(t, exec.Command(os.Getenv("ABX_SERVER_BINARY"), "version").Run())
		ratios = append(ratios, float64(middle.Sub(began))/float64(time.Since(middle)))
	}
	slices.Sort(ratios)
	return ratios[times/2]
}

func TestIdleSandboxes(t *testing.T) {
	h, count := newHost(t, t.TempDir()), size(20, 300)
	var all []*client.Sandbox
	add := func() {
		sb := must(h.Create(t.Context(), client.Spec{Lifetime: time.Hour}))
		all = append(all, sb)
		check(t, echo(t.Context(), sb, len(all)))
	}
	list := func() {
		if n := h.count(); n != len(all) {
			t.Fatalf("%d of %d are listed", n, len(all))
		}
	}
	var create, listEach [10]float64
	for tenth := range 10 {
		create[tenth] = relative(t, count/10, add)
		// A longer call is interrupted more often, so this one is judged by its processor time.
		listEach[tenth] = math.Inf(1)
		for range size(1, 15) {
			before := ownCPU()
			list()
			listEach[tenth] = min(listEach[tenth], float64(ownCPU()-before)/float64(len(all)))
		}
	}
	var each float64
	for _, pid := range others() {
		each += must(testbed.ProcessMiB(pid, "smaps_rollup", "Pss")) / float64(count)
	}
	together(t, count, func(n int) error { return errors.Join(echo(t.Context(), all[n-1], n), all[n-1].Kill(t.Context())) })

	createGrowth, listGrowth := create[9]/create[0], listEach[9]/listEach[0]
	t.Logf("%d sandboxes, %.1f MiB each; last tenth against first: create %.2f, list for each sandbox %.2f", count, each, createGrowth, listGrowth)
	if *full && (each > 8 || max(createGrowth, listGrowth) > 1.5) {
		t.Error("want at most 8 MiB, and a growth of at most 1.5")
	}
}

func TestCycles(t *testing.T) {
	h, ctx, count := newHost(t, t.TempDir()), t.Context(), size(64, 5000)
	limits := client.Resources{MemoryMiB: 64, Processes: 64}
	if sb, err := h.Create(ctx, client.Spec{Resources: limits}); errors.Is(err, client.ErrFeatureNotSupported) {
		t.Log("no sandbox has cgroups:", err)
		limits = client.Resources{}
	} else {
		check(t, errors.Join(err, sb.Kill(ctx)))
	}
	began := time.Now()
	together(t, count, func(n int) error {
		var spec client.Spec
		if n%16 == 0 {
			spec.Resources = limits
		}
		sb, err := h.Create(ctx, spec)
		if err != nil {
			return err
		}
		listed, err := os.ReadFile(filepath.Join(h.home, "local/sandboxes", strings.TrimPrefix(sb.ID(), "local:"), "cgroups"))
		if spec.Resources == (client.Resources{}) {
			err = nil
		}
		err = errors.Join(err, echo(ctx, sb, n))
		if n%8 == 0 {
			err = errors.Join(err, sb.Command(ctx, "sleep", "600").Detach())
		}
		err = errors.Join(err, sb.Kill(ctx))
		for dir := range strings.Lines(string(listed)) {
			if _, statErr := os.Stat(strings.TrimSpace(dir)); !errors.Is(statErr, fs.ErrNotExist) {
				err = errors.Join(err, fmt.Errorf("the cgroup %s is left", dir))
			}
		}
		return err
	})
	t.Logf("%d cycles, %.0f a second", count, float64(count)/time.Since(began).Seconds())
}

// someCommand is mostly an echo, and now and then takes another way through the server.
func someCommand(ctx context.Context, sb *client.Sandbox, n int) error {
	switch n % 100 {
	case 0:
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		cmd := sb.Command(ctx, "sh", "-c", "sleep 600 & echo started; wait")
		output := must(cmd.StdoutPipe())
		if err := cmd.Start(); err != nil {
			return err
		}
		_, err := bufio.NewReader(output).ReadString('\n')
		cancel()
		return errors.Join(err, expect(cmd.Wait(), client.ErrCanceled))
	case 1:
		return expect(sb.Command(ctx, "/no/such/program").Run(), client.ErrProgramNotFound)
	case 2:
		terminal, err := sb.Terminal(ctx, client.TerminalOptions{Args: []string{"cat"}})
		if err != nil {
			return err
		}
		return terminal.Close()
	case 3:
		return sb.Command(ctx, "echo", "unread").Detach()
	case 4, 5, 6, 7, 8:
		cmd := sb.Command(ctx, "grep", "-qx", fmt.Sprint(n))
		cmd.Stdin = strings.NewReader(fmt.Sprint(n))
		return cmd.Run()
	case 9, 10, 11, 12, 13:
		reply, err := sb.Server().Shell(ctx, &abxv1.ShellRequest{Command: fmt.Sprint("echo ", n)})
		if err == nil && string(reply.GetStdout()) != fmt.Sprintln(n) {
			return fmt.Errorf("/shell said %q", reply.GetStdout())
		}
		return err
	}
	return echo(ctx, sb, n)
}

func expect(err, want error) error {
	if !errors.Is(err, want) {
		return fmt.Errorf("got %w, and not %w", err, want)
	}
	return nil
}

func TestManyCommands(t *testing.T) {
	s, count := newServer(t, t.TempDir()), size(1000, 100_000)
	settle(t, s.atRest)          // it has closed the connection of the health check
	fresh := s.descriptors() + 1 // the null device stays open
	run := func(count int) float64 {
		together(t, count, func(n int) error { return someCommand(t.Context(), s.Sandbox, n) })
		return s.mib("VmHWM")
	}
	early, late := run(count/5), run(count-count/5)
	check(t, s.Close())
	settle(t, func() error {
		return errors.Join(s.holdsAtMost(fresh), none(slices.DeleteFunc(others(), func(pid int) bool { return pid == s.pid() })))
	})
	check(t, none(must(os.ReadDir(s.dir))))
	if left, usual := s.lastGoroutines(), newServer(t, s.dir).lastGoroutines(); len(left) > len(usual) || len(usual) == 0 {
		t.Errorf("the server has %d goroutines, and a new one %d:\n%.9000s", len(left), len(usual), strings.Join(left, "\n\n"))
	}
	t.Logf("%d commands; the server's peak was %.0f MiB after a fifth of them, and %.0f MiB at the end", count, early, late)
	if *full && late > 1.5*early {
		t.Error("want a growth of at most 1.5")
	}
}
