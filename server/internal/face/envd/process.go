package envd

import (
	"context"
	"math"
	"syscall"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/envdv1"
	"github.com/agent-sandbox-go/abx/contract/wire"
	"github.com/agent-sandbox-go/abx/server/internal/admission"
	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
	"github.com/agent-sandbox-go/abx/server/internal/engine/tool"
)

type processService struct{ *Face }

// action is what a call on an existing command amounts to, on pipes and on a terminal.
type action struct {
	pipes, terminal contract.EndpointID
	// partOfStart says that whoever started the command needs no further admission.
	// Counting these against its limits would make a command wait for itself.
	partOfStart bool
}

var (
	reading    = action{contract.EndpointProcessOutput, contract.EndpointPtyConnect, false}
	resuming   = action{contract.EndpointProcessOutput, contract.EndpointPtyConnect, true}
	feeding    = action{contract.EndpointProcessStdin, contract.EndpointPtyConnect, false}
	resizing   = action{contract.EndpointPtyResize, contract.EndpointPtyResize, false}
	signalling = action{contract.EndpointProcessSignal, contract.EndpointPtyConnect, false}
	killing    = action{contract.EndpointProcessSignal, contract.EndpointPtyDeleteSession, true}
)

func (s processService) find(selector *envdv1.ProcessSelector) (*process.Process, error) {
	switch by := selector.GetSelector().(type) {
	case *envdv1.ProcessSelector_Pid:
		p, err := s.Processes.ByPID(int(by.Pid))
		if err == nil && p.Spec().Kind == tool.Helper {
			return nil, contract.ErrProcessNotFound.Errorf("process with pid %d not found", by.Pid)
		}
		return p, err
	case *envdv1.ProcessSelector_Tag:
		return s.Processes.ByTag(by.Tag)
	case *envdv1.ProcessSelector_CommandId:
		return s.Processes.ByID(by.CommandId)
	}
	return nil, contract.ErrInvalidArgument.Errorf("the request selects no process")
}

// with admits an action and runs use on the selected command. The call is nil if
// the action is part of the start.
func (s processService) with(ctx context.Context, act action, selector *envdv1.ProcessSelector, request proto.Message,
	use func(*process.Process, *admission.Call) error,
) (err error) {
	c := callerOf(ctx)
	p, missing := s.find(selector)
	id := act.pipes
	if p != nil && p.Spec().Terminal != nil {
		id = act.terminal
	}
	if p != nil && act.partOfStart && p.Spec().Kind != string(contract.EndpointProcessStart) && c.started(p) {
		return wire.ToRPCError(use(p, nil))
	}
	call, err := c.admit(id, request)
	if err == nil {
		defer func() { finish(call, err) }()
		if err = missing; err == nil {
			err = use(p, call)
		}
	}
	return wire.ToRPCError(err)
}

func offsetOrEnd(offset *uint64) int64 {
	if offset == nil {
		return process.End
	}
	return int64(min(*offset, math.MaxInt64))
}

func (s processService) Connect(ctx context.Context, req *envdv1.ConnectRequest, stream *connect.ServerStream[envdv1.ConnectResponse]) error {
	out := &eventStream{caller: callerOf(ctx), until: ctx, named: req.Offset != nil || req.GetOwner() || req.GetProcess().GetCommandId() != ""}
	out.send = func(event *envdv1.ProcessEvent) error { return stream.Send(&envdv1.ConnectResponse{Event: event}) }
	act := reading
	if req.GetOwner() {
		act = resuming
	}
	return s.with(ctx, act, req.GetProcess(), req, func(p *process.Process, _ *admission.Call) error {
		switch offset := offsetOrEnd(req.Offset); {
		case req.GetOwner():
			return out.follow(p, p.Own(offset))
		case !out.named && !p.Held():
			return out.follow(p, p.Hold(offset))
		default:
			return out.follow(p, p.Follow(offset))
		}
	})
}

func (s processService) Acknowledge(ctx context.Context, req *envdv1.AcknowledgeRequest) (*envdv1.AcknowledgeResponse, error) {
	return &envdv1.AcknowledgeResponse{}, s.with(ctx, resuming, req.GetProcess(), req, func(p *process.Process, _ *admission.Call) error {
		p.Acknowledge(offsetOrEnd(&req.Offset))
		if !req.GetDetach() {
			return nil
		}
		return callerOf(ctx).release(p)
	})
}

func (s processService) List(ctx context.Context, req *envdv1.ListRequest) (*envdv1.ListResponse, error) {
	return admitted(ctx, contract.EndpointProcessList, req, func(c *caller, _ *admission.Call) (*envdv1.ListResponse, error) {
		terminals := s.Gate.Check(c.identity, contract.EndpointPtyListSessions, "") == nil
		reply := &envdv1.ListResponse{}
		for _, p := range s.Processes.List() {
			if (p.Running() || req.GetIncludeFinished()) && (terminals || p.Spec().Terminal == nil) && p.Spec().Kind != tool.Helper {
				reply.Processes = append(reply.Processes, c.describe(p))
			}
		}
		return reply, nil
	})
}

