package agent

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	api "github.com/agent-sandbox-go/abx/contract/agents"
	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
)

// entry is an event as the log keeps it, with what its tables need and callers do not see.
type entry struct {
	Event api.Event
	// At is in Unix nanoseconds.
	At int64
	// Prompt comes with a turn's creation, and Artifacts with its completion.
	Prompt    string         `json:",omitzero"`
	Artifacts []api.Artifact `json:",omitzero"`
}

// turn is what the log says of a turn.
type turn struct {
	Turn api.Turn
	// First is the number of its first event.
	First          uint64
	Prompt         string
	Started, Ended int64
	// Mark finds its processes after a restart.
	Mark process.Mark
}

// sessionLog is one session within a transaction.
type sessionLog struct {
	*tx
	id       string
	loaded   *session
	appended bool
}

// log returns a session that need not exist.
func (t *tx) log(id string) *sessionLog { return &sessionLog{tx: t, id: id} }

// openLog returns a session that exists, listed or not.
func (t *tx) openLog(id string) (*sessionLog, error) {
	if !t.sessions(id).has(id) {
		return nil, t.sessions(id).missing(id)
	}
	return t.log(id), nil
}

// inSession wraps work on a session that a caller names.
func inSession[T any](id string, work func(*sessionLog) (T, error)) func(*tx) (T, error) {
	return func(t *tx) (none T, err error) {
		l, err := t.openLog(id)
		if err != nil || !listed(id) {
			return none, t.sessions(id).missing(id)
		}
		return work(l)
	}
}

func (l *sessionLog) session() *session {
	if l.loaded == nil {
		l.loaded = l.sessions(l.id).get(l.id)
	}
	return l.loaded
}

func (l *sessionLog) save() { l.sessions(l.id).put(l.id, l.session()) }

func (l *sessionLog) entries() table[entry] { return tableOf[entry](l.tx, "event", "of", l.id, "log") }
func (l *sessionLog) turns() table[turn]    { return tableOf[turn](l.tx, "turn", "of", l.id, "turns") }
func (l *sessionLog) items() table[api.Item] {
	return tableOf[api.Item](l.tx, "item", "of", l.id, "items")
}

func (l *sessionLog) subagents() table[api.Subagent] {
	return tableOf[api.Subagent](l.tx, "subagent", "of", l.id, "subagents")
}

// index has only ids: of the turns or the items of an agent or a turn. The main agent is "".
func (l *sessionLog) index(kind, of string) table[struct{}] {
	return tableOf[struct{}](l.tx, kind, "of", l.id, kind+"s of "+of)
}

func eventKey(sequence uint64) string { return fmt.Sprintf("%010d", sequence) }

// span returns the numbers of the oldest event that is kept, and of the newest.
func (l *sessionLog) span() (oldest, newest uint64) {
	if bucket := l.bucket(false, l.entries().path...); bucket != nil {
		oldest, _ = strconv.ParseUint(l.entries().first(), 10, 64) // It is a key of ours.
		newest = bucket.Sequence()
	}
	return oldest, newest
}

// append adds an event, and brings all that derives from it up to date. Nothing else writes those tables.
func (l *sessionLog) append(e entry) {
	bucket := l.bucket(true, l.entries().path...)
	if bucket == nil {
		return
	}
	sequence, err := bucket.NextSequence()
	l.check(err)
	e.At, e.Event.EventID, e.Event.SessionID = time.Now().UnixNano(), "evt_"+eventKey(sequence), l.id
	l.derive(&e, sequence)
	l.entries().put(eventKey(sequence), &e)
	if !l.appended {
		l.appended, l.committed = true, append(l.committed, func() { l.notify(l.id) })
	}
}

func (l *sessionLog) derive(e *entry, sequence uint64) {
	switch event := &e.Event; event.Type {
	case api.SessionCreated, api.SessionInProgress, api.SessionIdle:
		s := &l.session().Session
		if s.Status, s.LastActiveAt = api.Idle, now(); event.Type == api.SessionInProgress {
			s.Status = api.InProgress
		}
		event.Session = s
		l.save()
		l.announce(event.Type, sequence)
	case api.TurnCreated:
		l.turns().put(event.TurnID, &turn{Turn: *event.Turn, First: sequence, Prompt: e.Prompt})
		l.index("turn", orEmpty(event.Turn.SubagentID)).put(event.TurnID, &struct{}{})
		l.session().Unfinished = append(l.session().Unfinished, event.TurnID)
		l.save()
	case api.TurnInProgress:
		stored := l.turns().get(event.TurnID)
		stored.Turn, stored.Started = *event.Turn, e.At
		l.turns().put(event.TurnID, stored)
	case api.TurnCompleted, api.TurnFailed, api.TurnCancelled:
		stored, s := l.turns().get(event.TurnID), l.session()
		stored.Turn, stored.Ended = *event.Turn, e.At
		l.turns().put(event.TurnID, stored)
		s.Unfinished = slices.DeleteFunc(s.Unfinished, func(id string) bool { return id == event.TurnID })
		if s.Session.LastActiveAt = now(); event.Usage != nil {
			addUsage(&s.Session.Usage, event.Usage)
		}
		l.save()
		for _, made := range e.Artifacts {
			l.artifacts().put(made.ID, &artifact{made})
		}
		if event.Type == api.TurnFailed && event.Turn.SubagentID == nil {
			l.announce(api.SessionFailed, sequence)
		}
	case api.ItemAdded:
		l.index("item", event.TurnID).put(event.Item.ID, &struct{}{})
		l.index("item", l.agentOf(event.TurnID)).put(event.Item.ID, &struct{}{})
		fallthrough
	case api.ItemDone:
		l.items().put(event.Item.ID, event.Item)
	case api.SubagentCreated:
		l.session().Subagents = append(l.session().Subagents, event.Subagent.ID)
		l.save()
		fallthrough
	case api.SubagentActive, api.SubagentClosed:
		l.subagents().put(event.Subagent.ID, event.Subagent)
	}
}

// agentOf returns the subagent whose turn this is, or "".
func (l *sessionLog) agentOf(turnID string) string {
	if l.index("turn", "").has(turnID) {
		return ""
	}
	return orEmpty(l.turns().get(turnID).Turn.SubagentID)
}

// trim drops the oldest events beyond the limit, but none of the turn that has just ended or of a later one.
func (l *sessionLog) trim(ended string) {
	keepFrom := l.turns().get(ended).First
	for _, id := range l.session().Unfinished {
		keepFrom = min(keepFrom, l.turns().get(id).First)
	}
	oldest, newest := l.span()
	for ; oldest < keepFrom && newest-oldest >= uint64(l.settings.maxEvents); oldest++ {
		l.entries().delete(eventKey(oldest))
	}
}

func addUsage(sum, more *api.Usage) {
	sum.InputTokens += more.InputTokens
	sum.InputTokensDetails.CachedTokens += more.InputTokensDetails.CachedTokens
	sum.InputTokensDetails.CacheWriteTokens += more.InputTokensDetails.CacheWriteTokens
	sum.OutputTokens += more.OutputTokens
	sum.OutputTokensDetails.ReasoningTokens += more.OutputTokensDetails.ReasoningTokens
	sum.TotalTokens = sum.InputTokens + sum.OutputTokens
}
