// Package cgroup limits a local sandbox, on cgroups v1 and v2.
//
// A sandbox has two groups, beneath the one that its supervisor is in. Commands are in
// the inner, which has the limits that were asked for. The server is only in the outer,
// which has some room to spare, so it outlives a workload that reaches them.
package cgroup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/layout"
	"github.com/agent-sandbox-go/abx/server/internal/oomcount"
)

// Limits has zero for what is unlimited.
type Limits struct {
	CPUs        float64
	MemoryBytes int64
	Processes   int64
}

const (
	innerDir  = "commands"
	serverDir = "server" // on v2, where a group with children holds no process

	serverThreads = 256
	cpuPeriod     = 100_000 // microseconds
)

// Group is a sandbox's place in every hierarchy that its limits need.
type Group struct {
	limits  Limits
	unified bool
	outer   map[string]string // by controller
}

// allControllers are in the order of [Group.Dirs]. On v1 a sandbox gets a group in each even if
// it has no such limit, because Java ignores all limits unless it finds them all.
var allControllers = []string{"cpu", "memory", "pids", "freezer", "cpuacct", "cpuset"}

// Plan finds where a group of this name will be, without making it.
func Plan(ctx context.Context, name string, limits Limits) (*Group, error) {
	controllers := limits.controllers()
	own, err := ownGroups()
	if err != nil {
		return nil, err
	}
	g := &Group{limits: limits, outer: map[string]string{}, unified: own[controllers[0]] == ""}
	needed := append(slices.Clone(controllers), "freezer")
	if g.unified {
		parent, err := delegated(ctx, name, controllers)
		if err != nil {
			return nil, err
		}
		for _, controller := range needed {
			g.outer[controller] = filepath.Join(parent, name)
		}
		return g, nil
	}
	for _, controller := range allControllers {
		switch isNeeded := slices.Contains(needed, controller); {
		case isNeeded && own[controller] == "":
			return nil, fmt.Errorf("the %s controller is not mounted", controller)
		case isNeeded || unix.Access(own[controller], unix.W_OK) == nil:
			g.outer[controller] = filepath.Join(own[controller], name)
		}
	}
	return g, nil
}

func (l Limits) controllers() []string {
	var names []string
	if l.CPUs > 0 {
		names = append(names, "cpu")
	}
	if l.MemoryBytes > 0 {
		names = append(names, "memory")
	}
	if l.Processes > 0 {
		names = append(names, "pids")
	}
	return names
}

// Dirs returns what [Remove] needs.
func (g *Group) Dirs() []string { return g.dirs(allControllers...) }

