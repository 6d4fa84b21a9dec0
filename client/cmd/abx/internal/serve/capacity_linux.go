package serve

import (
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/client/provider"
)

// thisMachine returns this machine's CPUs and memory, and the size of the disk that has dir. What cannot be read is 0.
func thisMachine(dir string) provider.Resources {
	var (
		system unix.Sysinfo_t
		disk   unix.Statfs_t
	)
	_, _ = unix.Sysinfo(&system), unix.Statfs(dir, &disk)
	return provider.Resources{
		CPUs: float64(runtime.NumCPU()), MemoryMiB: int64(system.Totalram) * int64(system.Unit) >> 20, DiskMiB: int64(disk.Blocks * uint64(disk.Bsize) >> 20),
	}
}
