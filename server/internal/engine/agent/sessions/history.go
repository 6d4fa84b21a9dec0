package sessions

import (
	"cmp"
	"encoding/json"
	"strconv"
	"strings"

	api "github.com/agent-sandbox-go/abx/contract/agents"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/shape"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/store"
)

// Where a method of this file takes a subagent, it takes its id, or "" for the session's own agent.

// Turn returns a turn's record, or nil.
func (l *Log) Turn(id string) *Turn { return l.turns().Get(id) }

// TurnIDs returns the ids of an agent's turns, oldest first.
func (l *Log) TurnIDs(subagent string) []string { return l.index("turn", subagent).IDs() }

// FindTurn returns one of an agent's turns.
func (l *Log) FindTurn(subagent, id string) (*api.Turn, error) {
	if !l.index("turn", subagent).Has(id) {
		return nil, l.turns().Missing(id)
	}
	return l.ShownTurn(id), nil
}

// ShownTurn returns a turn, which must exist, as the API shows it.
func (l *Log) ShownTurn(id string) *api.Turn { return &l.turns().Get(id).Turn }

// ItemsOf returns all items of a turn, oldest first.
func (l *Log) ItemsOf(turnID string) []api.Item {
	items := []api.Item{}
	for _, id := range l.index("item", turnID).IDs() {
		items = append(items, *l.items().Get(id))
	}
	return items
}

// Items returns a page of the items of an agent's turn, or of all its turns if turnID is "".
func (l *Log) Items(subagent, turnID string, params *api.ListParams) (*api.List[api.Item], error) {
	if turnID != "" && !l.index("turn", subagent).Has(turnID) {
		return nil, l.turns().Missing(turnID)
	}
	return shape.Page(l.index("item", cmp.Or(turnID, subagent)).IDs(), params, l.items().Get)
}

// Subagent returns a subagent.
func (l *Log) Subagent(id string) (*api.Subagent, error) { return l.subagents().Find(id) }

// Subagents returns a page of the subagents.
func (l *Log) Subagents(params *api.ListParams) (*api.List[api.Subagent], error) {
	return shape.Page(l.Session().Subagents, params, l.subagents().Get)
}

// SubagentsByID returns all the subagents.
func (l *Log) SubagentsByID() map[string]*api.Subagent {
	all := map[string]*api.Subagent{}
	for s := range l.subagents().All {
		all[s.ID] = s
	}
	return all
}

// Trace describes a finished turn as one OpenTelemetry span. Its id is the turn's, with trace_ for turn_.
func (l *Log) Trace(id string) *api.Trace {
	type object = map[string]any
	attribute := func(key, kind, value string) object { return object{"key": key, "value": object{kind: value}} }
	hex := strings.TrimPrefix(id, "trace_")
	stored := l.turns().Get("turn_" + hex)
	status := map[api.Status]int{api.Completed: 1, api.Failed: 2}[stored.Turn.Status] // ok, error or unset
	otlp, _ := json.Marshal(object{"resourceSpans": []object{{                        // Strings and integers always encode.
		"resource": object{"attributes": []object{attribute("service.name", "stringValue", "agent-sandbox")}},
		"scopeSpans": []object{{"scope": object{"name": "abx"}, "spans": []object{{
			"traceId": "00000000" + hex, "spanId": hex[8:], "name": "agent.turn", "kind": 1, "status": object{"code": status},
			"startTimeUnixNano": strconv.FormatInt(cmp.Or(stored.Started, stored.Ended), 10), "endTimeUnixNano": strconv.FormatInt(stored.Ended, 10),
			"attributes": []object{
				attribute("turn.id", "stringValue", stored.Turn.ID), attribute("turn.status", "stringValue", string(stored.Turn.Status)),
				attribute("turn.items", "intValue", strconv.Itoa(len(l.index("item", stored.Turn.ID).IDs()))),
			},
		}}}},
	}}})
	return &api.Trace{ID: id, Object: "agent.session.trace", CreatedAt: *stored.Turn.CompletedAt, SessionID: l.ID, OTLP: otlp, Label: shape.StateLabel("trace_from_journal_timing_only")}
}

type artifact struct{ Artifact api.Artifact }

func (a artifact) Show() *api.Artifact { return &a.Artifact }

func (l *Log) artifacts() store.Table[artifact] {
	return store.TableOf[artifact](l.Tx, "artifact", "of", l.ID, "artifacts")
}

// Artifacts returns a page of the artifacts.
func (l *Log) Artifacts(params *api.ArtifactListParams) (*api.List[api.Artifact], error) {
	return store.List(l.artifacts(), &params.ListParams, func(a *api.Artifact) bool {
		return params.EnvironmentID == "" || a.EnvironmentID == params.EnvironmentID
	})
}

// Artifact returns an artifact.
func (l *Log) Artifact(id string) (*api.Artifact, error) { return store.Show(l.artifacts(), id) }

// DeleteArtifact removes an artifact and its content.
func (l *Log) DeleteArtifact(id string) (*api.Deleted, error) {
	gone, err := store.Remove(l.artifacts(), id, "agent.session.artifact")
	if err != nil {
		return nil, err
	}
	l.Tx.DropBlob(l.ID, id)
	gone.Label = shape.StateLabel("delete_removes_snapshot_only", "snapshot_copy")
	gone.Label.DeletedScope = "snapshot"
	return gone, nil
}
