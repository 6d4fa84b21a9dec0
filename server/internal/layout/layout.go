// Package layout is what the host, which builds a local sandbox, and the guest, which runs
// in it, must agree on: the paths of abx's own files, and the descriptors that the server
// inherits.
package layout

import (
	"fmt"
)

// Paths inside every local sandbox. RuntimeDir is a read-only mount directly under the
// root, so the workload can neither change it nor move it aside.
const (
	RuntimeDir = "/.abx"
	BinDir     = RuntimeDir + "/bin"
	ServerPath = BinDir + "/" + ServerName
	// IDsPath holds the uid and the gid of the sandbox's account, which a process
	// cannot ask the kernel for while its user namespace has no id map.
	IDsPath = RuntimeDir + "/ids"
)

// UsualPath is the PATH of a sandbox whose image has none, before the directories of its user and of abx.
const UsualPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/usr/local/go/bin"

// The names by which the server is on a sandbox's PATH.
const (
	ServerName  = "abx-server"
	ServerAlias = "agent-sandbox-server"
)

// The descriptors that the server of a local sandbox inherits.
const (
	// ListenerFD is the socket on which clients connect.
	ListenerFD = 3
	// StarterFD leads to the supervisor, which sends the launch description.
	StarterFD = 4
	// FirstCgroupFD is the first of the descriptors that [Confinement] counts.
	FirstCgroupFD = 5
	// RenewalFD takes that place in a virtual machine. See controlv1.Launch.
	RenewalFD = 5
)

// CommandsCgroup holds the commands of a sandbox that has its own kernel.
const CommandsCgroup = "/sys/fs/cgroup/commands"

// ServerMemory is the room, in bytes, that the server has beside a sandbox's memory limit.
const ServerMemory = 256 << 20

// ConfinementEnv names the variable that tells a server that it is in a local sandbox.
// Its value is a [Confinement].
const ConfinementEnv = "ABX_CONFINED"

// Confinement is what a server needs to know about the local sandbox around it.
type Confinement struct {
	// Cgroups is the number of cgroup files, from [FirstCgroupFD] on. A command comes under
	// the sandbox's limits by writing "0" to each of them.
	Cgroups int
	// CountsOOM says that one more descriptor follows: the cgroup file that counts the
	// processes which the memory limit has killed.
	CountsOOM bool
}

// String returns the value of [ConfinementEnv]. An image may bring a server of another
// release, so the leading fields must keep their form.
func (c Confinement) String() string {
	return fmt.Sprint(FirstCgroupFD, c.Cgroups, c.CountsOOM)
}

// ParseConfinement undoes [Confinement.String].
func ParseConfinement(value string) (Confinement, error) {
	var c Confinement
	var firstFD int
	_, err := fmt.Sscan(value, &firstFD, &c.Cgroups, &c.CountsOOM)
	return c, err
}
