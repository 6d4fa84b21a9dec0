package client

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/envdv1"
)

const exitErrorStderr = 64 << 10

// ExitError is a command that ran and did not exit with status 0. It matches [ErrExitStatus].
type ExitError struct {
	// Code is the exit status or, as in a shell, 128 plus Signal.
	Code int
	// Signal is the Linux signal that ended the command, or 0.
	Signal int
	// Reason says why the sandbox ended the command, such as "out of memory".
	// It is empty if the sandbox did not.
	Reason string
	// Stderr is set by [Cmd.Output].
	Stderr []byte
}

// ExitCode returns Code, as exec.ExitError does.
func (e *ExitError) ExitCode() int { return e.Code }

// Error reads like "exit status 3".
func (e *ExitError) Error() string {
	text := fmt.Sprintf("exit status %d", e.Code)
	if e.Signal != 0 {
		text = fmt.Sprintf("ended by signal %d", e.Signal)
	}
	if e.Reason != "" {
		text += ": " + e.Reason
	}
	return text
}

// Unwrap returns the coded error.
func (e *ExitError) Unwrap() error { return contract.ErrExitStatus.Errorf("%s", e.Error()) }

var endReasons = map[envdv1.EndReason]string{
	envdv1.EndReason_END_REASON_KILLED:        "killed",
	envdv1.EndReason_END_REASON_TIMEOUT:       "the policy's time limit passed",
	envdv1.EndReason_END_REASON_OWNER_TIMEOUT: "the deadline of whoever started it passed",
	envdv1.EndReason_END_REASON_OUT_OF_MEMORY: "out of memory",
	envdv1.EndReason_END_REASON_OUTPUT_LIMIT:  "the policy's output limit was passed",
}

func exitError(end *envdv1.ProcessEvent_EndEvent) error {
	e := &ExitError{Code: int(end.GetExitCode()), Signal: int(end.GetSignal()), Reason: endReasons[end.GetReason()]}
	status := end.GetStatus()
	if e.Code == 0 {
		// Some envds give the status only as text.
		e.Code, _ = strconv.Atoi(status[strings.LastIndexByte(status, ' ')+1:])
	}
	if e.Signal == 0 {
		e.Signal = map[string]int{"signal: killed": 9, "signal: terminated": 15}[status]
	}
	if e.Signal != 0 {
		e.Code = 128 + e.Signal
	}
	if e.Code == 0 && e.Reason == "" {
		return nil
	}
	if e.Code == 0 {
		e.Code = 1 // it finished, but the sandbox cut its output
	}
	return e
}
