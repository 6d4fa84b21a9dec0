package container

import (
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
	"github.com/agent-sandbox-go/abx/server/internal/rootdiff"
)

// diskRest is how many times as long as a count of the files took its result is kept. The count
// reads every directory, at the sandbox's cost.
const diskRest = 20

// Meter measures the container from inside, where the platform offers no figures.
type Meter struct {
	began time.Time

	mu        sync.Mutex
	disk      int64
	diskUntil time.Time
}

// NewMeter returns a meter that counts the files which are written from now on.
func NewMeter() *Meter { return &Meter{began: time.Now()} }

// Measure reads the container's cgroup, of version 2 or 1. Memory leaves out the cache that the kernel can drop.
func (m *Meter) Measure() (*controlv1.MeasureResponse, error) {
	micros, hasCPU := cgroupNumber("cpu.stat", "usage_usec")
	memory, hasMemory := cgroupNumber("memory.current", "")
	cache, _ := cgroupNumber("memory.stat", "inactive_file")
	if !hasCPU {
		micros, hasCPU = cgroupNumber("cpuacct/cpuacct.usage", "")
		micros /= 1000
		memory, hasMemory = cgroupNumber("memory/memory.usage_in_bytes", "")
		cache, _ = cgroupNumber("memory/memory.stat", "total_inactive_file")
	}
	if !hasCPU || !hasMemory {
		return nil, contract.ErrFeatureNotSupported.Errorf("the container's runtime does not show its cgroup")
	}
	disk, err := m.diskBytes()
	return &controlv1.MeasureResponse{CpuSeconds: float64(micros) / 1e6, MemoryBytes: max(memory-cache, 0), DiskBytes: disk}, err
}

func (m *Meter) diskBytes() (_ int64, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if now := time.Now(); now.After(m.diskUntil) {
		if m.disk, err = rootdiff.BytesSince("/", m.began); err == nil {
			m.diskUntil = time.Now().Add(diskRest * time.Since(now))
		}
	}
	return m.disk, err
}

// cgroupNumber returns the number after key in a file, or with no key the one that is all of it.
func cgroupNumber(file, key string) (int64, bool) {
	content, _ := os.ReadFile("/sys/fs/cgroup/" + file) // a missing file has no number
	for line := range strings.Lines(string(content)) {
		if rest, found := strings.CutPrefix(line, key); found {
			if number, err := strconv.ParseInt(strings.TrimSpace(rest), 10, 64); err == nil {
				return number, true
			}
		}
	}
	return 0, false
}
