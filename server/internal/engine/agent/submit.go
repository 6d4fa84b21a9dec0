package agent

import (
	"maps"
	"slices"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/driver"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/sessions"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/shape"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/turns"
	"github.com/agent-sandbox-go/abx/server/internal/scrub"
)

// submit queues a turn with the agent and the secrets that the session has now.
func (e *Engine) submit(q turns.Editor, l *sessions.Log, prompt string, compact bool) (*turns.Job, error) {
	return q.Submit(l, func() (turns.Spec, error) {
		spec, err := e.prepare(l)
		spec.Request.Prompt = prompt
		spec.Request.Compact = compact
		return spec, err
	})
}

// prepare gathers what a session's next turn needs: its runtime, workspace, variables and tools, and the secrets to mask.
func (e *Engine) prepare(l *sessions.Log) (turns.Spec, error) {
	s := l.Session()
	agent := &s.Session.Agent
	runtime, err := e.findRuntime(agent.Label.Runtime)
	if err != nil {
		return turns.Spec{}, err
	}
	// The policy, or where the path leads, may have changed since the session was made.
	maker := contract.EndpointAgentsResponsesCreate
	if sessions.Listed(l.ID) {
		maker = contract.EndpointAgentsSessionsCreate
	}
	if err := e.config.CheckPath(maker, s.Session.Environment.WorkspaceDirectory); err != nil {
		return turns.Spec{}, err
	}
	env, err := s.Env.Open(l.Tx.Store(), "the environment's variables")
	if err != nil {
		return turns.Spec{}, err
	}
	headers, err := s.Headers.Open(l.Tx.Store(), "the tools' headers")
	if err != nil {
		return turns.Spec{}, err
	}
	earlier, err := l.GivenHeaders()
	if err != nil {
		return turns.Spec{}, err
	}
	spec := turns.Spec{AgentID: agent.ID, Environment: s.Session.Environment.ID, Request: driver.Request{
		Runtime: runtime, Dir: s.Session.Environment.WorkspaceDirectory, Env: env,
		Instructions: shape.OrEmpty(agent.Instructions), Model: e.modelOf(agent), Effort: shape.OrEmpty(agent.Reasoning.Effort),
	}}
	credentials := allTokens(l.Tx)
	others := slices.Concat(secretValues(env), e.runner.Secrets(runtime))
	for _, h := range append(earlier, headers.All()...) {
		credentials = append(credentials, h.Token())
		others = append(others, h.Value)
	}
	for _, tool := range agent.Tools {
		server := driver.Server{Label: tool.ServerLabel, URL: tool.Transport.ServerURL, Headers: map[string]string{}}
		maps.Copy(server.Headers, headers[tool.ServerLabel])
		if pair, paired := s.Pairs[tool.ServerLabel]; paired {
			token, err := currentToken(l.Tx, pair)
			if err != nil {
				return turns.Spec{}, err
			}
			delete(server.Headers, headerName(server.Headers, "Authorization"))
			server.Headers["Authorization"] = "Bearer " + token
		}
		spec.Request.Servers = append(spec.Request.Servers, server)
	}
	spec.Secrets = scrub.New(true, slices.Concat(credentials, others)...)
	spec.Credentials = scrub.New(false, credentials...)
	return spec, nil
}

// secretValues returns the values of the variables whose names suggest a secret.
func secretValues(env map[string]string) (values []string) {
	for name, value := range env {
		if driver.LooksSecret(name) {
			values = append(values, strings.TrimSpace(value))
		}
	}
	return values
}