func (c *caller) describe(p *process.Process) *envdv1.ProcessInfo {
	spec := p.Spec()
	config := &envdv1.ProcessConfig{Cmd: text(spec.Argv[0]), Cwd: new(text(spec.Dir))}
	for _, arg := range spec.Argv[1:] {
		config.Args = append(config.Args, text(arg))
	}
	if spec.Starter == c.identity.ID { // Variables are where callers put their secrets.
		config.Envs = spec.Env
	}
	exit, done := p.Exit()
	first, end := p.Retained()
	info := &envdv1.ProcessInfo{
		Config: config, Pid: uint32(p.PID()), CommandId: p.ID(), FirstOffset: uint64(first), EndOffset: uint64(end),
		StartedAt: timestamppb.New(p.StartedAt()), Terminal: spec.Terminal != nil,
	}
	if spec.Tag != "" {
		info.Tag = &spec.Tag
	}
	if done {
		info.End = endEvent(exit, end)
	}
	return info
}

func (s processService) Update(ctx context.Context, req *envdv1.UpdateRequest) (*envdv1.UpdateResponse, error) {
	return &envdv1.UpdateResponse{}, s.with(ctx, resizing, req.GetProcess(), req, func(p *process.Process, _ *admission.Call) error {
		size, err := terminalSize(req.GetPty(), p.Size())
		if err != nil || req.Pty == nil {
			return err
		}
		return p.Resize(size)
	})
}

func feed(ctx context.Context, p *process.Process, input *envdv1.ProcessInput, offset *uint64) error {
	data := input.GetStdin()
	typed, forTerminal := input.GetInput().(*envdv1.ProcessInput_Pty)
	if forTerminal {
		data = typed.Pty
	}
	if input.GetInput() != nil && forTerminal != (p.Spec().Terminal != nil) {
		return contract.ErrConflict.Errorf("process %d does not read that kind of input", p.PID()).
			Suggest("Send pty input to a terminal, and stdin to any other process.")
	}
	err := p.WriteInput(ctx, offsetOrEnd(offset), data)
	if err != nil && offset == nil && !p.Running() {
		return contract.ErrProcessNotFound.Errorf("process with pid %d has exited", p.PID())
	}
	return err
}

func (s processService) SendInput(ctx context.Context, req *envdv1.SendInputRequest) (*envdv1.SendInputResponse, error) {
	return &envdv1.SendInputResponse{}, s.with(ctx, feeding, req.GetProcess(), req, func(p *process.Process, _ *admission.Call) error {
		return feed(ctx, p, req.GetInput(), req.Offset)
	})
}

func (s processService) StreamInput(ctx context.Context, stream *connect.ClientStream[envdv1.StreamInputRequest]) (*envdv1.StreamInputResponse, error) {
	// Each start event selects the command that gets the data up to the next.
	for more := stream.Receive(); more; {
		err := s.with(ctx, feeding, stream.Msg().GetStart().GetProcess(), stream.Msg(), func(p *process.Process, call *admission.Call) error {
			for more = stream.Receive(); more && stream.Msg().GetStart() == nil; more = stream.Receive() {
				if err := checkSize(call, stream.Msg()); err != nil {
					return err
				}
				if data := stream.Msg().GetData(); data != nil {
					if err := feed(ctx, p, data.GetInput(), data.Offset); err != nil {
						return err
					}
				}
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return &envdv1.StreamInputResponse{}, stream.Err()
}

func (s processService) CloseStdin(ctx context.Context, req *envdv1.CloseStdinRequest) (*envdv1.CloseStdinResponse, error) {
	return &envdv1.CloseStdinResponse{}, s.with(ctx, feeding, req.GetProcess(), req, func(p *process.Process, _ *admission.Call) error {
		return p.CloseInput()
	})
}

func (s processService) SendSignal(ctx context.Context, req *envdv1.SendSignalRequest) (*envdv1.SendSignalResponse, error) {
	signal := syscall.Signal(req.GetNumber())
	if signal == 0 {
		signal = syscall.Signal(req.GetSignal())
	}
	act := signalling
	if signal == syscall.SIGKILL {
		act = killing
	}
	return &envdv1.SendSignalResponse{}, s.with(ctx, act, req.GetProcess(), req, func(p *process.Process, call *admission.Call) error {
		if req.GetNumber() == 0 && signal != syscall.SIGKILL && signal != syscall.SIGTERM {
			return contract.ErrNotSupported.Errorf("invalid signal: %s", req.GetSignal()).Suggest("Send SIGKILL or SIGTERM, or a signal's number.")
		}
		if call != nil {
			if err := call.Signal(int(signal)); err != nil {
				return err
			}
		}
		return p.Signal(signal)
	})
}
