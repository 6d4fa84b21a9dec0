//go:build linux && !race

package soak

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/contract/control"
)

func version(n int) []byte { return noise(n, 16<<10) }

func sharing(dir string) client.Spec {
	return client.Spec{Workdir: "/shared", Mounts: []client.Mount{{Source: dir, Target: "/shared", Writable: true}}}
}

// work creates a sandbox and keeps it busy until something fails. It writes one version
// after another of a file on the host, and tells of each that was acknowledged.
func work(ctx context.Context, c *client.Client, shared string, acknowledged func(n int)) error {
	sb, err := c.Create(ctx, sharing(shared))
	if err != nil {
		return err
	}
	defer sb.Close()
	for n := 1; err == nil; n++ {
		if err := sb.Files().Write(ctx, "file", bytes.NewReader(version(n))); err != nil {
			return err
		}
		switch acknowledged(n); n % 40 {
		case 10:
			err = sb.Command(ctx, "sh", "-c", "sleep 600 >/dev/null 2>&1 &").Run()
		case 20:
			_, err = sb.Snapshot(ctx, nil)
		}
	}
	return err
}

// beClient is work in a process that can be killed.
func beClient(shared string) error {
	return work(context.Background(), must(client.New(client.Options{})), shared, func(n int) { fmt.Println(n) })
}

// builderArgument marks the process that puts a sandbox together, and then becomes its server.
const builderArgument = "__abx-confine"

// find returns a process whose first argument is one of these, or 0.
func find(arguments ...string) int {
	for _, pid := range others() {
		line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		if words := strings.Split(string(line), "\x00"); len(words) > 1 && slices.Contains(arguments, words[1]) {
			return pid
		}
	}
	return 0
}

// killInside kills a process of the sandbox after the delay, and returns the last acknowledged version.
func (h *host) killInside(shared string, delay time.Duration, arguments ...string) (last int) {
	failed := make(chan error, 1)
	go func() { failed <- work(h.t.Context(), h.Client, shared, func(n int) { last = n }) }()
	time.Sleep(delay)
	victim, mayBeReplaced := 0, false
	settle(h.t, func() error {
		if victim = find(arguments...); victim != 0 {
			mayBeReplaced = victim == find(builderArgument)
			return syscall.Kill(victim, syscall.SIGKILL)
		}
		return errors.New("there is nothing to kill")
	})
	var failure error
	settle(h.t, func() error {
		select {
		case failure = <-failed:
			return nil
		default:
		}
		// A supervisor may replace a builder that died before it got its plan. No sandbox has ended then.
		if next := find(arguments...); mayBeReplaced && next != 0 && next != victim {
			mayBeReplaced = false
			_ = syscall.Kill(next, syscall.SIGKILL) // it may be going already
		}
		return errors.New("the client never learned of the end")
	})
	if !errors.Is(failure, client.ErrSandboxNotFound) && !errors.Is(failure, client.ErrSandboxCreation) {
		h.t.Errorf("the error does not say that the sandbox ended, or never began: %v", failure)
	}
	return last
}

func (h *host) killClient(shared string, delay time.Duration) (last int) {
	cmd := self("client", shared)
	cmd.Env, cmd.Stdout = append(cmd.Env, "ABX_HOME="+h.home), nil
	output := bufio.NewReader(must(cmd.StdoutPipe()))
	check(h.t, cmd.Start())
	time.Sleep(delay)
	check(h.t, cmd.Process.Kill())
	for {
		if _, err := fmt.Fscanln(output, &last); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			h.t.Fatalf("the client failed by itself: %s", must(io.ReadAll(output)))
		}
	}
	_ = cmd.Wait()
	return last
}

