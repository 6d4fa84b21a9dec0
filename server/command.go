package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/engine/commands"
)

// CommandOption changes how a named command is offered.
type CommandOption interface{ apply(*commands.Command) }

type commandOption func(*commands.Command)

func (o commandOption) apply(command *commands.Command) { o(command) }

// Hidden leaves a command out of the list. It still runs for a caller who knows its name.
func Hidden() CommandOption {
	return commandOption(func(command *commands.Command) { command.Hidden = true })
}

// Scopes has a command demand these scopes beside commands:run. A caller who
// lacks one does not see it in the list.
func Scopes(scopes ...string) CommandOption {
	return commandOption(func(command *commands.Command) { command.Scopes = append(command.Scopes, scopes...) })
}

// Command registers a named command. Its result is sent as JSON.
//
// In is a struct whose exported fields are the arguments. A field is a string, an
// integer, a float, a bool or a []string, or a pointer to one. Its tags are:
//
//	json:"name"          the argument's name; "-" leaves the field out
//	default:"3"          its value when it is omitted; JSON for a []string
//	description:"..."    shown in the list of commands
//
// An argument is required unless it has a default, is a pointer, or has omitempty
// or omitzero in its json tag.
//
// Calls run concurrently, and ctx ends if the caller hangs up. An error or a panic
// in run is a reply of status 500, except that an error which matches
// [contract.ErrInvalidArgument] is one of 400.
//
// Command panics if the name is taken or cannot be a segment of a URL's path, or
// if a field's type or default is not supported.
func Command[In, Out any](s *Server, name, description string, run func(ctx context.Context, in In) (Out, error), options ...CommandOption) {
	arguments, err := commands.DescribeStruct(reflect.TypeFor[In]())
	if err != nil {
		panic(fmt.Sprintf("server: command %q: %v", name, err))
	}
	command := &commands.Command{Name: name, Description: description, Args: arguments.Args}
	command.Run = func(ctx context.Context, args map[string]any) ([]byte, error) {
		var in In
		if err := arguments.Fill(&in, args); err != nil {
			return nil, err
		}
		return commandResult(run(ctx, in))
	}
	for _, option := range options {
		option.apply(command)
	}
	if err := s.commands.Add(command); err != nil {
		panic("server: " + err.Error())
	}
}

func commandResult(out any, err error) (result []byte, _ error) {
	if err == nil {
		result, err = json.Marshal(out)
	}
	switch {
	case err == nil:
		return result, nil
	case errors.Is(err, contract.ErrInvalidArgument):
		return nil, contract.ErrInvalidArgument.Errorf("%w", err)
	default:
		// Any other status would tell a client that the command does not exist, or never ran.
		return nil, contract.ErrCommandFailed.Errorf("%w", err)
	}
}
