package client

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"github.com/agent-sandbox-go/abx/client/internal/envd"
	"github.com/agent-sandbox-go/abx/client/internal/transport"
	"github.com/agent-sandbox-go/abx/contract"
)

// ID names a started command for [Sandbox.Attach] and [Sandbox.Signal], in any
// program. It is empty before Start.
func (c *Cmd) ID() string {
	if c.remote == nil {
		return ""
	}
	return c.remote.ID
}

// Offset is how much of the command's output has been written to Stdout and
// Stderr together: the place from which [Sandbox.Attach] would go on.
func (c *Cmd) Offset() int64 {
	if c.remote == nil {
		return c.attachAt
	}
	return int64(c.remote.Offset())
}

// Signal sends a signal to the started command. See [Sandbox.Signal].
func (c *Cmd) Signal(signal os.Signal) error {
	if c.remote == nil {
		return misuse("the command was not started")
	}
	return c.sandbox.Signal(context.WithoutCancel(c.ctx), c.ID(), signal)
}

// Detach leaves the command running in the background, and starts it first if
// need be. From then on it outlives its context and this program, and the
// sandbox keeps only its latest output. If Stdin is set, Detach first delivers
// all of it. Wait is of no use afterwards: [Sandbox.Attach] follows the command again.
//
// If the policy allows no more background commands, Detach fails and the command is killed.
func (c *Cmd) Detach() error {
	fresh := !c.begun
	if fresh {
		if err := c.start(c.attachID == ""); err != nil {
			return err
		}
	}
	if c.startErr != nil {
		return c.startErr
	}
	following := !fresh || c.attachID != ""
	if c.fed != nil {
		select {
		case <-c.fed:
		case <-c.done:
		case <-c.ctx.Done():
		}
	}
	if !c.disarm() {
		// The command has ended, or is being killed.
		if !following {
			c.kill()
			c.finish(cmp.Or(context.Cause(c.ctx), error(misuse("the command's input failed"))))
		}
		if <-c.done; c.ctx.Err() != nil {
			return transport.ContextError(c.ctx)
		} else if !following {
			return c.waitErr
		}
		return nil
	}
	if !following {
		c.endLife(errDetached)
		c.finish(errDetached)
		return nil
	}
	c.endLife(errDetached)
	c.releasePipes()
	<-c.done
	err := c.remote.Detach(context.WithoutCancel(c.ctx))
	if refused(err) {
		// Nobody follows it any more, and the policy does not let it run on like that.
		return errors.Join(err, c.Signal(os.Kill))
	}
	return err
}

// refused reports whether err is the sandbox's answer, and not a failure to get one.
func refused(err error) bool {
	noAnswer := []error{contract.ErrConnection, contract.ErrCanceled, contract.ErrSandboxNotFound, transport.ErrPaused}
	return err != nil && !slices.ContainsFunc(noAnswer, func(kind error) bool { return errors.Is(err, kind) })
}

func (c *Cmd) detached() bool { return errors.Is(context.Cause(c.life), errDetached) }

// Attach prepares a [Cmd] that follows a command which is running or finished
// lately, from an offset in its output. id comes from [Cmd.ID] or
// [Sandbox.Processes], or is a pid.
//
// Set Stdout and Stderr, and call Run. Stdin or [Cmd.StdinPipe] feeds a command
// whose input is still open; one program at a time may do so. Ending ctx stops
// the following, not the command. If some of the output asked for is no longer
// retained, the rest is delivered and Wait's error also matches [ErrOutputDropped].
func (s *Sandbox) Attach(ctx context.Context, id string, offset int64) *Cmd {
	cmd := s.newCmd(ctx)
	cmd.attachID, cmd.attachAt = id, offset
	return cmd
}

// Signal sends a signal to a command. os.Kill ends every process that the
// command started, and returns when they are gone.
func (s *Sandbox) Signal(ctx context.Context, id string, signal os.Signal) (err error) {
	ctx, observed := s.observe(ctx, "Signal")
	defer observed.end(&err)
	number := linuxSignal(signal)
	if number <= 0 {
		return contract.ErrInvalidArgument.Errorf("Linux has no signal %v", signal)
	}
	return s.envd.Signal(ctx, id, number)
}

// Process describes a command in a sandbox.
type Process struct {
	ID        string    `json:"id"`
	PID       int       `json:"pid"`
	Args      []string  `json:"args"`
	Terminal  bool      `json:"terminal"`
	StartedAt time.Time `json:"started_at,omitzero"`
	Running   bool      `json:"running"`
	// ExitCode is as [ExitError.Code], and 0 while the command runs.
	ExitCode int `json:"exit_code"`
	// FirstOffset and EndOffset bound the output that is retained.
	FirstOffset int64 `json:"first_offset"`
	EndOffset   int64 `json:"end_offset"`
}

// Processes lists the commands that run in the sandbox or finished lately, whoever started them.
func (s *Sandbox) Processes(ctx context.Context) (_ []Process, err error) {
	ctx, observed := s.observe(ctx, "Processes")
	defer observed.end(&err)
	infos, err := s.envd.Processes(ctx)
	if err != nil {
		return nil, err
	}
	processes := make([]Process, len(infos))
	for i, info := range infos {
		p := Process{
			ID: envd.CommandID(info.GetCommandId(), info.GetPid()), PID: int(info.GetPid()),
			Args:     append([]string{info.GetConfig().GetCmd()}, info.GetConfig().GetArgs()...),
			Terminal: info.GetTerminal(), Running: info.GetEnd() == nil,
			FirstOffset: int64(info.GetFirstOffset()), EndOffset: int64(info.GetEndOffset()),
		}
		if started := info.GetStartedAt(); started != nil {
			p.StartedAt = started.AsTime()
		}
		if exit, ok := errors.AsType[*ExitError](exitError(info.GetEnd())); ok {
			p.ExitCode = exit.Code
		}
		processes[i] = p
	}
	return processes, nil
}
