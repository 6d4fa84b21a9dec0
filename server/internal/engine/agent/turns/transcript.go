package turns

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	api "github.com/agent-sandbox-go/abx/contract/agents"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/driver"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/sessions"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/shape"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/store"
	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
	"github.com/agent-sandbox-go/abx/server/internal/scrub"
)

const (
	maxItem    = 256 << 10 // characters
	maxFailure = 2000
	// maxTurnBytes bounds what a turn adds to the log, in which each event also costs eventCost.
	maxTurnBytes = 64 << 20
	eventCost    = 300

	cutNotice   = "\n[cut: too long]"
	finalAnswer = "final_answer"
)

// transcript turns what a driver reports into events, with secrets masked and sizes limited.
// The driver reports from several goroutines, so mu guards the fields below it.
type transcript struct {
	session, mainAgent, runtime string
	secrets                     *scrub.Scrubber
	send                        func(change func(*sessions.Log))
	abort                       func(error)

	mu        sync.Mutex
	closed    bool
	size      int
	threads   map[string]*thread // the running turn of each agent; the main one is ""
	subagents map[string]*api.Subagent
}

var _ driver.Sink = (*transcript)(nil)

// thread is a turn, and its items that are open.
type thread struct {
	turn  api.Turn
	count int
	// prose is a message or reasoning. It is open until the next item begins.
	prose *openItem
	calls map[string]*openItem
	// done keeps a late report from opening a call again.
	done map[string]bool
}

type openItem struct {
	item  api.Item
	key   string
	index int
	began time.Time

	stream *scrub.Stream
	// shown is the masked text or output that has been sent, and length counts its characters. reported is the output before masking.
	shown, reported strings.Builder
	length          int
}

func newTranscript(j *Job, send func(func(*sessions.Log))) *transcript {
	return &transcript{
		session: j.Turn.SessionID, mainAgent: j.Turn.AgentID, runtime: j.Request.Runtime.ID, secrets: j.Secrets, send: send, abort: j.stop,
		threads: map[string]*thread{}, subagents: map[string]*api.Subagent{},
	}
}

func newTurn(session, agent string) api.Turn {
	return api.Turn{
		ID: store.NewID("turn_"), Object: "agent.session.turn", SessionID: session, AgentID: agent, Status: api.Queued, CreatedAt: shape.Now(),
		Label: shape.ProcessLabel("usage_adapter_best_effort"),
	}
}

func turnEvent(kind api.EventType, turn api.Turn) api.Event {
	return api.Event{Type: kind, TurnID: turn.ID, Turn: &turn, Usage: turn.Usage}
}

func lastEvent(turn api.Turn) api.Event {
	kinds := map[api.Status]api.EventType{api.Completed: api.TurnCompleted, api.Failed: api.TurnFailed, api.Cancelled: api.TurnCancelled}
	return turnEvent(kinds[turn.Status], turn)
}

// endTurn gives a turn its outcome.
func endTurn(turn api.Turn, outcome error, secrets *scrub.Scrubber) api.Turn {
	turn.CompletedAt = new(shape.Now())
	switch {
	case outcome == nil:
		turn.Status = api.Completed
	case errors.Is(outcome, errCancelled):
		turn.Status = api.Cancelled
	default:
		turn.Status = api.Failed
		turn.Error = &api.Failure{Code: "internal_error", Message: secrets.Text(strings.ToValidUTF8(outcome.Error(), "\uFFFD"))}
		if failure, ok := errors.AsType[*driver.Failure](outcome); ok {
			turn.Error.Code = failure.Code
		}
		// Keep more of the end than of the start, since a program usually prints the cause last.
		if message := []rune(turn.Error.Message); len(message) > maxFailure {
			turn.Error.Message = string(message[:maxFailure/4]) + " … " + string(message[len(message)-maxFailure*3/4+3:])
		}
	}
	return turn
}

func (t *transcript) emit(event api.Event) {
	size := eventCost + len(event.Delta) + len(event.Text)
	if item := event.Item; item != nil {
		size += len(item.Command) + len(item.Arguments) + len(item.Output) + len(item.Error)
	}
	t.size += size
	if t.size > maxTurnBytes {
		t.abort(driver.Fail(driver.CodeSandbox, "the turn made more than %d bytes of events; split the task", maxTurnBytes))
	}
	t.send(func(l *sessions.Log) { l.Append(sessions.Entry{Event: event}) })
}

// locked runs a report of the driver, unless it comes after the end or past the limit.
func (t *transcript) locked(report func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.closed && t.size <= maxTurnBytes {
		report()
	}
}

// clean masks a whole text before it cuts it, so that no secret is cut in two.
func (t *transcript) clean(text string) string {
	text = t.secrets.Text(text)
	if cut := shape.Clip(text, maxItem); len(cut) < len(text) {
		return cut + cutNotice
	}
	return text
}

