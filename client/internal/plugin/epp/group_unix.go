//go:build unix

package epp

import (
	"os/exec"
	"syscall"
)

// startOwnGroup also keeps a terminal's Ctrl-C from the plugin, which may have work to finish for us.
func startOwnGroup(cmd *exec.Cmd) { cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} }

func killGroup(cmd *exec.Cmd) { _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) } // it may have ended already
