package agent

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	api "github.com/agent-sandbox-go/abx/contract/agents"
)

// The methods of this file take a subagent's id, or "" for the session's own agent.

// ofAgent wraps work on a session in which the subagent must exist.
func ofAgent[T any](id, subagent string, work func(*sessionLog) (T, error)) func(*tx) (T, error) {
	return inSession(id, func(l *sessionLog) (none T, err error) {
		if subagent != "" && !l.subagents().has(subagent) {
			return none, l.subagents().missing(subagent)
		}
		return work(l)
	})
}

func (l *sessionLog) shownTurn(id string) *api.Turn { return &l.turns().get(id).Turn }

func (l *sessionLog) itemsOf(turnID string) []api.Item {
	items := []api.Item{}
	for _, id := range l.index("item", turnID).ids() {
		items = append(items, *l.items().get(id))
	}
	return items
}

// Turns lists an agent's turns.
func (c *Caller) Turns(id, subagent string, params *api.ListParams) (*api.List[api.Turn], error) {
	return read(c, ofAgent(id, subagent, func(l *sessionLog) (*api.List[api.Turn], error) {
		return page(l.index("turn", subagent).ids(), params, l.shownTurn)
	}))
}

// Turn describes a turn.
func (c *Caller) Turn(id, subagent, turnID string) (*api.Turn, error) {
	return read(c, ofAgent(id, subagent, func(l *sessionLog) (*api.Turn, error) {
		if !l.index("turn", subagent).has(turnID) {
			return nil, l.turns().missing(turnID)
		}
		return l.shownTurn(turnID), nil
	}))
}

// Items lists the items of an agent's turn, or with "" of all its turns.
func (c *Caller) Items(id, subagent, turnID string, params *api.ListParams) (*api.List[api.Item], error) {
	return read(c, ofAgent(id, subagent, func(l *sessionLog) (*api.List[api.Item], error) {
		if turnID != "" && !l.index("turn", subagent).has(turnID) {
			return nil, l.turns().missing(turnID)
		}
		return page(l.index("item", cmp.Or(turnID, subagent)).ids(), params, l.items().get)
	}))
}

// Subagents lists a session's subagents.
func (c *Caller) Subagents(id string, params *api.ListParams) (*api.List[api.Subagent], error) {
	return read(c, inSession(id, func(l *sessionLog) (*api.List[api.Subagent], error) {
		return page(l.session().Subagents, params, l.subagents().get)
	}))
}

// Subagent describes a subagent.
func (c *Caller) Subagent(id, subagent string) (*api.Subagent, error) {
	return read(c, inSession(id, func(l *sessionLog) (*api.Subagent, error) { return l.subagents().find(subagent) }))
}

// Traces lists a trace of each finished turn, if traces are on.
func (c *Caller) Traces(id string, params *api.ListParams) (*api.List[api.Trace], error) {
	return read(c, inSession(id, func(l *sessionLog) (*api.List[api.Trace], error) {
		var ids []string
		for _, turnID := range l.index("turn", "").ids() {
			if c.settings.traces && !slices.Contains(l.session().Unfinished, turnID) {
				ids = append(ids, strings.Replace(turnID, "turn_", "trace_", 1))
			}
		}
		return page(ids, params, l.trace)
	}))
}

func (l *sessionLog) trace(id string) *api.Trace {
	type object = map[string]any
	attribute := func(key, kind, value string) object { return object{"key": key, "value": object{kind: value}} }
	hex := strings.TrimPrefix(id, "trace_")
	stored := l.turns().get("turn_" + hex)
	status := map[api.Status]int{api.Completed: 1, api.Failed: 2}[stored.Turn.Status] // ok, error or unset
	otlp, _ := json.Marshal(object{"resourceSpans": []object{{                        // Strings and integers always encode.
		"resource": object{"attributes": []object{attribute("service.name", "stringValue", "agent-sandbox")}},
		"scopeSpans": []object{{"scope": object{"name": "abx"}, "spans": []object{{
			"traceId": "00000000" + hex, "spanId": hex[8:], "name": "agent.turn", "kind": 1, "status": object{"code": status},
			"startTimeUnixNano": strconv.FormatInt(cmp.Or(stored.Started, stored.Ended), 10), "endTimeUnixNano": strconv.FormatInt(stored.Ended, 10),
			"attributes": []object{
				attribute("turn.id", "stringValue", stored.Turn.ID), attribute("turn.status", "stringValue", string(stored.Turn.Status)),
				attribute("turn.items", "intValue", strconv.Itoa(len(l.index("item", stored.Turn.ID).ids()))),
			},
		}}}},
	}}})
	return &api.Trace{ID: id, Object: "agent.session.trace", CreatedAt: *stored.Turn.CompletedAt, SessionID: l.id, OTLP: otlp, Label: stateLabel("trace_from_journal_timing_only")}
}
