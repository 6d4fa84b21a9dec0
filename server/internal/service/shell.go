package service

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"unicode/utf8"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/abxv1"
	"github.com/agent-sandbox-go/abx/server/internal/admission"
	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
	"github.com/agent-sandbox-go/abx/server/internal/engine/tool"
	"github.com/agent-sandbox-go/abx/server/internal/limits"
	"github.com/agent-sandbox-go/abx/server/internal/memory"
)

const (
	maxLine = 1 << 20
	// shortLine is the length up to which a line stays whole however short of memory the server is.
	shortLine = 16 << 10
	// lineCopies is how many times its own size a line can take as an event. JSON spells a control character in six bytes.
	lineCopies = 8
	// timeoutTail is how much of each stream a timeout's message quotes.
	timeoutTail = 4 << 10
)

// commandRequest is what the three requests that run a command line share.
type commandRequest interface {
	GetCommand() string
	GetCwd() string
	GetEnv() map[string]string
}

func (s *Service) admitCommand(ctx context.Context, in commandRequest) (process.Spec, error) {
	call := admission.From(ctx)
	command, err := call.CommandLine(in.GetCommand(), in.GetEnv(), in.GetCwd())
	if err != nil {
		return process.Spec{}, err
	}
	if in.GetCwd() != "" {
		if info, err := os.Stat(command.Dir); err != nil || !info.IsDir() {
			return process.Spec{}, contract.ErrInvalidArgument.Errorf("cwd %s is not a directory", command.Dir).Suggest("Make it first, or name another.")
		}
	}
	return process.Spec{
		Kind: string(call.Endpoint.ID), Label: in.GetCommand(), Starter: call.Identity.ID, Recorded: true,
		Argv: command.Argv, Dir: command.Dir, Env: in.GetEnv(), Account: s.config.Account,
	}, nil
}

// Shell runs a command to its end.
func (s *Service) Shell(ctx context.Context, in *abxv1.ShellRequest) (*abxv1.ShellResponse, error) {
	spec, err := s.admitCommand(ctx, in)
	if err != nil {
		return nil, err
	}
	spec.Timeout = seconds(admission.From(ctx).Clamp(limits.TimeoutSeconds, in.GetTimeout(), limits.DefaultShellTimeout))
	result, err := s.tools.Run(ctx, spec, int(admission.From(ctx).Limit(limits.MaxOutputBytes)))
	if err == nil && result.TimedOut() {
		err = timedOut(contract.ErrTimeout, spec, result)
	}
	return &abxv1.ShellResponse{
		Stdout: result.Stdout, Stderr: result.Stderr, ExitCode: tool.ExitCode(result.Exit),
		Truncated: flag(result.Truncated), StillWriting: flag(result.Exit.StillWriting),
	}, err
}

// timedOut quotes the end of the output, for which an error reply has no other place.
func timedOut(kind contract.ErrorKind, spec process.Spec, result tool.Result) error {
	tail := func(name string, output []byte) string {
		if len(output) == 0 {
			return ""
		}
		return "\n" + name + " so far:\n" + text(string(output[max(0, len(output)-timeoutTail):]))
	}
	return kind.Errorf("the command timed out after %v%s%s", spec.Timeout, tail("stdout", result.Stdout), tail("stderr", result.Stderr))
}

var errOutputLimit = errors.New("output_limit")

// ShellStream runs a command and sends its output by lines.
func (s *Service) ShellStream(ctx context.Context, in *abxv1.ShellStreamRequest, send func(*abxv1.ShellStreamResponse) error) error {
	spec, err := s.admitCommand(ctx, in)
	if err != nil {
		return err
	}
	fail := func(cause string) error {
		return send(&abxv1.ShellStreamResponse{Event: &abxv1.ShellStreamResponse_Error{Error: &abxv1.StreamFailure{Error: text(cause)}}})
	}
	spec.Owned = true
	spec.Timeout = seconds(admission.From(ctx).Clamp(limits.TimeoutSeconds, in.GetTimeout(), limits.DefaultShellStreamTimeout))
	p, err := s.config.Processes.Start(spec)
	if err != nil {
		return fail(contract.AsError(err).Message)
	}
	defer p.Forget()

	lines := lineSender{send: send, lease: memory.From(ctx), limit: int(admission.From(ctx).Limit(limits.MaxOutputBytes))}
	err = lines.copy(ctx, p.Claim())
	if err != nil {
		p.Kill(process.Killed)
	}
	<-p.Done()
	exit, _ := p.Exit()
	if errors.Is(err, errOutputLimit) {
		err = fail(errOutputLimit.Error())
	} else if err == nil && exit.Reason == process.TimedOut {
		err = fail("timeout")
	}
	if err != nil {
		return err
	}
	ended := &abxv1.StreamExit{ExitCode: tool.ExitCode(exit), StillWriting: flag(exit.StillWriting)}
	return send(&abxv1.ShellStreamResponse{Event: &abxv1.ShellStreamResponse_Exit{Exit: ended}})
}

// lineSender turns a command's output into an event for each line.
type lineSender struct {
	send         func(*abxv1.ShellStreamResponse) error
	limit, spent int // in characters
	lease        *memory.Lease
	room         int // the longest line that the lease covers
	unfinished   [process.Stderr + 1][]byte
}

func (l *lineSender) copy(ctx context.Context, output *process.Reader) error {
	defer output.Close()
	for {
		if err := l.send(&abxv1.ShellStreamResponse{}); err != nil {
			return err
		}
		chunk, err := output.Next(ctx)
		if errors.Is(err, io.EOF) {
			return cmp.Or(l.finish(process.Stdout), l.finish(process.Stderr))
		}
		if err == nil {
			err = l.add(chunk.Stream, chunk.Data)
		}
		if err != nil {
			return err
		}
	}
}

func (l *lineSender) add(stream process.Stream, data []byte) error {
	line := &l.unfinished[stream]
	for piece := range bytes.Lines(data) {
		piece, ended := bytes.CutSuffix(piece, []byte("\n"))
		if *line = append(*line, piece...); !ended && l.mayHold(len(*line)) {
			continue
		}
		whole, rest := *line, []byte(nil)
		if !ended {
			whole, rest = tool.WholeCharacters(whole)
		}
		if err := l.emit(stream, whole, !ended); err != nil {
			return err
		}
		*line = append((*line)[:0], rest...)
	}
	return nil
}

// mayHold reports whether an unfinished line of this size can wait for its end.
// Otherwise it is sent as a partial line.
func (l *lineSender) mayHold(size int) bool {
	if size > maxLine {
		return false
	}
	if size > max(l.room, shortLine) {
		if !l.lease.TryGrow(int64(lineCopies * (size - l.room))) {
			return false
		}
		l.room = size
	}
	return true
}

func (l *lineSender) finish(stream process.Stream) error {
	if len(l.unfinished[stream]) == 0 {
		return nil
	}
	return l.emit(stream, l.unfinished[stream], true)
}

func (l *lineSender) emit(stream process.Stream, data []byte, partial bool) error {
	if l.limit > 0 {
		if l.spent += utf8.RuneCount(data) + 1; l.spent > l.limit {
			return errOutputLimit
		}
	}
	line := &abxv1.OutputLine{Data: data, Partial: flag(partial)}
	if stream == process.Stderr {
		return l.send(&abxv1.ShellStreamResponse{Event: &abxv1.ShellStreamResponse_Stderr{Stderr: line}})
	}
	return l.send(&abxv1.ShellStreamResponse{Event: &abxv1.ShellStreamResponse_Stdout{Stdout: line}})
}
