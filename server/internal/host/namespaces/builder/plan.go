// Package builder puts a local sandbox together: namespaces, a root file system, Landlock
// and seccomp around one program, the server.
//
// [Start] runs in the supervisor, and starts the builder proper: this binary again, as pid 1
// of the new namespaces. That replaces itself with the server once nothing of the host is
// left in its reach.
//
// The package imports little, because the builder runs from an init function and waits for
// the initialisers of all that it imports.
package builder

import (
	"slices"

	"github.com/agent-sandbox-go/abx/server/internal/host/idmap"
	"github.com/agent-sandbox-go/abx/server/internal/identity"
)

// Plan describes one sandbox. Host paths are absolute.
type Plan struct {
	// Dir is an empty host directory. The sandbox's changes go to its subdirectory
	// ChangesDir.
	Dir string
	// Layers are the read-only trees under the changes, the top one first.
	Layers []string
	// HostSystem shows the host's system directories, in place of an image's.
	HostSystem bool
	// Hidden are host directories to cover if they lie in a system directory.
	Hidden []string
	Mounts []Mount
	// IDs map the sandbox's accounts to the host's ids.
	IDs idmap.Map
	// Nested lets the workload make namespaces of its own.
	Nested bool
	// DiskBytes, unless 0, limits what the sandbox can write.
	DiskBytes int64
	// CgroupViews are host directories to show under /sys/fs/cgroup, by their names there.
	CgroupViews map[string]string

	Hostname string
	Account  identity.Account
	// WorkDir is made if it is missing.
	WorkDir string
	// RuntimeFiles are written to layout.RuntimeDir, by name.
	RuntimeFiles map[string][]byte

	// Args and Env are the server's, Args without the program's name.
	Args, Env []string
}

// Mount shows a host directory or file inside.
type Mount struct {
	Source, Target string
	Writable       bool
}

// Subdirectories of Plan.Dir.
const (
	ChangesDir = "changes"
	workDir    = "work"
	rootDir    = "root"
	diskDir    = "disk" // where the tmpfs of a limited disk is mounted
)

func (p *Plan) writesToHost() bool {
	return slices.ContainsFunc(p.Mounts, func(m Mount) bool { return m.Writable })
}

// order is what the builder is told: the plan, and what [Start] has added to it.
type order struct {
	Plan
	Binary string
	// SharedEtc are the paths in the host's /etc to show, if it has them.
	SharedEtc []string
	// Trees are mounts that the supervisor has cloned, as descriptors by their place inside.
	Trees map[string]int
	// Inherited is the number of descriptors, from 3, that the server keeps.
	Inherited int
	// ServerCgroups are descriptors of the files by which the server enters its cgroups.
	// CommandCgroups counts those for commands, from layout.FirstCgroupFD on.
	ServerCgroups  []int
	CommandCgroups int
	// Shifted means that the sandbox's id is not its creator's.
	Shifted bool
}
