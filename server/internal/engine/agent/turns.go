package agent

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
	api "github.com/agent-sandbox-go/abx/contract/agents"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/driver"
	"github.com/agent-sandbox-go/abx/server/internal/engine/files"
)

const (
	maxQueued       = 32
	maxSessionTurns = 10_000
	maxPrompt       = 1 << 20
	// maxRecap bounds the retelling of a conversation that the agent has lost, and so what is kept of a prompt.
	maxRecap = 64 << 10
	// maxBatch is how many events may wait for one commit, before the agent is slowed.
	maxBatch = 256
)

var (
	errCancelled   = errors.New("the turn was cancelled")
	errInterrupted = driver.Fail(driver.CodeSandbox, "the server stopped before the turn ended; send the input again")
)

// job is a turn that is queued or running.
type job struct {
	owner, environment string
	turn               api.Turn
	request            driver.Request
	// secrets is for what is said. credentials is for files, in which a guess would do harm.
	secrets, credentials *scrubber

	ctx  context.Context
	stop context.CancelCauseFunc
	// finished is closed when the log has its end, and passed when the earlier jobs' are there too.
	finished, passed chan struct{}
}

// submitting is [write] for work that changes the queues.
func submitting[T any](c *Caller, work func(*tx) (T, error)) (none T, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.life.Err() != nil {
		return none, errStopping
	}
	return write(c, work)
}

// submit queues a turn with the agent and the secrets that s has now.
func (l *sessionLog) submit(s *session, prompt string, compact bool) (*job, error) {
	if len(l.queues[l.id]) > maxQueued {
		return nil, contract.ErrConcurrencyLimited.Errorf("a session may have %d turns queued", maxQueued)
	}
	if l.index("turn", "").room(maxSessionTurns) != nil {
		return nil, contract.ErrAgentsLimit.Errorf("a session may have %d turns", maxSessionTurns).Suggest("Make a new session.")
	}
	j, err := l.prepare(s)
	if err != nil {
		return nil, err
	}
	j.request.Prompt, j.request.Compact, j.turn = prompt, compact, newTurn(l.id, s.Session.Agent.ID)
	if l.session().Session.Status == api.Idle {
		l.append(entry{Event: api.Event{Type: api.SessionInProgress}})
	}
	l.append(entry{Event: turnEvent(api.TurnCreated, j.turn), Prompt: clip(j.secrets.text(prompt), maxRecap/4)})
	l.committed = append(l.committed, func() { l.enqueue(j) })
	return j, nil
}

func (l *sessionLog) prepare(s *session) (*job, error) {
	agent := &s.Session.Agent
	runtime, err := l.findRuntime(agent.Label.Runtime)
	if err != nil {
		return nil, err
	}
	// The policy, or where the path leads, may have changed since the session was made.
	maker := contract.EndpointAgentsResponsesCreate
	if listed(l.id) {
		maker = contract.EndpointAgentsSessionsCreate
	}
	if err := l.config.CheckPath(maker, s.Session.Environment.WorkspaceDirectory); err != nil {
		return nil, err
	}
	env, err := s.Env.open(l.Engine, "the environment's variables")
	if err != nil {
		return nil, err
	}
	headers, err := s.Headers.open(l.Engine, "the tools' headers")
	if err != nil {
		return nil, err
	}
	earlier, err := l.givenHeaders()
	if err != nil {
		return nil, err
	}
	j := &job{owner: l.owner, environment: s.Session.Environment.ID, request: driver.Request{
		Runtime: runtime, Dir: s.Session.Environment.WorkspaceDirectory, Env: env,
		Instructions: orEmpty(agent.Instructions), Model: l.modelOf(agent), Effort: orEmpty(agent.Reasoning.Effort),
	}}
	credentials, others := l.allTokens(), slices.Concat(secretValues(env), l.runner.Secrets(runtime))
	for _, h := range append(earlier, headers.all()...) {
		credentials, others = append(credentials, h.token()), append(others, h.Value)
	}
	for _, tool := range agent.Tools {
		server := driver.Server{Label: tool.ServerLabel, URL: tool.Transport.ServerURL, Headers: map[string]string{}}
		maps.Copy(server.Headers, headers[tool.ServerLabel])
		if pair, paired := s.Pairs[tool.ServerLabel]; paired {
			token, err := l.token(pair)
			if err != nil {
				return nil, err
			}
			delete(server.Headers, headerName(server.Headers, "Authorization"))
			server.Headers["Authorization"] = "Bearer " + token
		}
		j.request.Servers = append(j.request.Servers, server)
	}
	j.secrets, j.credentials = newScrubber(true, slices.Concat(credentials, others)...), newScrubber(false, credentials...)
	return j, nil
}

// cancel stops the chosen jobs of the queue, if the transaction is committed.
func (l *sessionLog) cancel(chosen func(place int, j *job) bool) (ending []*job) {
	for place, j := range l.queues[l.id] {
		if chosen(place, j) {
			ending, l.committed = append(ending, j), append(l.committed, func() { j.stop(errCancelled) })
		}
	}
	return ending
}

// await waits for the jobs that a transaction stopped, unless it failed.
func await(ending []*job, err error) error {
	for _, j := range ending {
		if err == nil {
			<-j.finished
		}
	}
	return err
}

// enqueue needs mu.
func (e *Engine) enqueue(j *job) {
	j.ctx, j.stop = context.WithCancelCause(e.life)
	j.finished, j.passed = make(chan struct{}), make(chan struct{})
	// Cancelled jobs leave the queue in any order, so the last one there has waited for all that matter.
	ahead := make(chan struct{})
	if queue := e.queues[j.turn.SessionID]; len(queue) > 0 {
		ahead = queue[len(queue)-1].passed
	} else {
		close(ahead)
	}
	e.queues[j.turn.SessionID] = append(e.queues[j.turn.SessionID], j)
	e.workers.Go(func() {
		e.work(j, ahead)
		j.stop(nil)
		close(j.finished)
		<-ahead
		close(j.passed)
	})
}

