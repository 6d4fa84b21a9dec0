package process

import (
	"os"
	"sync"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/engine/account"
)

// Size is the size of a terminal, in characters.
type Size struct{ Cols, Rows uint16 }

type terminal struct {
	master *os.File

	mu   sync.Mutex
	size Size
}

// openTerminal returns a pseudo-terminal and the descriptor of its far end.
func openTerminal(size Size, who *account.Account) (*terminal, int, error) {
	master, tty, err := pty.Open()
	if err != nil {
		return nil, 0, err
	}
	defer master.Close()
	defer tty.Close()
	if who.Foreign() {
		_ = tty.Chown(who.UID, -1)
	}
	// Erasing in line mode then takes back a whole character, not one byte of it.
	if modes, err := unix.IoctlGetTermios(int(tty.Fd()), unix.TCGETS); err == nil {
		modes.Iflag |= unix.IUTF8
		_ = unix.IoctlSetTermios(int(tty.Fd()), unix.TCSETS, modes)
	}

	// The library's file blocks a thread and takes no deadline. A non-blocking copy does better.
	ours, err := unix.FcntlInt(master.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, 0, err
	}
	_ = unix.SetNonblock(ours, true)
	t := &terminal{master: os.NewFile(uintptr(ours), "terminal")}
	slave := 0
	if err = t.resize(size); err == nil {
		slave, err = unix.FcntlInt(tty.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	}
	if err != nil {
		t.master.Close()
		return nil, 0, err
	}
	return t, slave, nil
}

func (t *terminal) resize(size Size) (err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	conn, _ := t.master.SyscallConn()
	if closed := conn.Control(func(fd uintptr) {
		err = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Col: size.Cols, Row: size.Rows})
	}); closed != nil {
		return closed
	}
	if err == nil {
		t.size = size
	}
	return err
}

// Resize changes the size of the command's terminal.
func (p *Process) Resize(size Size) error {
	if p.terminal == nil {
		return contract.ErrConflict.Errorf("process %d has no terminal", p.pid)
	}
	if p.terminal.resize(size) != nil {
		return p.gone()
	}
	return nil
}

// Size returns the size of the command's terminal, which is zero if it has none.
func (p *Process) Size() Size {
	if p.terminal == nil {
		return Size{}
	}
	p.terminal.mu.Lock()
	defer p.terminal.mu.Unlock()
	return p.terminal.size
}
