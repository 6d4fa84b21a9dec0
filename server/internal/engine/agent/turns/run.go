package turns

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/contract"
	api "github.com/agent-sandbox-go/abx/contract/agents"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/driver"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/sessions"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/shape"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/store"
	"github.com/agent-sandbox-go/abx/server/internal/engine/files"
)

const (
	// maxRecap bounds the summary of earlier turns for an agent that has lost its conversation. It also bounds what is kept of a prompt.
	maxRecap = 64 << 10
	// maxBatch is how many events may wait for one commit, before the agent is slowed.
	maxBatch = 256
)

// ending is how a turn ended.
type ending struct {
	turn      api.Turn
	artifacts []api.Artifact
	// recordErr is set if some of the turn's events could not be stored. Items that the log has as open must then be closed.
	recordErr error
}

// work waits for the jobs ahead and for a free slot, runs the turn unless it was cancelled, and records its end.
func (q *Queue) work(j *Job, ahead <-chan struct{}) {
	select {
	case <-ahead:
		select {
		case q.slots <- struct{}{}:
			defer func() { <-q.slots }()
		case <-j.ctx.Done():
		}
	case <-j.ctx.Done():
	}
	end := ending{turn: endTurn(j.Turn, context.Cause(j.ctx), j.Secrets)}
	if j.ctx.Err() == nil {
		end = q.run(j)
	}
	// A full disk must not leave a session busy for ever.
	for reported := false; ; reported = true {
		err := q.finish(j, end)
		if err == nil || q.life.Err() != nil {
			return
		}
		if !reported {
			slog.Warn("cannot record the end of a turn, and will keep trying", "turn", j.Turn.ID, "error", err)
		}
		time.Sleep(time.Second)
	}
}

// run runs the agent's program. Every event of the turn but the last is in the log when it returns.
func (q *Queue) run(j *Job) (end ending) {
	changes := make(chan func(*sessions.Log), maxBatch)
	recorded := make(chan error, 1)
	go func() { recorded <- q.record(j, changes) }()
	t := newTranscript(j, func(change func(*sessions.Log)) { changes <- change })
	t.begin("", j.Turn)

	request := j.Request
	request.Recap = func() string { return q.recap(j) }
	outcome := q.inLog(q.config.Store.View, j, func(l *sessions.Log) {
		request.Conversation = l.Session().Conversation
		request.Briefed = l.Session().Briefed == store.Digest(request.Instructions)
		t.subagents = l.SubagentsByID()
	})
	if outcome == nil {
		if _, err := files.MakeDir(request.Dir, q.config.Runner.Account); err != nil {
			outcome = driver.Fail(driver.CodeSandbox, "cannot make the workspace: %s", contract.AsError(err).Message)
		}
	}
	since := changeTimeMark()
	if outcome == nil {
		outcome = q.config.Runner.Run(j.ctx, request, t)
	}
	end.turn = t.close(outcome)
	close(changes)
	end.recordErr = <-recorded
	if end.recordErr == nil && outcome == nil && sessions.Listed(j.Turn.SessionID) {
		end.artifacts = q.config.Capture(j, since)
	}
	return end
}

// inLog calls work on the job's session, in a transaction of the store's View or Update.
func (q *Queue) inLog(transact func(string, func(*store.Tx) error) error, j *Job, work func(*sessions.Log)) error {
	return transact(j.owner, func(t *store.Tx) error {
		l, err := q.config.Logs.Open(t, j.Turn.SessionID)
		if err == nil {
			work(l)
		}
		return err
	})
}

// record commits changes in batches: all that arrived during one commit go into the next.
// After a failure it stops the turn, and discards the rest.
func (q *Queue) record(j *Job, changes <-chan func(*sessions.Log)) (failure error) {
	for first := range changes {
		if failure != nil {
			continue
		}
		if err := q.inLog(q.config.Store.Update, j, func(l *sessions.Log) {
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

// recap returns the prompts and answers of a session's newest turns, for an agent that has lost its own history.
func (q *Queue) recap(j *Job) (told string) {
	// Without the store there is nothing to tell.
	_ = q.inLog(q.config.Store.View, j, func(l *sessions.Log) {
		for _, id := range slices.Backward(l.TurnIDs("")) {
			earlier := l.Turn(id)
			if earlier.Ended == 0 || earlier.Started == 0 || earlier.Prompt == "" {
				continue
			}
			text := "User: " + earlier.Prompt + "\n"
			for _, item := range l.ItemsOf(id) {
				if item.Phase == finalAnswer {
					text += "You: " + shape.Clip(item.Content[0].Text, maxRecap/4) + "\n"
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

// changeTimeMark returns a time that is after the change time of every file so far, and before that of any later change.
// File systems stamp files with a coarse clock that lags by up to a tick, so this waits for that clock to catch up.
func changeTimeMark() time.Time {
	mark := time.Now()
	for range 100 {
		var coarse unix.Timespec
		if unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &coarse) != nil || time.Unix(coarse.Unix()).After(mark) {
			break
		}
		time.Sleep(time.Millisecond)
	}
	return mark
}
