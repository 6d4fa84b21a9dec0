// Package idmap says which of the host's ids a sandbox's accounts are, and starts processes
// in a user namespace that maps them so.
//
// A sandbox has one id by default. One with real accounts has 65,536: its user is the same id
// on the host as in any other sandbox, so that what it writes to a mount is its creator's, and
// all the others, root too, are subordinate ids that belong to no account on the host.
package idmap

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// UserID is the uid and gid of the account that a sandbox gets, unless its image has one.
	UserID = 1000
	// Count is the number of ids in a sandbox with real accounts.
	Count = 1 << 16
)

// Range maps one kind of id: users or groups.
type Range struct {
	// Inside is the id that is Host on the host.
	Inside, Host int
	// Subordinate, unless 0, is the host's id for the sandbox's id 0. The other ids follow it.
	Subordinate int
}

// Map has the ids of one sandbox.
type Map struct{ Users, Groups Range }

// HasAccounts reports whether there is more than one id.
func (m Map) HasAccounts() bool { return m.Users.Subordinate != 0 }

// Shifted reports whether the sandbox's user is not this process's. Only root makes such a sandbox.
func (m Map) Shifted() bool { return m.Users.Host != os.Geteuid() }

func (r Range) lines() []syscall.SysProcIDMap {
	own := syscall.SysProcIDMap{ContainerID: r.Inside, HostID: r.Host, Size: 1}
	if r.Subordinate == 0 {
		return []syscall.SysProcIDMap{own}
	}
	above := r.Inside + 1
	return []syscall.SysProcIDMap{
		{ContainerID: 0, HostID: r.Subordinate, Size: r.Inside},
		own,
		{ContainerID: above, HostID: r.Subordinate + above, Size: Count - above},
	}
}

// Start starts cmd in a new user namespace. cmd.SysProcAttr must be set, and the process
// keeps its own ids and gets only the capabilities in AmbientCaps.
//
// The map may not be in place until [Map.Finish] has returned, so the process must wait to be
// told before it does anything.
func (m Map) Start(cmd *exec.Cmd) error {
	attr := cmd.SysProcAttr
	attr.Cloneflags |= unix.CLONE_NEWUSER
	if !m.needsHelpers() {
		attr.UidMappings, attr.GidMappings = m.Users.lines(), m.Groups.lines()
		attr.GidMappingsEnableSetgroups = m.Shifted()
	}
	return cmd.Start()
}

// needsHelpers reports whether the map is more than an ordinary user may write.
func (m Map) needsHelpers() bool { return m.HasAccounts() && !m.Shifted() }

// Write gives this map to the new user namespace of a process that waits for it.
func (m Map) Write(pid int) error {
	if m.needsHelpers() {
		return m.Finish(pid)
	}
	dir := "/proc/" + strconv.Itoa(pid) + "/"
	if err := os.WriteFile(dir+"uid_map", m.Users.text(), 0); err != nil {
		return err
	}
	// An ordinary user may map a group only after giving up setgroups.
	if !m.Shifted() {
		if err := os.WriteFile(dir+"setgroups", []byte("deny"), 0); err != nil {
			return err
		}
	}
	return os.WriteFile(dir+"gid_map", m.Groups.text(), 0)
}

func (r Range) text() (text []byte) {
	for _, line := range r.lines() {
		text = fmt.Appendln(text, line.ContainerID, line.HostID, line.Size)
	}
	return text
}

// Finish completes what [Map.Start] began.
func (m Map) Finish(pid int) error {
	if !m.needsHelpers() {
		return nil
	}
	for helper, ids := range map[string]Range{"newuidmap": m.Users, "newgidmap": m.Groups} {
		args := []string{strconv.Itoa(pid)}
		for _, line := range ids.lines() {
			args = append(args, strconv.Itoa(line.ContainerID), strconv.Itoa(line.HostID), strconv.Itoa(line.Size))
		}
		if output, err := exec.Command(helper, args...).CombinedOutput(); err != nil {
			return &Unavailable{
				Cause: fmt.Sprintf("%s failed: %v %s", helper, err, strings.TrimSpace(string(output))),
				Cure:  "Install newuidmap and newgidmap: `sudo apt install uidmap`, or `sudo dnf install shadow-utils`. They cannot work under no_new_privs.",
			}
		}
	}
	return nil
}

// Unavailable is the error of a host that cannot give a sandbox real accounts.
type Unavailable struct{ Cause, Cure string }

func (e *Unavailable) Error() string { return e.Cause }
