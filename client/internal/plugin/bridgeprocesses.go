package plugin

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"connectrpc.com/connect"

	"github.com/agent-sandbox-go/abx/client/internal/plugin/epp"
	"github.com/agent-sandbox-go/abx/client/internal/plugin/manifest"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/envdv1"
	"github.com/agent-sandbox-go/abx/contract/envdv1/envdv1connect"
	"github.com/agent-sandbox-go/abx/contract/wire"
)

const (
	maxInputBytes = 1 << 20
	// noTimeout stands for none, since a plugin that is told none takes a short one of its own.
	noTimeout = 24 * time.Hour
	// keepaliveInterval is below the least that a client asks for.
	keepaliveInterval = 500 * time.Millisecond
)

type processes struct {
	envdv1connect.UnimplementedProcessHandler
	bridge
}

// command is one that this program has started through the plugin.
type command struct {
	sandboxID string
	// stream is nil for a command that runs in one call, as one with input must.
	stream     *epp.Stream
	isTerminal bool
	kill       context.CancelFunc

	mu        sync.Mutex
	input     []byte
	inputEnds chan struct{}
}

// commandTable gives the commands numbers, since envd's callers know them by one.
type commandTable struct {
	mu      sync.Mutex
	last    uint32
	running map[uint32]*command
}

func (t *commandTable) add(c *command) (number uint32, remove func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.running == nil {
		// These lie above any pid of Linux's, so they are never taken for one that the plugin has listed.
		t.running, t.last = map[uint32]*command{}, 1<<23
	}
	t.last++
	number, t.running[t.last] = t.last, c
	return number, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.running, number)
	}
}

func (p processes) find(selector *envdv1.ProcessSelector) (*command, error) {
	p.commands.mu.Lock()
	defer p.commands.mu.Unlock()
	if c := p.commands.running[selector.GetPid()]; c != nil && c.sandboxID == p.SandboxID {
		return c, nil
	}
	return nil, wire.ToRPCError(contract.ErrProcessNotFound.Errorf("this program is running no command %d there", selector.GetPid()))
}

type execParams struct {
	about
	Cmd      string            `json:"cmd"`
	Args     []string          `json:"args"`
	Env      map[string]string `json:"env"`
	Cwd      string            `json:"cwd"`
	User     string            `json:"user"`
	Timeout  float64           `json:"timeout"`
	Stdin    string            `json:"stdin,omitempty"`
	Detached bool              `json:"detached,omitempty"`
}

type terminalParams struct {
	about
	ID   epp.ProcessID `json:"process_id,omitempty"`
	Cols uint32        `json:"cols,omitempty"`
	Rows uint32        `json:"rows,omitempty"`
	Data []byte        `json:"data_b64,omitempty"`
}

type processParams struct {
	about
	PID    epp.ProcessID `json:"pid"`
	Signal int32         `json:"signal,omitempty"`
}

func (p processes) Start(ctx context.Context, in *envdv1.StartRequest, out *connect.ServerStream[envdv1.StartResponse]) (err error) {
	user, _ := ctx.Value(userKey{}).(string)
	config, timeout := in.GetProcess(), cmp.Or(time.Duration(in.GetTimeoutMs())*time.Millisecond, noTimeout)
	params := execParams{
		about: p.about, Cmd: config.GetCmd(), Args: append([]string{}, config.GetArgs()...), Env: config.GetEnvs(), Cwd: config.GetCwd(), User: user,
		// The client keeps the time itself. This is for when it has gone.
		Timeout: (timeout + time.Second).Seconds(), Detached: in.GetDetached(),
	}
	if params.Env == nil {
		params.Env = map[string]string{}
	}
	alive, kill := context.WithCancel(ctx)
	defer kill()
	c := &command{sandboxID: p.SandboxID, isTerminal: in.GetPty() != nil, kill: kill, inputEnds: make(chan struct{})}
	switch size := in.GetPty().GetSize(); {
	case c.isTerminal:
		c.stream, err = p.client.Open(ctx, epp.Request{Method: "pty.open", Params: terminalParams{about: p.about, Cols: size.GetCols(), Rows: size.GetRows()}})
	case p.manifest.Has(manifest.Stream) && !in.GetStdin():
		c.stream, err = p.client.Open(ctx, epp.Request{Method: "exec.start", Params: params})
	case in.GetDetached():
		return p.unsupported("a detached command needs the feature exec.stream, and can have no input")
	default:
		if err = p.need(manifest.Run); !in.GetStdin() {
			close(c.inputEnds)
		}
	}
	if err != nil {
		return wire.ToRPCError(err)
	}
	if c.stream != nil {
		defer c.stream.Close()
	}
	number, remove := p.commands.add(c)
	defer remove()

	events, failure := make(chan *envdv1.ProcessEvent), make(chan error, 1)
	send := func(event *envdv1.ProcessEvent) {
		select {
		case events <- event:
		case <-alive.Done():
		}
	}
	go func() {
		if c.stream == nil {
			failure <- p.runAtOnce(alive, c, params, send)
		} else {
			failure <- c.follow(alive, send)
		}
	}()
	event := &envdv1.ProcessEvent{Event: &envdv1.ProcessEvent_Start{Start: &envdv1.ProcessEvent_StartEvent{Pid: number}}}
	for {
		if err := out.Send(&envdv1.StartResponse{Event: event}); err != nil || event.GetEnd() != nil {
			return err
		}
		select {
		case event = <-events:
		case <-time.After(keepaliveInterval):
			event = &envdv1.ProcessEvent{Event: &envdv1.ProcessEvent_Keepalive{Keepalive: &envdv1.ProcessEvent_KeepAlive{}}}
		case err := <-failure:
			if alive.Err() == nil {
				return wire.ToRPCError(err)
			}
			event = &envdv1.ProcessEvent{Event: &envdv1.ProcessEvent_End{End: &envdv1.ProcessEvent_EndEvent{ExitCode: -1, Status: "signal: killed"}}}
		}
	}
}

