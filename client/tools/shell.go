package tools

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/contract"
)

const (
	commandTimeout = time.Minute
	stillWriting   = "The output is incomplete: a process that the command left behind was still writing."
	// maxCommandBytes is the most that Linux allows one argument.
	maxCommandBytes = 128<<10 - 1
)

type shellArgs struct {
	Command string  `json:"command" jsonschema:"A shell line, or a script of several."`
	Timeout float64 `json:"timeout,omitempty" jsonschema:"Seconds before it is killed, with all that it started. 60 by default."`
}

type commandArgs struct {
	Command string  `json:"command" jsonschema:"A shell line."`
	Cwd     string  `json:"cwd,omitempty" jsonschema:"The directory to run in."`
	Timeout float64 `json:"timeout,omitempty" jsonschema:"Seconds before it is killed. 60 by default."`
}

func shellTools() []definition {
	return []definition{
		define("shell", "Run a command in bash (or sh where there is none) and wait for it. The directory, variables and functions last "+
			"between calls; options of `set` and job numbers do not. It has no terminal and no input. Long output keeps its start and end. "+
			"For a server, or a program that needs input, use start_command.", (*Set).runInShell).withTimeout(commandTimeout),
		define("run_command", "Run a shell line and wait for it. Long output keeps its start and end. For a server, use start_command.",
			(*Set).runCommand).withTimeout(commandTimeout).inJSON().onlyOnRequest(),
	}
}

func (s *Set) runInShell(ctx context.Context, in shellArgs) (reply, error) {
	if len(in.Command) > maxCommandBytes {
		return reply{}, contract.ErrInvalidArgument.Errorf("a command must be shorter than 128 KiB").Suggest("Put long text in a file with write_file.")
	}
	select {
	case s.shellTurn <- struct{}{}:
		defer func() { <-s.shellTurn }()
	case <-ctx.Done():
		return reply{}, ctx.Err()
	}
	timeout, dir := seconds(in.Timeout, commandTimeout), s.shell.Dir()
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	result, err := s.shell.Run(limited, in.Command)
	if errors.Is(err, client.ErrTimeout) && ctx.Err() == nil {
		err = contract.ErrTimeout.Errorf("the command timed out after %v: %w", timeout, err).
			Suggest("The directory and variables are as they were before it. Give a longer timeout, or use start_command.")
	}

	stdout, moreStdout := s.trim(ctx, "output", result.Stdout, result.StdoutOmitted)
	stderr, moreStderr := s.trim(ctx, "error output", result.Stderr, result.StderrOmitted)
	if stderr != "" {
		stderr = "[stderr]\n" + stderr
	}
	text := joinLines(stdout, stderr, remark(moreStdout), remark(moreStderr))
	if result.StillWriting {
		text = joinLines(text, remark(stillWriting))
	}
	if result.Reason != "" {
		text = joinLines(text, remark("The sandbox ended the command: "+result.Reason+"."))
	}
	if result.ExitCode > 0 {
		text = joinLines(text, fmt.Sprintf("[exit status %d]", result.ExitCode))
	}
	if now := s.shell.Dir(); now != dir {
		text = joinLines(text, fmt.Sprintf("[The shell is in %.4096s]", now))
	}
	return reply{text: text, failed: result.ExitCode != 0}, err
}

func (s *Set) runCommand(ctx context.Context, in commandArgs) (reply, error) {
	limited, cancel := context.WithTimeout(ctx, seconds(in.Timeout, commandTimeout))
	defer cancel()
	result, err := s.sandbox.Shell(limited, in.Command, client.WithDir(in.Cwd), client.WithOutputLimit(maxSaved))
	return s.commandReply(ctx, result), err
}

func (s *Set) commandReply(ctx context.Context, result client.Result) reply {
	r := reply{failed: result.ExitCode != 0, fields: fields{"exit_code": result.ExitCode}}
	if result.Reason != "" {
		r.fields["reason"] = result.Reason
	}
	if result.StillWriting {
		r.note(stillWriting)
	}
	s.put(ctx, r, "stdout", result.Stdout, result.StdoutOmitted)
	s.put(ctx, r, "stderr", result.Stderr, result.StderrOmitted)
	return r
}
