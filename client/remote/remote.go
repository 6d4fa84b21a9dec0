// Package remote runs a function of this program inside a sandbox.
//
// Register the function at package level, and call [Main] first in main. A call
// then copies the program's own binary into the sandbox, once, and runs it
// there. The argument and the result travel as JSON; variables do not travel.
//
// Code in the sandbox can read the binary, so it must hold no secret. To run on
// any image it must be built for Linux with CGO_ENABLED=0.
package remote

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"runtime/debug"
	"sync"
	"sync/atomic"
)

// callFlag, with a function's name and the result's path after it, is the command line of a call.
const callFlag = "--abx-remote-call"

var (
	registry   sync.Map // from a name to its handler
	mainCalled atomic.Bool
)

type handler func(ctx context.Context, input *json.Decoder) (json.RawMessage, error)

// Func is a function that runs in a sandbox.
type Func[In, Out any] struct{ name string }

// Register makes fn callable in a sandbox. It must run before [Main] does, so
// use it to set a package-level variable. It panics if the name is taken.
func Register[In, Out any](name string, fn func(context.Context, In) (Out, error)) Func[In, Out] {
	if mainCalled.Load() {
		panic("remote: " + name + " is registered after remote.Main; register it in a package-level variable")
	}
	_, taken := registry.LoadOrStore(name, handler(func(ctx context.Context, input *json.Decoder) (json.RawMessage, error) {
		var in In
		if err := input.Decode(&in); err != nil {
			return nil, fmt.Errorf("decoding the argument: %w", err)
		}
		out, err := fn(ctx, in)
		if err != nil {
			return nil, err
		}
		return json.Marshal(out)
	}))
	if taken {
		panic("remote: two functions are named " + name)
	}
	return Func[In, Out]{name}
}

// Error is a failure of the function itself: an error that it returned, or a panic.
type Error struct {
	Message string `json:"message"`
	// Stack is set if it panicked.
	Stack string `json:"stack,omitempty"`
}

// Error returns the message.
func (e *Error) Error() string { return e.Message }

// outcome is the content of the result file. It is a file so that nothing which
// the program prints can disturb it.
type outcome struct {
	Result json.RawMessage `json:"result,omitempty"`
	Error  *Error          `json:"error,omitempty"`
}

// Main runs the function and exits if this process is a call in a sandbox.
// Otherwise it returns at once. Call it first in main, or in TestMain.
func Main() {
	mainCalled.Store(true)
	if len(os.Args) != 4 || os.Args[1] != callFlag {
		return
	}
	// An empty file tells the caller that the program got this far.
	results, err := os.Create(os.Args[3])
	if err == nil {
		err = json.NewEncoder(results).Encode(serve(os.Args[2]))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func serve(name string) (o outcome) {
	defer func() {
		if value := recover(); value != nil {
			o.Error = &Error{fmt.Sprint("panic: ", value), string(debug.Stack())}
		}
	}()
	registered, ok := registry.Load(name)
	if !ok {
		return outcome{Error: &Error{Message: "the binary has no function named " + name + "; build it from the same source"}}
	}
	result, err := registered.(handler)(context.Background(), json.NewDecoder(os.Stdin))
	if err != nil {
		return outcome{Error: &Error{Message: err.Error()}}
	}
	return outcome{Result: result}
}