func (g *Group) dirs(controllers ...string) []string {
	var dirs []string
	for _, controller := range controllers {
		if dir := g.outer[controller]; dir != "" && !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// innerDirs returns the hierarchies in which commands have a group apart from the server's.
// On v1 a limit on CPU alone needs none, which spares each command the entering of one.
func (g *Group) innerDirs() []string {
	limited := g.limits.controllers()
	if !g.unified {
		limited = slices.DeleteFunc(limited, func(controller string) bool { return controller == "cpu" })
	}
	return g.dirs(limited...)
}

// Make creates the group, as yet without limits.
func (g *Group) Make() error {
	dirs := g.Dirs()
	for _, dir := range g.innerDirs() {
		dirs = append(dirs, filepath.Join(dir, innerDir))
		if g.unified {
			dirs = append(dirs, filepath.Join(dir, serverDir))
		}
	}
	for _, dir := range dirs {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		// Whatever the umask, the sandbox must be able to read its limits.
		if err := os.Chmod(dir, 0o755); err != nil {
			return err
		}
	}
	if g.unified {
		return enable(dirs[0], g.limits.controllers())
	}
	return g.inheritCPUSet()
}

// inheritCPUSet is needed since a new v1 cpuset has no processors, and admits no process.
func (g *Group) inheritCPUSet() error {
	dir := g.outer["cpuset"]
	if dir == "" {
		return nil
	}
	for _, name := range []string{"cpuset.cpus", "cpuset.mems"} {
		value, err := os.ReadFile(filepath.Join(dir, "..", name))
		if err != nil {
			return err
		}
		if err := write(dir, name, string(value)); err != nil {
			return err
		}
	}
	return nil
}

// Limit sets the limits. It comes after the sandbox is built, whose first process passes
// through the commands' group and must not be caught by a small limit there.
func (g *Group) Limit() error {
	for _, s := range g.settings() {
		err := write(g.outer[s.controller], s.file, s.value)
		// The files that bound swap are missing where the kernel does not account for it.
		if err != nil && (!s.forSwap || !errors.Is(err, fs.ErrNotExist)) {
			return err
		}
	}
	return nil
}

type setting struct {
	controller, file, value string
	forSwap                 bool
}

func (g *Group) settings() []setting {
	var all []setting
	if g.limits.CPUs > 0 {
		quota := strconv.Itoa(int(g.limits.CPUs * cpuPeriod))
		if g.unified {
			// The inner one is for programs to read, since they do not see the outer.
			for _, file := range []string{"cpu.max", innerDir + "/cpu.max"} {
				all = append(all, setting{controller: "cpu", file: file, value: quota + " " + strconv.Itoa(cpuPeriod)})
			}
		} else {
			all = append(all, setting{controller: "cpu", file: "cpu.cfs_quota_us", value: quota})
		}
	}
	for _, level := range []struct {
		dir               string
		memory, processes int64
	}{
		// The server may have a thread waiting for each command.
		{"", g.limits.MemoryBytes + layout.ServerMemory, 2*g.limits.Processes + serverThreads},
		{innerDir + "/", g.limits.MemoryBytes, g.limits.Processes},
	} {
		memory := strconv.FormatInt(level.memory, 10)
		switch {
		case g.limits.MemoryBytes == 0:
		case g.unified:
			all = append(all, setting{"memory", level.dir + "memory.max", memory, false},
				setting{"memory", level.dir + "memory.swap.max", "0", true})
		default:
			all = append(all, setting{"memory", level.dir + "memory.limit_in_bytes", memory, false},
				setting{"memory", level.dir + "memory.memsw.limit_in_bytes", memory, true})
		}
		if g.limits.Processes > 0 {
			all = append(all, setting{"pids", level.dir + "pids.max", strconv.FormatInt(level.processes, 10), false})
		}
	}
	return all
}

// Files are the ways into a group. A thread enters by writing "0" to each file of a list.
type Files struct {
	// Server leads to the outer group, and Commands from there to the inner.
	Server, Commands []*os.File
	// OOMEvents counts out-of-memory kills in the inner group. It is nil without a memory limit.
	OOMEvents *os.File
}

// Open returns the group's files. The caller closes them, even after an error.
func (g *Group) Open() (files Files, err error) {
	// Only one thread matters, the one that will call exec. On v1 it can move alone, which
	// takes no machine-wide lock.
	entrance, serverEntrance, events := "tasks", "tasks", "memory.oom_control"
	if g.unified {
		entrance, serverEntrance, events = "cgroup.procs", serverDir+"/cgroup.procs", "memory.events"
	}
	if files.Server, err = openEach(g.Dirs(), serverEntrance); err != nil {
		return files, err
	}
	if files.Commands, err = openEach(g.innerDirs(), filepath.Join(innerDir, entrance)); err != nil {
		return files, err
	}
	if g.limits.MemoryBytes > 0 {
		files.OOMEvents, err = os.Open(filepath.Join(g.outer["memory"], innerDir, events))
	}
	return files, err
}

func openEach(dirs []string, name string) (files []*os.File, err error) {
	for _, dir := range dirs {
		file, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY, 0)
		if err != nil {
			return files, err
		}
		files = append(files, file)
	}
	return files, nil
}

// Views returns the groups that commands are in, by the name that each has under
// /sys/fs/cgroup. On v1 that is its controllers, such as "cpu,cpuacct". On v2 it is "".
func (g *Group) Views() map[string]string {
	views := map[string]string{}
	for _, dir := range g.Dirs() {
		var names []string
		if !g.unified {
			names = slices.DeleteFunc(slices.Clone(allControllers), func(controller string) bool { return g.outer[controller] != dir })
		}
		if slices.Contains(g.innerDirs(), dir) {
			dir = filepath.Join(dir, innerDir)
		}
		views[strings.Join(names, ",")] = dir
	}
	return views
}

// ServerRanOutOfMemory reports whether the kernel has killed the server for want of memory.
func (g *Group) ServerRanOutOfMemory() bool {
	if g.outer["memory"] == "" {
		return false
	}
	// A kill is counted in the group that the process was in.
	path := filepath.Join(g.outer["memory"], "memory.oom_control")
	if g.unified {
		path = filepath.Join(g.outer["memory"], serverDir, "memory.events")
	}
	events, err := os.Open(path)
	if err != nil {
		return false
	}
	defer events.Close()
	return oomcount.Read(events) > 0
}

// Freeze returns once every process of the sandbox stands still.
func (g *Group) Freeze(ctx context.Context) error {
	control, order, status, done := "freezer.state", "FROZEN", "freezer.state", "FROZEN"
	if g.unified {
		control, order, status, done = "cgroup.freeze", "1", "cgroup.events", "frozen 1"
	}
	dir := g.outer["freezer"]
	// On v1 an attempt can hang for good: a process in exec waits for its other threads to
	// exit, and those are frozen. So each attempt has a time, and a thaw follows it.
	for patience := 10 * time.Millisecond; ; patience *= 2 {
		if err := write(dir, control, order); err != nil {
			return err
		}
		attempt, cancel := context.WithTimeout(ctx, patience)
		err := poll(attempt, func() (bool, error) {
			state, err := os.ReadFile(filepath.Join(dir, status))
			return strings.Contains(string(state), done), err
		})
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
			return err
		}
		if err := thaw(dir); err != nil {
			return err
		}
		time.Sleep(patience / 2)
	}
}

// Thaw undoes [Group.Freeze].
func (g *Group) Thaw() error { return thaw(g.outer["freezer"]) }

func thaw(dir string) error {
	err := write(dir, "freezer.state", "THAWED")
	if errors.Is(err, fs.ErrNotExist) {
		return write(dir, "cgroup.freeze", "0")
	}
	return err
}

// Remove removes a group whose processes have been killed, and waits for them to go.
func Remove(ctx context.Context, dirs []string) error {
	for _, dir := range dirs {
		_ = thaw(dir) // on v1 a frozen process does not die; most hierarchies have no freezer
	}
	for _, dir := range dirs {
		if err := removeTree(ctx, dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("remove the cgroup %s: %w", dir, err)
		}
	}
	return nil
}

func removeTree(ctx context.Context, dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if !entry.IsDir() {
			continue
		}
		if err := removeTree(ctx, filepath.Join(dir, entry.Name())); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return poll(ctx, func() (bool, error) {
		err := syscall.Rmdir(dir)
		if errors.Is(err, syscall.EBUSY) { // its processes are still dying
			return false, nil
		}
		return true, err
	})
}

func write(dir, name, value string) error {
	file, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(value)
	return errors.Join(err, file.Close())
}

// poll waits for a change that the kernel makes in its own time, for at most 10 s.
func poll(ctx context.Context, done func() (bool, error)) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	for pause := 200 * time.Microsecond; ; pause = min(2*pause, 20*time.Millisecond) {
		if ok, err := done(); ok || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
}
