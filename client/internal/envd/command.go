package envd

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"math"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"github.com/agent-sandbox-go/abx/client/internal/transport"
	"github.com/agent-sandbox-go/abx/client/internal/watchdog"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/envdv1"
)

const (
	// releaseAbove is the output from which it is worth a call to free a finished command's log.
	releaseAbove    = 256 << 10
	minUsefulStream = 250 * time.Millisecond
	// maxAcknowledging keeps the acknowledgements of many commands to a few connections,
	// which stay in the pool. Otherwise nearly each would open and close one.
	maxAcknowledging = 8
)

// Command is a command that this client follows.
type Command struct {
	// ID is our server's name for the command, or a stock envd's pid.
	ID  string
	PID int

	client    *Client
	selector  *envdv1.ProcessSelector
	resumable bool
	owner     bool
	terminal  bool
	stream    events
	window    uint64

	offset, dropped atomic.Uint64
	acknowledged    uint64

	inputMu     sync.Mutex
	inputOffset uint64
}

// events is the stream of Start or of Connect.
type events struct {
	next  func() (*envdv1.ProcessEvent, error)
	close func()
}

func eventsOf[T any, R interface {
	*T
	GetEvent() *envdv1.ProcessEvent
}](ctx context.Context, open func(context.Context) (*connect.ServerStreamForClient[T], error)) (events, *envdv1.ProcessEvent_StartEvent, error) {
	ctx, cancel := context.WithCancel(watchdog.Prompt(ctx))
	stream, err := open(ctx)
	if err != nil {
		cancel()
		return events{}, nil, coded(err, contract.ErrProcessNotFound)
	}
	e := events{
		next: func() (*envdv1.ProcessEvent, error) {
			if stream.Receive() {
				return R(stream.Msg()).GetEvent(), nil
			}
			if err := stream.Err(); err != nil {
				return nil, coded(err, contract.ErrProcessNotFound)
			}
			return nil, transport.Lost(errors.New("the stream ended without an exit status"))
		},
		close: func() {
			cancel()
			_ = stream.Close()
		},
	}
	first, err := e.next()
	if err == nil && first.GetStart() == nil {
		err = contract.ErrProtocol.Errorf("a command's stream began without a start event")
	}
	if err != nil {
		e.close()
		return events{}, nil, err
	}
	return e, first.GetStart(), nil
}

// Start starts a command as its owner. The stream lasts as long as ctx, which
// must have no deadline: envd would take it for the command's, and Detach could
// not lift it. Our server kills the command at deadline, unless that is zero.
func (c *Client) Start(ctx context.Context, request *envdv1.StartRequest, user string, deadline time.Time) (*Command, error) {
	if request.GetPty() != nil && c.Link.Admit != nil {
		if err := c.Link.Admit(TerminalPath); err != nil {
			return nil, err
		}
	}
	request.CommandId = strings.ToLower(rand.Text()[:20])
	if request.CommandId[0] <= '9' {
		request.CommandId = "c" + request.CommandId[1:] // never mistaken for a pid
	}
	cmd := &Command{client: c, owner: true, terminal: request.GetPty() != nil}
	var start *envdv1.ProcessEvent_StartEvent
	attempt := func() (err error) {
		request.TimeoutMs = transport.MillisecondsUntil(deadline)
		cmd.stream, start, err = eventsOf(context.WithValue(ctx, userKey{}, user),
			func(ctx context.Context) (*connect.ServerStreamForClient[envdv1.StartResponse], error) {
				return c.process.Start(ctx, request)
			})
		return err
	}
	var err error
	if ours := c.ours.Load(); ours != nil && *ours {
		err = c.Link.Retry(ctx, attempt)
	} else {
		err = c.Link.Explain(ctx, attempt()) // a stock envd would run it twice
	}
	if err != nil {
		return nil, err
	}
	cmd.begin(start)
	if request.GetDetached() {
		cmd.stream.close()
	}
	return cmd, nil
}

// Attach follows a command from an offset, without owning it. id may be a pid.
func (c *Client) Attach(ctx context.Context, id string, offset uint64, terminal bool) (*Command, error) {
	cmd := &Command{client: c, selector: selectorFor(id), terminal: terminal}
	cmd.offset.Store(offset)
	err := c.Link.Retry(ctx, func() error {
		start, err := cmd.connect(ctx)
		if err == nil {
			cmd.begin(start)
		}
		return err
	})
	return cmd, err
}

func selectorFor(id string) *envdv1.ProcessSelector {
	if pid, err := strconv.ParseUint(id, 10, 32); err == nil {
		return &envdv1.ProcessSelector{Selector: &envdv1.ProcessSelector_Pid{Pid: uint32(pid)}}
	}
	return &envdv1.ProcessSelector{Selector: &envdv1.ProcessSelector_CommandId{CommandId: id}}
}

// CommandID returns the id by which Attach finds a command.
func CommandID(commandID string, pid uint32) string {
	if commandID == "" {
		return strconv.FormatUint(uint64(pid), 10)
	}
	return commandID
}

func (cmd *Command) begin(start *envdv1.ProcessEvent_StartEvent) {
	cmd.ID, cmd.PID = CommandID(start.GetCommandId(), start.GetPid()), int(start.GetPid())
	cmd.selector = selectorFor(cmd.ID)
	cmd.resumable = start.GetCommandId() != ""
	if cmd.resumable {
		cmd.selector.Selector = &envdv1.ProcessSelector_CommandId{CommandId: cmd.ID}
	}
	cmd.window, cmd.inputOffset = start.GetWindow(), start.GetInputOffset()
	cmd.client.ours.Store(new(cmd.resumable))
}

