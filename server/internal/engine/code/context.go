package code

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/envdv1"
	"github.com/agent-sandbox-go/abx/contract/wire"
	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
)

// Cell is a piece of code to run.
type Cell struct {
	Source string
	// Env lasts for this cell.
	Env map[string]string
	// CallerLimit, unless 0, is how long the caller means to wait. It only explains an interruption.
	CallerLimit time.Duration
}

// Context is an interpreter and its state. It is safe for concurrent use, and runs one cell at a time.
type Context struct {
	engine    *Engine
	id        string
	spec      Spec
	isDefault bool

	turn    chan struct{} // its holder may use the kernel and the fields of this group
	count   int32
	crashed bool // the last kernel died, and no cell has begun since
	told    bool // a caller has heard of that

	mu      sync.Mutex
	kernel  *kernel
	removed bool
}

// ID returns the context's name.
func (c *Context) ID() string { return c.id }

// Spec returns what the context was made from.
func (c *Context) Spec() Spec { return c.spec }

func (c *Context) takeTurn(ctx context.Context) error {
	select {
	case c.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (c *Context) endTurn() { <-c.turn }

// Run waits for the context's turn and runs a cell. It gives emit the cell's number,
// and then its output, results and errors; a slow emit slows the cell. If ctx ends,
// the cell is interrupted. Run fails only if the cell could not begin.
func (c *Context) Run(ctx context.Context, cell Cell, emit func(*envdv1.ExecuteEvent)) error {
	if strings.ContainsRune(cell.Source, 0) {
		return contract.ErrInvalidArgument.Errorf("the code holds a NUL byte").Suggest("Write it as an escape, and send the code as UTF-8.")
	}
	cell.Source = strings.TrimPrefix(cell.Source, "\uFEFF")
	if err := c.takeTurn(ctx); err != nil {
		return err
	}
	defer c.endTurn()
	k, err := c.ready(ctx)
	if err != nil {
		return err
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	c.engine.processes.RestoreDir() // A kernel whose directory has been removed goes back to its first one.
	c.count++
	emit(&envdv1.ExecuteEvent{Type: wire.EventCount, ExecutionCount: c.count, Restarted: c.crashed})
	if c.crashed && !c.told {
		emit(outputEvent(wire.EventStderr, []byte("[the interpreter had ended and was restarted: its state is lost]\n")))
	}
	c.crashed = false
	record := c.record(cell)
	defer record.end(ctx, cell.CallerLimit)
	emit = record.watch(emit)
	if k.run(ctx, k.encode(cell), c.engine.options.Patience, emit) != nil {
		if exit, _ := k.process.Exit(); exit.Reason == process.OutOfMemory {
			record.run.Limit("killed by the memory limit")
		}
		emit(ErrorEvent("InterpreterExited", "the interpreter ended ("+k.fate()+"): its state is lost, and the next cell starts a new one"))
		c.crashed, c.told = true, ctx.Err() == nil
		c.stop()
	}
	return nil
}

// ready returns a kernel that waits for a cell.
func (c *Context) ready(ctx context.Context) (*kernel, error) {
	k, fresh, err := c.current()
	if err == nil && fresh {
		if err = k.awaitReady(ctx); err != nil {
			c.stop()
		}
	}
	return k, err
}

func (c *Context) current() (k *kernel, fresh bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.removed {
		return nil, false, notFound(c.id)
	}
	if c.kernel != nil {
		if c.kernel.process.Signal(0) == nil {
			return c.kernel, false, nil
		}
		c.kernel.stop()
		c.crashed, c.told = true, false
	}
	c.kernel, err = c.engine.spawn(c.spec)
	return c.kernel, true, err
}

func (c *Context) stop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.kernel != nil {
		c.kernel.stop()
		c.kernel = nil
	}
}

// Restart ends the interpreter, with a cell that is running, and starts an empty one.
func (c *Context) Restart(ctx context.Context) error {
	c.stop()
	if err := c.takeTurn(ctx); err != nil {
		return err
	}
	defer c.endTurn()
	c.stop() // A cell that was waiting may have started one.
	c.count, c.crashed = 0, false
	_, err := c.ready(ctx)
	return err
}

// Remove ends the context and every process that its cells started.
func (c *Context) Remove() {
	c.engine.remove(c)
	c.mu.Lock()
	c.removed = true
	c.mu.Unlock()
	c.stop()
}