func (t *transcript) begin(agent string, turn api.Turn) *thread {
	turn.Status = api.InProgress
	turn.StartedAt = new(shape.Now())
	t.emit(turnEvent(api.TurnInProgress, turn))
	t.threads[agent] = &thread{turn: turn, calls: map[string]*openItem{}, done: map[string]bool{}}
	return t.threads[agent]
}

// thread returns an agent's running turn. It announces a subagent, and begins its turn, if need be.
func (t *transcript) thread(agent, parent, name, task string) *thread {
	agent = t.subagentID(agent)
	if t.threads[agent] != nil {
		return t.threads[agent]
	}
	kind := api.SubagentActive
	subagent := t.subagents[agent]
	if subagent == nil {
		kind = api.SubagentCreated
		subagent = &api.Subagent{
			ID: agent, Object: "agent.session.subagent", SessionID: t.session, ParentAgentID: cmp.Or(t.subagentID(parent), t.mainAgent),
			Name: shape.OrNull(shape.Clip(t.clean(name), shape.MaxName)), Instructions: []api.Part{}, OpenedAt: shape.Now(), Label: shape.ProcessLabel("ids_from_cli_only"),
		}
		t.subagents[agent] = subagent
		if task != "" {
			subagent.Instructions = []api.Part{{Type: "output_text", Text: t.clean(task)}}
		}
	}
	if subagent.Status != api.Active {
		subagent.Status = api.Active
		subagent.ClosedAt = nil
		t.emit(api.Event{Type: kind, Subagent: new(*subagent)})
	}
	turn := newTurn(t.session, agent)
	turn.SubagentID = &agent
	t.emit(turnEvent(api.TurnCreated, turn))
	return t.begin(agent, turn)
}

func (t *transcript) subagentID(given string) string { return shape.Clip(t.secrets.Text(given), 128) }

func (t *transcript) Started(mark process.Mark) {
	t.locked(func() {
		id := t.threads[""].turn.ID
		t.send(func(l *sessions.Log) { l.SetMark(id, mark) })
	})
}

func (t *transcript) Opened(conversation string) {
	t.locked(func() {
		t.send(func(l *sessions.Log) {
			if s := l.Session(); s.Conversation != conversation {
				s.Conversation = conversation
				s.Briefed = ""
				l.Save()
			}
		})
	})
}

func (t *transcript) Spawned(agent, parent, name, task string) {
	t.locked(func() { t.thread(agent, parent, name, task) })
}

func (t *transcript) Returned(agent string, outcome error) {
	t.locked(func() {
		agent = t.subagentID(agent)
		if agent != "" && t.threads[agent] != nil {
			t.emit(lastEvent(t.endThread(agent, outcome)))
		}
	})
}

func (t *transcript) Usage(agent string, used driver.Usage) {
	t.locked(func() {
		th := cmp.Or(t.threads[t.subagentID(agent)], t.threads[""])
		sum := &api.Usage{InputTokens: used.Input, OutputTokens: used.Output}
		sum.InputTokensDetails.CachedTokens = used.Cached
		sum.OutputTokensDetails.ReasoningTokens = used.Reasoning
		sum.InputTokensDetails.CacheWriteTokens = used.CacheWrite
		sessions.AddUsage(sum, cmp.Or(th.turn.Usage, &api.Usage{}))
		th.turn.Usage = sum
	})
}

// endThread closes what is open in a turn, and returns the turn as it ends.
func (t *transcript) endThread(agent string, outcome error) api.Turn {
	th := t.threads[agent]
	delete(t.threads, agent)
	for _, call := range slices.SortedFunc(maps.Values(th.calls), func(a, b *openItem) int { return a.index - b.index }) {
		t.closeCall(th, call, driver.Call{Failed: true})
	}
	if outcome == nil {
		t.closeProse(th, api.Completed, finalAnswer)
	} else {
		t.closeProse(th, api.Incomplete, "commentary")
	}
	return endTurn(th.turn, outcome, t.secrets)
}

// close ends the subagents, which do not outlive the agent's process, and returns the main turn as it ends.
func (t *transcript) close(outcome error) api.Turn {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	for _, id := range slices.Sorted(maps.Keys(t.subagents)) {
		if t.threads[id] != nil {
			t.emit(lastEvent(t.endThread(id, cmp.Or(outcome, errCancelled))))
		}
		if subagent := t.subagents[id]; subagent.Status == api.Active {
			subagent.Status = api.Closed
			subagent.ClosedAt = new(shape.Now())
			t.emit(api.Event{Type: api.SubagentClosed, Subagent: subagent})
		}
	}
	return t.endThread("", outcome)
}
