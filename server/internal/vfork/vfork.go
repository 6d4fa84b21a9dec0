// Package vfork starts programs, as syscall.ForkExec does, and can do more between fork and exec.
//
// Go runs only its own fixed steps in a forked child. For any other, such as entering a cgroup or
// a user namespace, a Go program has to execute itself again, which costs three times as much as
// starting a small program. Here the child follows a list of system calls that the parent has
// written. It borrows the parent's memory meanwhile, so nothing is copied.
package vfork

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// Attr describes a new process, which always leads a session of its own and has the default
// action for every signal.
type Attr struct {
	// Dir is its working directory. Empty means this process's.
	Dir string
	Env []string
	// Files become its descriptors, from 0.
	Files []uintptr
	// RoomForFiles, unless 0, is how many descriptors it can then open without delay. Once a process
	// has threads, each doubling of its table, from 64 on, waits some 10 ms for the kernel's RCU.
	RoomForFiles int
	// OwnsTerminal makes the first of Files its controlling terminal.
	OwnsTerminal bool
	// Credential, unless nil, has its ids and its groups.
	Credential *syscall.Credential
	// FileLocks, unless 0, is its soft limit on file locks, if the hard limit allows that.
	FileLocks uint64

	// The rest is for sandboxes, and works on amd64 and arm64 only. A process that gets another
	// namespace closes all descriptors but Files before the exec.

	// Namespaces are the CLONE_NEW flags of those that are made for it.
	Namespaces uintptr
	// Capabilities are kept across the exec, and all others are given up. Nil changes nothing.
	Capabilities []uintptr
	// UserNamespace, unless nil, is one for it to enter.
	UserNamespace *os.File
	// Cgroup, unless nil, is the directory of the cgroup v2 in which it is made. That takes
	// clone3, which a seccomp filter may refuse.
	Cgroup *os.File
	// CgroupEntrances are files to which it writes "0", which enters their cgroups.
	CgroupEntrances []*os.File
	// Filter, unless nil, is a seccomp filter for it.
	Filter []unix.SockFilter
}

// Process is a child that has executed its program. The caller reaps it.
type Process struct {
	PID int
	// PIDFD is the caller's to close. It is -1 on a kernel that has none.
	PIDFD int
}

// Start returns once the exec can no longer fail. For a moment longer, /proc may show the child with
// this process's memory. If the cause of a failure is in the program, its directory, its ids or its
// descriptors, the error is a bare [syscall.Errno].
func Start(path string, argv []string, attr *Attr) (Process, error) { return start(path, argv, attr) }
