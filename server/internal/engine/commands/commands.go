// Package commands holds a template's named commands, written in Go or in Python.
package commands

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"unicode"

	"github.com/agent-sandbox-go/abx/contract"
)

// Command is a named command.
type Command struct {
	Name        string
	Description string
	// Hidden commands run, but are not listed.
	Hidden bool
	// Scopes are needed beside the endpoint's.
	Scopes []string
	Args   []Argument
	// Run is given the arguments that the caller sent, converted. It returns the result as JSON.
	Run func(ctx context.Context, args map[string]any) ([]byte, error) `json:"-"`
}

// Argument is an argument of a command.
type Argument struct {
	Name     string
	Type     Type
	Required bool
	// Default is for the listing, as text. The command applies it.
	Default     *string
	Description string
}

// Table holds commands in the order of their registration. The zero value is
// empty. It is safe for concurrent use.
type Table struct {
	mu       sync.RWMutex
	commands []*Command
}

// Add refuses a name that is taken, or that a URL cannot carry as one segment.
func (t *Table) Add(command *Command) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	name := command.Name
	if name == "" || name == "." || name == ".." || strings.ContainsAny(name, `/\%`) || strings.ContainsFunc(name, unicode.IsControl) {
		return fmt.Errorf("%q cannot name a command: it must be one segment of a URL's path", name)
	}
	if slices.ContainsFunc(t.commands, func(c *Command) bool { return c.Name == name }) {
		return fmt.Errorf("the command %q is registered twice", name)
	}
	t.commands = append(t.commands, command)
	return nil
}

// All returns the commands.
func (t *Table) All() []*Command {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.Clone(t.commands)
}

// Find returns the command of this name, or nil.
func (t *Table) Find(name string) *Command {
	for _, command := range t.All() {
		if command.Name == name {
			return command
		}
	}
	return nil
}

// Call checks and converts the arguments, a JSON object or nothing, and runs
// the command. A panic in it is an error.
func (c *Command) Call(ctx context.Context, arguments []byte) (result []byte, err error) {
	args, err := c.convert(arguments)
	if err != nil {
		return nil, err
	}
	defer func() {
		if cause := recover(); cause != nil {
			slog.Error("a command panicked", "command", c.Name, "cause", cause, "stack", string(debug.Stack()))
			result, err = nil, contract.ErrCommandFailed.Errorf("the command %s panicked: %v", c.Name, cause)
		}
	}()
	return c.Run(ctx, args)
}

func (c *Command) convert(arguments []byte) (map[string]any, error) {
	var given map[string]json.RawMessage
	if len(arguments) > 0 && json.Unmarshal(arguments, &given) != nil {
		return nil, contract.ErrInvalidArgument.Errorf("the arguments must be a JSON object")
	}
	var names []string
	for _, arg := range c.Args {
		names = append(names, arg.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if !slices.Contains(names, name) {
			return nil, contract.ErrInvalidArgument.Errorf("%s has no argument %q; its arguments are %q", c.Name, name, names)
		}
	}
	args := map[string]any{}
	for _, arg := range c.Args {
		raw := given[arg.Name]
		if raw == nil && arg.Required {
			return nil, contract.ErrInvalidArgument.Errorf("%s needs the argument %q", c.Name, arg.Name)
		}
		// Null is the default of an optional argument that has no other.
		if raw == nil || string(raw) == "null" && !arg.Required && arg.Default == nil {
			continue
		}
		value, ok := arg.Type.convert(raw)
		if !ok {
			return nil, contract.ErrArgumentType.Errorf("the argument %q of %s cannot be read as %s", arg.Name, c.Name, arg.Type)
		}
		args[arg.Name] = value
	}
	return args, nil
}
