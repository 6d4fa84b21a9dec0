package namespaces

import (
	"bytes"
	"errors"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/stage"
)

// ticksPerSecond is the unit of times in /proc, on every architecture that sandboxes run on.
const ticksPerSecond = 100

// procFS is a descriptor of the sandbox's own /proc, which shows its processes and no others.
type procFS int

// process is a row of a procFS.
type process struct {
	pid, parent string
	state       string
	// cpuSeconds includes the children that it has waited for.
	cpuSeconds float64
}

func (fs procFS) path(pid, file string) string { return stage.FDPath(int(fs)) + "/" + pid + "/" + file }

func (fs procFS) list() ([]process, error) {
	entries, err := os.ReadDir(fs.path(".", "."))
	var all []process
	for _, entry := range entries {
		if name := entry.Name(); name[0] <= '9' {
			if p, alive := fs.read(name); alive {
				all = append(all, p)
			}
		}
	}
	return all, err
}

func (fs procFS) read(pid string) (p process, alive bool) {
	stat, err := os.ReadFile(fs.path(pid, "stat"))
	if err != nil {
		return process{}, false
	}
	// The process chooses its name, which may hold anything but comes before the last bracket.
	afterName := stat[bytes.LastIndexByte(stat, ')')+1:]
	fields := strings.Fields(string(afterName))
	if len(fields) < 15 {
		return process{}, false
	}
	p = process{pid: pid, state: fields[0], parent: fields[1]}
	for _, field := range fields[11:15] { // utime, stime, cutime and cstime
		ticks, _ := strconv.ParseFloat(field, 64)
		p.cpuSeconds += ticks / ticksPerSecond
	}
	return p, true
}

// memory returns a process's share of the pages that it maps, or 0 if it has gone.
func (fs procFS) memory(pid string) int64 {
	rollup, _ := os.ReadFile(fs.path(pid, "smaps_rollup"))
	_, after, _ := strings.Cut(string(rollup), "\nPss:")
	number, _, _ := strings.Cut(strings.TrimSpace(after), " ")
	kib, _ := strconv.ParseInt(number, 10, 64)
	return kib << 10
}

// signal succeeds if the process has gone.
func (fs procFS) signal(pid string, signal unix.Signal) error {
	// A directory of /proc serves as a pidfd, so the pid needs no translation.
	fd, err := unix.Open(fs.path(pid, "."), unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err == nil {
		err = unix.PidfdSendSignal(fd, signal, nil, 0)
		unix.Close(fd)
	}
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ESRCH) {
		return nil
	}
	return err
}
