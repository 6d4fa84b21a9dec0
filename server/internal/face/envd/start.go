package envd

import (
	"context"
	"errors"
	"io/fs"
	"math"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/envdv1"
	"github.com/agent-sandbox-go/abx/contract/wire"
	"github.com/agent-sandbox-go/abx/server/internal/admission"
	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
	"github.com/agent-sandbox-go/abx/server/internal/limits"
)

const (
	maxCommandID = 64
	maxArguments = 500_000
)

func (s processService) Start(ctx context.Context, req *envdv1.StartRequest, stream *connect.ServerStream[envdv1.StartResponse]) error {
	out := &eventStream{caller: callerOf(ctx), named: req.GetCommandId() != ""}
	out.send = func(event *envdv1.ProcessEvent) error { return stream.Send(&envdv1.StartResponse{Event: event}) }
	return wire.ToRPCError(s.start(ctx, req, out))
}

func (s processService) start(ctx context.Context, req *envdv1.StartRequest, out *eventStream) (err error) {
	c := out.caller
	if !validCommandID(req.GetCommandId()) {
		return contract.ErrInvalidArgument.Errorf("command_id may have at most %d letters, digits and dashes", maxCommandID)
	}
	if out.named {
		if p := s.Processes.Known(req.GetCommandId()); p != nil && c.started(p) {
			return out.followStart(req, p) // A retry is the same call, and is not counted again.
		}
	}

	id := contract.EndpointShell
	if req.Pty != nil {
		id = contract.EndpointPtyCreateSession
	}
	call, err := c.admit(id, req)
	if err != nil {
		return err
	}
	var p *process.Process
	defer func() {
		if p == nil || !p.Running() || req.GetDetached() || call.PolicyLimit(limits.MaxConcurrency) == 0 {
			finish(call, err)
			return
		}
		go func(err error) { // Dropping the stream must not free the slot.
			<-p.Done()
			finish(call, err)
		}(err)
	}()
	spec, err := c.spec(call, req)
	if err != nil {
		return err
	}
	if deadline, ok := ctx.Deadline(); ok && !req.GetDetached() {
		if left := max(time.Until(deadline), 1); spec.Timeout == 0 || left < spec.Timeout {
			spec.Timeout = left
		}
	}
	if req.GetDetached() && req.Pty == nil {
		p, err = c.startInBackground(req, spec)
	} else {
		p, err = s.Processes.Start(spec)
	}
	switch {
	case err != nil && !out.named:
		return out.failedStart(req, err)
	case err != nil:
		return err
	case p.Spec().Starter != spec.Starter || (p.Spec().Terminal == nil) != (req.Pty == nil):
		return contract.ErrConflict.Errorf("another command has the id %s", spec.ID).Suggest("Choose a random id for each command.")
	}
	return out.followStart(req, p)
}

func validCommandID(id string) bool {
	return len(id) <= maxCommandID && !strings.ContainsFunc(id, func(r rune) bool {
		return r != '-' && (r < '0' || r > '9') && (r|0x20 < 'a' || r|0x20 > 'z')
	})
}

// started reports whether the caller started p here, under a name of their own, and
// the endpoint that admitted it is still open to them.
func (c *caller) started(p *process.Process) bool {
	spec := p.Spec()
	return spec.ID != "" && spec.Starter == c.identity.ID && c.face.Gate.Check(c.identity, contract.EndpointID(spec.Kind), "") == nil
}

func (c *caller) command(call *admission.Call, config *envdv1.ProcessConfig) (admission.Command, error) {
	if len(config.GetArgs()) > maxArguments {
		return admission.Command{}, contract.ErrCommandInvalid.Errorf("a command may have %d arguments", maxArguments).Suggest("Pass them through xargs.")
	}
	cwd := config.GetCwd()
	if cwd != "" {
		var err error
		if cwd, err = c.expand(call, cwd); err != nil {
			return admission.Command{}, err
		}
	}
	return call.Command(append([]string{c.program(config)}, config.GetArgs()...), config.GetEnvs(), cwd)
}

// program returns what a request runs. E2B's SDKs run every line, and every terminal, in a login
// /bin/bash, though their caller has not asked for bash. Those get another shell if there is none.
func (c *caller) program(config *envdv1.ProcessConfig) string {
	args := config.GetArgs()
	isLine, isTerminal := len(args) == 3 && args[0] == "-l" && args[1] == "-c", slices.Equal(args, []string{"-i", "-l"})
	if config.GetCmd() == "/bin/bash" && (isLine || isTerminal) {
		return process.UsualShell()
	}
	return config.GetCmd()
}

