package sudo

import (
	"io"
	"os"
	"sync/atomic"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
)

// relay joins the caller's terminal to a new one, which the command controls.
type relay struct {
	near, far *os.File
	// modes are those that the caller's terminal had.
	modes           *unix.Termios
	commandHasEnded atomic.Bool
	drained         chan struct{}
}

func isTerminal(fd int) bool {
	_, err := unix.IoctlGetTermios(fd, unix.TCGETS)
	return err == nil
}

func startRelay() (r *relay, err error) {
	r = &relay{drained: make(chan struct{})}
	if r.modes, err = unix.IoctlGetTermios(0, unix.TCGETS); err != nil {
		return nil, err
	}
	if r.near, r.far, err = pty.Open(); err != nil {
		return nil, err
	}
	if err := unix.IoctlSetTermios(int(r.far.Fd()), unix.TCSETS, r.modes); err != nil {
		return nil, err
	}
	r.resize()
	// The new terminal does the echoing, the editing and the signals.
	raw := *r.modes
	raw.Iflag &^= unix.ICRNL | unix.INLCR | unix.IGNCR | unix.IXON | unix.ISTRIP
	raw.Oflag &^= unix.OPOST
	raw.Lflag &^= unix.ECHO | unix.ICANON | unix.ISIG | unix.IEXTEN
	raw.Cc[unix.VMIN], raw.Cc[unix.VTIME] = 1, 0
	if err := unix.IoctlSetTermios(0, unix.TCSETS, &raw); err != nil {
		return nil, err
	}
	go func() { _, _ = io.Copy(r.near, os.Stdin) }() // it ends with the process
	go r.copyOutput()
	return r, nil
}

func (r *relay) resize() { _ = pty.InheritSize(os.Stdin, r.far) }

// copyOutput cannot wait for the end of the output, since a daemon may keep the terminal open.
// Once the command has ended it copies what is waiting, and no more than a terminal can hold.
func (r *relay) copyOutput() {
	const pollMilliseconds, maxLateBytes = 20, 256 << 10
	defer close(r.drained)
	buffer := make([]byte, 32<<10)
	for late := 0; late < maxLateBytes; {
		hadEnded := r.commandHasEnded.Load()
		ready, err := unix.Poll([]unix.PollFd{{Fd: int32(r.near.Fd()), Events: unix.POLLIN}}, pollMilliseconds)
		if err == nil && ready == 0 && hadEnded {
			return
		}
		if ready <= 0 {
			continue
		}
		n, err := r.near.Read(buffer)
		if err != nil {
			return
		}
		if _, err := os.Stdout.Write(buffer[:n]); err != nil {
			return
		}
		if hadEnded {
			late += n
		}
	}
}

// finish gives the caller's terminal back as it was.
func (r *relay) finish() {
	r.commandHasEnded.Store(true)
	<-r.drained
	_ = unix.IoctlSetTermios(0, unix.TCSETS, r.modes) // or it has hung up
}
