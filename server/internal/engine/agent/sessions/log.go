package sessions

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	api "github.com/agent-sandbox-go/abx/contract/agents"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/shape"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/store"
	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
)

// Entry is an event as the log keeps it, with what the derived tables need and the API does not show.
type Entry struct {
	Event api.Event
	// At is in Unix nanoseconds.
	At int64
	// Prompt comes with a turn's creation, and Artifacts with its completion.
	Prompt    string         `json:",omitzero"`
	Artifacts []api.Artifact `json:",omitzero"`
}

// Turn is what the log says of a turn.
type Turn struct {
	Turn api.Turn
	// First is the number of its first event.
	First  uint64
	Prompt string
	// Started and Ended are in Unix nanoseconds, and 0 until then.
	Started, Ended int64
	// Mark finds its processes after a restart.
	Mark process.Mark
}

// Log is one session within a transaction.
type Log struct {
	Tx *store.Tx
	ID string

	logs     *Logs
	loaded   *Record
	appended bool
}

// Session returns the session's record. Call [Log.Save] after changing it.
func (l *Log) Session() *Record {
	if l.loaded == nil {
		l.loaded = tableFor(l.Tx, l.ID).Get(l.ID)
	}
	return l.loaded
}

// Save stores the session's record.
func (l *Log) Save() { tableFor(l.Tx, l.ID).Put(l.ID, l.Session()) }

func (l *Log) entries() store.Table[Entry] {
	return store.TableOf[Entry](l.Tx, "event", "of", l.ID, "log")
}

func (l *Log) turns() store.Table[Turn] {
	return store.TableOf[Turn](l.Tx, "turn", "of", l.ID, "turns")
}

func (l *Log) items() store.Table[api.Item] {
	return store.TableOf[api.Item](l.Tx, "item", "of", l.ID, "items")
}

func (l *Log) subagents() store.Table[api.Subagent] {
	return store.TableOf[api.Subagent](l.Tx, "subagent", "of", l.ID, "subagents")
}

// index returns a table of ids only: those of the turns or items (kind) of an agent or a turn (of).
// The main agent is "".
func (l *Log) index(kind, of string) store.Table[struct{}] {
	return store.TableOf[struct{}](l.Tx, kind, "of", l.ID, kind+"s of "+of)
}

func eventKey(sequence uint64) string { return fmt.Sprintf("%010d", sequence) }

// Span returns the numbers of the oldest event that is kept, and of the newest.
func (l *Log) Span() (oldest, newest uint64) {
	oldest, _ = strconv.ParseUint(l.entries().First(), 10, 64) // An empty log gives 0.
	return oldest, l.entries().Sequence()
}

// Event returns the event with this number, which must be within [Log.Span].
func (l *Log) Event(sequence uint64) *api.Event { return &l.entries().Get(eventKey(sequence)).Event }

// Append adds an event, updates the tables that are derived from it, and wakes the session's streams after the commit.
func (l *Log) Append(e Entry) {
	sequence, ok := l.entries().NextSequence()
	if !ok {
		return
	}
	e.At = time.Now().UnixNano()
	e.Event.EventID = "evt_" + eventKey(sequence)
	e.Event.SessionID = l.ID
	l.derive(&e, sequence)
	l.entries().Put(eventKey(sequence), &e)
	if !l.appended {
		l.appended = true
		l.Tx.AfterCommit(func() { l.logs.watchers.notify(l.ID) })
	}
}

// EndTurn appends the last event of one of the main agent's turns. The session goes idle if no other is unfinished.
func (l *Log) EndTurn(last api.Event, artifacts []api.Artifact) {
	l.Append(Entry{Event: last, Artifacts: artifacts})
	if len(l.Session().Unfinished) == 0 {
		l.Append(Entry{Event: api.Event{Type: api.SessionIdle}})
	}
	l.trim(last.TurnID)
}

// SetMark records how to find a turn's processes after a restart.
func (l *Log) SetMark(turnID string, mark process.Mark) {
	stored := l.turns().Get(turnID)
	stored.Mark = mark
	l.turns().Put(turnID, stored)
}

