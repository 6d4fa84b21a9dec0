//go:build linux

package main

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"runtime/debug"
	"strings"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

func (b *bench) trueIn(sb *client.Sandbox) contestant {
	return timed(func() error { return sb.Command(b.ctx, "true").Run() })
}

func (b *bench) roundTrip() ([]row, error) {
	sb, err := client.Create(b.ctx, client.Spec{})
	if err != nil {
		return nil, err
	}
	defer sb.Kill(b.ctx)
	t, err := b.contest(10, b.trueIn(sb), timed(trueHere))
	if err != nil {
		return nil, err
	}
	return []row{{work: "Run `true` in a local sandbox", unit: milliseconds, markRatio: 2.5, abx: t[0].median(), rivalName: "`os/exec`", rival: t[1].median()}}, nil
}

func (b *bench) asRoot() ([]row, error) {
	sb, err := client.Create(b.ctx, client.Spec{})
	if err != nil {
		return nil, err
	}
	defer sb.Kill(b.ctx)
	var contestants []contestant
	for _, user := range []string{"root", "user"} {
		command := func(program string, args ...string) *client.Cmd {
			cmd := sb.Command(b.ctx, program, args...)
			cmd.User = user
			return cmd
		}
		said, err := command("id", "-un").Output()
		if err != nil {
			return nil, err
		}
		if string(said) != user+"\n" {
			return nil, fmt.Errorf("a command for %s ran as %q", user, said)
		}
		contestants = append(contestants, timed(func() error { return command("true").Run() }))
	}
	t, err := b.contest(10, contestants...)
	if err != nil {
		return nil, err
	}
	return []row{{work: "Run `true` as root", unit: milliseconds, markRatio: 1.3, abx: t[0].median(), rivalName: "as `user`", rival: t[1].median()}}, nil
}

func (b *bench) withLimits() ([]row, error) {
	const work = "Run `true` with limits on memory and processes"
	limited, err := client.Create(b.ctx, client.Spec{Resources: client.Resources{MemoryMiB: 512, Processes: 512}})
	if errors.Is(err, client.ErrFeatureNotSupported) {
		return []row{{work: work, needs: "cgroups"}}, nil
	}
	if err != nil {
		return nil, err
	}
	defer limited.Kill(b.ctx)
	plain, err := client.Create(b.ctx, client.Spec{})
	if err != nil {
		return nil, err
	}
	defer plain.Kill(b.ctx)
	t, err := b.contest(10, b.trueIn(limited), b.trueIn(plain))
	if err != nil {
		return nil, err
	}
	return []row{{work: work, unit: milliseconds, abx: t[0].median(), rivalName: "without", rival: t[1].median()}}, nil
}

func (b *bench) gateway() ([]row, error) {
	c, stop, err := b.startService(b.path("home"))
	if err != nil {
		return nil, err
	}
	defer stop()
	through, err := c.Create(b.ctx, client.Spec{})
	if err != nil {
		return nil, err
	}
	defer through.Kill(b.ctx)
	direct, err := client.Connect(b.ctx, strings.TrimPrefix(through.ID(), "e2b:"))
	if err != nil {
		return nil, err
	}
	defer direct.Close()
	t, err := b.contest(10, b.trueIn(through), b.trueIn(direct))
	if err != nil {
		return nil, err
	}
	return []row{{work: "Run `true` through `abx serve`", unit: milliseconds, markRatio: 1.5, abx: t[0].median(), rivalName: "direct", rival: t[1].median()}}, nil
}

