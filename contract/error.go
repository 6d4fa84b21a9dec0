package contract

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

const errorReference = "https://github.com/agent-sandbox-go/abx/blob/main/docs/reference/errors.md"

// ErrorKind is an entry of the error catalogue, and a target for [errors.Is].
// A kind also matches the broader kinds that it belongs to, and where there is
// one its counterpart in the standard library, such as [fs.ErrNotExist].
type ErrorKind string

type errorSpec struct {
	kind                        ErrorKind
	code                        string
	status                      int
	wireType, wireCode, rpcCode string
	when, suggestion            string
	also                        []error
}

// ErrorKinds yields the whole catalogue.
func ErrorKinds() iter.Seq[ErrorKind] {
	return func(yield func(ErrorKind) bool) {
		for _, spec := range catalogue {
			if !yield(spec.kind) {
				return
			}
		}
	}
}

// spec treats a kind from a later release as ErrUnknown.
func (k ErrorKind) spec() *errorSpec {
	for i := range catalogue {
		if catalogue[i].kind == k {
			return &catalogue[i]
		}
	}
	return ErrUnknown.spec()
}

// Error says when errors of this kind occur.
func (k ErrorKind) Error() string { return k.spec().when }

// Is reports whether k belongs to target.
func (k ErrorKind) Is(target error) bool {
	for _, broader := range k.spec().also {
		if errors.Is(broader, target) {
			return true
		}
	}
	return false
}

// Errorf returns an error of this kind. It formats and wraps as [fmt.Errorf] does.
func (k ErrorKind) Errorf(format string, args ...any) *Error {
	spec := k.spec()
	cause := fmt.Errorf(format, args...)
	return &Error{
		Kind: k, Code: spec.code, Message: plainMessage(cause.Error(), args), Suggestion: spec.suggestion,
		DocsURL: errorReference + "#" + strings.ToLower(spec.code),
		Status:  spec.status, Type: spec.wireType, WireCode: spec.wireCode, RPCCode: spec.rpcCode,
		cause: cause,
	}
}

// plainMessage leaves out the code and suggestion of each wrapped Error, so
// that a message has one of each.
func plainMessage(text string, args []any) string {
	for _, arg := range args {
		if err, ok := arg.(error); ok {
			if inner, ok := errors.AsType[*Error](err); ok {
				text = strings.Replace(text, inner.Error(), inner.Message, 1)
			}
		}
	}
	return text
}

// Error is the one error type of abx, on both sides of the wire.
type Error struct {
	Kind       ErrorKind
	Code       string // such as "E2009"
	Message    string // the cause
	Suggestion string // the remedy
	DocsURL    string

	// Status, Type and WireCode are the status and the type and code fields
	// of a REST reply, and RPCCode is the Connect code. They are zero for
	// errors that only a client raises.
	Status   int
	Type     string
	WireCode string
	RPCCode  string

	// The rest are zero unless they apply.
	Endpoint   EndpointID
	Param      string        // the field of the request that was refused, in the agents group
	Rule       string        // the policy rule that turned the endpoint off
	Scope      string        // the first scope that the caller lacks
	Identity   string        // who lacks it
	Limit      int64         // the size that was passed, in bytes
	RetryAfter time.Duration // when a refused call may be made again

	cause error
}

// Error gives the code and the message, and the suggestion on a second line.
func (e *Error) Error() string {
	text := "[" + e.Code + "] " + e.Message
	if e.Suggestion != "" {
		text += "\n  Suggestion: " + e.Suggestion
	}
	return text
}

// Is reports whether e's kind is target or belongs to it.
func (e *Error) Is(target error) bool { return errors.Is(e.Kind, target) }

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.cause }

// Suggest replaces the suggestion with one that fits this case, and returns e.
func (e *Error) Suggest(suggestion string) *Error {
	e.Suggestion = suggestion
	return e
}

// AsError returns the [Error] in err's chain. If there is none it makes one of
// the kind that fits err. It returns nil for nil.
func AsError(err error) *Error {
	if err == nil {
		return nil
	}
	if coded, ok := errors.AsType[*Error](err); ok {
		return coded
	}
	return kindOf(err).Errorf("%w", err)
}

func kindOf(err error) ErrorKind {
	if kind, ok := errors.AsType[ErrorKind](err); ok {
		return kind
	}
	for _, match := range []struct {
		cause error
		kind  ErrorKind
	}{
		{context.DeadlineExceeded, ErrTimeout},
		{context.Canceled, ErrCanceled},
		{exec.ErrNotFound, ErrProgramNotFound},
		{fs.ErrNotExist, ErrFileNotFound},
		{fs.ErrPermission, ErrPermissionDenied},
		{syscall.EROFS, ErrPermissionDenied},
		{fs.ErrExist, ErrAlreadyExists},
		{syscall.EISDIR, ErrIsDirectory},
		{syscall.ENOTDIR, ErrNotDirectory},
		{syscall.ENOSPC, ErrDiskFull},
		{syscall.EDQUOT, ErrDiskFull},
	} {
		if errors.Is(err, match.cause) {
			return match.kind
		}
	}
	if _, ok := errors.AsType[syscall.Errno](err); ok {
		return ErrFileOperation
	}
	return ErrUnknown
}