func (c *caller) spec(call *admission.Call, req *envdv1.StartRequest) (spec process.Spec, err error) {
	command, err := c.command(call, req.GetProcess())
	if err != nil {
		return spec, err
	}
	spec = process.Spec{
		ID: req.GetCommandId(), Tag: req.GetTag(), Kind: string(call.Endpoint.ID), Starter: c.identity.ID, Recorded: true,
		Argv: command.Argv, Env: req.GetProcess().GetEnvs(), Dir: command.Dir, Account: c.who,
		Stdin: req.Stdin == nil || req.GetStdin(), MergeOutput: req.GetMergeOutput(), Owned: !req.GetDetached(),
		Timeout: call.PolicyTimeout(), MaxOutput: call.PolicyLimit(limits.MaxOutputBytes),
	}
	if !req.GetDetached() {
		spec.OwnerTimeout = Milliseconds(req.GetTimeoutMs())
	}
	if req.Pty == nil {
		return spec, nil
	}
	size, err := terminalSize(req.GetPty(), process.Size{Cols: 80, Rows: 24})
	if err != nil {
		return spec, err
	}
	spec.Terminal, spec.MaxOfKind = &size, int(call.PolicyLimit(limits.MaxSessions))
	return spec, call.Shell(command.Argv[0])
}

// terminalSize takes a dimension that the request leaves out from size.
func terminalSize(pty *envdv1.PTY, size process.Size) (process.Size, error) {
	cols, rows := pty.GetSize().GetCols(), pty.GetSize().GetRows()
	if max(cols, rows) > math.MaxUint16 {
		return size, contract.ErrInvalidArgument.Errorf("a terminal has at most %d columns and rows", math.MaxUint16)
	}
	if cols > 0 {
		size.Cols = uint16(cols)
	}
	if rows > 0 {
		size.Rows = uint16(rows)
	}
	return size, nil
}

// startInBackground also admits the command as process_start, whose limits then apply.
func (c *caller) startInBackground(req *envdv1.StartRequest, spec process.Spec) (p *process.Process, err error) {
	call, err := c.admit(contract.EndpointProcessStart, req)
	if err != nil {
		return nil, err
	}
	defer func() { call.Finish(err) }()
	if _, err := c.command(call, req.GetProcess()); err != nil {
		return nil, err
	}
	spec.Kind, spec.MaxOfKind = string(call.Endpoint.ID), int(call.PolicyLimit(limits.MaxProcesses))
	spec.Timeout, spec.MaxOutput, spec.LogBytes = 0, 0, call.PolicyLimit(limits.MaxOutputBytes)
	return c.face.Processes.Start(spec)
}

// release lets go of a command. One that was admitted as shell and still runs becomes a
// background process, and so must pass what it would have passed had it been started as one.
func (c *caller) release(p *process.Process) (err error) {
	spec := p.Spec()
	if p.Released() {
		p.Detach()
		return nil
	}
	if p.Exited() || spec.Kind != string(contract.EndpointShell) {
		return p.Release(spec.Kind, 0)
	}
	call, err := c.admit(contract.EndpointProcessStart, nil)
	if err != nil {
		return err
	}
	defer func() { call.Finish(err) }()
	cwd := spec.Dir
	if cwd == c.face.Gate.Workdir() {
		cwd = "" // as for a start that names no directory
	}
	if _, err := call.Command(spec.Argv, spec.Env, cwd); err != nil {
		return err
	}
	return p.Release(string(call.Endpoint.ID), int(call.PolicyLimit(limits.MaxProcesses)))
}

// followStart answers a Start.
func (s *eventStream) followStart(req *envdv1.StartRequest, p *process.Process) error {
	switch {
	case req.GetDetached():
		s.caller.writer.corked = true
		return s.send(startEvent(p, 0))
	case s.named:
		return s.follow(p, p.Own(0))
	}
	return s.follow(p, p.Claim())
}

// failedStart tells one of E2B's clients of a program that cannot run as they
// expect it: by the status that a shell would give.
func (s *eventStream) failedStart(req *envdv1.StartRequest, err error) error {
	coded := contract.AsError(err)
	exit := process.Exit{Code: 126}
	switch {
	case errors.Is(err, process.ErrWorkDir):
		return contract.ErrInvalidArgument.Errorf("%w", err).Suggest(coded.Suggestion)
	case req.GetDetached(), errors.Is(err, contract.ErrPolicyDenied):
		return err
	case errors.Is(err, contract.ErrProgramNotFound):
		exit.Code = 127
	case !errors.Is(err, fs.ErrPermission):
		return err
	}
	s.caller.writer.corked = true
	message := process.Chunk{Stream: process.Stderr, Data: []byte(coded.Message + "\n")}
	start := &envdv1.ProcessEvent_Start{Start: &envdv1.ProcessEvent_StartEvent{}}
	if err := s.send(&envdv1.ProcessEvent{Event: start}); err != nil {
		return err
	}
	if err := s.send(dataEvent(message)); err != nil {
		return err
	}
	end := &envdv1.ProcessEvent_End{End: endEvent(exit, int64(len(message.Data)))}
	return s.send(&envdv1.ProcessEvent{Event: end})
}
