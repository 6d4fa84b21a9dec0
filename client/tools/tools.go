// Package tools gives a model a sandbox to work in: a shell, a file viewer, editors, search, a code
// interpreter, background commands and, where the sandbox has one, a browser.
//
// It depends on no model vendor's SDK. Hand each [Tool] of a [Set] to the model, pass the model's
// calls to [Set.Call], and send the [Result] back:
//
//	set, err := tools.New(ctx, sb, tools.Options{})
//	...
//	result := set.Call(ctx, "shell", json.RawMessage(`{"command": "go test ./..."}`))
//
// Results are cut to suit a context window, and say how to get the rest. A call that fails, for bad
// arguments or any other reason, gives a result that tells the model what to do about it.
package tools

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/contract"
)

const (
	defaultMaxText = 32 << 10
	minMaxText     = 1 << 10
	maxMaxText     = 1 << 20
)

// Tool describes a tool to a model.
type Tool struct {
	Name, Description string
	// Schema is the JSON Schema of the tool's arguments, which are an object.
	Schema map[string]any
}

// Result is the answer to a call.
type Result struct {
	// Text is for the model. It is valid UTF-8, and never empty.
	Text   string
	Images []Image
	// IsError says that the call failed, or that its command ended with a status other than 0.
	IsError bool
	// Cause is the error that Text describes, if there was one. It lets a program end its
	// loop at client.ErrSandboxNotFound, which no model can mend.
	Cause error
}

// Image is a picture in a [Result].
type Image struct {
	// MediaType is image/png, image/jpeg, image/gif or image/webp.
	MediaType string
	Data      []byte
}

// Options configure a [Set]. The zero value works.
type Options struct {
	// Names selects the tools, from those of [All]. Nil means every tool but run_command, read_file and
	// list_files, whose work shell and view do, and with the browser's only if the sandbox allows them.
	Names []string
	// MaxText is how many bytes of one stream or file a result holds, from 1 KiB to 1 MiB. Zero means 32 KiB.
	MaxText int
}

// Set is the tools for one sandbox. It has one shell, and is safe for concurrent use.
type Set struct {
	sandbox *client.Sandbox
	tools   []definition
	maxText int

	shell *client.Shell
	// shellTurn is taken before a line's time starts to count.
	shellTurn chan struct{}
	// editing keeps two edits that a model sends at once from undoing each other.
	editing sync.Mutex
	// feeding makes inputs take turns: of two sent at one offset, the second would pass for a repeat.
	feeding sync.Mutex
	// id and saved name the files that hold long output.
	id    string
	saved atomic.Int64
}

var catalogue = sync.OnceValue(func() []definition {
	return slices.Concat(shellTools(), viewTools(), editTools(), fileTools(), codeTools(), backgroundTools(), browserTools())
})

// All describes every tool that a [Set] can have. The names of the browser's begin with "browser_".
func All() []Tool { return describe(catalogue()) }

// New returns the tools for a sandbox. Unless options name them, it asks the sandbox whether its browser is on.
func New(ctx context.Context, sb *client.Sandbox, options Options) (*Set, error) {
	s := &Set{sandbox: sb, maxText: cmp.Or(options.MaxText, defaultMaxText), shellTurn: make(chan struct{}, 1), id: newID()}
	if s.maxText < minMaxText || s.maxText > maxMaxText {
		return nil, contract.ErrInvalidArgument.Errorf("MaxText is %d", s.maxText).Suggest("Give a number of bytes from 1 KiB to 1 MiB.")
	}
	s.shell = sb.NewShell(client.WithOutputLimit(maxSaved))
	if options.Names == nil {
		var err error
		if s.tools, err = usualTools(ctx, sb); err != nil {
			return nil, err
		}
	}
	for _, name := range options.Names {
		tool, err := find(catalogue(), name)
		if err != nil {
			return nil, err
		}
		if _, absent := find(s.tools, name); absent != nil {
			s.tools = append(s.tools, tool)
		}
	}
	return s, nil
}

func usualTools(ctx context.Context, sb *client.Sandbox) ([]definition, error) {
	// Any other failure is taken for a cloud's sandbox, which has no server of ours and so no browser.
	allowed, err := sb.Server().Capabilities(ctx, nil)
	if err != nil {
		if _, err := sb.Info(ctx); ctx.Err() != nil || errors.Is(err, client.ErrSandboxNotFound) {
			return nil, contract.AsError(cmp.Or(err, ctx.Err()))
		}
	}
	return slices.DeleteFunc(slices.Clone(catalogue()), func(tool definition) bool {
		return tool.onRequest || tool.needs != "" && !allowed.GetEndpoints()[string(tool.needs)].GetAllowed()
	}), nil
}

func find(tools []definition, name string) (definition, error) {
	var names []string
	for _, tool := range tools {
		if tool.name == name {
			return tool, nil
		}
		names = append(names, tool.name)
	}
	return definition{}, contract.ErrInvalidArgument.Errorf("there is no tool %.100q", name).Suggest("The tools are: " + strings.Join(names, ", ") + ".")
}

// Tools describes the set's tools. The caller may change what it returns.
func (s *Set) Tools() []Tool { return describe(s.tools) }

// Call runs a tool with the JSON arguments that a model gave. Ending ctx stops it, and kills
// what it started, except for a background command.
func (s *Set) Call(ctx context.Context, name string, arguments json.RawMessage) Result {
	var r reply
	tool, err := find(s.tools, name)
	if err == nil {
		r, err = tool.call(ctx, s, arguments)
	}
	return r.result(err, tool.answersJSON)
}
