// Package control holds what providers and abx-server agree on beside the messages of
// package controlv1. Only the author of a provider needs it.
//
// A provider starts the server with [LaunchEnv] set. The server removes the variable
// from its environment and obeys the controlv1.Launch that it leads to.
package control

import (
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
)

// Version is that of controlv1.Launch and controlv1.LocalRecord.
const Version = 1

// MaxBytes bounds an encoded description, most of which is the environment and the policy.
const MaxBytes = 8 << 20

// LaunchEnv names the variable that leads to a launch description in binary protobuf.
// Its value is one of the sources below, followed by that source's argument.
const LaunchEnv = "ABX_LAUNCH"

// The sources of a launch description.
const (
	FromBase64 = "base64:" // the description itself, in standard base64
	FromFile   = "file:"   // a path; the server deletes the file if it may
	FromSocket = "socket:" // an inherited descriptor, answered with a controlv1.Outcome
)

// A GET of TunnelPath and a port number, upgraded to TunnelProtocol, becomes a TCP
// connection to that port of the sandbox's loopback. Either side may close its half.
// A refusal has the error's kind in TunnelErrorHeader, and its message and its suggestion
// as the two lines of the body.
//
// A client whose way to the server cannot carry a half-close sends TunnelChunksHeader.
// If the reply has it too, the client writes HTTP chunks, and the last one closes its half.
const (
	TunnelPath         = "/abx.control.v1/tunnel/"
	TunnelProtocol     = "abx-tunnel"
	TunnelErrorHeader  = "Abx-Error-Kind"
	TunnelChunksHeader = "Abx-Tunnel-Chunks"
)

// NewOutcome describes a start that failed with err, or succeeded if it is nil.
func NewOutcome(err error) *controlv1.Outcome {
	if err == nil {
		return &controlv1.Outcome{Ready: true}
	}
	coded := contract.AsError(err)
	return &controlv1.Outcome{ErrorKind: string(coded.Kind), Message: coded.Message, Suggestion: coded.Suggestion}
}

// OutcomeError returns the error that an outcome reports, or nil if it reports none.
func OutcomeError(outcome *controlv1.Outcome) error {
	if outcome.GetErrorKind() == "" {
		return nil
	}
	return contract.ErrorKind(outcome.GetErrorKind()).Errorf("%s", outcome.GetMessage()).Suggest(outcome.GetSuggestion())
}
