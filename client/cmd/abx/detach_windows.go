package main

import (
	"syscall"

	"golang.org/x/sys/windows"
)

// detachedProcess lets a process outlive the console that it was started from.
func detachedProcess() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{CreationFlags: windows.DETACHED_PROCESS | windows.CREATE_NEW_PROCESS_GROUP}
}