// plainPython returns a sandbox whose cells run without IPython, and the work of one cell, which
// is nil if there is no Python.
func (b *bench) plainPython(record string) (*client.Sandbox, contestant, error) {
	sb, err := client.Create(b.ctx, client.Spec{Env: map[string]string{"PYTHONPATH": "/tmp/shadow", "ABX_RECORD": record}})
	if err != nil {
		return nil, nil, err
	}
	if err := sb.Command(b.ctx, "python3", "-V").Run(); errors.Is(err, client.ErrProgramNotFound) {
		return sb, nil, nil
	}
	if err := sb.Files().Write(b.ctx, "/tmp/shadow/IPython.py", strings.NewReader("raise ImportError")); err != nil {
		return nil, nil, errors.Join(err, sb.Kill(b.ctx))
	}
	return sb, timed(func() error {
		cell, err := sb.RunCode(b.ctx, client.Code{Source: "1+1"})
		if err == nil && cell.Text() != "2" {
			return fmt.Errorf("1+1 gave %q", cell.Text())
		}
		return err
	}), nil
}

func (b *bench) cell() ([]row, error) {
	sb, cell, err := b.plainPython("on")
	if err != nil {
		return nil, err
	}
	defer sb.Kill(b.ctx)
	if cell == nil {
		return []row{{work: "Warm Python cell", needs: "python3"}}, nil
	}
	t, err := b.contest(10, cell)
	if err != nil {
		return nil, err
	}
	return []row{{work: "Warm cell, `1+1` on plain Python", unit: milliseconds, markFigure: 3, abx: t[0].median()}}, nil
}

// record measures what the event record costs. It takes means over long turns, since the
// supervisor fetches events in batches, which a median would not show.
func (b *bench) record() ([]row, error) {
	const callsPerTurn = 200
	var contestants []contestant
	for _, record := range []string{"on", "off"} {
		sb, cell, err := b.plainPython(record)
		if err != nil {
			return nil, err
		}
		defer sb.Kill(b.ctx)
		contestants = append(contestants, meanOf(callsPerTurn, b.trueIn(sb)), meanOf(callsPerTurn, cell))
	}
	t, err := b.contest(1, contestants...)
	if err != nil {
		return nil, err
	}
	var rows []row
	for i, work := range []string{"Run `true` with the event record", "Warm cell with the event record"} {
		rows = append(rows, row{work: work, unit: milliseconds, markRatio: 1.1, abx: t[i].median(), rivalName: "without", rival: t[i+2].median()})
	}
	if len(t[1]) == 0 {
		rows[1].needs = "python3"
	}
	return rows, nil
}

// gibibyte moves 1 GiB up, down and out of a command.
func (b *bench) gibibyte() ([]row, error) {
	sb, err := client.Create(b.ctx, client.Spec{})
	if err != nil {
		return nil, err
	}
	defer sb.Kill(b.ctx)
	debug.FreeOSMemory()
	if err := os.WriteFile("/proc/self/clear_refs", []byte("5"), 0); err != nil { // forgets this process's peak so far
		return nil, err
	}
	var sent, printed digest
	if err := sb.Files().Write(b.ctx, "big", io.TeeReader(io.LimitReader(rand.NewChaCha8([32]byte{}), 1<<30), &sent)); err != nil {
		return nil, err
	}
	file, err := sb.Files().Open(b.ctx, "big")
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if err := sent.expectFrom(file); err != nil {
		return nil, err
	}
	cat := sb.Command(b.ctx, "cat", "big")
	cat.Stdout = &printed
	if err := cat.Run(); err != nil {
		return nil, err
	}
	if err := sent.expect(printed); err != nil {
		return nil, err
	}
	status, err := sb.Command(b.ctx, "cat", "/proc/1/status").Output()
	if err != nil {
		return nil, err
	}
	there, err := testbed.MiB(status, "VmHWM")
	if err != nil {
		return nil, err
	}
	here, err := testbed.ProcessMiB(os.Getpid(), "status", "VmHWM")
	if err != nil {
		return nil, err
	}
	return []row{
		{work: "Peak memory for 1 GiB up, down and printed: client", unit: mebibytes, markFigure: 64, abx: here},
		{work: "The same: server", unit: mebibytes, markFigure: 64, abx: there},
	}, nil
}
