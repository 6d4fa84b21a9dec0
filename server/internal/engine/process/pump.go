package process

import (
	"errors"
	"io"
	"math"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// drainGrace is how long a finished command's status waits for others that hold its output.
	drainGrace = 100 * time.Millisecond
	// terminalBacklog is more than a pseudo-terminal can buffer.
	terminalBacklog = 128 << 10
	stockPipeSize   = 64 << 10
	bufferSize      = 256 << 10
)

var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

// pump copies one of a child's outputs to its log.
type pump struct {
	file    *os.File
	conn    syscall.RawConn
	stream  Stream
	widened bool
	drained chan struct{}
}

func newPump(file *os.File, stream Stream) *pump {
	conn, _ := file.SyscallConn() // It fails only for a nil file.
	return &pump{file: file, conn: conn, stream: stream, drained: make(chan struct{})}
}

// drain returns when all that was written before the child's exit is in the log.
func drain(pumps []*pump) {
	deadline := time.Now().Add(drainGrace)
	for _, p := range pumps {
		_ = p.file.SetReadDeadline(deadline)
	}
	for _, p := range pumps {
		<-p.drained
	}
}

func (p *pump) run(process *Process) {
	defer p.file.Close()
	log := process.log
	keep := func(data []byte) {
		if data = process.withinLimit(data); len(data) > 0 {
			log.append(p.stream, data)
		}
	}
	var err error
	for err == nil {
		log.awaitRoom()
		_, err = p.read(math.MaxInt, true, keep)
	}
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		close(p.drained)
		return
	}

	// A daemon holds the other end. What is buffered now still belongs to the
	// command, however slow its reader is.
	_ = p.file.SetReadDeadline(time.Time{})
	err = nil
	for left := p.buffered(); left > 0 && err == nil; {
		log.awaitRoom()
		var n int
		n, err = p.read(left, false, keep)
		left -= n
	}
	close(p.drained)

	// Reading on keeps the daemon from blocking, or dying of SIGPIPE.
	for err = nil; err == nil; {
		_, err = p.read(math.MaxInt, true, func([]byte) {})
	}
}

// read gives up to limit bytes to use. It holds a buffer only while there is something to read.
func (p *pump) read(limit int, wait bool, use func([]byte)) (n int, err error) {
	if pollErr := p.conn.Read(func(fd uintptr) bool {
		buffer := buffers.Get().(*[bufferSize]byte)
		defer buffers.Put(buffer)
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			n, err = unix.Read(int(fd), buffer[:min(limit, bufferSize)])
		}
		if n > 0 {
			use(buffer[:n])
		}
		if n >= stockPipeSize && !p.widened {
			// A child that fills the pipe runs longer between switches with a wider one.
			p.widened = true
			_, _ = unix.FcntlInt(fd, unix.F_SETPIPE_SZ, bufferSize)
		}
		return !wait || !errors.Is(err, unix.EAGAIN)
	}); pollErr != nil {
		return 0, pollErr
	}
	if n == 0 {
		return 0, io.EOF
	}
	return max(n, 0), err
}

// buffered returns how many bytes are waiting to be read, or for a terminal, which
// reports only part of them, a bound on that.
func (p *pump) buffered() (n int) {
	if p.stream == Terminal {
		return terminalBacklog
	}
	_ = p.conn.Control(func(fd uintptr) { n, _ = unix.IoctlGetInt(int(fd), unix.TIOCINQ) })
	return n
}
