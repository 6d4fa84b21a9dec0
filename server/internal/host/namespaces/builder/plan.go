// Package builder puts a local sandbox together: namespaces, a root file system, Landlock
// and seccomp around one program, the server.
//
// The supervisor starts a [Process]: this binary again, as pid 1 of the new namespaces. That gets a
// [Plan], and replaces itself with the server once nothing of the host is left in its reach.
//
// The package imports little, because the builder runs from an init function and waits for
// the initialisers of all that it imports.
package builder

import (
	"slices"

	"github.com/agent-sandbox-go/abx/server/internal/identity"
)

// Plan describes one sandbox. Host paths are absolute.
type Plan struct {
	// Binary is the server.
	Binary string
	// Dir is a host directory with the empty subdirectories that [Plan.Subdirs] names.
	Dir string
	// Layers are the read-only trees under the changes, the top one first.
	Layers []string
	// HostSystem shows the host's system directories, in place of an image's.
	HostSystem bool
	// Hidden are host directories to cover if they lie in a system directory.
	Hidden []string
	Mounts []Mount
	// HasAccounts says that real accounts are mapped, and not only Account.
	HasAccounts bool
	// Shifted means that the sandbox's id on the host is not its creator's.
	Shifted bool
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
	changesDir = "changes"
	workDir    = "work"
	rootDir    = "root"
	diskDir    = "disk" // where the tmpfs of a limited disk is mounted
)

// Subdirs names what must be in Dir, and belong to the sandbox.
func (p *Plan) Subdirs() []string {
	names := []string{changesDir, rootDir}
	if len(p.Layers) > 0 {
		names = append(names, workDir)
	}
	if p.DiskBytes > 0 {
		names = append(names, diskDir)
	}
	return names
}

func (p *Plan) writesToHost() bool {
	return slices.ContainsFunc(p.Mounts, func(m Mount) bool { return m.Writable })
}

// order is what the builder is told: the plan, and what the descriptors that come with it are.
// They come in the order of the fields.
type order struct {
	Plan
	// Inherited counts those that the server keeps, from 1 on.
	Inherited int
	// ServerCgroups counts the files by which the server enters its cgroups.
	ServerCgroups int
	// Trees are the places of the mounts that the supervisor has cloned.
	Trees []string
	// CommandCgroups counts the entrances for commands, which are among the inherited, from layout.FirstCgroupFD on.
	CommandCgroups int

	// [order.adopt] fills these in.
	serverCgroups []int
	trees         map[string]int
}
