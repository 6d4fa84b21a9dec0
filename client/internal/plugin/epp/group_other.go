//go:build !unix

package epp

import "os/exec"

// Here a plugin that hangs is ended alone, and what it has started is not.

func startOwnGroup(*exec.Cmd) {}
func killGroup(cmd *exec.Cmd) { _ = cmd.Process.Kill() } // it may have ended already
