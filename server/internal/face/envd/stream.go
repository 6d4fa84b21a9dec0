package envd

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/envdv1"
	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
)

// eventStream is the reply to Start or Connect.
type eventStream struct {
	caller *caller
	send   func(*envdv1.ProcessEvent) error
	// named says that the client knows our additions, such as offsets and end reasons.
	named bool
	// until, if set, ends the stream before the request does.
	until context.Context
}

// follow sends a command's events to its end, and closes the reader.
func (s *eventStream) follow(p *process.Process, reader *process.Reader) error {
	defer reader.Close()
	if s.until == nil {
		// A Start's deadline kills the command, and the output so far is still due.
		s.until = s.caller.request.Context()
	}
	if err := s.send(startEvent(p, reader.Offset())); err != nil {
		return err
	}
	interval := s.caller.keepalive()
	silence := time.NewTimer(interval)
	defer silence.Stop()
	for s.until.Err() == nil {
		chunk, more, err := reader.Poll()
		switch {
		case errors.Is(err, io.EOF):
			return s.end(p, reader.Offset())
		case chunk.Dropped > 0 && !s.named:
			return contract.ErrOutputDropped.Errorf("this reader fell behind, and %d bytes of process %d are gone", chunk.Dropped, p.PID())
		case more == nil:
			err = s.send(dataEvent(chunk))
		default:
			silence.Reset(interval)
			select {
			case <-more:
			case <-s.until.Done():
			case <-silence.C:
				err = s.send(&envdv1.ProcessEvent{Event: &envdv1.ProcessEvent_Keepalive{Keepalive: &envdv1.ProcessEvent_KeepAlive{}}})
			}
		}
		if err != nil {
			return err
		}
	}
	return s.until.Err()
}

func (s *eventStream) end(p *process.Process, offset int64) error {
	s.caller.writer.corked = true
	exit, _ := p.Exit()
	if exit.Reason == process.TimedOut && !s.named {
		return contract.ErrTimeout.Errorf("process %d was killed at its time limit", p.PID())
	}
	return s.send(&envdv1.ProcessEvent{Event: &envdv1.ProcessEvent_End{End: endEvent(exit, offset)}})
}

func startEvent(p *process.Process, offset int64) *envdv1.ProcessEvent {
	return &envdv1.ProcessEvent{Event: &envdv1.ProcessEvent_Start{Start: &envdv1.ProcessEvent_StartEvent{
		Pid: uint32(p.PID()), CommandId: p.ID(), InputOffset: uint64(p.InputOffset()), Window: uint64(p.Window()), Offset: uint64(offset),
	}}}
}

func dataEvent(chunk process.Chunk) *envdv1.ProcessEvent {
	data := &envdv1.ProcessEvent_DataEvent{Offset: uint64(chunk.Offset)}
	switch chunk.Stream {
	case process.Stdout:
		data.Output = &envdv1.ProcessEvent_DataEvent_Stdout{Stdout: chunk.Data}
	case process.Stderr:
		data.Output = &envdv1.ProcessEvent_DataEvent_Stderr{Stderr: chunk.Data}
	case process.Terminal:
		data.Output = &envdv1.ProcessEvent_DataEvent_Pty{Pty: chunk.Data}
	}
	return &envdv1.ProcessEvent{Event: &envdv1.ProcessEvent_Data{Data: data}}
}

func endEvent(exit process.Exit, offset int64) *envdv1.ProcessEvent_EndEvent {
	end := &envdv1.ProcessEvent_EndEvent{
		ExitCode: int32(exit.Code), Exited: exit.Code >= 0, Status: exit.String(), Signal: int32(exit.Signal), Offset: uint64(offset),
		StillWriting: exit.StillWriting,
	}
	problem := end.Status
	switch exit.Reason {
	case process.Killed:
		end.Reason = envdv1.EndReason_END_REASON_KILLED
	case process.TimedOut:
		end.Reason = envdv1.EndReason_END_REASON_TIMEOUT
	case process.OwnerTimedOut:
		end.Reason = envdv1.EndReason_END_REASON_OWNER_TIMEOUT
	case process.OutOfMemory:
		end.Reason, problem = envdv1.EndReason_END_REASON_OUT_OF_MEMORY, problem+": out of memory"
	case process.OutputLimit:
		// Cut output must not pass for success with a client that reads only the code.
		end.ExitCode, end.Exited = -1, false
		end.Reason, problem = envdv1.EndReason_END_REASON_OUTPUT_LIMIT, "the output passed the policy's max_output_bytes and was cut"
	}
	if end.ExitCode != 0 {
		end.Error = &problem
	}
	return end
}
