package process

import (
	"context"
	"errors"
	"os"
	"sync/atomic"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
)

// End is the offset that means wherever the input or the log ends now.
const End int64 = -1

// input is a command's standard input, with a count of the bytes it has been given.
type input struct {
	file    *os.File // nil for the null device
	shared  bool     // file is the terminal, which its pump closes
	turn    chan struct{}
	written atomic.Int64
	closed  atomic.Bool
}

func (in *input) open(file *os.File, shared bool) {
	if file != nil {
		in.file, in.shared, in.turn = file, shared, make(chan struct{}, 1)
	}
}

// close also ends a write that is waiting.
func (in *input) close() {
	if in.file == nil || in.closed.Swap(true) {
		return
	}
	if in.shared {
		in.interrupt()
	} else {
		in.file.Close()
	}
}

func (in *input) interrupt() { _ = in.file.SetWriteDeadline(time.Unix(1, 0)) }

// InputOffset returns how many bytes of input the command has been given.
func (p *Process) InputOffset() int64 { return p.input.written.Load() }

// WriteInput gives data to the command's standard input or terminal, waiting while
// the command does not read. Offset is the place of the first byte in the input, or
// [End]. Bytes that the command has already are skipped.
func (p *Process) WriteInput(ctx context.Context, offset int64, data []byte) error {
	in := &p.input
	if in.file == nil {
		return contract.ErrConflict.Errorf("stdin of process %d is not open: it was started without one", p.pid).
			Suggest("Ask for standard input when starting the command.")
	}
	select {
	case in.turn <- struct{}{}:
		defer func() { <-in.turn }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if offset != End {
		written := in.written.Load()
		if offset < 0 || offset > written {
			return contract.ErrInvalidArgument.Errorf("input at offset %d would leave a gap: process %d has %d bytes", offset, p.pid, written)
		}
		if data = data[min(written-offset, int64(len(data))):]; len(data) == 0 {
			return nil
		}
	}
	for !in.closed.Load() {
		stop := context.AfterFunc(ctx, in.interrupt)
		n, err := in.file.Write(data)
		stop()
		in.written.Add(int64(n))
		data = data[n:]
		if err == nil {
			return nil
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
		// The interruption was this call's, a late one of an earlier call, or close's.
		_ = in.file.SetWriteDeadline(time.Time{})
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
	}
	return contract.ErrConflict.Errorf("stdin of process %d is closed", p.pid)
}

// CloseInput gives the command end of file. Doing so again is no error.
func (p *Process) CloseInput() error {
	if p.terminal != nil {
		return contract.ErrConflict.Errorf("the terminal of process %d has no end of file", p.pid).
			Suggest("Send Ctrl-D (0x04) as input instead.")
	}
	p.input.close()
	return nil
}
