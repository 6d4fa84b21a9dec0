// Package mcp gives an agent sandboxes as Model Context Protocol tools, over
// standard input and output or over Streamable HTTP. `abx mcp start` runs it.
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
		Instructions: "These tools work in a disposable Linux machine. One is created on first use, and keeps its files and its interpreters' state between calls.",
		Capabilities: &sdk.ServerCapabilities{Tools: &sdk.ToolCapabilities{}},
	})
	s.addSandboxTools()
	s.addRunTools()
	s.addBackgroundTools()
	s.addFileTools()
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
		session := newSession(s.options)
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

// reply is a tool's result.
type reply struct {
	// fields is free-form JSON.
	fields map[string]any
	failed bool
	images []sdk.Content
}

// tool adds a tool whose schema comes from In. With an error, the reply's fields are sent too.
func tool[In any](s *Server, name, description string, do func(context.Context, *session, In) (reply, error)) {
	sdk.AddTool(s.sdk, &sdk.Tool{Name: name, Description: description},
		func(ctx context.Context, request *sdk.CallToolRequest, in In) (*sdk.CallToolResult, any, error) {
			session := s.sessionOf(request.Session)
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			defer context.AfterFunc(session.life, cancel)()

			r, err := do(ctx, session, in)
			if coded := contract.AsError(err); coded != nil {
				if r.fields == nil {
					r.fields = map[string]any{}
				}
				r.fields["error"], r.fields["suggestion"], r.failed = "["+coded.Code+"] "+coded.Message, coded.Suggestion, true
			}
			text, err := encode(r.fields)
			return &sdk.CallToolResult{Content: append([]sdk.Content{&sdk.TextContent{Text: text}}, r.images...), IsError: r.failed}, nil, err
		})
}

func encode(fields map[string]any) (string, error) {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false) // a model reads this
	err := encoder.Encode(fields)
	return strings.TrimSpace(text.String()), err
}
