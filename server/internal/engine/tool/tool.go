// Package tool runs a program to its end and collects its output, within a bound.
package tool

import (
	"context"
	"unicode/utf8"

	"github.com/agent-sandbox-go/abx/server/internal/engine/account"
	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
	"github.com/agent-sandbox-go/abx/server/internal/memory"
)

// Helper is the [process.Spec] Kind of the server's own helpers, which callers are not shown.
const Helper = "helper"

// Runner runs programs as one user.
type Runner struct {
	Processes *process.Engine
	// Account is nil for the server's user.
	Account *account.Account
}

// Result is what a program wrote, and how it ended.
type Result struct {
	Stdout, Stderr []byte
	Truncated      bool
	Exit           process.Exit
}

// TimedOut reports whether the program was killed at its time limit.
func (r *Result) TimedOut() bool { return r.Exit.Reason == process.TimedOut }

// Run keeps up to limit bytes of each stream, and lets the program write on past that.
// The output is charged to the memory lease of ctx.
func (r Runner) Run(ctx context.Context, spec process.Spec, limit int) (result Result, err error) {
	spec.Account = r.Account
	stdout, stderr := capture{Spool: memory.NewSpool(ctx)}, capture{Spool: memory.NewSpool(ctx)}
	defer stdout.Close()
	defer stderr.Close()
	result.Exit, err = r.Processes.Run(ctx, spec, func(stream process.Stream, data []byte) error {
		if stream == process.Stderr {
			stderr.add(data, limit)
		} else {
			stdout.add(data, limit)
		}
		return nil
	})
	if err != nil {
		return result, err
	}
	if err := memory.From(ctx).Grow(ctx, replyCopies*int64(stdout.Len()+stderr.Len())); err != nil {
		return result, err
	}
	result.Truncated = stdout.cut || stderr.cut
	if result.Stdout, err = stdout.bytes(); err != nil {
		return result, err
	}
	result.Stderr, err = stderr.bytes()
	return result, err
}

// replyCopies is how many times its own size output takes while it is encoded as a reply.
const replyCopies = 3

// capture is the start of one stream.
type capture struct {
	*memory.Spool
	cut bool
}

func (c *capture) add(data []byte, limit int) {
	if c.cut {
		return
	}
	kept := data[:min(len(data), limit-c.Len())]
	// Output for which there is neither memory nor disk is cut like output past the limit.
	_, err := c.Write(kept)
	c.cut = err != nil || len(kept) < len(data)
}

func (c *capture) bytes() ([]byte, error) {
	data, err := c.Bytes()
	if c.cut {
		data, _ = WholeCharacters(data)
	}
	return data, err
}

// ExitCode returns the exit status, or minus the number of the signal that ended the program.
func ExitCode(exit process.Exit) int32 {
	if exit.Signal != 0 {
		return -int32(exit.Signal)
	}
	return int32(exit.Code)
}

// WholeCharacters splits off the end of data if that is the start of a UTF-8 character.
func WholeCharacters(data []byte) (whole, rest []byte) {
	for at := len(data) - 1; at >= 0 && at > len(data)-utf8.UTFMax; at-- {
		if utf8.RuneStart(data[at]) {
			if !utf8.FullRune(data[at:]) {
				return data[:at], data[at:]
			}
			break
		}
	}
	return data, nil
}
