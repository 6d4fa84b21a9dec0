// Package mcp gives an agent sandboxes as Model Context Protocol tools, over
// standard input and output or over Streamable HTTP. `abx mcp start` runs it. The tools are those
// of package tools, and two that create and kill sandboxes.
//
// Each MCP session has sandboxes of its own, which are killed when it ends. A
// session may also work in another sandbox by its id, but never kills that one.
package mcp

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"sync"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/tools"
	"github.com/agent-sandbox-go/abx/contract"
)

const maxMessageBytes = 32 << 20

// Options configure a [Server]. The zero value works.
type Options struct {
	// Client creates the sandboxes. Nil means the user's configuration.
	Client *client.Client
	// Spec is what each sandbox starts from. The create_sandbox tool can change
	// its template and its lifetime, and add variables.
	Spec client.Spec
}

// Server is an MCP server.
type Server struct {
	options Options
	sdk     *sdk.Server
	browser sync.Once

	mu       sync.Mutex
	sessions map[*sdk.ServerSession]*session
	ending   sync.WaitGroup
}

// New returns a server.
func New(options Options) (*Server, error) {
	if options.Client == nil {
		var err error
		if options.Client, err = client.New(client.Options{}); err != nil {
			return nil, err
		}
	}
	s := &Server{options: options, sessions: map[*sdk.ServerSession]*session{}}
	s.sdk = sdk.NewServer(&sdk.Implementation{Name: "agent-sandbox", Version: contract.Version}, &sdk.ServerOptions{
		Instructions: "These tools work in a disposable Linux machine. One is created on first use, and keeps its files, its shell's and its interpreters' state between calls.",
		Capabilities: &sdk.ServerCapabilities{Tools: &sdk.ToolCapabilities{ListChanged: true}},
	})
	s.addSandboxTools()
	s.addTools(func(tool tools.Tool) bool { return !isBrowser(tool) })
	if turnsOnBrowser(options.Spec.Policy) {
		s.offerBrowser()
	}
	return s, nil
}

// ServeStdio serves one session, until its input or ctx ends, and then closes the server.
func (s *Server) ServeStdio(ctx context.Context, stdin io.Reader, stdout io.Writer) error {
	defer s.Close()
	err := s.sdk.Run(ctx, &sdk.IOTransport{Reader: io.NopCloser(stdin), Writer: nopCloser{stdout}, MaxLineLength: maxMessageBytes})
	if ctx.Err() != nil || errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

type nopCloser struct{ io.Writer }

func (nopCloser) Close() error { return nil }

// Close ends every session, and returns when their sandboxes are gone.
func (s *Server) Close() error {
	s.mu.Lock()
	for _, session := range s.sessions {
		session.interrupt()
	}
	s.mu.Unlock()
	for peer := range s.sdk.Sessions() {
		_ = peer.Close() // it only reports how the connection ended
	}
	s.ending.Wait()
	return nil
}

func (s *Server) sessionOf(peer *sdk.ServerSession) *session {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sessions[peer] == nil {
		session := newSession(s)
		s.sessions[peer] = session
		s.ending.Go(func() {
			_ = peer.Wait() // however it ends
			session.end()
			s.mu.Lock()
			defer s.mu.Unlock()
			delete(s.sessions, peer)
		})
	}
	return s.sessions[peer]
}

// enter returns a call's session, and a context that ends with that.
func (s *Server) enter(ctx context.Context, request *sdk.CallToolRequest) (_ context.Context, _ *session, done func()) {
	session := s.sessionOf(request.Session)
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(session.life, cancel)
	return ctx, session, func() {
		stop()
		cancel()
	}
}

// sessionTool adds a tool that works on the session, and not in a sandbox. Its schema comes from In.
func sessionTool[In any](s *Server, name, description string, do func(context.Context, *session, In) (map[string]any, error)) {
	sdk.AddTool(s.sdk, &sdk.Tool{Name: name, Description: description},
		func(ctx context.Context, request *sdk.CallToolRequest, in In) (*sdk.CallToolResult, any, error) {
			ctx, session, done := s.enter(ctx, request)
			defer done()
			return answer(do(ctx, session, in)), nil, nil
		})
}

// answer is the result with these fields as JSON, or with the error.
func answer(fields map[string]any, err error) *sdk.CallToolResult {
	if coded := contract.AsError(err); coded != nil {
		fields = map[string]any{"error": "[" + coded.Code + "] " + coded.Message, "suggestion": coded.Suggestion}
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false) // a model reads this
	_ = encoder.Encode(fields)   // they are text and truth values
	return translate(tools.Result{Text: strings.TrimSpace(text.String()), IsError: err != nil})
}
