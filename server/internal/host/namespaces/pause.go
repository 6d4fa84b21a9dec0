package namespaces

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// stopBySignal pauses a sandbox that has no cgroup to freeze.
//
// Parents stop first and continue last, or a shell would see its foreground job stop and put
// it in the background. A process that was stopped already is left so.
func (s *sandbox) stopBySignal(ctx context.Context) error {
	signalled := map[string]bool{}
	// A process may fork before its turn comes, so look again until nothing is new.
	for {
		all, err := s.procs.list()
		if err != nil {
			return err
		}
		sortParentsFirst(all)
		running := slices.DeleteFunc(all, func(p process) bool { return signalled[p.pid] || p.state == "T" || p.state == "t" })
		if len(running) == 0 {
			return nil
		}
		for _, p := range running {
			signalled[p.pid] = true
			s.stopped = append(s.stopped, p.pid)
			if err := s.procs.signal(p.pid, unix.SIGSTOP); err != nil {
				return err
			}
			if err := s.awaitStop(ctx, p.pid); err != nil {
				return err
			}
		}
	}
}

// awaitStop also accepts an uninterruptible sleep, such as that of vfork, from which a
// process stops before it runs again.
func (s *sandbox) awaitStop(ctx context.Context, pid string) error {
	for ctx.Err() == nil {
		p, alive := s.procs.read(pid)
		if !alive || p.state != "R" && p.state != "S" {
			return nil
		}
		time.Sleep(50 * time.Microsecond)
	}
	return ctx.Err()
}

func (s *sandbox) continueBySignal() error {
	var errs []error
	for _, pid := range slices.Backward(s.stopped) {
		errs = append(errs, s.procs.signal(pid, unix.SIGCONT))
	}
	s.stopped = nil
	return errors.Join(errs...)
}

func sortParentsFirst(all []process) {
	parents := map[string]string{}
	for _, p := range all {
		parents[p.pid] = p.parent
	}
	depths := map[string]int{}
	var depth func(pid string) int
	depth = func(pid string) int {
		if _, known := depths[pid]; !known && pid != "" {
			depths[pid] = 0 // ends the loop that reused pids could form
			depths[pid] = depth(parents[pid]) + 1
		}
		return depths[pid]
	}
	slices.SortFunc(all, func(a, b process) int { return cmp.Compare(depth(a.pid), depth(b.pid)) })
}
