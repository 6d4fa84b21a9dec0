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
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/contract/abxv1"
)

// createAndKill returns the times of a create, to its first result, and of a kill. Each is the lowest
// median of several rounds, since other work on the machine comes in bursts that can fill a round.
func (h *host) createAndKill() (create, kill float64) {
	create, kill = math.Inf(1), math.Inf(1)
	for range size(1, 5) {
		var creates, kills []time.Duration
		for n := range size(2, 50) {
			began := time.Now()
			sb := must(h.Create(h.t.Context(), client.Spec{}))
			check(h.t, echo(h.t.Context(), sb, n))
			created := time.Now()
			check(h.t, sb.Kill(h.t.Context()))
			creates, kills = append(creates, created.Sub(began)), append(kills, time.Since(created))
		}
		create, kill = min(create, median(creates)), min(kill, median(kills))
	}
	return create, kill
}

func median(times []time.Duration) float64 {
	slices.Sort(times)
	return float64(times[len(times)/2])
}

// listCost is the processor time of a listing, for each sandbox. The time that passes would favour
// a short call, which is interrupted less often.
func (h *host) listCost(want int) float64 {
	least := math.Inf(1)
	for range size(1, 15) {
		before := ownCPU()
		if n := h.count(); n != want {
			h.t.Fatalf("%d of %d are listed", n, want)
		}
		least = min(least, float64(ownCPU()-before)/float64(want))
	}
	return least
}

func TestIdleSandboxes(t *testing.T) {
	h, ctx, count := newHost(t, t.TempDir()), t.Context(), size(20, 2000)
	ids := make([]string, count)
	add := func(ids []string) {
		together(t, len(ids), func(n int) error {
			sb, err := h.Create(ctx, client.Spec{Lifetime: time.Hour})
			if err != nil {
				return err
			}
			ids[n-1] = sb.ID()
			return errors.Join(echo(ctx, sb, n), sb.Close())
		})
	}
	// The kernel goes on working after many creates or kills.
	rest := func() { time.Sleep(size(0, 5*time.Second)) }
	createBefore, killBefore := h.createAndKill()
	settle(t, func() error { return none(others()) })
	add(ids[:count/10])
	listFew := h.listCost(count / 10)
	add(ids[count/10:])
	rest()
	listGrowth := h.listCost(count) / listFew
	var each float64
	for _, pid := range others() {
		each += must(testbed.ProcessMiB(pid, "smaps_rollup", "Pss")) / float64(count)
	}
	createAmong, killAmong := h.createAndKill()
	together(t, count, func(n int) error {
		sb, err := h.Connect(ctx, ids[n-1])
		if err != nil {
			return err
		}
		return errors.Join(echo(ctx, sb, n), sb.Kill(ctx))
	})
	rest()
	createAfter, killAfter := h.createAndKill()

	// The mean of before and after allows for a machine whose speed drifts.
	createGrowth, killGrowth := createAmong/((createBefore+createAfter)/2), killAmong/((killBefore+killAfter)/2)
	t.Logf("%d sandboxes, %.1f MiB each; against none: create %.2f, kill %.2f; against a tenth: list for each sandbox %.2f", count, each, createGrowth, killGrowth, listGrowth)
	if *full && (each > 8 || max(createGrowth, killGrowth, listGrowth) > 1.5) {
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
