package service

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/abxv1"
	"github.com/agent-sandbox-go/abx/contract/wire"
	"github.com/agent-sandbox-go/abx/server/internal/admission"
	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
	"github.com/agent-sandbox-go/abx/server/internal/engine/terminal"
	"github.com/agent-sandbox-go/abx/server/internal/limits"
)

var (
	knownShells = []string{"/bin/bash", "/bin/sh", "/bin/zsh", "/usr/bin/bash", "/usr/bin/zsh"}
	// loaderVariables would put other code into an allowed shell.
	loaderVariables = []string{"LD_PRELOAD", "LD_LIBRARY_PATH", "DYLD_INSERT_LIBRARIES"}
)

// terminalSize returns the size that was asked for, with a usual measure in place of an absent one.
func terminalSize(cols, rows *int32, usual process.Size) (process.Size, error) {
	c, r := *cmp.Or(cols, new(int32(usual.Cols))), *cmp.Or(rows, new(int32(usual.Rows)))
	return process.Size{Cols: uint16(c), Rows: uint16(r)}, wire.CheckTerminalSize(int(c), int(r))
}

func describeSession(session terminal.Session) *abxv1.PtySession {
	size := session.Size()
	return &abxv1.PtySession{
		Id: session.ID(), Pid: int32(session.PID()), CreatedAt: unixSeconds(session.StartedAt()),
		Cols: int32(size.Cols), Rows: int32(size.Rows), Alive: session.Running(),
	}
}

// PtyCreateSession starts a shell.
func (s *Service) PtyCreateSession(ctx context.Context, in *abxv1.PtyCreateSessionRequest) (*abxv1.PtyCreateSessionResponse, error) {
	call := admission.From(ctx)
	shell := cmp.Or(in.GetShell(), process.UsualShell())
	if !slices.Contains(knownShells, shell) {
		return nil, contract.ErrInvalidArgument.Errorf("shell must be one of %q", knownShells)
	}
	size, err := terminalSize(in.Cols, in.Rows, process.Size{Cols: 80, Rows: 24})
	if err = cmp.Or(call.Shell(shell), err); err != nil {
		return nil, err
	}
	command, err := call.Command([]string{shell}, in.GetEnv(), "")
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(in.GetEnv(), func(name, _ string) bool { return slices.Contains(loaderVariables, name) })
	session, err := s.terminals.Start(process.Spec{
		Kind: string(call.Endpoint.ID), Starter: call.Identity.ID, Recorded: true, MaxOfKind: int(call.Limit(limits.MaxSessions)),
		Argv: command.Argv, Dir: command.Dir, Env: in.GetEnv(), Account: s.config.Account, Terminal: &size,
	})
	if err != nil {
		return nil, err
	}
	return &abxv1.PtyCreateSessionResponse{SessionId: session.ID(), WsUrl: s.socketURL(ctx, session), Pid: int32(session.PID())}, nil
}

func (s *Service) socketURL(ctx context.Context, session terminal.Session) string {
	host := "localhost"
	if port := s.terminalPort.Load(); port != 0 {
		host += fmt.Sprint(":", port)
	} else if local, ok := ctx.Value(http.LocalAddrContextKey).(*net.TCPAddr); ok {
		host += fmt.Sprint(":", local.Port)
	}
	endpoint, _ := contract.LookupEndpoint(contract.EndpointPtyConnect)
	path, query := wire.Target(endpoint, &abxv1.PtyConnectRequest{SessionId: new(session.ID())})
	return "ws://" + host + path + "?" + query.Encode()
}

// PtyListSessions lists the live terminals of every face.
func (s *Service) PtyListSessions(context.Context, *abxv1.PtyListSessionsRequest) (*abxv1.PtyListSessionsResponse, error) {
	reply := &abxv1.PtyListSessionsResponse{}
	for _, session := range s.terminals.All() {
		if described := describeSession(session); described.GetAlive() {
			reply.Sessions = append(reply.Sessions, described)
		}
	}
	return reply, nil
}

