package envd

import (
	"maps"
	"math"
	"net/http"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/contract"
)

func (f *Face) envs(w http.ResponseWriter, r *http.Request) error {
	call, err := f.Gate.Enter(r.Header, contract.EndpointEnvGet, r.Method)
	if err != nil {
		return err
	}
	defer call.Finish(nil)
	vars := f.Processes.Env().All()
	maps.DeleteFunc(vars, func(name, _ string) bool { return !call.Visible(name) })
	writeJSON(w, vars)
	return nil
}

type metrics struct {
	Time        int64   `json:"ts"`
	CPUCount    int     `json:"cpu_count"`
	CPUUsed     float64 `json:"cpu_used_pct"`
	MemTotalMiB uint64  `json:"mem_total_mib"`
	MemUsedMiB  uint64  `json:"mem_used_mib"`
	MemTotal    uint64  `json:"mem_total"`
	MemUsed     uint64  `json:"mem_used"`
	MemCache    uint64  `json:"mem_cache"`
	DiskUsed    uint64  `json:"disk_used"`
	DiskTotal   uint64  `json:"disk_total"`
}

func (f *Face) metrics(w http.ResponseWriter, r *http.Request) (err error) {
	call, err := f.Gate.Enter(r.Header, contract.EndpointSystemMetrics, r.Method)
	if err != nil {
		return err
	}
	defer func() { call.Finish(err) }()
	meminfo, err := os.ReadFile("/proc/meminfo")
	if err != nil {
		return err
	}
	memory := func(name string) uint64 {
		_, rest, _ := strings.Cut("\n"+string(meminfo), "\n"+name+":")
		value, _, _ := strings.Cut(rest, "kB")
		kib, _ := strconv.ParseUint(strings.TrimSpace(value), 10, 64)
		return kib << 10
	}
	f.Processes.RestoreDir()
	var disk unix.Statfs_t
	if err := unix.Statfs(f.Gate.Workdir(), &disk); err != nil {
		return &os.PathError{Op: "statfs", Path: f.Gate.Workdir(), Err: err}
	}
	total := memory("MemTotal")
	used := total - memory("MemAvailable")
	writeJSON(w, metrics{
		Time: time.Now().Unix(), CPUCount: runtime.NumCPU(), CPUUsed: f.load.percent(),
		MemTotal: total, MemUsed: used, MemCache: memory("Cached"), MemTotalMiB: total >> 20, MemUsedMiB: used >> 20,
		DiskTotal: disk.Blocks * uint64(disk.Bsize), DiskUsed: (disk.Blocks - disk.Bavail) * uint64(disk.Bsize),
	})
	return nil
}

// cpuLoad measures how busy the processors were since it was last asked, or since boot.
type cpuLoad struct {
	mu          sync.Mutex
	busy, total float64
	last        float64
}

func (l *cpuLoad) percent() float64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	stat, _ := os.ReadFile("/proc/stat")
	line, _, _ := strings.Cut(string(stat), "\n")
	var busy, total float64
	for i, field := range strings.Fields(line) {
		const idle, iowait, steal = 4, 5, 8
		if ticks, err := strconv.ParseFloat(field, 64); err == nil && i <= steal {
			if total += ticks; i != idle && i != iowait {
				busy += ticks
			}
		}
	}
	if total > l.total {
		l.last = min(100, math.Round((busy-l.busy)/(total-l.total)*10000)/100)
		l.busy, l.total = busy, total
	}
	return l.last
}
