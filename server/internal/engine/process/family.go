package process

import (
	"errors"
	"io/fs"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// Each command has a number, its mark, that all its descendants inherit in two
// ways: as a variable, and as the soft limit on file locks, which Linux does not
// enforce. The limit survives `env -i`, and can be read where the environment cannot.
const (
	markVariable    = "ABX_COMMAND_MARK"
	markCounterBits = 32
	// killPatience bounds the wait for a process that is stuck in the kernel.
	killPatience = 5 * time.Second
	// searchPatience is the part of that which may go to processes that cannot be examined at once.
	searchPatience = 2 * time.Second
)

func (p *Process) mark() uint64 { return p.engine.markBase + p.serial%(1<<markCounterBits) }

func markEntry(mark uint64) string { return markVariable + "=" + strconv.FormatUint(mark, 10) }

// family is the processes that have a mark in a range or are in one of some
// sessions, and their descendants.
type family struct {
	lowest, highest uint64
	sessions        map[int]bool

	members    map[int]bool
	proc       procReader
	searchEnds time.Time
}

// kill stops members until no new one turns up, so that none can fork or lose its
// parent meanwhile. Then it kills them and waits until they are dead.
func (f *family) kill() {
	f.members, f.searchEnds = map[int]bool{}, time.Now().Add(searchPatience)
	for leader := range f.sessions {
		f.members[leader] = true
		_ = unix.Kill(leader, unix.SIGSTOP)
		_ = unix.Kill(-leader, unix.SIGSTOP)
	}
	deadline := time.Now().Add(killPatience)
	for {
		for f.gather() && time.Now().Before(deadline) {
		}
		if len(f.members) == 0 {
			return
		}
		for leader := range f.sessions {
			_ = unix.Kill(-leader, unix.SIGKILL)
		}
		for pid := range f.members {
			if unix.Kill(pid, unix.SIGKILL) != nil {
				delete(f.members, pid)
			}
		}
		if len(f.members) == 0 {
			return
		}
		for pid := range f.members {
			if !poll(deadline, func() bool { _, alive := f.proc.status(pid); return !alive }) {
				return
			}
		}
		// A fork that was under way when its parent was stopped has finished by now.
		clear(f.members)
	}
}

// poll reports whether done came to hold before the deadline.
func poll(deadline time.Time, done func() bool) bool {
	for pause := 50 * time.Microsecond; !done(); pause = min(2*pause, 10*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}

// gather stops the members that it finds, and reports whether any was new.
func (f *family) gather() (grew bool) {
	ownSession, _ := unix.Getsid(0)
	for seen := map[int]bool{}; ; {
		missed := false
		for _, pid := range listPIDs() {
			if seen[pid] || f.members[pid] {
				continue
			}
			seen[pid] = true
			switch member, gone := f.examine(pid, ownSession); {
			case member:
				f.members[pid], grew = true, true
				_ = unix.Kill(pid, unix.SIGSTOP)
			case gone:
				missed = true
			}
		}
		// A process that ended before its turn may have left a child that the list lacks.
		if grew || !missed || time.Now().After(f.searchEnds) {
			return grew
		}
	}
}

// examine reports whether a process is a member, or else that it ended before that was known.
func (f *family) examine(pid, ownSession int) (member, gone bool) {
	status, alive := f.proc.status(pid)
	switch {
	case !alive:
		return false, true
	case status.session == ownSession || status.session == 0:
		// On some architectures, other children of this program inherit a mark if they start at the same moment as a command.
		return false, false
	case f.sessions[status.session] || f.members[status.parent] || f.includes(f.lockLimit(pid)):
		return true, false
	}
	mark, gone := f.variable(pid)
	return f.includes(mark), gone
}

func (f *family) includes(mark uint64) bool { return f.lowest <= mark && mark <= f.highest }

func (f *family) lockLimit(pid int) uint64 {
	var limit unix.Rlimit
	if err := unix.Prlimit(pid, unix.RLIMIT_LOCKS, nil, &limit); errors.Is(err, unix.EPERM) {
		limits, _ := f.proc.read(pid, "limits")
		return numberAfter(limits, "Max file locks")
	}
	return limit.Cur
}

// variable returns the mark in a process's environment. That reads as empty during
// an exec, so it waits for the end of one.
func (f *family) variable(pid int) (mark uint64, gone bool) {
	poll(f.searchEnds, func() bool {
		environ, err := f.proc.read(pid, "environ")
		if len(environ) > 0 {
			mark = numberAfter(environ, markVariable+"=")
			return true
		}
		status, alive := f.proc.status(pid)
		gone = !alive || !status.hasMemory
		return gone || errors.Is(err, fs.ErrPermission) || (!status.loading() && !status.hasEnviron)
	})
	return mark, gone
}
