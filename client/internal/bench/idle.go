//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

// amongIdle calls measure while count sandboxes are idle, each after one command.
func (b *bench) amongIdle(c *client.Client, count int, measure func() error) (err error) {
	const makers = 2
	all := make([]*client.Sandbox, count)
	defer func() {
		for _, sb := range all {
			if sb != nil {
				err = errors.Join(err, c.Kill(context.WithoutCancel(b.ctx), sb.ID()))
			}
		}
	}()
	var next atomic.Int64
	err = together(makers, count/makers, func() error {
		sb, err := b.creating(c)()
		if err != nil {
			return fmt.Errorf("after %d sandboxes: %w", next.Load(), err)
		}
		all[next.Add(1)-1] = sb
		return errors.Join(sb.Command(b.ctx, "true").Run(), sb.Close())
	})
	if err != nil {
		return err
	}
	b.rest()
	if err := measure(); err != nil {
		return err
	}
	alive := 0
	for _, err := range c.List(b.ctx, client.Filter{}) {
		if err != nil {
			return err
		}
		alive++
	}
	if alive != count {
		return fmt.Errorf("%d sandboxes are listed, and not %d", alive, count)
	}
	return nil
}

// rest leaves the machine time to finish what many creates or kills have begun.
func (b *bench) rest() {
	select {
	case <-b.ctx.Done():
	case <-time.After(b.span):
	}
}

// idleMemory takes so many sandboxes that each has next to nothing of the pages that they share.
func (b *bench) idleMemory() ([]row, error) {
	c, err := client.New(client.Options{})
	if err != nil {
		return nil, err
	}
	count, earlier := sized(b, 10, 200), b.serverProcesses()
	result := row{work: fmt.Sprintf("Memory of an idle sandbox with its supervisor, among %d", count), unit: mebibytes, markFigure: 3}
	if os.Geteuid() != 0 {
		result.needs = "root" // a server hides its memory from its own user
		return []row{result}, nil
	}
	err = b.amongIdle(c, count, func() error {
		pids := slices.DeleteFunc(b.serverProcesses(), func(pid int) bool { return slices.Contains(earlier, pid) })
		if len(pids) < count {
			return fmt.Errorf("%d sandboxes have only %d processes", count, len(pids))
		}
		for _, pid := range pids {
			share, err := testbed.ProcessMiB(pid, "smaps_rollup", "Pss")
			if err != nil {
				return err
			}
			result.abx += share / float64(count)
		}
		return nil
	})
	return []row{result}, err
}

// serverProcesses returns those that run a program from this run's directory, and their descendants.
func (b *bench) serverProcesses() (found []int) {
	children := map[int][]int{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, _ := strconv.Atoi(entry.Name())
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		var state string
		var parent int
		if _, err := fmt.Sscan(string(stat[strings.LastIndexByte(string(stat), ')')+1:]), &state, &parent); err != nil || state == "Z" {
			continue
		}
		if program, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid)); strings.HasPrefix(program, b.dir+"/") {
			found = append(found, pid)
		} else {
			children[parent] = append(children[parent], pid)
		}
	}
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i]]...)
	}
	return found
}

// thousands measures with no other sandbox both before and after, in case the machine's speed drifts.
func (b *bench) thousands() ([]row, error) {
	c, err := client.New(client.Options{})
	if err != nil {
		return nil, err
	}
	kill := func() (time.Duration, error) {
		sb, err := b.creating(c)()
		if err != nil {
			return 0, err
		}
		ran := sb.Command(b.ctx, "true").Run()
		took, err := timed(func() error { return sb.Kill(b.ctx) })()
		return took, errors.Join(ran, err)
	}
	measure := func() ([]times, error) { return b.contest(sized(b, 1, 4), b.firstCommand(b.creating(c)), kill) }
	before, err := measure()
	if err != nil {
		return nil, err
	}
	var among []times
	err = b.amongIdle(c, sized(b, 10, 2000), func() (err error) {
		among, err = measure()
		return err
	})
	if err != nil {
		return nil, err
	}
	b.rest()
	after, err := measure()
	if err != nil {
		return nil, err
	}
	var rows []row
	for i, work := range []string{"Create to first result", "Kill"} {
		alone := slices.Concat(before[i], after[i])
		slices.Sort(alone)
		rows = append(rows, row{
			work: work + ", with " + sized(b, "10", "2,000") + " idle sandboxes", unit: milliseconds, markRatio: 1.5,
			abx: among[i].median(), rivalName: "with none", rival: alone.median(),
		})
	}
	return rows, nil
}
