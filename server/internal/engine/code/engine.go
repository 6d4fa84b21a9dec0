// Package code runs cells of Python, JavaScript, TypeScript, bash, R and Java in interpreters
// whose state lasts from one cell to the next. It needs nothing in the sandbox but
// the language's own interpreter. It can also drive an installed Jupyter kernel.
package code

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/engine/account"
	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
)

// Options configure an Engine. The zero value works.
type Options struct {
	MaxContexts int           // contexts beside the default ones; 256
	Patience    time.Duration // how long an interrupted cell has before its interpreter is killed; 5 s
}

// Spec describes a context.
type Spec struct {
	Language Language
	Dir      string
	// Account is who the cells run as. Nil means the server's user.
	Account *account.Account
}

// Engine keeps the contexts. Their interpreters end with the process engine.
type Engine struct {
	processes *process.Engine
	options   Options

	mu       sync.Mutex
	contexts []*Context
	made     int // how many of them are not default ones
}

// New returns an Engine. It starts nothing.
func New(processes *process.Engine, options Options) *Engine {
	options.MaxContexts = cmp.Or(options.MaxContexts, 256)
	options.Patience = cmp.Or(options.Patience, 5*time.Second)
	return &Engine{processes: processes, options: options}
}

func (e *Engine) add(spec Spec, isDefault bool) *Context {
	c := &Context{engine: e, id: strings.ToLower(rand.Text()), spec: spec, isDefault: isDefault, turn: make(chan struct{}, 1)}
	e.contexts = append(e.contexts, c)
	return c
}

// Default returns the default context of spec's language, which is made from spec if
// there is none. Its interpreter starts with its first cell.
func (e *Engine) Default(spec Spec) *Context {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, c := range e.contexts {
		if c.isDefault && c.spec.Language.Name == spec.Language.Name {
			return c
		}
	}
	return e.add(spec, true)
}

// Create makes a context, and returns once its interpreter is ready.
func (e *Engine) Create(ctx context.Context, spec Spec) (*Context, error) {
	e.mu.Lock()
	if e.made >= e.options.MaxContexts {
		e.mu.Unlock()
		return nil, contract.ErrProcessLimit.Errorf("there are %d code contexts, which is the limit", e.options.MaxContexts).
			Suggest("Remove those that are no longer needed.")
	}
	e.made++
	c := e.add(spec, false)
	e.mu.Unlock()
	if err := c.Restart(ctx); err != nil {
		c.Remove()
		return nil, err
	}
	return c, nil
}

// Get finds a context by its id.
func (e *Engine) Get(id string) (*Context, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, c := range e.contexts {
		if c.id == id {
			return c, nil
		}
	}
	return nil, notFound(id)
}

func notFound(id string) error {
	return contract.ErrProcessNotFound.Errorf("Context %s not found", id).Suggest("List the code contexts, or create one.")
}

// List returns the contexts, oldest first.
func (e *Engine) List() []*Context {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Clone(e.contexts)
}

func (e *Engine) remove(c *Context) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if i := slices.Index(e.contexts, c); i >= 0 {
		e.contexts = slices.Delete(e.contexts, i, i+1)
		if !c.isDefault {
			e.made--
		}
	}
}
