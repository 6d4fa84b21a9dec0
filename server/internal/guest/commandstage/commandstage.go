// Package commandstage is a short run of the server's binary between fork and exec, which makes a
// program root of a new user namespace. The server is not dumpable, so neither it nor a child that
// has not yet executed anything may write an id map.
//
// The stage is the sandbox's binary, and the server that starts it may be an image's own, of
// another release. So its name and its first argument are fixed. It also enters cgroups.
//
// The package imports little, because the stage runs from an init function and waits for
// the initialisers of all that it imports.
package commandstage

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/layout"
	"github.com/agent-sandbox-go/abx/server/internal/seccomp"
	"github.com/agent-sandbox-go/abx/server/internal/stage"
	"github.com/agent-sandbox-go/abx/server/internal/vfork"
)

const stageName = "__abx-command"

// cannotExecute is the status that shells give to a program that was found but did not start.
const cannotExecute = 126

// RootCapabilities reach only the sandbox's own files. SYS_ADMIN is for writing the id map,
// and SETFCAP for the map with which sudo goes from root back to the user.
var RootCapabilities = []uintptr{
	unix.CAP_CHOWN, unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_FSETID, unix.CAP_KILL, unix.CAP_SETGID,
	unix.CAP_SETUID, unix.CAP_SYS_CHROOT, unix.CAP_SYS_ADMIN, unix.CAP_SETFCAP,
}

// options are what the stage is told, in its first argument.
type options struct {
	asRoot bool
	// firstCgroup and cgroups give the descriptors of the cgroups to enter.
	firstCgroup, cgroups int
}

// AsRoot returns what to execute in place of a program, and changes attr to suit. The
// program then runs as root of a user namespace of its own.
func AsRoot(path string, argv []string, attr *vfork.Attr) (string, []string) {
	attr.Namespaces, attr.Capabilities = unix.CLONE_NEWUSER, RootCapabilities
	encoded := fmt.Sprint(true, len(attr.Files), len(attr.CgroupEntrances)) // the fields of options
	// The stage enters them last, since its Go runtime may not fit under their limits.
	for _, entrance := range attr.CgroupEntrances {
		attr.Files = append(attr.Files, entrance.Fd())
	}
	attr.CgroupEntrances = nil
	return layout.ServerPath, stage.Args(stageName, append([]string{encoded, path}, argv...)...)
}

func init() {
	stage.Enter(stageName, func(args []string) error {
		if len(args) < 3 {
			return errors.New("no command was given")
		}
		var o options
		if _, err := fmt.Sscan(args[0], &o.asRoot, &o.firstCgroup, &o.cgroups); err != nil {
			return fmt.Errorf("read the options %q: %w", args[0], err)
		}
		program, argv := args[1], args[2:]
		err := o.execute(program, argv)
		fmt.Fprintf(os.Stderr, "%s: %v\n", program, err)
		os.Exit(cannotExecute)
		return nil
	})
}

// execute returns only if it fails.
func (o options) execute(program string, argv []string) error {
	if o.asRoot {
		if err := becomeRoot(); err != nil {
			return fmt.Errorf("become root: %w", err)
		}
	}
	for fd := o.firstCgroup; fd < o.firstCgroup+o.cgroups; fd++ {
		if _, err := unix.Write(fd, []byte("0")); err != nil {
			return fmt.Errorf("come under the sandbox's limits: %w", err)
		}
		unix.CloseOnExec(fd)
	}
	return syscall.Exec(program, argv, os.Environ())
}

func becomeRoot() error {
	ids, err := os.ReadFile(layout.IDsPath)
	if err != nil {
		return err
	}
	var uid, gid int
	if _, err := fmt.Sscan(string(ids), &uid, &gid); err != nil {
		return fmt.Errorf("read %s: %w", layout.IDsPath, err)
	}
	for _, file := range []struct{ name, content string }{
		{"setgroups", "deny"},
		{"uid_map", fmt.Sprint(0, uid, 1)},
		{"gid_map", fmt.Sprint(0, gid, 1)},
	} {
		if err := os.WriteFile("/proc/self/"+file.name, []byte(file.content), 0); err != nil {
			return err
		}
	}
	return IgnoreChown().Install()
}

// IgnoreChown returns a filter under which chown succeeds and does nothing. With one
// id there is nobody to give a file to, yet tar and dpkg try when they are root, and stop if that fails.
func IgnoreChown() seccomp.Filter {
	chowns := append([]uint32{unix.SYS_FCHOWN, unix.SYS_FCHOWNAT}, seccomp.OldChownCalls...)
	return seccomp.Filter{Rules: []seccomp.Rule{{Calls: chowns, Then: seccomp.Fail(0)}}}
}
