package mcp

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/tools"
	"github.com/agent-sandbox-go/abx/contract"
)

const (
	maxSandboxes = 32
	maxTimeout   = 24 * time.Hour
)

// session holds the sandboxes of one MCP session.
type session struct {
	server    *Server
	options   Options
	life      context.Context
	interrupt context.CancelFunc

	// mu is held while a sandbox is made, so that calls at the same time share one default.
	mu        sync.Mutex
	sandboxes map[string]*sandbox
	current   *sandbox
}

type sandbox struct {
	*client.Sandbox
	// lifetime is zero for a sandbox that the session did not create.
	lifetime time.Duration
	deadline time.Time
	// tools is nil until the first use.
	tools *tools.Set
}

func newSession(server *Server) *session {
	s := &session{server: server, options: server.options, sandboxes: map[string]*sandbox{}}
	s.life, s.interrupt = context.WithCancel(context.Background())
	return s
}

func (s *session) end() {
	s.interrupt()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, sb := range s.sandboxes {
		if sb.lifetime > 0 {
			sb.Kill(s.life) // if this fails, its deadline still ends it
		}
		sb.Close()
	}
}

// target is the argument that every tool but create_sandbox has.
type target struct {
	SandboxID string `json:"sandbox_id,omitempty" jsonschema:"The sandbox to use. By default the one created last, or else a new one."`
}

// use returns the tools of the sandbox that a call means, which will live for at least as long as the call may take.
func (s *session) use(ctx context.Context, t target, callTime time.Duration) (*tools.Set, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	sb, err := s.find(ctx, t)
	if err == nil && sb == nil {
		sb, err = s.create(ctx, s.options.Spec)
	}
	if err != nil {
		return nil, err
	}
	// Another call in progress may need it for longer than this one does.
	if deadline := time.Now().Add(sb.lifetime + callTime); sb.lifetime > 0 && deadline.After(sb.deadline) {
		if err = sb.SetLifetime(ctx, sb.lifetime+callTime); errors.Is(err, client.ErrSandboxNotFound) {
			s.forget(sb)
			return nil, contract.AsError(err).Suggest("Its files and state are gone. Call again without sandbox_id to get a new sandbox.")
		} else if err == nil {
			sb.deadline = deadline
		}
	}
	if sb.tools == nil {
		if sb.tools, err = s.server.toolsFor(ctx, sb); err != nil {
			return nil, err
		}
	}
	return sb.tools, nil
}

// find returns nil if the call names no sandbox and there is no default.
func (s *session) find(ctx context.Context, t target) (*sandbox, error) {
	if t.SandboxID == "" {
		return s.current, nil
	}
	if known := s.sandboxes[t.SandboxID]; known != nil {
		return known, nil
	}
	connected, err := s.options.Client.Connect(ctx, t.SandboxID)
	if err != nil {
		return nil, err
	}
	// The id may have been spelled without its provider.
	if known := s.sandboxes[connected.ID()]; known != nil {
		return known, connected.Close()
	}
	s.sandboxes[connected.ID()] = &sandbox{Sandbox: connected}
	return s.sandboxes[connected.ID()], nil
}

func (s *session) create(ctx context.Context, spec client.Spec) (*sandbox, error) {
	live := 0
	for _, sb := range s.sandboxes {
		if time.Now().Before(sb.deadline) {
			live++
		}
	}
	if live >= maxSandboxes {
		return nil, contract.ErrQuotaExceeded.Errorf("a session may have %d sandboxes", maxSandboxes).Suggest("Kill one with kill_sandbox.")
	}
	spec.Lifetime = cmp.Or(spec.Lifetime, provider.DefaultLifetime)
	created, err := s.options.Client.Create(ctx, spec)
	if err != nil {
		return nil, err
	}
	s.current = &sandbox{Sandbox: created, lifetime: spec.Lifetime, deadline: time.Now().Add(spec.Lifetime)}
	s.sandboxes[created.ID()] = s.current
	return s.current, nil
}

func (s *session) forget(sb *sandbox) {
	sb.Close()
	delete(s.sandboxes, sb.ID())
	if s.current == sb {
		s.current = nil
	}
}

// seconds reads a tool's time argument.
func seconds(n float64, fallback time.Duration) time.Duration {
	if n <= 0 {
		return fallback
	}
	return time.Duration(min(n, maxTimeout.Seconds()) * float64(time.Second))
}

type createArgs struct {
	Template string            `json:"template,omitempty" jsonschema:"The template to start from."`
	Timeout  float64           `json:"timeout,omitempty" jsonschema:"Seconds that it lives after its last use. 300 by default."`
	Envs     map[string]string `json:"envs,omitempty" jsonschema:"Environment variables for every command."`
}

func (s *Server) addSandboxTools() {
	sessionTool(s, "create_sandbox", "Create a fresh sandbox and make it the default. The other tools create one if there is none.",
		func(ctx context.Context, s *session, in createArgs) (map[string]any, error) {
			spec := s.options.Spec
			if in.Template != "" {
				spec.Template, spec.Image, spec.Snapshot = in.Template, "", ""
			}
			spec.Lifetime, spec.Env = seconds(in.Timeout, spec.Lifetime), map[string]string{}
			maps.Copy(spec.Env, s.options.Spec.Env)
			maps.Copy(spec.Env, in.Envs)
			s.mu.Lock()
			defer s.mu.Unlock()
			sb, err := s.create(ctx, spec)
			if err != nil {
				return nil, err
			}
			return map[string]any{"sandbox_id": sb.ID(), "status": provider.StateRunning}, nil
		})
	sessionTool(s, "kill_sandbox", "Destroy a sandbox that this session created, with all its files.",
		func(ctx context.Context, s *session, in target) (map[string]any, error) {
			s.mu.Lock()
			defer s.mu.Unlock()
			sb, err := s.find(ctx, in)
			switch {
			case err != nil:
				return nil, err
			case sb == nil:
				return nil, contract.ErrSandboxNotFound.Errorf("there is no default sandbox").Suggest("Give a sandbox_id.")
			case sb.lifetime == 0:
				return nil, contract.ErrProtected.Errorf("this session did not create %s", sb.ID()).Suggest("Its owner can kill it.")
			}
			if err := sb.Kill(ctx); err != nil {
				return nil, err
			}
			s.forget(sb)
			return map[string]any{"success": true, "sandbox_id": sb.ID()}, nil
		})
}
