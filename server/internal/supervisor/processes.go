package supervisor

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/confine"
)

const (
	ticksPerSecond = 100 // of /proc, on every architecture that sandboxes run on
	pauseTimeout   = 30 * time.Second
)

// process is a row of the sandbox's own /proc.
type process struct {
	pid, parent string
	state       string
	// cpuSeconds includes the children that it has waited for.
	cpuSeconds float64
}

func (s *supervisor) procPath(pid, file string) string {
	return confine.FDPath(int(s.sandbox.Proc.Fd())) + "/" + pid + "/" + file
}

func (s *supervisor) processes() ([]process, error) {
	entries, err := os.ReadDir(s.procPath(".", "."))
	var all []process
	for _, entry := range entries {
		if name := entry.Name(); name[0] <= '9' {
			if p, ok := s.process(name); ok {
				all = append(all, p)
			}
		}
	}
	return all, err
}

func (s *supervisor) process(pid string) (process, bool) {
	stat, err := os.ReadFile(s.procPath(pid, "stat"))
	// The process chooses its name, which may hold anything but comes before the last bracket.
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if err != nil || len(fields) < 15 {
		return process{}, false
	}
	p := process{pid: pid, state: fields[0], parent: fields[1]}
	for _, field := range fields[11:15] {
		ticks, _ := strconv.ParseFloat(field, 64)
		p.cpuSeconds += ticks / ticksPerSecond
	}
	return p, true
}

// memory returns a process's share of the pages that it maps, or 0 if it has gone.
func (s *supervisor) memory(pid string) int64 {
	rollup, _ := os.ReadFile(s.procPath(pid, "smaps_rollup"))
	_, after, _ := strings.Cut(string(rollup), "\nPss:")
	number, _, _ := strings.Cut(strings.TrimSpace(after), " ")
	kib, _ := strconv.ParseInt(number, 10, 64)
	return kib << 10
}

func (s *supervisor) signal(pid string, signal unix.Signal) error {
	fd, err := unix.Open(s.procPath(pid, "."), unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err == nil {
		err = unix.PidfdSendSignal(fd, signal, nil, 0)
		unix.Close(fd)
	}
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ESRCH) {
		return nil
	}
	return err
}

// pause makes the sandbox stand still. Even if it fails, resume must follow.
func (s *supervisor) pause(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, pauseTimeout)
	defer cancel()
	stop := s.stopBySignal
	if s.group != nil {
		stop = s.group.Freeze
	}
	err := stop(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		return contract.ErrTimeout.Errorf("a process of the sandbox did not stop within %v", pauseTimeout).
			Suggest("Look for one that is stuck on a mounted file system, and try again.")
	}
	return err
}

func (s *supervisor) stopBySignal(ctx context.Context) error {
	// Parents stop first and continue last, or a shell would see its foreground job stop
	// and put it in the background. What was stopped already is left so.
	seen := map[string]bool{}
	for {
		all, err := s.processes()
		if err != nil {
			return err
		}
		running := slices.DeleteFunc(parentsFirst(all), func(p process) bool { return seen[p.pid] || p.state == "T" || p.state == "t" })
		if len(running) == 0 {
			return nil
		}
		for _, p := range running {
			seen[p.pid], s.stopped = true, append(s.stopped, p.pid)
			if err := errors.Join(s.signal(p.pid, unix.SIGSTOP), s.awaitStop(ctx, p.pid)); err != nil {
				return err
			}
		}
	}
}

// awaitStop also accepts an uninterruptible sleep, such as that of vfork, from which a
// process stops before it runs again.
func (s *supervisor) awaitStop(ctx context.Context, pid string) error {
	for ctx.Err() == nil {
		if p, alive := s.process(pid); !alive || p.state != "R" && p.state != "S" {
			return nil
		}
		time.Sleep(50 * time.Microsecond)
	}
	return ctx.Err()
}

func (s *supervisor) resume() error {
	if s.group != nil {
		return s.group.Thaw()
	}
	var errs []error
	for _, pid := range slices.Backward(s.stopped) {
		errs = append(errs, s.signal(pid, unix.SIGCONT))
	}
	s.stopped = nil
	return errors.Join(errs...)
}

func parentsFirst(all []process) []process {
	parents, depths := map[string]string{}, map[string]int{}
	for _, p := range all {
		parents[p.pid] = p.parent
	}
	var depth func(pid string) int
	depth = func(pid string) int {
		if _, known := depths[pid]; !known && pid != "" {
			depths[pid] = 0 // ends the loop that reused pids could form
			depths[pid] = depth(parents[pid]) + 1
		}
		return depths[pid]
	}
	slices.SortFunc(all, func(a, b process) int { return cmp.Compare(depth(a.pid), depth(b.pid)) })
	return all
}
