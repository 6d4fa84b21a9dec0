// Package intercept steps in before two kinds of system call that would fail in a local
// sandbox on an image, though they work on an ordinary machine.
//
//   - overlayfs cannot rename a directory of the image. Before such a rename, the directory is
//     moved into the sandbox's own layer.
//   - A sandbox with one id cannot change to another account. The call still fails, but the
//     program's standard error is told which flag would make it work.
//
// A seccomp filter stops the caller, the server does its part, and the call then goes on as it
// was made. So this grants nothing, and is no security boundary.
package intercept

import (
	"bytes"
	"errors"
	"os"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/seccomp"
)

// notification is the kernel's struct seccomp_notif: one call that is waiting.
type notification struct {
	id      uint64
	pid     uint32
	flags   uint32
	call    uint32
	arch    uint32
	address uint64
	args    [6]uint64
}

// response is the kernel's struct seccomp_notif_resp.
type response struct {
	id    uint64
	value int64
	errno int32
	flags uint32
}

type interceptor struct {
	listener int
	mover    *mover
	advised  map[uint32]bool
}

// Start intercepts the calls of this process and of all that it starts, if the root is an
// overlay. It must not be followed by an exec, since that would leave the calls unanswered.
func Start(hasAccounts bool) error {
	var root unix.Statfs_t
	if err := unix.Statfs("/", &root); err != nil || root.Type != unix.OVERLAYFS_SUPER_MAGIC {
		return err
	}
	mover, err := newMover()
	if err != nil {
		return err
	}
	filter := seccomp.Filter{Rules: []seccomp.Rule{renameRule}}
	if !hasAccounts {
		filter.Rules = append(filter.Rules, otherAccountRules()...)
	}
	listener, err := filter.InstallWithListener()
	if err != nil {
		return err
	}
	// From Linux 6.6 on, this lets caller and server hand the processor straight to each other.
	_, _, _ = unix.Syscall(unix.SYS_IOCTL, uintptr(listener), unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
	go (&interceptor{listener: listener, mover: mover, advised: map[uint32]bool{}}).serve()
	return nil
}

func (i *interceptor) serve() {
	for {
		var n notification
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(i.listener), unix.SECCOMP_IOCTL_NOTIF_RECV, uintptr(unsafe.Pointer(&n)))
		if errno != 0 {
			continue // a signal came, or the caller has died
		}
		if !isRename(n.call) {
			i.adviseAccounts(n)
			i.letGo(n)
			continue
		}
		// Nearly every rename needs nothing, and is let go at once. The others may take long.
		if stuck := i.mover.stuckDirs(n); len(stuck) > 0 {
			go func() {
				i.mover.free(n.pid, stuck)
				i.letGo(n)
			}()
			continue
		}
		i.letGo(n)
	}
}

// letGo lets the call go on into the kernel.
func (i *interceptor) letGo(n notification) {
	r := response{id: n.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
	for {
		// Any error but this one means that the caller has died.
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(i.listener), unix.SECCOMP_IOCTL_NOTIF_SEND, uintptr(unsafe.Pointer(&r)))
		if errno != unix.EINTR {
			return
		}
	}
}

func procPath(pid uint32, name string) string { return "/proc/" + strconv.Itoa(int(pid)) + "/" + name }

// readString reads a C string from the caller's memory.
func (n notification) readString(address uint64) (string, error) {
	var text []byte
	// A read stops at the end of a page, since the next one may not be mapped.
	const piece = 256
	for len(text) < unix.PathMax {
		buffer := make([]byte, min(piece, os.Getpagesize()-int(address%uint64(os.Getpagesize()))))
		local := unix.Iovec{Base: &buffer[0]}
		local.SetLen(len(buffer))
		if _, err := unix.ProcessVMReadv(int(n.pid), []unix.Iovec{local}, []unix.RemoteIovec{{Base: uintptr(address), Len: len(buffer)}}, 0); err != nil {
			return "", err
		}
		before, _, ended := bytes.Cut(buffer, []byte{0})
		if text = append(text, before...); ended {
			return string(text), nil
		}
		address += uint64(len(buffer))
	}
	return "", errors.New("the path is too long")
}
