package process

import (
	"os"
	"os/signal"
	"runtime"

	"golang.org/x/sys/unix"
)

// Orphans become children of the main thread of pid 1. If that thread never forks,
// it can wait for its own children without taking a status that other code waits for.
func init() {
	if os.Getpid() == 1 {
		runtime.LockOSThread()
	}
}

// ReapWhile runs work, and meanwhile reaps orphans if this process is pid 1.
// It must be called from the main goroutine.
func ReapWhile(work func()) {
	if unix.Gettid() != 1 {
		work()
		return
	}
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, unix.SIGCHLD)
	defer signal.Stop(exits)
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	for {
		if pid, _ := unix.Wait4(-1, nil, unix.WNOHANG|unix.WNOTHREAD, nil); pid > 0 {
			continue
		}
		select {
		case <-exits:
		case <-done:
			return
		}
	}
}
