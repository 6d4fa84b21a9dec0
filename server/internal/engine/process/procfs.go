package process

import (
	"bytes"
	"os"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"
)

func listPIDs() (pids []int) {
	proc, err := os.Open("/proc")
	if err != nil {
		return nil
	}
	defer proc.Close()
	names, _ := proc.Readdirnames(-1)
	for _, name := range names {
		if pid, err := strconv.Atoi(name); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

// procReader reads the files of processes into one buffer.
type procReader struct{ buffer []byte }

// read returns one of a process's files, valid until the next call. It takes the
// file in one piece, because an exec between two would cut an environment short.
func (r *procReader) read(pid int, name string) ([]byte, error) {
	fd, err := unix.Open("/proc/"+strconv.Itoa(pid)+"/"+name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	for ; ; r.buffer = make([]byte, max(8<<10, 2*len(r.buffer))) {
		n, err := unix.Pread(fd, r.buffer, 0)
		if err != nil {
			return nil, err
		}
		if n < len(r.buffer) {
			return r.buffer[:n], nil
		}
	}
}

type status struct {
	parent, session                int
	hasMemory, hasCode, hasEnviron bool
}

// Places in /proc/PID/stat, counted from the field after the name.
const (
	statState        = 0
	statParent       = 1
	statSession      = 3
	statThreads      = 17
	statMemory       = 20
	statCodeStart    = 23
	statEnvironStart = 47
	statEnvironEnd   = 48
)

// status reports false for a process that is dead.
func (r *procReader) status(pid int) (s status, alive bool) {
	stat, _ := r.read(pid, "stat")
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	field := func(i int) string {
		if i >= len(fields) {
			return "0"
		}
		return string(fields[i])
	}
	// A process whose main thread has ended shows as a zombie while its other threads run.
	state, threads := field(statState), field(statThreads)
	if len(fields) == 0 || state == "X" || (state == "Z" && (threads == "1" || threads == "0")) {
		return s, false
	}
	s.parent, _ = strconv.Atoi(field(statParent))
	s.session, _ = strconv.Atoi(field(statSession))
	s.hasMemory, s.hasCode = field(statMemory) != "0", field(statCodeStart) != "0"
	s.hasEnviron = field(statEnvironStart) != field(statEnvironEnd)
	return s, true
}

// loading reports whether the process is in an exec. Linux records where the new
// program's code starts only once its environment is in place.
func (s status) loading() bool { return !s.hasCode && kernelShowsCode() }

// kernelShowsCode is false where that field is always zero, as under gVisor.
var kernelShowsCode = sync.OnceValue(func() bool {
	own, _ := new(procReader).status(os.Getpid())
	return own.hasCode
})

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
