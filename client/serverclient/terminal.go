package serverclient

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"unicode/utf8"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/abxv1"
	"github.com/agent-sandbox-go/abx/contract/wire"
)

const maxInputFrame = 32 << 10

// Terminal is an attachment to a terminal that [Client.PtyCreateSession] made.
// One goroutine may read while others write.
type Terminal struct {
	socket *Socket[*abxv1.PtyConnectRequest, *abxv1.PtyConnectResponse]
	unread []byte
	err    error
	offset atomic.Int64
	exit   atomic.Pointer[int32]
}

var _ io.ReadWriteCloser = (*Terminal)(nil)

// Terminal attaches to a terminal until Close is called or ctx ends. Output
// starts with what no client has been sent yet.
func (c *Client) Terminal(ctx context.Context, sessionID string) (*Terminal, error) {
	return c.attach(ctx, &abxv1.PtyConnectRequest{SessionId: &sessionID})
}

// TerminalAt is [Client.Terminal] with the output from an offset on: 0 for all
// that is retained, or an earlier attachment's [Terminal.Offset].
func (c *Client) TerminalAt(ctx context.Context, sessionID string, offset int64) (*Terminal, error) {
	return c.attach(ctx, &abxv1.PtyConnectRequest{SessionId: &sessionID, Offset: &offset})
}

func (c *Client) attach(ctx context.Context, request *abxv1.PtyConnectRequest) (*Terminal, error) {
	socket, err := c.PtyConnect(ctx, request)
	if err != nil {
		return nil, err
	}
	socket.call.timer.Reset(c.timeout)
	started, err := socket.Receive()
	socket.call.timer.Stop()
	if errors.Is(err, io.EOF) {
		err = socket.call.fail(io.ErrUnexpectedEOF)
	}
	if err != nil {
		socket.Close()
		return nil, err
	}
	t := &Terminal{socket: socket}
	t.offset.Store(started.GetOffset())
	return t, nil
}

// Read returns the terminal's output, and [io.EOF] once its shell has exited.
// Where output is no longer retained it returns [contract.ErrOutputDropped]
// once, and can be called again for what follows.
func (t *Terminal) Read(p []byte) (int, error) {
	for len(t.unread) == 0 {
		if t.err != nil {
			return 0, t.err
		}
		frame, err := t.socket.Receive()
		switch {
		case errors.Is(err, io.EOF):
			t.err = t.socket.call.fail(io.ErrUnexpectedEOF)
		case err != nil:
			t.err = err
		case frame.GetEvent() == wire.EventExited:
			t.exit.Store(frame.ExitCode)
			t.err = io.EOF
		}
		t.unread = frame.GetData()
		if dropped := frame.GetDropped(); dropped > 0 {
			t.offset.Add(dropped)
			return 0, contract.ErrOutputDropped.Errorf("%d bytes of the terminal's output are no longer retained", dropped)
		}
	}
	n := copy(p, t.unread)
	t.unread = t.unread[n:]
	t.offset.Add(int64(n))
	return n, nil
}

// Write types p into the terminal.
func (t *Terminal) Write(p []byte) (written int, err error) {
	for len(p) > 0 {
		// A frame that ends with a whole character is text, which every server takes.
		n := min(len(p), maxInputFrame)
		for n < len(p) && n > maxInputFrame-utf8.UTFMax && !utf8.RuneStart(p[n]) {
			n--
		}
		if err := t.socket.Send(&abxv1.PtyConnectRequest{Type: new(wire.FrameInput), Data: p[:n]}); err != nil {
			return written, err
		}
		written, p = written+n, p[n:]
	}
	return written, nil
}

// Resize changes the terminal's size. Each measure is from 1 to 1000.
func (t *Terminal) Resize(cols, rows int) error {
	if err := wire.CheckTerminalSize(cols, rows); err != nil {
		return err
	}
	return t.socket.Send(&abxv1.PtyConnectRequest{Type: new(wire.FrameResize), Cols: new(int32(cols)), Rows: new(int32(rows))})
}

// Signal sends SIGINT, SIGTERM, SIGKILL, SIGHUP or SIGQUIT, by that name, to the
// shell's process group. To interrupt a running job, write Ctrl-C instead.
func (t *Terminal) Signal(name string) error {
	if _, known := wire.TerminalSignal(name); !known {
		return contract.ErrInvalidArgument.Errorf("%q is not a signal that a terminal takes", name)
	}
	return t.socket.Send(&abxv1.PtyConnectRequest{Type: new(wire.FrameSignal), Signal: &name})
}

// Offset returns the offset of the next byte that Read will give.
func (t *Terminal) Offset() int64 { return t.offset.Load() }

// ExitCode returns the shell's exit code once Read has returned [io.EOF], if the server sent one.
func (t *Terminal) ExitCode() (code int, known bool) {
	if exit := t.exit.Load(); exit != nil {
		return int(*exit), true
	}
	return 0, false
}

// Close detaches. The shell lives on until [Client.PtyDeleteSession].
func (t *Terminal) Close() error { return t.socket.Close() }
