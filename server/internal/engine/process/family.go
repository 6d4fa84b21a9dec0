package process

import (
	"bytes"
	"errors"
	"os"
	"strconv"
	"sync"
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
)

func (p *Process) mark() uint64 { return p.engine.markBase + p.serial%(1<<markCounterBits) }

func markEntry(mark uint64) string { return markVariable + "=" + strconv.FormatUint(mark, 10) }

var (
	forking  sync.Mutex
	ownLocks = sync.OnceValue(func() (limit unix.Rlimit) {
		_ = unix.Getrlimit(unix.RLIMIT_LOCKS, &limit)
		return limit
	})
)

// withMark runs fork while this process has the mark as its limit.
func withMark(mark uint64, fork func()) {
	forking.Lock()
	defer forking.Unlock()
	own := ownLocks()
	if unix.Setrlimit(unix.RLIMIT_LOCKS, &unix.Rlimit{Cur: mark, Max: own.Max}) == nil {
		defer func() { _ = unix.Setrlimit(unix.RLIMIT_LOCKS, &own) }()
	}
	fork()
}

// family is the processes that have a mark in a range or are in one of some
// sessions, and their descendants.
type family struct {
	lowest, highest uint64
	sessions        map[int]bool

	members map[int]bool
	scratch bytes.Buffer
}

// kill stops members until no new one turns up, so that none can fork or lose its
// parent meanwhile. Then it kills them and waits until they are dead.
func (f *family) kill() {
	f.members = map[int]bool{}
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
			for pause := 50 * time.Microsecond; f.alive(pid); pause = min(2*pause, 10*time.Millisecond) {
				if time.Now().After(deadline) {
					return
				}
				time.Sleep(pause)
			}
		}
		// A fork that was under way when its parent was stopped has finished by now.
		clear(f.members)
	}
}

// gather stops the members that it finds, and reports whether any was new.
func (f *family) gather() (grew bool) {
	proc, err := os.Open("/proc")
	if err != nil {
		return false
	}
	names, _ := proc.Readdirnames(-1)
	proc.Close()
	ownSession, _ := unix.Getsid(0)
	for _, name := range names {
		pid, err := strconv.Atoi(name)
		if err != nil || f.members[pid] {
			continue
		}
		// Other children of this program inherit a mark if they start at the same moment as a command.
		status, ok := f.status(pid)
		if !ok || status.session == ownSession || status.session == 0 {
			continue
		}
		if f.sessions[status.session] || f.members[status.parent] || f.marked(pid) {
			f.members[pid], grew = true, true
			_ = unix.Kill(pid, unix.SIGSTOP)
		}
	}
	return grew
}

type status struct{ parent, session int }

// status reports false for a process that is dead.
func (f *family) status(pid int) (s status, ok bool) {
	stat := f.read(pid, "stat")
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	if len(fields) < 18 {
		return s, false
	}
	// A process whose main thread has ended shows as a zombie while its other threads run.
	if state, threads := fields[0][0], string(fields[17]); state == 'X' || (state == 'Z' && (threads == "1" || threads == "0")) {
		return s, false
	}
	s.parent, _ = strconv.Atoi(string(fields[1]))
	s.session, _ = strconv.Atoi(string(fields[3]))
	return s, true
}

func (f *family) alive(pid int) bool {
	_, ok := f.status(pid)
	return ok
}

func (f *family) marked(pid int) bool {
	var limit unix.Rlimit
	if err := unix.Prlimit(pid, unix.RLIMIT_LOCKS, nil, &limit); errors.Is(err, unix.EPERM) {
		limit.Cur = numberAfter(f.read(pid, "limits"), "Max file locks")
	}
	return f.includes(limit.Cur) || f.includes(numberAfter(f.read(pid, "environ"), markVariable+"="))
}

func (f *family) includes(mark uint64) bool { return f.lowest <= mark && mark <= f.highest }

func numberAfter(text []byte, label string) (n uint64) {
	_, rest, _ := bytes.Cut(text, []byte(label))
	for _, c := range bytes.TrimLeft(rest, " ") {
		if c < '0' || c > '9' {
			break
		}
		n = n*10 + uint64(c-'0')
	}
	return n
}

// read returns one of a process's files, valid until the next call, or nothing.
func (f *family) read(pid int, name string) []byte {
	f.scratch.Reset()
	fd, err := unix.Open("/proc/"+strconv.Itoa(pid)+"/"+name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	for {
		f.scratch.Grow(4096)
		space := f.scratch.AvailableBuffer()
		n, _ := unix.Read(fd, space[:cap(space)])
		if n <= 0 {
			return f.scratch.Bytes()
		}
		f.scratch.Write(space[:n])
	}
}
