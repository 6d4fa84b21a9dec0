package agent

import (
	"slices"
	"strings"

	api "github.com/agent-sandbox-go/abx/contract/agents"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/sessions"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/shape"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/store"
)

// The methods of this file take a subagent's id, or "" for the session's own agent.

// ofAgent is [inSession] for work on one agent of the session, which must exist.
func ofAgent[T any](c *Caller, id, subagent string, work func(*sessions.Log) (T, error)) func(*store.Tx) (T, error) {
	return inSession(c, id, func(l *sessions.Log) (none T, err error) {
		if subagent != "" {
			if _, err := l.Subagent(subagent); err != nil {
				return none, err
			}
		}
		return work(l)
	})
}

// Turns lists an agent's turns.
func (c *Caller) Turns(id, subagent string, params *api.ListParams) (*api.List[api.Turn], error) {
	return read(c, ofAgent(c, id, subagent, func(l *sessions.Log) (*api.List[api.Turn], error) {
		return shape.Page(l.TurnIDs(subagent), params, l.ShownTurn)
	}))
}

// Turn describes a turn.
func (c *Caller) Turn(id, subagent, turnID string) (*api.Turn, error) {
	return read(c, ofAgent(c, id, subagent, func(l *sessions.Log) (*api.Turn, error) {
		return l.FindTurn(subagent, turnID)
	}))
}

// Items lists the items of an agent's turn, or with "" of all its turns.
func (c *Caller) Items(id, subagent, turnID string, params *api.ListParams) (*api.List[api.Item], error) {
	return read(c, ofAgent(c, id, subagent, func(l *sessions.Log) (*api.List[api.Item], error) {
		return l.Items(subagent, turnID, params)
	}))
}

// Subagents lists a session's subagents.
func (c *Caller) Subagents(id string, params *api.ListParams) (*api.List[api.Subagent], error) {
	return read(c, inSession(c, id, func(l *sessions.Log) (*api.List[api.Subagent], error) {
		return l.Subagents(params)
	}))
}

// Subagent describes a subagent.
func (c *Caller) Subagent(id, subagent string) (*api.Subagent, error) {
	return read(c, inSession(c, id, func(l *sessions.Log) (*api.Subagent, error) { return l.Subagent(subagent) }))
}

// Traces lists a trace of each finished turn, if traces are on.
func (c *Caller) Traces(id string, params *api.ListParams) (*api.List[api.Trace], error) {
	return read(c, inSession(c, id, func(l *sessions.Log) (*api.List[api.Trace], error) {
		var ids []string
		for _, turnID := range l.TurnIDs("") {
			if c.settings.traces && !slices.Contains(l.Session().Unfinished, turnID) {
				ids = append(ids, strings.Replace(turnID, "turn_", "trace_", 1))
			}
		}
		return shape.Page(ids, params, l.Trace)
	}))
}
