//go:build amd64 || arm64

package stopsignal

import (
	"context"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The handler adds increment to the eventfd counter.
var counter, increment uint64 //nolint:unused // The assembly reads them.

// entries returns the addresses of the handler, and of the code to which it returns.
func entries() (handler, restorer uintptr)

// action is the kernel's struct sigaction.
type action struct{ handler, flags, restorer, mask uintptr }

// The flags of an action. Go requires that a handler runs on the thread's alternate stack.
const (
	hasRestorer = 0x04000000
	onStack     = 0x08000000
	restart     = 0x10000000
)

func catch() (context.Context, error) {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, os.NewSyscallError("eventfd", err)
	}
	counter, increment = uint64(fd), 1
	caught := action{flags: hasRestorer | onStack | restart, mask: ^uintptr(0)}
	caught.handler, caught.restorer = entries()
	for _, signal := range signals {
		_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(signal.(unix.Signal)), uintptr(unsafe.Pointer(&caught)), 0, unsafe.Sizeof(caught.mask), 0, 0)
		if errno != 0 {
			return nil, os.NewSyscallError("sigaction", errno)
		}
	}
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		// This never ends, so that the descriptor stays open for as long as a signal can come.
		for file := os.NewFile(uintptr(fd), "signals"); ; stop() {
			_, _ = file.Read(make([]byte, unsafe.Sizeof(increment))) // an eventfd cannot fail
		}
	}()
	return ctx, nil
}
