// Package turns queues and runs the turns of sessions, and records what they do in each session's log.
//
// [Queue] owns the jobs that are queued or running. Each running job has a transcript, which turns
// the driver's reports into events.
package turns

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
	api "github.com/agent-sandbox-go/abx/contract/agents"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/driver"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/sessions"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/shape"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/store"
	"github.com/agent-sandbox-go/abx/server/internal/scrub"
)

const (
	maxQueued       = 32
	maxSessionTurns = 10_000
)

var errCancelled = errors.New("the turn was cancelled")

// ErrInterrupted fails the turns that are unfinished when the server stops.
var ErrInterrupted = driver.Fail(driver.CodeSandbox, "the server stopped before the turn ended; send the input again")

// Config is what a [Queue] works with.
type Config struct {
	Store  *store.Store
	Logs   *sessions.Logs
	Runner *driver.Runner
	// MaxRunning is how many turns run at once, across all sessions.
	MaxRunning int
	// Capture copies the files that changed since a time. It is called when a listed session's turn has succeeded.
	Capture func(j *Job, since time.Time) []api.Artifact
}

// Queue runs each session's turns one after another. It is safe for concurrent use.
type Queue struct {
	config Config
	life   context.Context
	// slots has an element for each running turn.
	slots   chan struct{}
	workers sync.WaitGroup

	// mu is held across each transaction that adds or ends a turn, so that jobs always agrees with the logs.
	mu sync.Mutex
	// jobs has the unfinished jobs of each session, oldest first.
	jobs map[string][]*Job
}

// New returns a Queue. When life ends, the unfinished turns fail with its cause.
func New(life context.Context, config Config) *Queue {
	return &Queue{config: config, life: life, slots: make(chan struct{}, config.MaxRunning), jobs: map[string][]*Job{}}
}

// Wait returns when the end of every turn is in its log. Call it after life has ended.
func (q *Queue) Wait() {
	// An Update that saw life still going has added its jobs by the time the lock is free.
	q.mu.Lock()
	q.mu.Unlock() //nolint:staticcheck // The lock is taken only to wait for its holder.
	q.workers.Wait()
}

// Spec is all that is needed to run a turn. It is fixed when the turn is submitted.
type Spec struct {
	AgentID, Environment string
	Request              driver.Request
	// Secrets masks what the agent says, including anything that only looks like a token.
	Secrets *scrub.Scrubber
	// Credentials masks the content of artifacts. It masks known credentials only, since a wrong guess would corrupt a file.
	Credentials *scrub.Scrubber
}

// Job is a turn that is queued or running. Its exported fields do not change.
type Job struct {
	Spec
	// Turn is the turn as it was created.
	Turn api.Turn

	owner string
	ctx   context.Context
	stop  context.CancelCauseFunc
	// finished is closed when the turn's end is in the log, and passed when the ends of all earlier turns are too.
	finished, passed chan struct{}
}

// Await returns when the jobs have ended and their processes are gone. The transaction that cancelled them must have succeeded.
func Await(jobs []*Job) {
	for _, j := range jobs {
		<-j.finished
	}
}

// Editor changes the queue during [Queue.Update], and is valid only then. Its changes take effect after the commit.
type Editor struct{ q *Queue }

// Update runs work in a writable transaction, during which no turn is added or ended by anyone else.
func (q *Queue) Update(owner string, work func(*store.Tx, Editor) error) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.life.Err() != nil {
		return store.ErrStopping
	}
	return q.config.Store.Update(owner, func(t *store.Tx) error { return work(t, Editor{q}) })
}

// Jobs returns a session's unfinished jobs, oldest first. The caller must not change the slice.
func (e Editor) Jobs(l *sessions.Log) []*Job { return e.q.jobs[l.ID] }

// Submit adds a turn to a session, with the Spec from prepare. A session that is full is refused before prepare is called.
func (e Editor) Submit(l *sessions.Log, prepare func() (Spec, error)) (*Job, error) {
	if len(e.Jobs(l)) > maxQueued {
		return nil, contract.ErrConcurrencyLimited.Errorf("a session may have %d turns queued", maxQueued)
	}
	if len(l.TurnIDs("")) >= maxSessionTurns {
		return nil, contract.ErrAgentsLimit.Errorf("a session may have %d turns", maxSessionTurns).Suggest("Make a new session.")
	}
	spec, err := prepare()
	if err != nil {
		return nil, err
	}
	j := &Job{Spec: spec, Turn: newTurn(l.ID, spec.AgentID), owner: l.Tx.Owner()}
	if l.Session().Session.Status == api.Idle {
		l.Append(sessions.Entry{Event: api.Event{Type: api.SessionInProgress}})
	}
	prompt := shape.Clip(j.Secrets.Text(j.Request.Prompt), maxRecap/4)
	l.Append(sessions.Entry{Event: turnEvent(api.TurnCreated, j.Turn), Prompt: prompt})
	l.Tx.AfterCommit(func() { e.q.enqueue(j) })
	return j, nil
}

// Cancel stops the session's jobs that chosen picks, and returns them. The oldest job has place 0.
func (e Editor) Cancel(l *sessions.Log, chosen func(place int, j *Job) bool) (cancelled []*Job) {
	for place, j := range e.Jobs(l) {
		if chosen(place, j) {
			cancelled = append(cancelled, j)
			l.Tx.AfterCommit(func() { j.stop(errCancelled) })
		}
	}
	return cancelled
}

// enqueue starts the goroutine of a job, which waits for the jobs ahead of it. The caller holds mu.
func (q *Queue) enqueue(j *Job) {
	j.ctx, j.stop = context.WithCancelCause(q.life)
	j.finished = make(chan struct{})
	j.passed = make(chan struct{})
	// A cancelled job can finish before those ahead of it, so wait on passed, which also covers them.
	ahead := make(chan struct{})
	if queue := q.jobs[j.Turn.SessionID]; len(queue) > 0 {
		ahead = queue[len(queue)-1].passed
	} else {
		close(ahead)
	}
	q.jobs[j.Turn.SessionID] = append(q.jobs[j.Turn.SessionID], j)
	q.workers.Go(func() {
		q.work(j, ahead)
		j.stop(nil)
		close(j.finished)
		<-ahead
		close(j.passed)
	})
}

// finish appends a turn's end to the log and takes its job off the queue, under one hold of mu.
func (q *Queue) finish(j *Job, end ending) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	id := j.Turn.SessionID
	err := q.inLog(q.config.Store.Update, j, func(l *sessions.Log) {
		if end.recordErr != nil {
			end.turn = abandon(l, l.Turn(j.Turn.ID), end.recordErr)
		}
		if end.turn.Status == api.Completed {
			// The agent now has the instructions, unless a compaction dropped them.
			l.Session().Briefed = store.Digest(j.Request.Instructions)
			if j.Request.Compact {
				l.Session().Briefed = ""
			}
		}
		l.EndTurn(lastEvent(end.turn), end.artifacts)
	})
	if store.IsNotFound(err) {
		// The session was deleted, perhaps while its artifacts were being copied.
		err = q.config.Store.View(j.owner, func(t *store.Tx) error {
			t.DropBlob(id)
			return nil
		})
	}
	if err == nil {
		q.jobs[id] = slices.DeleteFunc(q.jobs[id], func(other *Job) bool { return other == j })
		if len(q.jobs[id]) == 0 {
			delete(q.jobs, id)
		}
	}
	return err
}
