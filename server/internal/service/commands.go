package service

import (
	"context"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/abxv1"
	"github.com/agent-sandbox-go/abx/server/internal/admission"
	"github.com/agent-sandbox-go/abx/server/internal/engine/commands"
)

func (s *Service) visibleCommands(ctx context.Context) (visible []*commands.Command) {
	for _, command := range s.config.Commands.All() {
		if !command.Hidden && admission.From(ctx).Identity.Missing(command.Scopes) == "" {
			visible = append(visible, command)
		}
	}
	return visible
}

// ListCommands leaves out hidden commands, and those that the caller may not run.
func (s *Service) ListCommands(ctx context.Context, _ *abxv1.ListCommandsRequest) (*abxv1.ListCommandsResponse, error) {
	reply := &abxv1.ListCommandsResponse{}
	for _, command := range s.visibleCommands(ctx) {
		listed := &abxv1.NamedCommand{Name: command.Name, Description: command.Description}
		for _, arg := range command.Args {
			listed.Args = append(listed.Args, &abxv1.CommandArgument{
				Name: arg.Name, Type: string(arg.Type), Required: arg.Required, Default: arg.Default, Description: arg.Description,
			})
		}
		reply.Commands = append(reply.Commands, listed)
	}
	return reply, nil
}

// RunCommand runs a named command.
func (s *Service) RunCommand(ctx context.Context, in *abxv1.RunCommandRequest) (*abxv1.RunCommandResponse, error) {
	command := s.config.Commands.Find(in.GetName())
	if command == nil {
		var names []string
		for _, visible := range s.visibleCommands(ctx) {
			names = append(names, visible.Name)
		}
		return nil, contract.ErrCommandNotFound.Errorf("there is no command %q; the commands are %q", in.GetName(), names)
	}
	if scope := admission.From(ctx).Identity.Missing(command.Scopes); scope != "" {
		err := contract.ErrMissingScope.Errorf("the command %s needs the scope %s", command.Name, scope)
		err.Scope = scope
		return nil, err
	}
	result, err := command.Call(ctx, []byte(in.GetArgumentsJson()))
	return &abxv1.RunCommandResponse{ResultJson: text(string(result))}, err
}