func (cmd *Command) connect(ctx context.Context) (start *envdv1.ProcessEvent_StartEvent, err error) {
	request := &envdv1.ConnectRequest{Process: cmd.selector, Offset: new(cmd.offset.Load()), Owner: cmd.owner}
	cmd.stream, start, err = eventsOf(ctx, func(ctx context.Context) (*connect.ServerStreamForClient[envdv1.ConnectResponse], error) {
		return cmd.client.process.Connect(ctx, request)
	})
	return start, err
}

// Offset is how far the output has been delivered.
func (cmd *Command) Offset() uint64 { return cmd.offset.Load() }

// Dropped is how many bytes had left the server's log before they could be read.
func (cmd *Command) Dropped() uint64 { return cmd.dropped.Load() }

// Follow writes the output and returns the end event, resuming after each cut.
// ctx is the one given to Start or Attach.
func (cmd *Command) Follow(ctx context.Context, stdout, stderr io.Writer) (*envdv1.ProcessEvent_EndEvent, error) {
	link := cmd.client.Link
	outage := transport.Outage{OutlastPause: true}
	for {
		opened := time.Now()
		end, err := cmd.read(ctx, stdout, stderr, &outage)
		cmd.stream.close()
		// A quiet command's stream may be cut before its first keepalive is due.
		if lasted := time.Since(opened); lasted > minUsefulStream && lasted < 2*link.Keepalive() {
			outage.Over()
		}
		if failed, ok := errors.AsType[callerError](err); ok {
			return nil, failed.error
		}
		if err == nil || !cmd.resumable {
			return end, link.Explain(ctx, err)
		}
		for err != nil {
			if err = outage.Wait(ctx, link, err); err != nil {
				return nil, err
			}
			_, err = cmd.connect(ctx)
		}
	}
}

// callerError is a failure of the caller's reader or writer, whatever kind it looks like.
type callerError struct{ error }

func (cmd *Command) read(ctx context.Context, stdout, stderr io.Writer, outage *transport.Outage) (*envdv1.ProcessEvent_EndEvent, error) {
	for {
		event, err := cmd.stream.next()
		if err != nil {
			return nil, err
		}
		// A start event alone proves too little: a proxy may end every stream after it.
		outage.Over()
		if end := event.GetEnd(); end != nil {
			cmd.skipTo(end.GetOffset())
			// Reading to the end lets the connection be used again.
			_, _ = cmd.stream.next()
			if cmd.offset.Load() > releaseAbove {
				_ = cmd.acknowledge(ctx, true) // the server frees it later anyway
			}
			return end, nil
		}
		if data := event.GetData(); data != nil {
			if err := cmd.deliver(data, stdout, stderr); err != nil {
				return nil, callerError{err}
			}
		}
		if cmd.offset.Load()-cmd.acknowledged >= max(cmd.window/4, 1) {
			cmd.acknowledged = cmd.offset.Load()
			if err := cmd.acknowledge(ctx, false); errors.Is(err, contract.ErrConnection) {
				return nil, err // connecting again acknowledges too
			}
		}
	}
}

func (cmd *Command) deliver(data *envdv1.ProcessEvent_DataEvent, stdout, stderr io.Writer) error {
	out, chunk := stdout, data.GetStdout()
	switch output := data.GetOutput().(type) {
	case *envdv1.ProcessEvent_DataEvent_Stderr:
		out, chunk = stderr, output.Stderr
	case *envdv1.ProcessEvent_DataEvent_Pty:
		chunk = output.Pty
	}
	if cmd.resumable {
		cmd.skipTo(data.GetOffset())
		chunk = chunk[min(cmd.offset.Load()-data.GetOffset(), uint64(len(chunk))):]
	}
	n, err := out.Write(chunk)
	cmd.offset.Add(uint64(n))
	return err
}

// skipTo counts a gap.
func (cmd *Command) skipTo(offset uint64) {
	if have := cmd.offset.Load(); offset > have {
		cmd.dropped.Add(offset - have)
		cmd.offset.Store(offset)
	}
}

func (cmd *Command) acknowledge(ctx context.Context, detach bool) error {
	if !cmd.owner || !cmd.resumable {
		return nil
	}
	select {
	case cmd.client.acknowledging <- struct{}{}:
		defer func() { <-cmd.client.acknowledging }()
	case <-time.After(cmd.client.Link.Keepalive() / 2):
		// The others may be on silent connections, and a queue of such waits would have no bound.
	case <-ctx.Done():
		return transport.Lost(ctx.Err())
	}
	_, err := cmd.client.process.Acknowledge(watchdog.Prompt(ctx), &envdv1.AcknowledgeRequest{Process: cmd.selector, Offset: cmd.offset.Load(), Detach: detach})
	return coded(err, contract.ErrProcessNotFound)
}

// Abandon gives up a killed command's unread output. While that is kept for its
// owner the command counts as running, and holds its place under a policy's limits.
func (cmd *Command) Abandon(ctx context.Context) {
	if cmd.owner && cmd.resumable {
		request := &envdv1.AcknowledgeRequest{Process: cmd.selector, Offset: math.MaxInt64, Detach: true}
		_, _ = cmd.client.process.Acknowledge(watchdog.Prompt(ctx), request) // the server lets go later anyway
	}
}

// Detach gives up ownership, so that unread output no longer slows the command.
func (cmd *Command) Detach(ctx context.Context) error {
	err := cmd.client.Link.Retry(ctx, func() error { return cmd.acknowledge(ctx, true) })
	if errors.Is(err, contract.ErrProcessNotFound) {
		return nil
	}
	return err
}
