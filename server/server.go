package server

import (
	"context"
	"io"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"sync"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/policy"
	"github.com/agent-sandbox-go/abx/server/internal/app"
	"github.com/agent-sandbox-go/abx/server/internal/engine/commands"
	"github.com/agent-sandbox-go/abx/server/internal/face/rest"
	"github.com/agent-sandbox-go/abx/server/internal/guest/launch"
	"github.com/agent-sandbox-go/abx/server/internal/journal"
)

// Options configure a Server. The zero value works, and leaves everything to the environment.
type Options struct {
	// Policy is a policy document, in JSON or YAML. If it and Preset are empty, the
	// policy is that of ABX_SERVER_POLICY, ABX_SERVER_POLICY_FILE or
	// /etc/agent-sandbox/server-policy.json, whichever comes first.
	Policy []byte
	// Preset replaces the preset of Policy.
	Preset string
	// Groups turns groups of endpoints on or off. A policy can override it.
	Groups map[contract.Group]bool
	// Token is the one access token, unless the policy has tokens. Empty means ABX_SERVER_TOKEN.
	Token string
	// BaseDir bounds the paths of file calls, and is where relative paths and
	// commands start, unless the policy has a base_dir. Empty means
	// ABX_SERVER_BASE_DIR, or /home/user if that exists, or the working directory.
	BaseDir string
	// Audit receives a line of JSON for each call that the policy audits. Nil means standard error.
	Audit io.Writer
}

// Server is a sandbox's server. It serves once: through Main, Serve or Handler.
type Server struct {
	options  Options
	policy   *policy.Document
	commands commands.Table
	launch   *launch.Description // nil unless a provider started the server
	// journal is nil unless a provider has started the server.
	journal *journal.Journal

	assembling sync.Once
	app        *app.App
	err        error
}

// New checks the options and returns a Server. It starts nothing. A fault in the
// environment's settings is reported when the server first serves.
func New(options Options) (*Server, error) {
	options.Groups = maps.Clone(options.Groups)
	s := &Server{options: options}
	var err error
	if len(options.Policy) > 0 {
		s.policy, err = policy.Parse(options.Policy)
	}
	if err == nil && (options.Preset != "" || len(options.Groups) > 0) {
		_, err = policy.Compile(s.policy, policy.Options{Preset: options.Preset, Groups: options.Groups})
	}
	if err != nil {
		return nil, err
	}
	return s, nil
}

// assemble builds the server the first time that it is called.
func (s *Server) assemble(from settings) (*app.App, error) {
	s.assembling.Do(func() {
		var config app.Config
		if config, s.err = s.config(from); s.err == nil {
			s.app, s.err = app.New(config)
		}
	})
	return s.app, s.err
}

// Serve serves HTTP/1.1 and cleartext HTTP/2 on listener until ctx ends, and then
// returns nil. Before it returns it closes the listener and the server.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	assembled, err := s.assemble(newSettings())
	if err != nil {
		listener.Close()
		return err
	}
	return assembled.Serve(ctx, app.Listener{Listener: listener})
}

// Handler returns the server as a handler. Call [Server.Close] when it is no
// longer served. gRPC needs it to be served over HTTP/2. If the environment's
// settings are faulty, that is logged and every request is refused.
func (s *Server) Handler() http.Handler {
	assembled, err := s.assemble(newSettings())
	if err != nil {
		slog.Error("the server cannot start", "error", err)
		return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			rest.WriteError(w, "", contract.ErrServer.Errorf("the server could not start").Suggest("Read its log."))
		})
	}
	return assembled
}

// Close ends every process that the server has started. It always returns nil.
func (s *Server) Close() error {
	s.assembling.Do(func() { s.err = contract.ErrConflict.Errorf("the server is closed") })
	if s.app != nil {
		s.app.Close()
	}
	return nil
}
