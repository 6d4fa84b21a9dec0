// Package landlock confines a thread, and all that it executes, to the files that it lists.
package landlock

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// Needs completes a message about a kernel that has refused.
const Needs = `Landlock, which needs Linux 5.19 and "landlock" in the boot parameter lsm=`

// AllRights is every right to files. Those that this kernel does not know are left out where it is used.
const AllRights = unix.LANDLOCK_ACCESS_FS_TRUNCATE<<1 - 1

// Ruleset is a list of what will be allowed.
type Ruleset struct {
	fd      int // -1 if this kernel can restrict nothing of what was asked
	handled uint64
}

// New starts an empty list. On newer kernels it also forbids signals and abstract sockets that
// lead out. Unless it restricts files, which forbids mounting too, it does only that.
func New(restrictsFiles bool) (*Ruleset, error) {
	abi, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	if errno != 0 {
		return nil, errno
	}
	var attr unix.LandlockRulesetAttr
	if restrictsFiles {
		attr.Handled_access_fs = AllRights
	}
	if abi < 3 {
		attr.Handled_access_fs &^= unix.LANDLOCK_ACCESS_FS_TRUNCATE
	}
	if abi >= 6 {
		attr.Scoped = unix.LANDLOCK_SCOPE_SIGNAL | unix.LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET
	}
	if attr == (unix.LandlockRulesetAttr{}) {
		return &Ruleset{fd: -1}, nil
	}
	fd, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr), 0)
	if errno != 0 {
		return nil, errno
	}
	return &Ruleset{fd: int(fd), handled: attr.Handled_access_fs}, nil
}

// Allow grants rights to a file, or to all that is beneath a directory.
func (r *Ruleset) Allow(path string, rights uint64) error {
	if r.handled == 0 {
		return nil
	}
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	rule := unix.LandlockPathBeneathAttr{Allowed_access: rights & r.handled, Parent_fd: int32(fd)}
	if _, _, errno := unix.Syscall6(unix.SYS_LANDLOCK_ADD_RULE, uintptr(r.fd), unix.LANDLOCK_RULE_PATH_BENEATH, uintptr(unsafe.Pointer(&rule)), 0, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

// Enter confines the calling thread for good. It needs no_new_privs, or CAP_SYS_ADMIN.
func (r *Ruleset) Enter() error {
	if r.fd < 0 {
		return nil
	}
	defer unix.Close(r.fd)
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, uintptr(r.fd), 0, 0); errno != 0 {
		return errno
	}
	return nil
}
