//go:build race && exitonrace

package server

import (
	"os"
	"runtime"
	"time"
)

// scripts/build-for-test sets this file's tag. The race detector only prints a report and
// goes on, and no test reads the log of a sandbox's server. Ending the server makes the test
// that uses it fail. GORACE could ask for the same, but a provider gives its server an
// environment of its own.
func init() {
	const detectorsStatus = 66
	go func() {
		for range time.Tick(10 * time.Millisecond) {
			if runtime.RaceErrors() > 0 {
				os.Exit(detectorsStatus)
			}
		}
	}()
}
