package process

import (
	"errors"
	"math"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// A command's output can outlast its first process. A filter such as `> >(tee log)` still has
// lines to pass on, and a daemon may hold the pipe for ever. So after the exit the pumps read on
// while bytes keep coming: until the engine's DrainSilence passes without any, or its DrainLimit.

const (
	// terminalBacklog is more than a pseudo-terminal can buffer.
	terminalBacklog = 128 << 10
	// pipelineBacklog is more than a chain of filters can buffer. Until that much has come after
	// the exit, time spent waiting for a slow reader does not count against the DrainLimit.
	pipelineBacklog = 1 << 20
)

// drainState is what the pumps of one command share.
type drainState struct {
	// lastActive is when output last came or had to wait, as the time since the command's start.
	lastActive atomic.Int64
	// cut says that the drain ended while something could still write.
	cut atomic.Bool
}

func (p *Process) noteOutput() { p.drainState.lastActive.Store(int64(time.Since(p.startedAt))) }

func (p *Process) silentAt() time.Time {
	return p.startedAt.Add(time.Duration(p.drainState.lastActive.Load()) + p.engine.options.DrainSilence)
}

// drain is called at the first process's exit, and returns when the log has all that it will get.
func (p *Process) drain() {
	p.noteOutput()
	for _, pump := range p.pumps {
		_ = pump.file.SetReadDeadline(time.Unix(1, 0)) // This tells the pump. It fails if the pump has finished.
	}
	for _, pump := range p.pumps {
		<-pump.drained
	}
}

// hasWriter reports whether any process has one of the command's outputs open.
func (p *Process) hasWriter() bool { return slices.ContainsFunc(p.pumps, (*pump).hasWriter) }

// linger reads on after the exit, to the end of the output, to a silence or to the limit.
func (p *pump) linger() {
	process := p.process
	limit := time.Now().Add(process.engine.options.DrainLimit)
	for taken := 0; ; {
		before := time.Now()
		if process.log.awaitRoom() {
			process.noteOutput()
			if taken < pipelineBacklog {
				limit = limit.Add(time.Since(before))
			}
		}
		if time.Now().After(limit) {
			break
		}
		// After a silence there is one more look, since it may be this program that was held up.
		deadline, wait := process.silentAt(), true
		if time.Now().After(deadline) {
			deadline, wait = time.Time{}, false
		} else if deadline.After(limit) {
			deadline = limit
		}
		_ = p.file.SetReadDeadline(deadline)
		n, err := p.read(largePortion, wait, p.keep)
		if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			return
		}
		if taken += n; n > 0 {
			process.noteOutput()
		}
	}

	// What is buffered now still belongs to the command, however slow its reader is.
	left := math.MaxInt
	if p.hasWriter() {
		process.drainState.cut.Store(true)
		left = p.buffered()
	}
	_ = p.file.SetReadDeadline(time.Time{})
	for left > 0 {
		process.log.awaitRoom()
		n, err := p.read(left, false, p.keep)
		if err != nil {
			return
		}
		left -= n
	}
}

func (p *pump) hasWriter() (open bool) {
	// This fails only once the pump has closed the file, which it does at the end of the output.
	_ = p.conn.Control(func(fd uintptr) {
		state := []unix.PollFd{{Fd: int32(fd)}}
		for err := error(unix.EINTR); errors.Is(err, unix.EINTR); {
			_, err = unix.Poll(state, 0)
		}
		open = state[0].Revents&unix.POLLHUP == 0
	})
	return open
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
