package client

import (
	"os"
	"syscall"
)

var renumbered = map[syscall.Signal]int{
	syscall.SIGBUS: 7, syscall.SIGUSR1: 10, syscall.SIGUSR2: 12, syscall.SIGCHLD: 17, syscall.SIGCONT: 18, syscall.SIGSTOP: 19,
	syscall.SIGTSTP: 20, syscall.SIGURG: 23, syscall.SIGIO: 29, syscall.SIGSYS: 31, syscall.SIGEMT: 0, syscall.SIGINFO: 0,
}

// linuxSignal returns a signal's number in a sandbox, or 0.
func linuxSignal(signal os.Signal) int {
	number, _ := signal.(syscall.Signal)
	if linux, differs := renumbered[number]; differs {
		return linux
	}
	return int(number)
}