func TestKills(t *testing.T) {
	h, ctx, shared := newHost(t, t.TempDir()), t.Context(), t.TempDir()
	file := filepath.Join(shared, "file")
	for victim, kill := range map[string]func(time.Duration) int{
		"client":     func(delay time.Duration) int { return h.killClient(shared, delay) },
		"supervisor": func(delay time.Duration) int { return h.killInside(shared, delay, control.SuperviseArg) },
		"server":     func(delay time.Duration) int { return h.killInside(shared, delay, "serve", builderArgument) },
	} {
		rounds, late := size(5, 60), 0
		for range rounds {
			// This write is the next call after the last crash, and its time says how long a create takes just now.
			began := time.Now()
			sb := must(h.Create(ctx, sharing(shared)))
			check(t, sb.Files().Write(ctx, "file", bytes.NewReader(version(0))))
			usual := time.Since(began)
			check(t, sb.Kill(ctx))
			if entries := must(os.ReadDir(shared)); len(entries) != 1 {
				t.Fatalf("%s: %v is left", victim, entries)
			}
			settle(t, func() error { return none(others()) })

			last := kill(rand.N(3 * usual))
			late += min(last, 1)
			settle(t, func() error {
				h.killAll()
				return none(others())
			})
			h.count() // sweeps
			check(t, none(h.state()))
			if content := must(os.ReadFile(file)); !bytes.Equal(content, version(last)) && !bytes.Equal(content, version(last+1)) {
				t.Fatalf("%s: the file is neither version %d, which was acknowledged, nor the next", victim, last)
			}
		}
		t.Logf("%s: %d kills, of which %d came after the first write", victim, rounds, late)
	}
}

// TestFullDisk leaves a little more room each round, of blocks or of inodes, so that every
// step of a call meets the end. The short form passes over most of the later steps.
func TestFullDisk(t *testing.T) {
	disk := smallDisk(t, "size=2m,nr_inodes=1000")
	h, ctx := newHost(t, filepath.Join(disk, "home")), t.Context()
	sb := must(h.Create(ctx, client.Spec{Lifetime: time.Hour}))
	check(t, sb.Files().Write(ctx, "file", bytes.NewReader(version(0))))
	acknowledged, refusals := 0, 0
	kill := func(others ...*client.Sandbox) {
		for _, other := range others {
			check(t, echo(ctx, other, 1))
			check(t, other.Kill(ctx))
		}
	}
	calls := map[string]func(round int) error{
		"write": func(round int) error {
			err := sb.Files().Write(ctx, "file", bytes.NewReader(version(round)))
			if err == nil {
				acknowledged = round
			}
			return err
		},
		"extend": func(int) error { return sb.SetLifetime(ctx, time.Hour) },
		"create": func(int) error {
			other, err := h.Create(ctx, client.Spec{})
			if err == nil {
				kill(other)
			}
			return err
		},
		"fork": func(int) error {
			forks, err := sb.Fork(ctx, 1)
			kill(forks...)
			return err
		},
		"snapshot": func(int) error {
			snapshot, err := sb.Snapshot(ctx, nil)
			if err == nil {
				check(t, h.DeleteSnapshot(ctx, snapshot.ID))
			}
			return err
		},
	}
	round, filler := 0, filepath.Join(disk, "filler")
	for _, scarce := range []struct {
		name         string
		piece, spare int
	}{{"blocks", 4096, 24}, {"inodes", 0, 80}} {
		for spare := 0; spare <= scarce.spare; spare += size(1+rand.IntN(1+spare/7*30), 1) {
			round++
			fill(t, filler, scarce.piece, spare)
			for name, call := range calls {
				if err := call(round); errors.Is(err, client.ErrDiskFull) {
					refusals++
				} else if err != nil {
					t.Errorf("%s with %d %s to spare: %v", name, spare, scarce.name, err)
				}
			}
			check(t, same("the file", must(sb.Files().Read(ctx, "file")), version(acknowledged)))
			check(t, os.RemoveAll(filler))
			if h.count() != 1 || len(h.state()) != 1 {
				t.Fatalf("with %d %s to spare, %v is left", spare, scarce.name, h.state())
			}
		}
	}
	check(t, sb.Kill(ctx))
	if t.Logf("%d calls, %d refused", round*len(calls), refusals); refusals == 0 {
		t.Error("the disk was never full")
	}
}

// fill fills a file system with files of one size, and removes some again.
func fill(t *testing.T, dir string, piece, spare int) {
	check(t, os.Mkdir(dir, 0o755))
	name := func(n int) string { return filepath.Join(dir, fmt.Sprint(n)) }
	var err error
	for n := 0; err == nil; n++ {
		err = os.WriteFile(name(n), make([]byte, piece), fs.ModePerm)
	}
	check(t, expect(err, syscall.ENOSPC))
	for n := range spare {
		check(t, os.Remove(name(n)))
	}
}
