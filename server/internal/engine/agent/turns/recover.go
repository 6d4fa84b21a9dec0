package turns

import (
	"slices"

	api "github.com/agent-sandbox-go/abx/contract/agents"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/sessions"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/shape"
	"github.com/agent-sandbox-go/abx/server/internal/scrub"
)

// Recover fails the turns that an earlier server left unfinished in a session, and kills what is left of their processes.
func Recover(l *sessions.Log) {
	// Ending a turn removes it from Unfinished.
	for _, id := range slices.Clone(l.Session().Unfinished) {
		stored := l.Turn(id)
		if stored.Turn.SubagentID != nil {
			continue // It ends with the main agent's turn.
		}
		stored.Mark.Kill()
		failed := abandon(l, stored, ErrInterrupted)
		l.EndTurn(lastEvent(failed), nil)
	}
}

// abandon returns a turn as failed, when no transcript is recording it any more. It rebuilds
// one from the log, to close the items and subagents that are still open.
func abandon(l *sessions.Log, stored *sessions.Turn, cause error) api.Turn {
	secrets := scrub.New(true)
	if stored.Turn.Status == api.Queued {
		return endTurn(stored.Turn, cause, secrets)
	}
	t := &transcript{
		secrets: secrets, send: func(change func(*sessions.Log)) { change(l) }, abort: func(error) {},
		threads: map[string]*thread{}, subagents: l.SubagentsByID(),
	}
	open := map[string]*openItem{}
	for _, id := range l.Session().Unfinished {
		unfinished := l.Turn(id).Turn
		if id != stored.Turn.ID && unfinished.SubagentID == nil {
			continue
		}
		th := &thread{turn: unfinished, calls: map[string]*openItem{}, done: map[string]bool{}}
		t.threads[shape.OrEmpty(unfinished.SubagentID)] = th
		for index, item := range l.ItemsOf(id) {
			if item.Status != api.InProgress {
				continue
			}
			o := &openItem{item: item, key: item.ID, index: index, stream: secrets.Stream()}
			open[item.ID] = o
			if item.Type == api.ItemMessage || item.Type == api.ItemReasoning {
				th.prose = o
			} else {
				th.calls[o.key] = o
			}
		}
	}
	_, newest := l.Span()
	for sequence := stored.First; sequence <= newest && len(open) > 0; sequence++ {
		if event := l.Event(sequence); open[event.ItemID] != nil {
			open[event.ItemID].shown.WriteString(event.Delta)
		}
	}
	return t.close(cause)
}
