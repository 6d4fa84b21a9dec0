package sudo

import (
	"os"
	"os/signal"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// catchSignals catches the signals that are passed on to the command, and any others given.
// One that the caller ignores, as under nohup, stays ignored.
func catchSignals(others ...os.Signal) <-chan os.Signal {
	caught := make(chan os.Signal, 16)
	for _, sig := range append(others, unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM) {
		if !signal.Ignored(sig) {
			signal.Notify(caught, sig)
		}
	}
	return caught
}

// inForeground reports whether this process gets the signals of a terminal's keys.
func inForeground() bool {
	terminal, err := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(terminal)
	group, err := unix.IoctlGetUint32(terminal, unix.TIOCGPGRP)
	return err == nil && int(group) == unix.Getpgrp()
}

// exitLike ends this process as the command ended: with its status, or by its signal.
func exitLike(status syscall.WaitStatus) {
	if !status.Signaled() {
		os.Exit(status.ExitStatus())
	}
	// Go would ignore some signals and print its stacks for others, and has no call to
	// bring back the default action. A zeroed struct sigaction is that action.
	var defaultAction [4]uint64
	const signalSetBytes = 8
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) // a core file would replace the command's
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(status.Signal()), uintptr(unsafe.Pointer(&defaultAction)), 0, signalSetBytes, 0, 0)
	_ = unix.Tgkill(os.Getpid(), unix.Gettid(), status.Signal())
	os.Exit(128 + int(status.Signal()))
}
