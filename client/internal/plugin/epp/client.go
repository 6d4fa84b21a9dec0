// Package epp is the host's side of EPP/1: JSON-RPC 2.0 with a plugin's process, one message to a
// line of its standard input and output.
//
// The process starts at the first call, and is ended when it has been idle for a while. One that
// hangs, dies or floods fails the calls in progress, and the next call starts another.
package epp

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"os/exec"
	"sync"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
)

// Protocol is the name of this version.
const Protocol = "epp/1"

const (
	idleTime = 10 * time.Second
	// graceTime is how long a plugin has to end by itself.
	graceTime = 3 * time.Second
)

// Config says how to run one plugin.
type Config struct {
	ID string
	// Command returns what to start, after any check of it.
	Command func() (*exec.Cmd, error)
	// Initialize is the parameters of the first call, in JSON.
	Initialize json.RawMessage
	// Secrets are kept out of errors.
	Secrets                     []string
	StartupTimeout, CallTimeout time.Duration
}

// Client calls a plugin. It is safe for concurrent use.
type Client struct {
	config Config
	// starting is held while a process starts.
	starting chan struct{}

	mu      sync.Mutex
	current *process
	users   int
	idle    *time.Timer
}

// New starts nothing yet.
func New(config Config) *Client {
	config.StartupTimeout, config.CallTimeout = cmp.Or(config.StartupTimeout, 10*time.Second), cmp.Or(config.CallTimeout, time.Minute)
	return &Client{config: config, starting: make(chan struct{}, 1)}
}

// Request is one call. Params and Result are JSON of the method's own form, and Result may be nil.
type Request struct {
	Method         string
	Params, Result any
	// Extra is added to the time that the plugin has, for a call that waits for a command.
	Extra time.Duration
	// Repeatable says that the call is made again if the plugin calls its failure a passing one.
	Repeatable bool
}

// Call returns a coded error, which wraps an [*Error] if it is the plugin's own answer.
func (c *Client) Call(ctx context.Context, request Request) error {
	p, err := c.acquire(ctx)
	if err != nil {
		return err
	}
	defer c.release()
	for wait := 200 * time.Millisecond; ; wait *= 2 {
		_, err := p.call(ctx, request, c.config.CallTimeout+request.Extra)
		if own, ok := errors.AsType[*Error](err); !ok || !own.Data.Retryable || !request.Repeatable || wait > time.Second {
			return err
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return contract.AsError(ctx.Err())
		}
	}
}

// acquire returns a running process. Unless it fails, release must follow.
func (c *Client) acquire(ctx context.Context) (*process, error) {
	select {
	case c.starting <- struct{}{}:
		defer func() { <-c.starting }()
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		return nil, contract.AsError(ctx.Err())
	}
	c.mu.Lock()
	c.users++
	p := c.current
	c.mu.Unlock()
	if p != nil && p.failure() == nil {
		return p, nil
	}
	p, err := c.start(ctx)
	if err != nil {
		c.release()
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.current = p
	return p, nil
}

func (c *Client) start(ctx context.Context) (*process, error) {
	cmd, err := c.config.Command()
	if err != nil {
		return nil, err
	}
	p, err := startProcess(cmd, &c.config)
	if err != nil {
		return nil, err
	}
	var greeting struct{ Protocol string }
	_, err = p.call(ctx, Request{Method: "initialize", Params: c.config.Initialize, Result: &greeting}, c.config.StartupTimeout)
	if err == nil && greeting.Protocol != Protocol {
		err = contract.ErrPluginVersion.Errorf("the plugin %s speaks %.40q, and not %s", c.config.ID, greeting.Protocol, Protocol)
	}
	if err != nil {
		p.fail(err)
		return nil, err
	}
	return p, nil
}

func (c *Client) release() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.users--; c.users > 0 {
		return
	}
	if c.idle == nil {
		c.idle = time.AfterFunc(idleTime, c.endIfIdle)
	}
	c.idle.Reset(idleTime)
}

func (c *Client) endIfIdle() {
	c.mu.Lock()
	p := c.current
	if c.users > 0 || p == nil {
		c.mu.Unlock()
		return
	}
	c.current = nil
	c.mu.Unlock()
	p.shutDown()
}