// announce passes an event of a listed session on to webhooks, with an id that is unique across sessions.
func (l *Log) announce(kind api.EventType, sequence uint64) {
	if Listed(l.ID) {
		id := "evt_" + strings.TrimPrefix(l.ID, Prefix) + eventKey(sequence)
		l.logs.announcer.Announce(l.Tx, id, kind, &l.Session().Session)
	}
}

// derive updates the session's record and tables for a new event.
func (l *Log) derive(e *Entry, sequence uint64) {
	switch event := &e.Event; event.Type {
	case api.SessionCreated, api.SessionInProgress, api.SessionIdle:
		s := &l.Session().Session
		s.Status = api.Idle
		s.LastActiveAt = shape.Now()
		if event.Type == api.SessionInProgress {
			s.Status = api.InProgress
		}
		event.Session = s
		l.Save()
		l.announce(event.Type, sequence)
	case api.TurnCreated:
		l.turns().Put(event.TurnID, &Turn{Turn: *event.Turn, First: sequence, Prompt: e.Prompt})
		l.index("turn", shape.OrEmpty(event.Turn.SubagentID)).Put(event.TurnID, &struct{}{})
		l.Session().Unfinished = append(l.Session().Unfinished, event.TurnID)
		l.Save()
	case api.TurnInProgress:
		stored := l.turns().Get(event.TurnID)
		stored.Turn = *event.Turn
		stored.Started = e.At
		l.turns().Put(event.TurnID, stored)
	case api.TurnCompleted, api.TurnFailed, api.TurnCancelled:
		stored := l.turns().Get(event.TurnID)
		s := l.Session()
		stored.Turn = *event.Turn
		stored.Ended = e.At
		l.turns().Put(event.TurnID, stored)
		s.Unfinished = slices.DeleteFunc(s.Unfinished, func(id string) bool { return id == event.TurnID })
		s.Session.LastActiveAt = shape.Now()
		if event.Usage != nil {
			AddUsage(&s.Session.Usage, event.Usage)
		}
		l.Save()
		for _, made := range e.Artifacts {
			l.artifacts().Put(made.ID, &artifact{made})
		}
		if event.Type == api.TurnFailed && event.Turn.SubagentID == nil {
			l.announce(api.SessionFailed, sequence)
		}
	case api.ItemAdded:
		l.index("item", event.TurnID).Put(event.Item.ID, &struct{}{})
		l.index("item", l.agentOf(event.TurnID)).Put(event.Item.ID, &struct{}{})
		fallthrough
	case api.ItemDone:
		l.items().Put(event.Item.ID, event.Item)
	case api.SubagentCreated:
		l.Session().Subagents = append(l.Session().Subagents, event.Subagent.ID)
		l.Save()
		fallthrough
	case api.SubagentActive, api.SubagentClosed:
		l.subagents().Put(event.Subagent.ID, event.Subagent)
	}
}

// agentOf returns the subagent whose turn this is, or "".
func (l *Log) agentOf(turnID string) string {
	if l.index("turn", "").Has(turnID) {
		return ""
	}
	return shape.OrEmpty(l.turns().Get(turnID).Turn.SubagentID)
}

// trim drops the oldest events beyond the limit, but none of the turn that has just ended or of a later one.
func (l *Log) trim(ended string) {
	keepFrom := l.turns().Get(ended).First
	for _, id := range l.Session().Unfinished {
		keepFrom = min(keepFrom, l.turns().Get(id).First)
	}
	oldest, newest := l.Span()
	for ; oldest < keepFrom && newest-oldest >= uint64(l.logs.maxEvents); oldest++ {
		l.entries().Delete(eventKey(oldest))
	}
}

// AddUsage adds more to sum.
func AddUsage(sum, more *api.Usage) {
	sum.InputTokens += more.InputTokens
	sum.InputTokensDetails.CachedTokens += more.InputTokensDetails.CachedTokens
	sum.InputTokensDetails.CacheWriteTokens += more.InputTokensDetails.CacheWriteTokens
	sum.OutputTokens += more.OutputTokens
	sum.OutputTokensDetails.ReasoningTokens += more.OutputTokensDetails.ReasoningTokens
	sum.TotalTokens = sum.InputTokens + sum.OutputTokens
}