func output(data *envdv1.ProcessEvent_DataEvent) *envdv1.ProcessEvent {
	return &envdv1.ProcessEvent{Event: &envdv1.ProcessEvent_Data{Data: data}}
}

func ended(code int) *envdv1.ProcessEvent {
	end := &envdv1.ProcessEvent_EndEvent{ExitCode: int32(code), Exited: code >= 0, Status: "exit status " + strconv.Itoa(code)}
	return &envdv1.ProcessEvent{Event: &envdv1.ProcessEvent_End{End: end}}
}

func exact(bytes []byte, text string) []byte {
	if bytes != nil {
		return bytes
	}
	return []byte(text)
}

func (c *command) follow(ctx context.Context, send func(*envdv1.ProcessEvent)) error {
	for {
		event, err := c.stream.Next(ctx)
		data := &envdv1.ProcessEvent_DataEvent{Output: &envdv1.ProcessEvent_DataEvent_Stdout{Stdout: exact(event.Bytes, event.Text)}}
		switch {
		case err != nil:
			return err
		case event.IsEnd:
			send(ended(event.ExitCode))
			return nil
		case c.isTerminal:
			data.Output = &envdv1.ProcessEvent_DataEvent_Pty{Pty: data.GetStdout()}
		case event.Stream == "stderr":
			data.Output = &envdv1.ProcessEvent_DataEvent_Stderr{Stderr: data.GetStdout()}
		}
		send(output(data))
	}
}

// runAtOnce waits for the end of the input, since the protocol has no way to close a running command's.
func (p processes) runAtOnce(ctx context.Context, c *command, params execParams, send func(*envdv1.ProcessEvent)) error {
	select {
	case <-c.inputEnds:
	case <-ctx.Done():
		return ctx.Err()
	}
	if params.Stdin = string(c.input); !utf8.ValidString(params.Stdin) {
		return contract.ErrFeatureNotSupported.Errorf("the plugin %s takes only UTF-8 as a command's input", p.Name()).Suggest("Write the bytes to a file, and read that.")
	}
	var result struct {
		ExitCode       int `json:"exit_code"`
		Stdout, Stderr string
		StdoutBytes    []byte `json:"stdout_b64"`
		StderrBytes    []byte `json:"stderr_b64"`
	}
	result.ExitCode = epp.NoExitCode
	if err := p.client.Call(ctx, epp.Request{Method: "exec.run", Params: params, Result: &result, Extra: time.Duration(params.Timeout * float64(time.Second))}); err != nil {
		return err
	}
	send(output(&envdv1.ProcessEvent_DataEvent{Output: &envdv1.ProcessEvent_DataEvent_Stdout{Stdout: exact(result.StdoutBytes, result.Stdout)}}))
	send(output(&envdv1.ProcessEvent_DataEvent{Output: &envdv1.ProcessEvent_DataEvent_Stderr{Stderr: exact(result.StderrBytes, result.Stderr)}}))
	send(ended(result.ExitCode))
	return nil
}