// ending is how a turn ended.
type ending struct {
	turn      api.Turn
	artifacts []api.Artifact
	// torn says that the log lacks some of the turn's events, so what is open there must be closed.
	torn error
}

func (e *Engine) work(j *job, ahead <-chan struct{}) {
	select {
	case <-ahead:
		select {
		case e.slots <- struct{}{}:
			defer func() { <-e.slots }()
		case <-j.ctx.Done():
		}
	case <-j.ctx.Done():
	}
	end := ending{turn: endTurn(j.turn, context.Cause(j.ctx), j.secrets)}
	if j.ctx.Err() == nil {
		end = e.run(j)
	}
	// A full disk must not leave a session busy for ever.
	for reported := false; ; reported = true {
		err := e.finish(j, end)
		if err == nil || e.life.Err() != nil {
			return
		}
		if !reported {
			slog.Warn("cannot record the end of a turn, and will keep trying", "turn", j.turn.ID, "error", err)
		}
		time.Sleep(time.Second)
	}
}

func (e *Engine) run(j *job) (end ending) {
	changes, recorded := make(chan func(*sessionLog), maxBatch), make(chan error, 1)
	go func() { recorded <- e.record(j, changes) }()
	t := newTranscript(j, func(change func(*sessionLog)) { changes <- change })
	t.begin("", j.turn)

	request := j.request
	request.Recap = func() string { return e.recap(j) }
	outcome := e.inLog(false, j, func(l *sessionLog) {
		request.Conversation, request.Briefed = l.session().Conversation, l.session().Briefed == digest(request.Instructions)
		for s := range l.subagents().all {
			t.subagents[s.ID] = s
		}
	})
	if outcome == nil {
		if _, err := files.MakeDir(request.Dir, e.config.Account); err != nil {
			outcome = driver.Fail(driver.CodeSandbox, "cannot make the workspace: %s", contract.AsError(err).Message)
		}
	}
	since := watershed()
	if outcome == nil {
		outcome = e.runner.Run(j.ctx, request, t)
	}
	end.turn = t.close(outcome)
	close(changes)
	if end.torn = <-recorded; end.torn == nil && outcome == nil && listed(j.turn.SessionID) {
		end.artifacts = e.capture(j, since)
	}
	return end
}

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])
}

func (e *Engine) inLog(writable bool, j *job, work func(*sessionLog)) error {
	return e.transact(writable, j.owner, func(t *tx) error {
		l, err := t.openLog(j.turn.SessionID)
		if err == nil {
			work(l)
		}
		return err
	})
}

// record commits changes, as many at a time as came during the last commit. After a failure it stops the turn.
func (e *Engine) record(j *job, changes <-chan func(*sessionLog)) (failure error) {
	for first := range changes {
		if failure != nil {
			continue
		}
		if err := e.inLog(true, j, func(l *sessionLog) {
			first(l)
			for range len(changes) {
				(<-changes)(l)
			}
		}); err != nil {
			failure = driver.Fail(driver.CodeSandbox, "cannot record the turn: %s", contract.AsError(err).Message)
			j.stop(failure)
		}
	}
	return failure
}

// finish ends a turn in the log and in the queue, as one step.
func (e *Engine) finish(j *job, end ending) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	id := j.turn.SessionID
	err := e.inLog(true, j, func(l *sessionLog) {
		if end.torn != nil {
			end.turn = l.abandon(l.turns().get(j.turn.ID), end.torn)
		}
		if end.turn.Status == api.Completed {
			// A compaction may have dropped them.
			if l.session().Briefed = digest(j.request.Instructions); j.request.Compact {
				l.session().Briefed = ""
			}
		}
		l.end(end.turn, end.artifacts)
	})
	if isNotFound(err) {
		// The session was deleted, perhaps while its artifacts were being copied.
		err = e.transact(false, j.owner, func(t *tx) error { t.dropBlob(id); return nil })
	}
	if err == nil {
		if e.queues[id] = slices.DeleteFunc(e.queues[id], func(other *job) bool { return other == j }); len(e.queues[id]) == 0 {
			delete(e.queues, id)
		}
	}
	return err
}

// end appends the last event of one of the main agent's turns.
func (l *sessionLog) end(ended api.Turn, artifacts []api.Artifact) {
	l.append(entry{Event: lastEvent(ended), Artifacts: artifacts})
	if len(l.session().Unfinished) == 0 {
		l.append(entry{Event: api.Event{Type: api.SessionIdle}})
	}
	l.trim(ended.ID)
}

// recap retells the newest turns of a session.
func (e *Engine) recap(j *job) (told string) {
	// Without the store there is nothing to tell.
	_ = e.inLog(false, j, func(l *sessionLog) {
		for _, id := range slices.Backward(l.index("turn", "").ids()) {
			earlier := l.turns().get(id)
			if earlier.Ended == 0 || earlier.Started == 0 || earlier.Prompt == "" {
				continue
			}
			text := "User: " + earlier.Prompt + "\n"
			for _, item := range l.itemsOf(id) {
				if item.Phase == finalAnswer {
					text += "You: " + clip(item.Content[0].Text, maxRecap/4) + "\n"
				}
			}
			if told != "" && len(text)+len(told) > maxRecap {
				return
			}
			told = text + told
		}
	})
	return told
}