// PtyDetail describes a terminal.
func (s *Service) PtyDetail(_ context.Context, in *abxv1.PtyDetailRequest) (*abxv1.PtyDetailResponse, error) {
	session, err := s.terminals.Find(in.GetId())
	if err != nil {
		return nil, err
	}
	return &abxv1.PtyDetailResponse{Session: describeSession(session)}, nil
}

// PtyResize resizes a terminal.
func (s *Service) PtyResize(_ context.Context, in *abxv1.PtyResizeRequest) (*abxv1.PtyResizeResponse, error) {
	session, err := s.terminals.Find(in.GetId())
	if err != nil {
		return nil, err
	}
	size, err := terminalSize(in.Cols, in.Rows, session.Size())
	if err != nil {
		return nil, err
	}
	_ = session.Resize(size) // It fails only if the shell has exited, which the reply shows.
	return &abxv1.PtyResizeResponse{Session: describeSession(session)}, nil
}

// PtyDeleteSession ends a terminal.
func (s *Service) PtyDeleteSession(_ context.Context, in *abxv1.PtyDeleteSessionRequest) (*abxv1.PtyDeleteSessionResponse, error) {
	session, err := s.terminals.Find(in.GetId())
	if err != nil {
		return nil, err
	}
	session.Close()
	return &abxv1.PtyDeleteSessionResponse{Status: "closed", SessionId: in.GetId()}, nil
}

// PtyConnect attaches to a terminal. It returns once the shell has exited and the client has no more to send.
func (s *Service) PtyConnect(ctx context.Context, first *abxv1.PtyConnectRequest,
	receive func() (*abxv1.PtyConnectRequest, error), send func(*abxv1.PtyConnectResponse) error,
) error {
	if first.GetSessionId() == "" {
		return contract.ErrInvalidArgument.Errorf("Missing session_id parameter") // Clients know this wording.
	}
	session, err := s.terminals.Find(first.GetSessionId())
	if err != nil {
		return err
	}
	attachment := s.terminals.Attach(session, first.Offset)
	defer attachment.Close()
	if err := send(&abxv1.PtyConnectResponse{
		Type: wire.FrameEvent, Event: new(wire.EventStarted), SessionId: first.SessionId, Pid: new(int32(session.PID())), Offset: new(attachment.Offset()),
	}); err != nil {
		return err
	}

	received := make(chan struct{})
	go func() {
		defer close(received)
		for frame, err := receive(); err == nil; frame, err = receive() {
			applyFrame(ctx, session, frame)
		}
	}()
	if err := attachment.Copy(ctx, func(output terminal.Output) error {
		frame := &abxv1.PtyConnectResponse{Type: wire.FrameOutput, Data: append([]byte{}, output.Data...), Offset: &output.Next}
		if output.Dropped > 0 {
			frame.Dropped = &output.Dropped
		}
		return send(frame)
	}); err != nil {
		return err
	}
	_, exitCode := stateOf(session.Process)
	if err := send(&abxv1.PtyConnectResponse{Type: wire.FrameEvent, Event: new(wire.EventExited), SessionId: first.SessionId, ExitCode: exitCode}); err != nil {
		return err
	}
	select {
	case <-received:
	case <-ctx.Done():
	}
	return nil
}

// applyFrame ignores a bad frame, and one for a shell that has exited: the protocol has no reply to either.
func applyFrame(ctx context.Context, session terminal.Session, frame *abxv1.PtyConnectRequest) {
	switch frame.GetType() {
	case wire.FrameInput:
		_ = session.WriteInput(ctx, process.End, frame.GetData())
	case wire.FrameResize:
		if size, err := terminalSize(frame.Cols, frame.Rows, session.Size()); err == nil {
			_ = session.Resize(size)
		}
	case wire.FrameSignal:
		if signal, known := wire.TerminalSignal(frame.GetSignal()); known {
			_ = session.SignalGroup(signal)
		}
	}
}
