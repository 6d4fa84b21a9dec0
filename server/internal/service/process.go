package service

import (
	"cmp"
	"context"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/abxv1"
	"github.com/agent-sandbox-go/abx/server/internal/admission"
	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
	"github.com/agent-sandbox-go/abx/server/internal/engine/tool"
	"github.com/agent-sandbox-go/abx/server/internal/limits"
)

const maxOutputWait = 30

var knownSignals = []syscall.Signal{syscall.SIGINT, syscall.SIGKILL, syscall.SIGTERM, syscall.SIGCONT, syscall.SIGTSTP}

// ProcessStart starts a command that outlives the call.
func (s *Service) ProcessStart(ctx context.Context, in *abxv1.ProcessStartRequest) (*abxv1.ProcessStartResponse, error) {
	spec, err := s.admitCommand(ctx, in)
	if err != nil {
		return nil, err
	}
	call := admission.From(ctx)
	spec.MaxOfKind, spec.LogBytes = int(call.Limit(limits.MaxProcesses)), int64(call.Limit(limits.MaxOutputBytes))
	spec.Stdin, spec.Discard = in.GetStdin(), !in.GetCaptureOutput()
	p, err := s.config.Processes.Start(spec)
	if err != nil {
		return nil, err
	}
	return &abxv1.ProcessStartResponse{Pid: int32(p.PID()), Command: in.GetCommand()}, nil
}

// findProcess finds a command of any face.
func (s *Service) findProcess(pid int32) (*process.Process, error) {
	p, err := s.config.Processes.ByPID(int(pid))
	if err == nil && p.Spec().Kind == tool.Helper {
		return nil, contract.ErrProcessNotFound.Errorf("process with pid %d not found", pid)
	}
	return p, err
}

func commandOf(p *process.Process) string {
	return text(cmp.Or(p.Spec().Label, strings.Join(p.Spec().Argv, " ")))
}

func stateOf(p *process.Process) (state string, exitCode *int32) {
	if exit, done := p.Exit(); done {
		return "exited", new(tool.ExitCode(exit))
	}
	return "running", nil
}

// ProcessList lists the running commands of every face.
func (s *Service) ProcessList(context.Context, *abxv1.ProcessListRequest) (*abxv1.ProcessListResponse, error) {
	reply := &abxv1.ProcessListResponse{}
	for _, p := range s.config.Processes.List() {
		if state, exitCode := stateOf(p); exitCode == nil && p.Spec().Kind != tool.Helper {
			reply.Processes = append(reply.Processes, &abxv1.ProcessSummary{
				Pid: int32(p.PID()), Command: commandOf(p), State: state, StartedAt: unixSeconds(p.StartedAt()),
			})
		}
	}
	return reply, nil
}

// ProcessDetail describes a command.
func (s *Service) ProcessDetail(_ context.Context, in *abxv1.ProcessDetailRequest) (*abxv1.ProcessDetailResponse, error) {
	p, err := s.findProcess(in.GetPid())
	if err != nil {
		return nil, err
	}
	reply := &abxv1.ProcessDetailResponse{Pid: in.GetPid(), Command: commandOf(p), StartedAt: unixSeconds(p.StartedAt())}
	reply.State, reply.ExitCode = stateOf(p)
	return reply, nil
}

// ProcessSignal signals a command.
func (s *Service) ProcessSignal(ctx context.Context, in *abxv1.ProcessSignalRequest) (*abxv1.ProcessSignalResponse, error) {
	signal := syscall.Signal(in.GetSignal())
	if !slices.Contains(knownSignals, signal) {
		return nil, contract.ErrInvalidArgument.Errorf("signal must be one of %d", knownSignals)
	}
	if err := admission.From(ctx).Signal(int(signal)); err != nil {
		return nil, err
	}
	if in.GetPid() == 1 || int(in.GetPid()) == os.Getpid() {
		return nil, contract.ErrProtected.Errorf("process %d is protected", in.GetPid())
	}
	p, err := s.findProcess(in.GetPid())
	if err != nil {
		return nil, err
	}
	return &abxv1.ProcessSignalResponse{Pid: in.GetPid(), Signal: in.GetSignal()}, p.Signal(signal)
}

// ProcessStdin feeds a command.
func (s *Service) ProcessStdin(ctx context.Context, in *abxv1.ProcessStdinRequest) (*abxv1.ProcessStdinResponse, error) {
	p, err := s.findProcess(in.GetPid())
	if err != nil {
		return nil, err
	}
	// Typing into a shell takes the terminal's scope and switch, whichever route is used.
	if p.Spec().Terminal != nil {
		if err := s.config.Gate.Check(admission.From(ctx).Identity, contract.EndpointPtyConnect, ""); err != nil {
			return nil, err
		}
	}
	if in.Data == nil && !in.GetEof() {
		return nil, contract.ErrInvalidArgument.Errorf("data, data_base64 or eof is required")
	}
	if err = p.WriteInput(ctx, process.End, in.GetData()); err == nil && in.GetEof() {
		err = p.CloseInput()
	}
	return &abxv1.ProcessStdinResponse{Pid: in.GetPid(), Written: int64(len(in.GetData())), Closed: in.GetEof()}, err
}

// ProcessOutput returns a command's retained output, and may wait for some.
func (s *Service) ProcessOutput(ctx context.Context, in *abxv1.ProcessOutputRequest) (*abxv1.ProcessOutputResponse, error) {
	p, err := s.findProcess(in.GetPid())
	if err != nil {
		return nil, err
	}
	if p.Spec().Discard {
		return nil, contract.ErrConflict.Errorf("the output of process %d is not captured", p.PID()).Suggest("Start it with capture_output.")
	}
	index := s.outputs.of(s.config.Processes, p)
	waiting, cancel := context.WithTimeout(ctx, seconds(min(max(in.GetWait(), 0), maxOutputWait)))
	defer cancel()
	for {
		// The state comes first, so that "exited" means that the events are all there.
		reply := &abxv1.ProcessOutputResponse{Pid: in.GetPid()}
		reply.State, reply.ExitCode = stateOf(p)
		if exit, _ := p.Exit(); reply.ExitCode != nil {
			reply.StillWriting = flag(exit.StillWriting)
		}
		more := index.read(p, in.GetSince(), reply)
		if len(reply.Events) > 0 || reply.ExitCode != nil {
			return reply, nil
		}
		select {
		case <-more:
		case <-p.Done():
		case <-waiting.Done():
			return reply, nil
		}
	}
}
