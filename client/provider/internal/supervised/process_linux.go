package supervised

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

// dialSocket goes through the directory's descriptor, since a socket's path may have
// only 107 bytes.
func dialSocket(ctx context.Context, dir, name string) (net.Conn, error) {
	fd, err := unix.Open(dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	return new(net.Dialer).DialContext(ctx, "unix", fmt.Sprintf("/proc/self/fd/%d/%s", fd, name))
}

// startDetached starts cmd in a session of its own, with a socket as its standard input.
// It returns the other end, and a channel that is closed when cmd has been reaped.
func startDetached(cmd *exec.Cmd) (*net.UnixConn, <-chan struct{}, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "link"), os.NewFile(uintptr(pair[1]), "link")
	defer ours.Close()
	defer theirs.Close()
	link, err := net.FileConn(ours)
	if err != nil {
		return nil, nil, err
	}
	cmd.Stdin, cmd.SysProcAttr = theirs, &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return nil, nil, errors.Join(err, link.Close())
	}
	reaped := make(chan struct{})
	go func() {
		defer close(reaped)
		// Wait alone would hold a thread for each sandbox.
		process := watch(cmd.Process.Pid)
		awaitExit(process)
		process.Close()
		_ = cmd.Wait()
	}()
	return link.(*net.UnixConn), reaped, nil
}

// watch returns a handle on a process, or nil if it has gone.
func watch(pid int) *os.File {
	fd, err := unix.PidfdOpen(pid, unix.PIDFD_NONBLOCK)
	if err != nil {
		return nil
	}
	return os.NewFile(uintptr(fd), "process")
}

// watchPeer is watch for the process that listens at the other end of a socket.
func watchPeer(conn net.Conn) (process *os.File) {
	if raw, err := conn.(*net.UnixConn).SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
				process = watch(int(peer.Pid))
			}
		})
	}
	return process
}

// awaitExit returns when the process has ended, or its handle is closed or nil.
func awaitExit(process *os.File) {
	if raw, err := process.SyscallConn(); err == nil {
		_ = raw.Read(func(fd uintptr) bool {
			for {
				if ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0); !errors.Is(err, unix.EINTR) {
					return ready != 0
				}
			}
		})
	}
}
