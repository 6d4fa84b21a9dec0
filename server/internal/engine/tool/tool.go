// Package tool runs a program to its end and collects its output, within a bound.
package tool

import (
	"context"
	"unicode/utf8"

	"github.com/agent-sandbox-go/abx/server/internal/engine/account"
	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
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
func (r Runner) Run(ctx context.Context, spec process.Spec, limit int) (result Result, err error) {
	spec.Account = r.Account
	var full [process.Stderr + 1]bool
	result.Exit, err = r.Processes.Run(ctx, spec, func(stream process.Stream, data []byte) error {
		kept := &result.Stdout
		if stream == process.Stderr {
			kept = &result.Stderr
		}
		if size := min(len(*kept)+len(data), limit); size > cap(*kept) {
			// Left to itself, append would copy a long output dozens of times.
			*kept = append(make([]byte, 0, min(4*size, limit)), *kept...)
		}
		switch room := limit - len(*kept); {
		case full[stream]:
		case len(data) > room:
			*kept, _ = WholeCharacters(append(*kept, data[:room]...))
			full[stream], result.Truncated = true, true
		default:
			*kept = append(*kept, data...)
		}
		return nil
	})
	return result, err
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
