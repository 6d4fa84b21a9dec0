package client

import (
	"context"
	"log/slog"

	"github.com/agent-sandbox-go/abx/contract/envdv1"
)

// CodeContext is an interpreter with a state of its own. It belongs to the
// sandbox, so any connection can use its ID.
type CodeContext struct {
	ID       string
	Language string
	Dir      string
}

// CodeContextOptions describe a new context.
type CodeContextOptions struct {
	// Language is as in [Code].
	Language string
	// Dir is where it starts. Empty means the sandbox's work directory.
	Dir string
}

func codeContext(message *envdv1.CodeContext) CodeContext {
	return CodeContext{ID: message.GetId(), Language: message.GetLanguage(), Dir: message.GetCwd()}
}

// CreateCodeContext starts an interpreter beside the default ones, and returns once
// it is ready. Without an interpreter service the error is [ErrNotSupported].
func (s *Sandbox) CreateCodeContext(ctx context.Context, options CodeContextOptions) (_ CodeContext, err error) {
	ctx, observed := s.observe(ctx, "CreateCodeContext", slog.String("language", options.Language))
	defer observed.end(&err)
	made, err := s.interpreter.Create(ctx, &envdv1.CreateContextRequest{Language: options.Language, Cwd: options.Dir})
	return codeContext(made), err
}

// CodeContexts lists the contexts, default ones included, in the order of their creation.
func (s *Sandbox) CodeContexts(ctx context.Context) (_ []CodeContext, err error) {
	ctx, observed := s.observe(ctx, "CodeContexts")
	defer observed.end(&err)
	messages, err := s.interpreter.List(ctx)
	if err != nil {
		return nil, err
	}
	contexts := make([]CodeContext, len(messages))
	for i, message := range messages {
		contexts[i] = codeContext(message)
	}
	return contexts, nil
}

// RestartCodeContext empties a context, and ends every process that its cells started.
func (s *Sandbox) RestartCodeContext(ctx context.Context, id string) (err error) {
	ctx, observed := s.observe(ctx, "RestartCodeContext")
	defer observed.end(&err)
	return s.interpreter.Restart(ctx, id)
}

// RemoveCodeContext ends a context, and every process that its cells started.
func (s *Sandbox) RemoveCodeContext(ctx context.Context, id string) (err error) {
	ctx, observed := s.observe(ctx, "RemoveCodeContext")
	defer observed.end(&err)
	return s.interpreter.Remove(ctx, id)
}
