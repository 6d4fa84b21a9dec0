package code

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/contract/envdv1"
	"github.com/agent-sandbox-go/abx/contract/wire"
	"github.com/agent-sandbox-go/abx/server/internal/journal"
)

// LimitError is the cause with which a cell's context ends when a limit interrupts the cell.
type LimitError struct{ Name, Message string }

func (e LimitError) Error() string { return e.Message }

// cellRecord is a cell in the journal.
type cellRecord struct {
	run *journal.Run
	// failure is the name of the cell's first error. Its value is output, which the journal never holds.
	failure string
}

func (c *Context) record(cell Cell) *cellRecord {
	id := "cell-" + strings.ToLower(rand.Text()[:12])
	return &cellRecord{run: c.engine.processes.Journal().Cell(id, c.spec.Language.Name, cell.Source, cell.Env)}
}

// watch returns an emit that also notes how the cell goes.
func (r *cellRecord) watch(emit func(*envdv1.ExecuteEvent)) func(*envdv1.ExecuteEvent) {
	return func(event *envdv1.ExecuteEvent) {
		if event.GetType() == wire.EventError {
			r.failure = cmp.Or(r.failure, event.GetName(), "an error")
		}
		emit(event)
	}
}

func (r *cellRecord) end(ctx context.Context, callerLimit time.Duration) {
	if limit, ok := errors.AsType[LimitError](context.Cause(ctx)); ok {
		r.run.Limit(limit.Message)
		r.failure = limit.Name
	} else if ctx.Err() != nil && r.run.NearlyUsed(callerLimit) {
		r.run.Limit("interrupted by its time limit")
	}
	if r.failure == "" {
		r.run.End(0, "succeeded")
	} else {
		r.run.End(1, "failed with "+r.failure)
	}
}
