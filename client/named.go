package client

import (
	"context"
	"log/slog"

	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/serverclient"
	"github.com/agent-sandbox-go/abx/contract/abxv1"
)

// Server returns the client of all the endpoints of the sandbox's server, such
// as its browser and its system figures. It is closed with the sandbox.
func (s *Sandbox) Server() *serverclient.Client { return s.rest }

// ServerRoute returns the way to the sandbox's server and its token, for a client other than
// [Sandbox.Server], such as the conformance suite or a Connect client. It lasts until Close or Kill.
func (s *Sandbox) ServerRoute() (route provider.Route, token string) {
	route = s.handle.Server
	if hosted := s.handle.Hosted; hosted != nil {
		route = hosted.Port(provider.ServerPort)
	}
	route.Header = route.Header.Clone()
	return route, s.handle.Token
}

// Call runs one of the template's named commands. args is a struct, a map or
// nil, and is sent as JSON. The result is decoded into reply, unless that is nil.
func (s *Sandbox) Call(ctx context.Context, name string, args, reply any) (err error) {
	ctx, observed := s.observe(ctx, "Call", slog.String("name", name))
	defer observed.end(&err)
	return s.server.Explain(ctx, s.rest.Call(ctx, name, args, reply))
}

// NamedCommands lists the template's named commands.
func (s *Sandbox) NamedCommands(ctx context.Context) (commands []*abxv1.NamedCommand, err error) {
	ctx, observed := s.observe(ctx, "NamedCommands")
	defer observed.end(&err)
	err = s.server.Retry(ctx, func() error {
		reply, err := s.rest.ListCommands(ctx, nil)
		commands = reply.GetCommands()
		return err
	})
	return commands, err
}
