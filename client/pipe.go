package client

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/agent-sandbox-go/abx/client/internal/transport"
	"github.com/agent-sandbox-go/abx/contract"
)

const (
	pipeCapacity = 1 << 20
	feedChunk    = 256 << 10
)

var errNoMoreInput = fmt.Errorf("the command takes no more input: %w", io.ErrClosedPipe)

// StdoutPipe returns the command's standard output. Call it before Start. It
// ends with io.EOF if the output is whole, and else with Wait's error. What is
// left in it can still be read after Wait, but a command that has written more
// than 1 MiB waits for a reader.
func (c *Cmd) StdoutPipe() (io.ReadCloser, error) { return c.outputPipe(&c.Stdout) }

// StderrPipe is [Cmd.StdoutPipe] for standard error.
func (c *Cmd) StderrPipe() (io.ReadCloser, error) { return c.outputPipe(&c.Stderr) }

func (c *Cmd) outputPipe(stream *io.Writer) (io.ReadCloser, error) {
	if *stream != nil || c.begun {
		return nil, misuse("the stream is set already, or the command has started")
	}
	p := &pipe{}
	p.changed.L = &p.mu
	*stream = pipeWriter{p}
	c.outputPipes = append(c.outputPipes, p)
	return p, nil
}

// releasePipes keeps a reader that has gone away from holding up the command's end.
func (c *Cmd) releasePipes() {
	for _, p := range c.outputPipes {
		p.update(func() { p.released = true })
	}
}

// pipe is io.Pipe with a buffer, so that one stream can be read to its end before the other.
type pipe struct {
	mu       sync.Mutex
	changed  sync.Cond
	buffer   bytes.Buffer
	end      error
	closed   bool
	released bool
}

func (p *pipe) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	p.changed.Broadcast()
}

func (p *pipe) Read(b []byte) (n int, err error) {
	p.update(func() {
		for p.buffer.Len() == 0 && p.end == nil && !p.closed {
			p.changed.Wait()
		}
		if p.closed {
			err = io.ErrClosedPipe
		} else if n, _ = p.buffer.Read(b); n == 0 && len(b) > 0 {
			err = p.end
		}
	})
	return n, err
}

func (p *pipe) Close() error {
	p.update(func() { p.closed = true })
	return nil
}

func (p *pipe) closeWrite(err error) { p.update(func() { p.end = cmp.Or(err, io.EOF) }) }

type pipeWriter struct{ *pipe }

func (p pipeWriter) Write(b []byte) (n int, err error) {
	p.update(func() {
		for p.buffer.Len() >= pipeCapacity && !p.closed && !p.released {
			p.changed.Wait()
		}
		if p.closed || p.buffer.Len() >= pipeCapacity {
			err = io.ErrClosedPipe
			return
		}
		n, _ = p.buffer.Write(b)
	})
	return n, err
}

// StdinPipe returns the command's input. Call it before Start. A Write waits
// for Start, and returns when the sandbox has the bytes. Close ends the input;
// without it the input stays open, after Detach too, for [Sandbox.Attach] to feed.
func (c *Cmd) StdinPipe() (io.WriteCloser, error) {
	if c.Stdin != nil || c.inputPipe || c.begun {
		return nil, misuse("Stdin is set already, or the command has started")
	}
	c.inputPipe = true
	return input{c}, nil
}

type input struct{ cmd *Cmd }

// ready waits for the command to start.
func (i input) ready() error {
	select {
	case <-i.cmd.started:
	case <-i.cmd.ctx.Done():
	}
	// A detached command outlives its context.
	select {
	case <-i.cmd.started:
		return i.cmd.startErr
	default:
		return transport.ContextError(i.cmd.ctx)
	}
}

func (i input) Write(p []byte) (int, error) {
	if err := i.ready(); err != nil {
		return 0, err
	}
	if i.cmd.detached() {
		return 0, contract.ErrConflict.Errorf("the command was detached: %w", errNoMoreInput).Suggest("Feed it through Attach.")
	}
	ctx, release := i.writeContext()
	defer release()
	n, err := i.cmd.remote.Write(ctx, p)
	if stoppedReading(i.cmd.life, err) {
		err = contract.ErrConflict.Errorf("%w", errNoMoreInput)
	}
	return n, err
}

// writeContext ends with the command's streams, but lets a write that is under way when
// the command exits hear its answer: the command may have exited because of it.
func (i input) writeContext() (context.Context, func()) {
	life := i.cmd.life
	if life.Err() != nil {
		return life, func() {}
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(life))
	unhook := context.AfterFunc(life, func() {
		if i.cmd.exited.Load() {
			select {
			case <-ctx.Done():
			case <-time.After(killGrace):
			}
		}
		cancel()
	})
	return ctx, func() {
		unhook()
		cancel()
	}
}

func (i input) Close() error {
	if err := i.ready(); err != nil {
		return err
	}
	ctx := i.cmd.life
	if i.cmd.detached() {
		ctx = context.WithoutCancel(ctx)
	}
	if err := i.cmd.remote.CloseInput(ctx); !stoppedReading(ctx, err) {
		return err
	}
	return nil
}

// stoppedReading reports whether err only says that the command has ended or closed its input.
func stoppedReading(ctx context.Context, err error) bool {
	// A stock envd reports a closed pipe as an internal error.
	return err != nil && (ctx.Err() != nil || errors.Is(err, contract.ErrConflict) ||
		errors.Is(err, contract.ErrProcessNotFound) || contract.AsError(err).Kind == contract.ErrServer)
}

// feed copies Stdin to the command. Input that breaks off ends the command,
// which would otherwise take what it has for the whole.
func (c *Cmd) feed() {
	defer close(c.fed)
	// Hiding WriteTo keeps to large chunks, each of which is a call.
	_, err := io.CopyBuffer(input{c}, struct{ io.Reader }{c.Stdin}, make([]byte, feedChunk))
	if err == nil {
		err = input{c}.Close()
	}
	if err != nil && !errors.Is(err, errNoMoreInput) {
		c.abort(err)
	}
}