func (p processes) SendInput(ctx context.Context, in *envdv1.SendInputRequest) (*envdv1.SendInputResponse, error) {
	c, err := p.find(in.GetProcess())
	if err != nil {
		return nil, err
	}
	if c.isTerminal {
		err := p.client.Call(ctx, epp.Request{Method: "pty.write", Params: terminalParams{about: p.about, ID: c.stream.ID, Data: in.GetInput().GetPty()}})
		return &envdv1.SendInputResponse{}, wire.ToRPCError(err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stream != nil || c.isInputClosed() || len(c.input)+len(in.GetInput().GetStdin()) > maxInputBytes {
		return nil, p.unsupported("a command takes at most 1 MiB of input, all before it starts")
	}
	c.input = append(c.input, in.GetInput().GetStdin()...)
	return &envdv1.SendInputResponse{}, nil
}

func (c *command) isInputClosed() bool {
	select {
	case <-c.inputEnds:
		return true
	default:
		return false
	}
}

func (p processes) CloseStdin(_ context.Context, in *envdv1.CloseStdinRequest) (*envdv1.CloseStdinResponse, error) {
	c, err := p.find(in.GetProcess())
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.isInputClosed() {
		close(c.inputEnds)
	}
	return &envdv1.CloseStdinResponse{}, nil
}

func (p processes) Update(ctx context.Context, in *envdv1.UpdateRequest) (*envdv1.UpdateResponse, error) {
	c, err := p.find(in.GetProcess())
	if err != nil || !c.isTerminal {
		return &envdv1.UpdateResponse{}, err
	}
	size := in.GetPty().GetSize()
	err = p.client.Call(ctx, epp.Request{Method: "pty.resize", Params: terminalParams{about: p.about, ID: c.stream.ID, Cols: size.GetCols(), Rows: size.GetRows()}})
	return &envdv1.UpdateResponse{}, wire.ToRPCError(err)
}

func (p processes) SendSignal(ctx context.Context, in *envdv1.SendSignalRequest) (*envdv1.SendSignalResponse, error) {
	params := processParams{p.about, epp.ProcessID(strconv.Itoa(int(in.GetProcess().GetPid()))), cmp.Or(in.GetNumber(), int32(in.GetSignal()))}
	request, isKill := epp.Request{Method: "process.signal", Params: &params}, in.GetSignal() == envdv1.Signal_SIGNAL_SIGKILL
	if isKill {
		request.Method = "process.kill"
	}
	c, _ := p.find(in.GetProcess()) // any other number is one that the plugin has listed
	if c != nil && isKill {
		defer c.kill()
	}
	var err error
	switch {
	case c != nil && c.isTerminal && isKill:
		err = p.client.Call(ctx, epp.Request{Method: "pty.close", Params: terminalParams{about: p.about, ID: c.stream.ID}})
	case c != nil && c.stream == nil && isKill: // the end of its call cancels it
	case c != nil && (c.stream == nil || c.isTerminal):
		return nil, p.unsupported("a terminal, and a command that runs in one call, can only be killed")
	case c != nil && isKill && !p.manifest.Has(manifest.Processes):
		c.stream.Cancel()
	default:
		if c != nil {
			params.PID = c.stream.ID
		}
		if err = p.need(manifest.Processes); err == nil {
			err = p.client.Call(ctx, request)
		}
	}
	if errors.Is(err, contract.ErrResourceNotFound) {
		err = contract.ErrProcessNotFound.Errorf("%s", contract.AsError(err).Message)
	}
	return &envdv1.SendSignalResponse{}, wire.ToRPCError(err)
}

func (p processes) List(ctx context.Context, _ *envdv1.ListRequest) (*envdv1.ListResponse, error) {
	var found struct {
		Processes []struct {
			PID     epp.ProcessID
			Command string
		}
	}
	err := p.client.Call(ctx, epp.Request{Method: "process.list", Params: p.about, Result: &found})
	listed := &envdv1.ListResponse{}
	for _, process := range found.Processes {
		pid, _ := strconv.ParseUint(strings.Trim(string(process.PID), `"`), 10, 32) // one that is no number is shown as 0
		listed.Processes = append(listed.Processes, &envdv1.ProcessInfo{Pid: uint32(pid), Config: &envdv1.ProcessConfig{Cmd: process.Command}})
	}
	return listed, wire.ToRPCError(err)
}

func (p processes) Connect(context.Context, *envdv1.ConnectRequest, *connect.ServerStream[envdv1.ConnectResponse]) error {
	return p.unsupported("only the program that starts a command can follow it")
}
