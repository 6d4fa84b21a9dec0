package clienttest

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/envdv1"
	"github.com/agent-sandbox-go/abx/contract/envdv1/envdv1connect"
	"github.com/agent-sandbox-go/abx/contract/wire"
)

const (
	maxChunk  = 1 << 20
	keepalive = time.Second
)

// process is a scripted command. Its machine's lock guards it.
type process struct {
	machine *machine
	info    *envdv1.ProcessInfo
	life    context.Context
	cancel  context.CancelFunc
	log     []*envdv1.ProcessEvent_DataEvent
	signal  int32

	input       bytes.Buffer
	inputOffset uint64
	inputClosed bool
}

type processService struct {
	envdv1connect.UnimplementedProcessHandler
	*machine
}

func (s processService) Start(ctx context.Context, request *envdv1.StartRequest, stream *connect.ServerStream[envdv1.StartResponse]) error {
	config := request.GetProcess()
	args, keepsState := wire.PlainArgv(append([]string{config.GetCmd()}, config.GetArgs()...))
	command := Command{Args: args, Dir: s.absolute(config.GetCwd()), Env: map[string]string{}}
	command.Line = commandLine(command.Args)
	maps.Copy(command.Env, s.spec.Env)
	maps.Copy(command.Env, config.GetEnvs())
	play, found := find(s.fake, &s.fake.commands, command.Line)
	if keepsState {
		play, found = s.asShellLine(play), true
	} else if !found && config.GetCmd() == "/bin/bash" {
		play, found = func(_ context.Context, c Command) int { return unscripted(c) }, true
	}
	if err := s.fake.record(OpCommand, command.Line); err != nil || !found {
		return wire.ToRPCError(cmp.Or(err, error(contract.ErrProgramNotFound.Errorf("the fake has no script for %q", command.Line))))
	}
	own, err := s.fake.client.Connect(ctx, s.info.ID)
	if err != nil {
		return wire.ToRPCError(err)
	}

	p := &process{machine: s.machine, inputClosed: !request.GetStdin() && request.GetPty() == nil}
	p.life, p.cancel = context.WithCancel(s.life)
	s.update(func() {
		p.info = &envdv1.ProcessInfo{Config: config, Pid: uint32(100 + len(s.processes)), CommandId: request.GetCommandId(), Terminal: request.GetPty() != nil}
		s.processes = append(s.processes, p)
	})
	command.Files, command.Stdin = own.Files(), p
	command.Stdout, command.Stderr = output{p, false}, output{p, !request.GetMergeOutput() && request.GetPty() == nil}
	ended := s.noteStart(provider.EventCommand, request.GetCommandId(), command.Line)
	go func() {
		defer own.Close()
		defer p.cancel()
		code := play(p.life, command)
		if p.life.Err() != nil {
			ended(-1)
		} else {
			ended(code)
		}
		s.update(func() {
			p.info.End = &envdv1.ProcessEvent_EndEvent{ExitCode: int32(code), Exited: p.signal == 0, Signal: p.signal, Offset: p.info.GetEndOffset()}
		})
	}()
	return p.follow(ctx, 0, func(event *envdv1.ProcessEvent) error { return stream.Send(&envdv1.StartResponse{Event: event}) })
}

func (s processService) Connect(ctx context.Context, request *envdv1.ConnectRequest, stream *connect.ServerStream[envdv1.ConnectResponse]) error {
	var p *process
	if err := s.with(request.GetProcess(), func(found *process) { p = found }); err != nil {
		return err
	}
	return p.follow(ctx, request.GetOffset(), func(event *envdv1.ProcessEvent) error { return stream.Send(&envdv1.ConnectResponse{Event: event}) })
}

