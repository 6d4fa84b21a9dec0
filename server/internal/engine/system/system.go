// Package system reports on the machine: its size, load, ports and packages.
package system

import (
	"context"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
	"github.com/agent-sandbox-go/abx/server/internal/engine/tool"
)

const (
	versionTimeout = 10 * time.Second
	maxToolOutput  = 16 << 20
)

// System asks the installed programs what the kernel does not know. It is safe for concurrent use.
type System struct {
	tools  tool.Runner
	python atomic.Pointer[string]
}

// New returns a System.
func New(tools tool.Runner) *System { return &System{tools: tools} }

// Snapshot is the machine at one moment. Sizes are in bytes, and the disk is that of /.
type Snapshot struct {
	OS, Arch, Hostname            string
	Load                          [3]float64
	MemoryTotal, MemoryAvailable  uint64
	DiskTotal, DiskUsed, DiskFree uint64
}

// Read takes a Snapshot.
func Read() (s Snapshot, err error) {
	var name unix.Utsname
	var info unix.Sysinfo_t
	var disk unix.Statfs_t
	for _, err := range []error{unix.Uname(&name), unix.Sysinfo(&info), unix.Statfs("/", &disk)} {
		if err != nil {
			return s, err
		}
	}
	s.OS, s.Arch, s.Hostname = unix.ByteSliceToString(name.Sysname[:]), unix.ByteSliceToString(name.Machine[:]), unix.ByteSliceToString(name.Nodename[:])
	for i, load := range info.Loads {
		s.Load[i] = float64(load) / (1 << unix.SI_LOAD_SHIFT)
	}
	block := uint64(disk.Frsize)
	s.DiskTotal, s.DiskUsed, s.DiskFree = disk.Blocks*block, (disk.Blocks-disk.Bfree)*block, disk.Bavail*block

	memory, err := os.ReadFile("/proc/meminfo")
	for line := range strings.Lines(string(memory)) {
		key, value, _ := strings.Cut(line, ":")
		kibibytes, _ := strconv.ParseUint(strings.Trim(value, " kB\n"), 10, 64)
		switch key {
		case "MemTotal":
			s.MemoryTotal = kibibytes << 10
		case "MemAvailable":
			s.MemoryAvailable = kibibytes << 10
		}
	}
	return s, err
}

// PythonVersion returns the version of python3, or "" if none runs.
func (s *System) PythonVersion(ctx context.Context) string {
	if known := s.python.Load(); known != nil {
		return *known
	}
	result, _ := s.run(ctx, versionTimeout, "python3", "--version")
	version, found := strings.CutPrefix(strings.TrimSpace(string(result.Stdout)), "Python ")
	if !found {
		return ""
	}
	s.python.Store(&version)
	return version
}

func (s *System) run(ctx context.Context, timeout time.Duration, argv ...string) (tool.Result, error) {
	return s.tools.Run(ctx, process.Spec{Kind: tool.Helper, Argv: argv, Timeout: timeout}, maxToolOutput)
}
