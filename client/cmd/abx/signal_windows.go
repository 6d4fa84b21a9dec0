package main

import (
	"slices"
	"strings"
	"syscall"
)

// linuxSignals are in the order of their numbers, from 1.
const linuxSignals = `SIGHUP SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGBUS SIGFPE SIGKILL SIGUSR1 SIGSEGV SIGUSR2 SIGPIPE SIGALRM
	SIGTERM SIGSTKFLT SIGCHLD SIGCONT SIGSTOP SIGTSTP SIGTTIN SIGTTOU SIGURG SIGXCPU SIGXFSZ SIGVTALRM SIGPROF SIGWINCH SIGIO SIGPWR SIGSYS`

// signalNamed returns the signal of a name such as SIGKILL, or 0. Windows has few of its
// own, so the number is Linux's.
func signalNamed(name string) syscall.Signal {
	return syscall.Signal(slices.Index(strings.Fields(linuxSignals), name) + 1)
}