// follow sends whole chunks, since the client drops what it has already.
func (p *process) follow(ctx context.Context, offset uint64, send func(*envdv1.ProcessEvent) error) error {
	event := &envdv1.ProcessEvent{}
	p.machine.update(func() {
		event.Event = &envdv1.ProcessEvent_Start{Start: &envdv1.ProcessEvent_StartEvent{
			Pid: p.info.GetPid(), CommandId: p.info.GetCommandId(), InputOffset: p.inputOffset, Offset: offset, Window: 1 << 40,
		}}
	})
	for next := 0; ctx.Err() == nil; {
		if err := send(event); err != nil || event.GetEnd() != nil {
			return err
		}
		event = &envdv1.ProcessEvent{Event: &envdv1.ProcessEvent_Keepalive{}}
		quiet, cancel := context.WithTimeout(ctx, keepalive)
		_ = p.machine.await(quiet, func() bool {
			if p.machine.paused {
				return false
			} else if next < len(p.log) {
				event.Event = &envdv1.ProcessEvent_Data{Data: p.log[next]}
				next++
			} else if p.info.GetEnd() != nil {
				event.Event = &envdv1.ProcessEvent_End{End: p.info.GetEnd()}
			}
			return event.GetData() != nil || event.GetEnd() != nil
		})
		cancel()
	}
	return ctx.Err()
}

type output struct {
	process  *process
	toStderr bool
}

func (o output) Write(data []byte) (int, error) {
	p := o.process
	p.machine.update(func() {
		for chunk := range slices.Chunk(bytes.Clone(data), maxChunk) {
			event := &envdv1.ProcessEvent_DataEvent{Offset: p.info.GetEndOffset(), Output: &envdv1.ProcessEvent_DataEvent_Stdout{Stdout: chunk}}
			if o.toStderr {
				event.Output = &envdv1.ProcessEvent_DataEvent_Stderr{Stderr: chunk}
			}
			p.log = append(p.log, event)
			p.info.EndOffset += uint64(len(chunk))
		}
	})
	return len(data), nil
}

// Read is the command's input.
func (p *process) Read(data []byte) (n int, err error) {
	ended := p.machine.await(p.life, func() bool {
		n, err = p.input.Read(data)
		return err == nil || p.inputClosed
	})
	return n, cmp.Or(ended, err)
}

func (s processService) with(selector *envdv1.ProcessSelector, do func(*process)) (err error) {
	err = wire.ToRPCError(contract.ErrProcessNotFound.Errorf("the fake has no such process"))
	s.update(func() {
		for _, p := range s.processes {
			if p.info.GetCommandId() == selector.GetCommandId() || p.info.GetPid() == selector.GetPid() {
				do(p)
				err = nil
			}
		}
	})
	return err
}

func (s processService) List(context.Context, *envdv1.ListRequest) (*envdv1.ListResponse, error) {
	response := &envdv1.ListResponse{}
	s.update(func() {
		for _, p := range s.processes {
			response.Processes = append(response.Processes, proto.CloneOf(p.info))
		}
	})
	return response, nil
}

func (s processService) SendInput(_ context.Context, request *envdv1.SendInputRequest) (*envdv1.SendInputResponse, error) {
	return &envdv1.SendInputResponse{}, s.with(request.GetProcess(), func(p *process) {
		n, _ := p.input.Write(append(request.GetInput().GetStdin(), request.GetInput().GetPty()...))
		p.inputOffset += uint64(n)
	})
}

func (s processService) CloseStdin(_ context.Context, request *envdv1.CloseStdinRequest) (*envdv1.CloseStdinResponse, error) {
	return &envdv1.CloseStdinResponse{}, s.with(request.GetProcess(), func(p *process) { p.inputClosed = true })
}

func (s processService) SendSignal(_ context.Context, request *envdv1.SendSignalRequest) (*envdv1.SendSignalResponse, error) {
	return &envdv1.SendSignalResponse{}, s.with(request.GetProcess(), func(p *process) {
		p.signal = cmp.Or(request.GetNumber(), int32(request.GetSignal()))
		p.cancel()
	})
}

func (s processService) Update(_ context.Context, request *envdv1.UpdateRequest) (*envdv1.UpdateResponse, error) {
	return &envdv1.UpdateResponse{}, s.with(request.GetProcess(), func(*process) {})
}

func (s processService) Acknowledge(_ context.Context, request *envdv1.AcknowledgeRequest) (*envdv1.AcknowledgeResponse, error) {
	return &envdv1.AcknowledgeResponse{}, s.with(request.GetProcess(), func(*process) {})
}
