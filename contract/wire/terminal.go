package wire

import (
	"errors"
	"strings"
	"syscall"

	"github.com/agent-sandbox-go/abx/contract"
)

// The types and events of a terminal's frames.
const (
	FrameInput   = "input"
	FrameResize  = "resize"
	FrameSignal  = "signal"
	FrameOutput  = "output"
	FrameEvent   = "event"
	EventStarted = "started"
	EventExited  = "exited"
)

// CheckTerminalSize refuses a size that no terminal may have.
func CheckTerminalSize(cols, rows int) error {
	const largest = 1000
	if min(cols, rows) < 1 || max(cols, rows) > largest {
		return contract.ErrInvalidArgument.Errorf("cols and rows must be from 1 to %d, not %d and %d", largest, cols, rows)
	}
	return nil
}

// TerminalSignal returns the signal that a signal frame names.
func TerminalSignal(name string) (signal syscall.Signal, known bool) {
	signal, known = map[string]syscall.Signal{
		"": syscall.SIGINT, "SIGINT": syscall.SIGINT, "SIGTERM": syscall.SIGTERM, "SIGKILL": syscall.SIGKILL,
		"SIGHUP": syscall.SIGHUP, "SIGQUIT": syscall.SIGQUIT,
	}[name]
	return signal, known
}

const (
	closeInternal  = 1011
	maxCloseReason = 123
)

// closeFrames are the refusals of a WebSocket. An empty reason is the error's message.
var closeFrames = []struct {
	kind   contract.ErrorKind
	code   int
	reason string
}{
	{contract.ErrUnauthorized, 4001, "Unauthorized"},
	{contract.ErrAmbiguousCredentials, 4001, "Unauthorized"},
	{contract.ErrEndpointDisabled, 4003, "Endpoint disabled"},
	{contract.ErrMissingScope, 4003, "Forbidden"},
	{contract.ErrRateLimited, 4029, ""},
	{contract.ErrTerminalNotFound, 1008, ""},
	{contract.ErrInvalidArgument, 1008, ""},
}

// ToCloseFrame returns the code and the reason with which err closes a WebSocket.
func ToCloseFrame(err error) (code int, reason string) {
	coded := contract.AsError(err)
	code, reason = closeInternal, coded.Message
	for _, frame := range closeFrames {
		if errors.Is(coded.Kind, frame.kind) {
			if code = frame.code; frame.reason != "" {
				reason = frame.reason
			}
			break
		}
	}
	return code, strings.ToValidUTF8(reason[:min(len(reason), maxCloseReason)], "")
}

// FromCloseFrame returns the error that a close frame stands for.
func FromCloseFrame(code int, reason string) *contract.Error {
	for _, frame := range closeFrames {
		if frame.code == code && (frame.reason == "" || frame.reason == reason) {
			return frame.kind.Errorf("%s", reason)
		}
	}
	return contract.ErrServer.Errorf("the server closed the socket with code %d: %s", code, reason)
}
