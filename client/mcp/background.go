package mcp

import (
	"context"
	"errors"
	"io"
	"os"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/contract"
)

const inputWait = 30 * time.Second

type startArgs struct {
	target
	Command string `json:"command" jsonschema:"A shell line."`
	Cwd     string `json:"cwd,omitempty" jsonschema:"The directory to run in."`
}

type processArgs struct {
	target
	ProcessID string `json:"process_id" jsonschema:"From start_command."`
}

type outputArgs struct {
	processArgs
	Offset int64   `json:"offset,omitempty" jsonschema:"The next_offset of the call before, to get only what is new."`
	Wait   float64 `json:"wait,omitempty" jsonschema:"Seconds to wait first for the command to finish."`
}

type inputArgs struct {
	processArgs
	Input string `json:"input" jsonschema:"The text to send, with its newline."`
	Close bool   `json:"close,omitempty" jsonschema:"End the input afterwards."`
}

// inSandbox adapts a tool that needs only its sandbox.
func inSandbox[In interface{ which() target }](do func(context.Context, *client.Sandbox, In) (map[string]any, error)) func(context.Context, *session, In) (reply, error) {
	return func(ctx context.Context, s *session, in In) (reply, error) {
		sb, err := s.use(ctx, in.which(), 0)
		if err != nil {
			return reply{}, err
		}
		fields, err := do(ctx, sb, in)
		if err != nil {
			return reply{}, err
		}
		return reply{fields: fields}, nil
	}
}

func (t target) which() target { return t }

func (s *Server) addBackgroundTools() {
	tool(s, "start_command", "Start a shell line in the background, such as a server or a long build.", inSandbox(startCommand))
	tool(s, "command_output", "Read a background command's latest output, and whether it has finished.", commandOutput)
	tool(s, "send_input", "Send text to a background command's standard input.",
		func(ctx context.Context, s *session, in inputArgs) (reply, error) {
			s.feeding.Lock()
			defer s.feeding.Unlock()
			return inSandbox(sendInput)(ctx, s, in)
		})
	tool(s, "stop_command", "Kill a background command and everything that it started.",
		inSandbox(func(ctx context.Context, sb *client.Sandbox, in processArgs) (map[string]any, error) {
			return map[string]any{"success": true}, sb.Signal(ctx, in.ProcessID, os.Kill)
		}))
}

func startCommand(ctx context.Context, sb *client.Sandbox, in startArgs) (fields map[string]any, err error) {
	for _, shell := range []string{"/bin/bash", "/bin/sh"} {
		cmd := sb.Command(ctx, shell, "-c", in.Command)
		cmd.Dir = in.Cwd
		_, _ = cmd.StdinPipe() // keeps the input open for send_input
		if err = cmd.Detach(); !errors.Is(err, client.ErrProgramNotFound) {
			return map[string]any{"process_id": cmd.ID()}, err
		}
	}
	return nil, err
}

func sendInput(ctx context.Context, sb *client.Sandbox, in inputArgs) (map[string]any, error) {
	ctx, cancel := context.WithTimeout(ctx, inputWait)
	defer cancel()
	process, err := findProcess(ctx, sb, in.ProcessID)
	if err != nil {
		return nil, err
	}
	cmd := sb.Attach(ctx, in.ProcessID, process.EndOffset)
	stdin, _ := cmd.StdinPipe() // cmd is new
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	if _, err = io.WriteString(stdin, in.Input); err == nil && in.Close {
		err = stdin.Close()
	}
	return map[string]any{"success": true}, err
}

func findProcess(ctx context.Context, sb *client.Sandbox, id string) (client.Process, error) {
	processes, err := sb.Processes(ctx)
	if err != nil {
		return client.Process{}, err
	}
	for _, process := range processes {
		if process.ID == id {
			return process, nil
		}
	}
	return client.Process{}, contract.ErrProcessNotFound.Errorf("there is no process %q", id).Suggest("Use the process_id from start_command.")
}

func commandOutput(ctx context.Context, s *session, in outputArgs) (reply, error) {
	wait := seconds(in.Wait, 0)
	sb, err := s.use(ctx, in.target, wait)
	if err != nil {
		return reply{}, err
	}
	process, err := findProcess(ctx, sb, in.ProcessID)
	if err == nil && process.Running && wait > 0 {
		waiting, cancel := context.WithTimeout(ctx, wait)
		defer cancel()
		_ = sb.Attach(waiting, in.ProcessID, process.EndOffset).Run() // the listing says how it stands
		process, err = findProcess(ctx, sb, in.ProcessID)
	}
	if err != nil {
		return reply{}, err
	}

	asked := min(max(in.Offset, 0), process.EndOffset)
	from := max(asked, process.FirstOffset, process.EndOffset-maxText)
	output := &fixedBuffer{bytes: make([]byte, 0, max(process.EndOffset-from, 0))}
	if from < process.EndOffset {
		cmd := sb.Attach(ctx, in.ProcessID, from)
		cmd.Stdout, cmd.Stderr = output, output
		if err := cmd.Run(); !errors.Is(err, errFull) && !errors.Is(err, client.ErrExitStatus) && err != nil {
			return reply{}, err
		}
	}
	text := output.bytes
	if process.Running {
		text = wholeCharacters(text)
	}
	next := process.EndOffset - int64(len(output.bytes)-len(text))
	fields := map[string]any{"output": string(text), "next_offset": next, "running": process.Running}
	if from > asked {
		fields["earlier_bytes_cut"] = from - asked
	}
	if !process.Running {
		fields["exit_code"] = process.ExitCode
	}
	return reply{fields: fields}, nil
}

var errFull = errors.New("enough was read")

// fixedBuffer fills its capacity, and then stops its writer.
type fixedBuffer struct{ bytes []byte }

func (b *fixedBuffer) Write(p []byte) (int, error) {
	n := min(len(p), cap(b.bytes)-len(b.bytes))
	if b.bytes = append(b.bytes, p[:n]...); len(b.bytes) == cap(b.bytes) {
		return n, errFull
	}
	return n, nil
}
