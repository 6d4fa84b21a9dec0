package driver

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/coder/acp-go-sdk"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
	"github.com/agent-sandbox-go/abx/server/internal/engine/tool"
)

const (
	maxLine = 8 << 20
	// maxOutput is far above a turn's content, since agents repeat history and whole outputs.
	maxOutput = 1 << 30
	maxStderr = 8 << 10
	// maxBacklog keeps below the queue of the connection, which hangs up when it is full.
	maxBacklog = 64
)

// link is JSON-RPC with a process, one message to a line. Both protocols are that.
type link struct {
	*acp.Connection
	process *process.Process
	name    string
	abort   context.CancelCauseFunc

	life    context.Context
	end     context.CancelFunc
	output  *process.Reader
	unread  []byte
	idle    *time.Timer
	timeout time.Duration
	backlog chan struct{}
	// stderr and total belong to the relay, until relayed is closed.
	stderr  []byte
	total   int64
	relayed chan struct{}
	atEOF   atomic.Bool
	deaf    atomic.Bool // a write has failed
}

func (r *Runner) start(request Request, p protocol, abort context.CancelCauseFunc) (*link, error) {
	runtime := request.Runtime
	argv, env := runtime.Command, map[string]string{"NO_COLOR": "1"}
	if runtime.ModelFlag != "" && request.Model != "" {
		argv = append(slices.Clone(argv), runtime.ModelFlag+"="+request.Model)
	}
	maps.Copy(env, request.Env)
	child, err := r.Processes.Start(process.Spec{
		// As a helper, its unmasked output is out of reach of the process routes.
		Kind: tool.Helper, Argv: argv, Env: env, Inherit: r.inherits(runtime), Dir: request.Dir, Account: r.Account, Stdin: true, Owned: true,
	})
	if errors.Is(err, contract.ErrProgramNotFound) && len(runtime.install) > 0 {
		return nil, Fail(CodeSandbox, "%s; install it with `%s`", contract.AsError(err).Message, strings.Join(runtime.install, " "))
	} else if err != nil {
		return nil, Fail(CodeSandbox, "%s", contract.AsError(err).Message)
	}
	l := &link{
		process: child, name: runtime.ID, abort: abort, output: child.Claim(), timeout: r.IdleTimeout,
		backlog: make(chan struct{}, maxBacklog), relayed: make(chan struct{}),
	}
	l.life, l.end = context.WithCancel(context.Background())
	l.idle = time.AfterFunc(l.timeout, func() {
		abort(Fail(codeTimeout, "%s was silent for %v; raise ABX_AGENTS_IDLE_TIMEOUT if its commands take that long", l.name, l.timeout))
	})
	messages, feed := io.Pipe()
	context.AfterFunc(l.life, func() { messages.Close() })
	l.Connection = acp.NewConnection(func(_ context.Context, method string, params json.RawMessage) (any, *acp.RequestError) {
		result, known := p.handle(method, params)
		select {
		case <-l.backlog:
		default:
		}
		if !known {
			return nil, acp.NewMethodNotFound(method)
		}
		return result, nil
	}, l, messages)
	l.SetLogger(slog.New(slog.DiscardHandler)) // It would log messages, and so secrets.
	go l.relay(feed)
	return l, nil
}

// Write is the agent's standard input.
func (l *link) Write(data []byte) (int, error) {
	if err := l.process.WriteInput(l.life, process.End, data); err != nil {
		l.deaf.Store(true)
		return 0, err
	}
	return len(data), nil
}

// Read is the agent's standard output. It keeps the end of standard error aside.
func (l *link) Read(p []byte) (int, error) {
	for len(l.unread) == 0 {
		chunk, err := l.output.Next(l.life)
		if err != nil {
			return 0, err
		}
		if l.total += int64(len(chunk.Data)); l.total > maxOutput {
			l.abort(Fail(CodeSandbox, "%s wrote more than %d bytes in one turn", l.name, maxOutput))
			return 0, io.EOF
		}
		if chunk.Stream == process.Stdout {
			l.idle.Reset(l.timeout)
			l.unread = chunk.Data
		} else if l.stderr = append(l.stderr, chunk.Data...); len(l.stderr) > maxStderr {
			// Cutting at a line leaves no half of a secret, which nothing would recognise.
			_, l.stderr, _ = bytes.Cut(l.stderr[len(l.stderr)-maxStderr:], []byte("\n"))
		}
	}
	n := copy(p, l.unread)
	l.unread = l.unread[n:]
	return n, nil
}

// relay gives the connection the lines that are messages, no faster than they are handled.
func (l *link) relay(feed *io.PipeWriter) {
	defer close(l.relayed)
	defer feed.Close()
	defer l.output.Close()
	wait := func() {
		select {
		case l.backlog <- struct{}{}:
		case <-l.life.Done():
		}
	}
	lines := bufio.NewScanner(l)
	lines.Buffer(nil, maxLine)
	for lines.Scan() {
		var head struct {
			Method string
			Error  *acp.RequestError
		}
		if json.Unmarshal(lines.Bytes(), &head) != nil || strings.HasPrefix(head.Method, "$/") {
			continue
		}
		if head.Method != "" {
			wait()
		}
		if _, err := feed.Write(append(slices.Clip(lines.Bytes()), '\n')); err != nil {
			return
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		l.abort(Fail(CodeSandbox, "%s wrote a message of more than %d bytes", l.name, maxLine))
	}
	// What the agent said last must be handled before anyone learns that it has gone.
	for range maxBacklog {
		wait()
	}
	l.atEOF.Store(true)
}

// ended reports whether the agent's output is over.
func (l *link) ended() bool { return l.atEOF.Load() }

// explain turns what a protocol returned into a failure.
func (l *link) explain(err error) error {
	if _, explained := errors.AsType[*Failure](err); err == nil || explained {
		return err
	}
	// A write fails a moment before the output ends.
	if l.deaf.Load() {
		select {
		case <-l.relayed:
		case <-time.After(exitGrace):
		}
	}
	if exit, exited := l.process.Exit(); exited && l.ended() {
		<-l.relayed
		message := strings.TrimSuffix(l.name+" ended before its turn did, with "+exit.String()+": "+string(bytes.TrimSpace(l.stderr)), ": ")
		switch {
		case exit.Reason == process.OutOfMemory:
			return Fail(CodeSandbox, "%s ran out of memory", l.name)
		case exit.Signal != 0:
			return Fail(CodeSandbox, "%s", message)
		case l.name == qwenID && (exit.Code == 53 || exit.Code == 55):
			return Fail("session_budget_exceeded", "%s", message)
		}
		return classify(message, "")
	}
	if refusal, ok := errors.AsType[*acp.RequestError](err); ok {
		return classify(strings.TrimSpace(refusal.Message+" "+string(refusal.Data)), "")
	}
	return classify(err.Error(), "")
}

// letExit ends the agent's input, so that it saves its history and exits.
func (l *link) letExit(ctx context.Context) {
	l.idle.Stop()
	_ = l.process.CloseInput() // It has no terminal.
	for range 2 {
		select {
		case <-l.process.Done():
			return
		case <-ctx.Done():
			return
		case <-time.After(exitGrace):
			_ = l.process.Signal(syscall.SIGTERM) // It may have just exited.
		}
	}
}

func (l *link) close() {
	l.end()
	<-l.relayed
	l.idle.Stop()
	go func() {
		<-l.process.Done()
		l.process.Forget()
	}()
}
