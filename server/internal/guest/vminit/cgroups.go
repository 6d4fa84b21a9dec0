package vminit

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/agent-sandbox-go/abx/server/internal/layout"
	"github.com/agent-sandbox-go/abx/server/internal/vmlink"
)

// This process and the server are in the root cgroup, and all else is below it.
const cgroupRoot = "/sys/fs/cgroup"

func set(path, value string) error { return os.WriteFile(path, []byte(value), 0) }

func makeCgroups(*vmlink.Setup) error {
	if err := set(cgroupRoot+"/cgroup.subtree_control", "+cpu +memory +pids"); err != nil {
		return err
	}
	return os.Mkdir(layout.CommandsCgroup, 0o755)
}

// limit makes a command that passes a limit fail alone, with a reason. Root can lift these limits.
// What it cannot pass is the size of the machine.
func limit(setup *vmlink.Setup) error {
	orMax := func(value int64) string {
		if value == 0 {
			return "max"
		}
		return strconv.FormatInt(value, 10)
	}
	const cpuPeriod = 100_000 // microseconds
	namespaces := "0"
	if setup.Nested {
		namespaces = "65536"
	}
	for path, value := range map[string]string{
		layout.CommandsCgroup + "/cpu.max":    fmt.Sprint(orMax(int64(setup.CPUs*cpuPeriod)), " ", cpuPeriod),
		layout.CommandsCgroup + "/memory.max": orMax(setup.MemoryBytes),
		layout.CommandsCgroup + "/pids.max":   orMax(setup.Processes),
		"/proc/sys/user/max_user_namespaces":  namespaces,
	} {
		if err := set(path, value); err != nil {
			return err
		}
	}
	return nil
}

// freeze stops the commands, and the containers that they have started. A process that is deep in
// the kernel, as on a FUSE mount whose daemon is now frozen, is not waited for long: it stops
// before it runs any code of its own.
func (g *guest) freeze(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	entries, _ := os.ReadDir(cgroupRoot) // root may have unmounted it, and then has less frozen
	for _, entry := range entries {
		if dir := cgroupRoot + "/" + entry.Name(); entry.IsDir() && !isFrozen(dir) && set(dir+"/cgroup.freeze", "1") == nil {
			g.frozen = append(g.frozen, dir)
		}
	}
	for _, dir := range g.frozen {
		for !isFrozen(dir) && ctx.Err() == nil {
			time.Sleep(time.Millisecond)
		}
	}
}

func isFrozen(dir string) bool {
	events, _ := os.ReadFile(dir + "/cgroup.events")
	return bytes.Contains(events, []byte("frozen 1"))
}

func (g *guest) thaw() {
	for _, dir := range g.frozen {
		_ = set(dir+"/cgroup.freeze", "0") // it fails only if the cgroup has been removed
	}
	g.frozen = nil
}
