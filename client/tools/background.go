package tools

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
	Command string `json:"command" jsonschema:"A shell line."`
	Cwd     string `json:"cwd,omitempty" jsonschema:"The directory to run in."`
}

type processArgs struct {
	ProcessID string `json:"process_id" jsonschema:"From start_command."`
}

type outputArgs struct {
	processArgs
	Offset int64   `json:"offset,omitempty" jsonschema:"The next_offset of the call before, to get only what is new."`
	Wait   float64 `json:"wait,omitempty" jsonschema:"Seconds to wait first for the command to finish."`
	Oldest bool    `json:"oldest,omitempty" jsonschema:"If not all the output fits, give its start and not its end."`
}

type inputArgs struct {
	processArgs
	Input string `json:"input" jsonschema:"The text to send, with its newline."`
	Close bool   `json:"close,omitempty" jsonschema:"End the input afterwards."`
}

func backgroundTools() []definition {
	return []definition{
		define("start_command", "Start a shell line in the background, such as a server or a long build. It does not have the directory or the variables of the shell tool.",
			(*Set).startCommand).inJSON(),
		define("command_output", "Read a background command's latest output, and whether it has finished.", (*Set).commandOutput).inJSON(),
		define("send_input", "Send text to a background command's standard input.", (*Set).sendInput).inJSON(),
		define("stop_command", "Kill a background command and everything that it started.", (*Set).stopCommand).inJSON(),
	}
}

func (s *Set) stopCommand(ctx context.Context, in processArgs) (reply, error) {
	return succeeded(fields{"success": true}, s.sandbox.Signal(ctx, in.ProcessID, os.Kill))
}

func (s *Set) startCommand(ctx context.Context, in startArgs) (_ reply, err error) {
	for _, shell := range []string{"/bin/bash", "/bin/sh"} {
		cmd := s.sandbox.Command(ctx, shell, "-c", in.Command)
		cmd.Dir = in.Cwd
		_, _ = cmd.StdinPipe() // keeps the input open for send_input
		if err = cmd.Detach(); !errors.Is(err, client.ErrProgramNotFound) {
			return succeeded(fields{"process_id": cmd.ID()}, err)
		}
	}
	return reply{}, err
}

func (s *Set) sendInput(ctx context.Context, in inputArgs) (reply, error) {
	s.feeding.Lock()
	defer s.feeding.Unlock()
	ctx, cancel := context.WithTimeout(ctx, inputWait)
	defer cancel()
	process, err := s.findProcess(ctx, in.ProcessID)
	if err != nil {
		return reply{}, err
	}
	cmd := s.sandbox.Attach(ctx, in.ProcessID, process.EndOffset)
	stdin, _ := cmd.StdinPipe() // cmd is new
	if err := cmd.Start(); err != nil {
		return reply{}, err
	}
	if _, err = io.WriteString(stdin, in.Input); err == nil && in.Close {
		err = stdin.Close()
	}
	return succeeded(fields{"success": true}, err)
}

func (s *Set) findProcess(ctx context.Context, id string) (client.Process, error) {
	processes, err := s.sandbox.Processes(ctx)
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

func (s *Set) commandOutput(ctx context.Context, in outputArgs) (reply, error) {
	wait := seconds(in.Wait, 0)
	process, err := s.findProcess(ctx, in.ProcessID)
	if err == nil && process.Running && wait > 0 {
		waiting, cancel := context.WithTimeout(ctx, wait)
		defer cancel()
		_ = s.sandbox.Attach(waiting, in.ProcessID, process.EndOffset).Run() // the listing says how it stands
		process, err = s.findProcess(ctx, in.ProcessID)
	}
	if err != nil {
		return reply{}, err
	}

	asked := min(max(in.Offset, 0), process.EndOffset)
	from, to := max(asked, process.FirstOffset), process.EndOffset
	if in.Oldest {
		to = min(to, from+int64(s.maxText))
	} else {
		from = max(from, to-int64(s.maxText))
	}
	output := &fixedBuffer{bytes: make([]byte, 0, max(to-from, 0))}
	if from < to {
		cmd := s.sandbox.Attach(ctx, in.ProcessID, from)
		cmd.Stdout, cmd.Stderr = output, output
		if err := cmd.Run(); !errors.Is(err, errFull) && !errors.Is(err, client.ErrExitStatus) && err != nil {
			return reply{}, err
		}
	}
	text := output.bytes
	if process.Running || to < process.EndOffset {
		text = wholeCharacters(text)
	}
	next := to - int64(len(output.bytes)-len(text))
	answer := fields{"output": string(text), "next_offset": next, "running": process.Running}
	if from > asked {
		answer["earlier_bytes_cut"] = from - asked
	}
	if from > max(asked, process.FirstOffset) {
		answer["note"] = "To read what was cut, call again with the same offset, and oldest set."
	} else if to < process.EndOffset {
		answer["note"] = "There is more output, from next_offset on."
	}
	if !process.Running {
		answer["exit_code"] = process.ExitCode
	}
	return reply{fields: answer}, nil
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
