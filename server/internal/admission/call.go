package admission

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/policy"
	"github.com/agent-sandbox-go/abx/server/internal/journal"
)

// Call is an admitted call. Its methods are the guards, and are safe for
// concurrent use, after Finish too.
type Call struct {
	Identity policy.Identity
	Endpoint contract.Endpoint
	Rule     *policy.Rule

	gate    *Gate
	method  string
	release func()

	finish sync.Once
	mu     sync.Mutex
	paths  []string // for the audit line
}

type callKey struct{}

// WithCall returns a context that carries the call to its handler.
func WithCall(ctx context.Context, call *Call) context.Context {
	return context.WithValue(ctx, callKey{}, call)
}

// From returns the call that ctx carries, or nil.
func From(ctx context.Context) *Call {
	call, _ := ctx.Value(callKey{}).(*Call)
	return call
}

// Finish frees the call's concurrency slot and writes its audit line. err is
// how the call ended. Only the first Finish counts.
func (c *Call) Finish(err error) {
	c.finish.Do(func() {
		if c.release != nil {
			c.release()
		}
		c.gate.audit.write(c.Rule.Audit, c, err)
		c.Journal().Failed(c.Endpoint.ID, err)
	})
}

// Journal returns where the call's handler records what it has changed.
func (c *Call) Journal() *journal.Journal { return c.gate.config.Journal }

// Signal applies allowed_signals.
func (c *Call) Signal(number int) error {
	if allowed := c.Rule.Params.AllowedSignals; allowed != nil && !slices.Contains(allowed, number) {
		return c.label(contract.ErrSignalNotAllowed.Errorf("signal %d is not one of %v", number, allowed))
	}
	return nil
}

// Shell applies the shells param to the program that a terminal starts.
func (c *Call) Shell(program string) error {
	if allowed := c.Rule.Params.Shells; allowed != nil && !slices.Contains(allowed, program) {
		return c.label(contract.ErrShellNotAllowed.Errorf("the shell %q is not one of %q", program, allowed))
	}
	return nil
}

// User applies allow_root to the account that a caller wants to act as.
func (c *Call) User(uid int) error {
	if uid == 0 && c.gate.config.Policy.ForbidsRoot {
		return c.label(contract.ErrPolicyDenied.Errorf("the policy forbids root").Suggest("Name another user, or take allow_root: false out of the policy."))
	}
	return nil
}

// Language applies the languages param. It passes if any of a language's names is listed.
func (c *Call) Language(names ...string) error {
	allowed := c.Rule.Params.Languages
	for _, name := range names {
		if allowed == nil || slices.ContainsFunc(allowed, func(listed string) bool { return strings.EqualFold(listed, name) }) {
			return nil
		}
	}
	return c.label(contract.ErrLanguageNotAllowed.Errorf("the language %s is not one of %q", strings.Join(names, "/"), allowed))
}

// label names the endpoint in a refusal.
func (c *Call) label(err error) error {
	if err == nil {
		return nil
	}
	coded := contract.AsError(err)
	coded.Endpoint = c.Endpoint.ID
	return coded
}
