package spawn

import (
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"
)

// BoundThisThread is for a sandbox with real accounts. Its server has two capabilities more
// than its root may have: CAP_SYS_ADMIN to install a seccomp filter, and CAP_SYS_PTRACE to look
// into other accounts' processes. This takes them out of the calling thread's bounding set, so
// that no program which the thread starts or executes gets them.
//
// It locks the goroutine to the thread for good.
func BoundThisThread() error {
	runtime.LockOSThread()
	for _, capability := range []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_SYS_PTRACE} {
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); err != nil {
			return fmt.Errorf("keep a capability from the sandbox's programs: %w", err)
		}
	}
	return nil
}

// boundedThread runs functions on one thread, which has given up some privileges. Those belong
// to a thread, so every command must be forked there.
type boundedThread chan func()

func newBoundedThread(bound func() error) (boundedThread, error) {
	work, started := make(boundedThread), make(chan error)
	go func() {
		runtime.LockOSThread()
		err := bound()
		if started <- err; err != nil {
			return
		}
		for do := range work {
			do()
		}
	}()
	return work, <-started
}

func (t boundedThread) run(do func()) {
	done := make(chan struct{})
	t <- func() {
		defer close(done)
		do()
	}
	<-done
}
