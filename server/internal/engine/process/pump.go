package process

import (
	"errors"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Output moves in large portions, which is quicker, unless so many commands run that
// a large buffer for each would break the budget.
const (
	largePortion  = 256 << 10
	smallPortion  = 32 << 10
	stockPipeSize = 64 << 10
)

var buffers = map[int]*sync.Pool{
	largePortion: {New: func() any { return new(make([]byte, largePortion)) }},
	smallPortion: {New: func() any { return new(make([]byte, smallPortion)) }},
}

// takeBuffer returns a pooled buffer of at least size bytes, which is at most a largePortion.
func takeBuffer(size int) *[]byte {
	if size <= smallPortion {
		return buffers[smallPortion].Get().(*[]byte)
	}
	return buffers[largePortion].Get().(*[]byte)
}

func returnBuffer(buffer *[]byte) { buffers[len(*buffer)].Put(buffer) }

// pump copies one of a child's outputs to its log.
type pump struct {
	process *Process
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

func (p *pump) run() {
	defer p.file.Close()
	var err error
	for err == nil {
		p.process.log.awaitRoom()
		_, err = p.read(largePortion, true, p.keep)
	}
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		close(p.drained)
		return
	}
	p.linger()
	close(p.drained)

	// Reading on keeps a daemon from blocking, or dying of SIGPIPE.
	_ = p.file.SetReadDeadline(time.Time{})
	for err = nil; err == nil; {
		_, err = p.read(smallPortion, true, func([]byte) {})
	}
}

func (p *pump) keep(data []byte) {
	if data = p.process.withinLimit(data); len(data) > 0 {
		p.process.log.append(p.stream, data)
	}
}

// read gives up to limit bytes to use. It holds a buffer only while there is something to read.
func (p *pump) read(limit int, wait bool, use func([]byte)) (n int, err error) {
	if pollErr := p.conn.Read(func(fd uintptr) bool {
		size := min(limit, p.process.log.store.portion())
		buffer := takeBuffer(size)
		defer returnBuffer(buffer)
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			n, err = unix.Read(int(fd), (*buffer)[:size])
		}
		if n > 0 {
			use((*buffer)[:n])
		}
		if n >= stockPipeSize && !p.widened {
			// A child that fills the pipe runs longer between switches with a wider one.
			p.widened = true
			_, _ = unix.FcntlInt(fd, unix.F_SETPIPE_SZ, largePortion)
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
