//go:build !darwin

package client

import (
	"os"
	"syscall"
)

// linuxSignal returns a signal's number in a sandbox, or 0. Go numbers Windows' signals as Linux does.
func linuxSignal(signal os.Signal) int {
	number, _ := signal.(syscall.Signal)
	return int(number)
}
