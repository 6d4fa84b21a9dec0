//go:build !windows

package main

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// signalNamed returns the signal of a name such as SIGKILL, or 0. The client turns this
// system's number into Linux's.
func signalNamed(name string) syscall.Signal { return unix.SignalNum(name) }
