package sudo

import (
	"errors"
	"net"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// peer is the process that has connected to the broker, as the kernel tells it.
type peer struct {
	pid, uid int
	// pidfd is -1 before Linux 6.5.
	pidfd int
}

func peerOf(link *net.UnixConn) (p peer, err error) {
	raw, err := link.SyscallConn()
	if err != nil {
		return p, err
	}
	closed := raw.Control(func(fd uintptr) {
		var credentials *unix.Ucred
		if credentials, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err != nil {
			return
		}
		p.pid, p.uid = int(credentials.Pid), int(credentials.Uid)
		p.pidfd, err = unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_PEERPIDFD)
		if errors.Is(err, unix.ENOPROTOOPT) {
			p.pidfd, err = -1, nil
		}
	})
	if closed != nil {
		return p, closed
	}
	return p, err
}

func (p peer) close() {
	if p.pidfd >= 0 {
		unix.Close(p.pidfd)
	}
}

// checkNotNested fails if the peer is more confined than the server, so that a command started
// by the server would be a way out. The links in /proc/PID/ns would say that best, but a server
// in a container may not read them. It may read the files that are compared here.
func (p peer) checkNotNested() error {
	read := func(name string) (theirs, ours string, err error) {
		theirFile, err := os.ReadFile("/proc/" + strconv.Itoa(p.pid) + "/" + name)
		if err != nil {
			return "", "", err
		}
		ourFile, err := os.ReadFile("/proc/self/" + name)
		return string(theirFile), string(ourFile), err
	}
	for _, view := range []struct{ file, difference string }{
		{"uid_map", "the caller is in another user namespace"},
		// No two namespaces share the id of a mount, and the paths start from the process's root.
		{"mountinfo", "the caller has other mounts, or another root"},
	} {
		theirs, ours, err := read(view.file)
		if err != nil {
			return err
		}
		if theirs != ours {
			return errors.New(view.difference)
		}
	}
	theirs, ours, err := read("status")
	if err != nil {
		return err
	}
	switch {
	case len(statusField(theirs, "NSpid")) != len(statusField(ours, "NSpid")):
		return errors.New("the caller is in another PID namespace")
	case statusNumber(theirs, "Seccomp_filters") > statusNumber(ours, "Seccomp_filters"):
		return errors.New("the caller has a seccomp filter of its own")
	case statusNumber(theirs, "NoNewPrivs") > statusNumber(ours, "NoNewPrivs"):
		return errors.New("the caller has set no_new_privs")
	}
	// The files were the peer's only if its pid has not passed to another process meanwhile.
	if p.pidfd >= 0 {
		return unix.PidfdSendSignal(p.pidfd, 0, nil, 0)
	}
	return nil
}

// statusField returns the words of one line of /proc/PID/status.
func statusField(status, name string) []string {
	_, rest, _ := strings.Cut(status, "\n"+name+":")
	line, _, _ := strings.Cut(rest, "\n")
	return strings.Fields(line)
}

// statusNumber returns 0 for a line that this kernel does not have.
func statusNumber(status, name string) int {
	number, _ := strconv.Atoi(strings.Join(statusField(status, name), ""))
	return number
}
