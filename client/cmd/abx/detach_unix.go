//go:build !windows

package main

import "syscall"

// detachedProcess lets a process outlive the terminal that it was started from.
func detachedProcess() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }
