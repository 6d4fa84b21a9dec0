package client

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
)

const (
	maxPoolSize = 1000
	// A waiting sandbox has only poolLifetime, which is renewed every poolRenewal. So it ends by
	// itself soon after a program that is killed.
	poolLifetime, poolRenewal = 15 * time.Second, 4 * time.Second
	// poolCreates is how many sandboxes a pool makes at a time.
	poolCreates = 4
	// refillDelay leaves the processors to the first command of the sandbox that was just taken.
	refillDelay = 10 * time.Millisecond
	// The pause after a failed create doubles between these two.
	firstPoolBackoff, maxPoolBackoff = time.Second, time.Minute
)

// Pool keeps sandboxes of one spec ready, on any provider, so that getting one takes no create.
// Each is handed out once, and replaced in the background. It is safe for concurrent use.
//
// Close it to kill the sandboxes that wait. If the program dies, they end within 15 seconds.
type Pool struct {
	client *Client
	spec   Spec
	life   context.Context
	end    context.CancelFunc
	// creating has an element for each create in progress.
	creating chan struct{}
	keepers  sync.WaitGroup

	mu      sync.Mutex
	waiting []*pooled
	// leftover is why Close could not kill a sandbox.
	leftover error
}

// pooled is a sandbox that waits. Whoever removes it from the pool's list owns it.
type pooled struct {
	sandbox *Sandbox
	// renewing is held during a renewal, which must not come after the taker has set the lifetime.
	renewing sync.Mutex
	taken    chan struct{}
}

// NewPool starts a pool with the user's configuration. See [Client.NewPool].
func NewPool(spec Spec, size int) (*Pool, error) {
	c, err := New(Options{})
	if err != nil {
		return nil, err
	}
	return c.NewPool(spec, size)
}

// NewPool returns at once, and fills the pool in the background with size sandboxes, from 1 to 1000.
// spec.Lifetime counts from [Pool.Get]. A create that fails there is reported to [Options].Warn, and tried again.
func (c *Client) NewPool(spec Spec, size int) (*Pool, error) {
	switch {
	case size < 1 || size > maxPoolSize:
		return nil, contract.ErrInvalidArgument.Errorf("a pool has 1 to %d sandboxes, and not %d", maxPoolSize, size)
	case spec.Lifecycle.PauseAtDeadline:
		return nil, contract.ErrInvalidArgument.Errorf("a pool's sandboxes cannot pause at their deadline, or they would stay after a program that is killed")
	case spec.RetryKey != "":
		return nil, contract.ErrInvalidArgument.Errorf("with a retry key, all of a pool's sandboxes would be the same one").Suggest("Leave it out.")
	}
	owner, err := c.provider(c.name)
	if err != nil {
		return nil, err
	}
	completed, err := c.complete(spec)
	if err := cmp.Or(err, completed.Check(owner)); err != nil {
		return nil, err
	}
	spec.Lifetime, spec.Env, spec.Metadata = completed.Lifetime, maps.Clone(spec.Env), maps.Clone(spec.Metadata)
	p := &Pool{client: c, spec: spec, creating: make(chan struct{}, poolCreates)}
	p.life, p.end = context.WithCancel(context.Background())
	for range size {
		p.keepers.Go(p.keep)
	}
	return p, nil
}

// Get returns a sandbox that nobody has used. It is the caller's to kill, and outlives the pool.
// If none is ready, Get creates one. After Close it returns [ErrCanceled].
func (p *Pool) Get(ctx context.Context) (*Sandbox, error) {
	for p.life.Err() == nil {
		if ctx.Err() != nil {
			return nil, contract.AsError(ctx.Err())
		}
		entry := p.takeOldest()
		if entry == nil {
			return p.client.Create(ctx, p.spec)
		}
		entry.renewing.Lock()
		close(entry.taken)
		entry.renewing.Unlock()
		// This also shows that it is still there.
		if entry.sandbox.SetLifetime(ctx, p.spec.Lifetime) == nil {
			return entry.sandbox, nil
		}
		_ = discard(entry.sandbox) // or its short lifetime ends it
	}
	return nil, contract.ErrCanceled.Errorf("the pool is closed")
}

// Ready returns how many sandboxes are waiting now.
func (p *Pool) Ready() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.waiting)
}

// Close kills the sandboxes that wait, and returns when they are gone.
func (p *Pool) Close() error {
	p.end()
	p.keepers.Wait()
	return p.leftover
}

func (p *Pool) takeOldest() (entry *pooled) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.waiting) > 0 {
		entry = p.waiting[0]
		p.waiting = slices.Delete(p.waiting, 0, 1)
	}
	return entry
}

// keep holds one of the pool's places filled.
func (p *Pool) keep() {
	// startup is added to a new sandbox's lifetime, which may begin before its template's ready command.
	var startup, backoff time.Duration
	for pause := time.Duration(0); ; {
		select {
		case <-p.life.Done():
			return
		case <-time.After(pause):
		}
		sb, took, err := p.create(poolLifetime + startup)
		if startup = 2 * took; err == nil {
			backoff, pause = 0, refillDelay
			if !p.offer(sb) {
				pause = firstPoolBackoff // sandboxes that end by themselves must not be made in a tight loop
			}
			continue
		}
		if backoff == 0 && p.life.Err() == nil {
			p.client.warn("a pool could not create a sandbox, and will try again: " + contract.AsError(err).Message)
		}
		backoff = min(max(2*backoff, firstPoolBackoff), maxPoolBackoff)
		pause = backoff
	}
}

func (p *Pool) create(lifetime time.Duration) (_ *Sandbox, took time.Duration, _ error) {
	select {
	case p.creating <- struct{}{}:
		defer func() { <-p.creating }()
	case <-p.life.Done():
		return nil, 0, p.life.Err()
	}
	spec, began := p.spec, time.Now()
	spec.Lifetime = lifetime
	sb, err := p.client.Create(p.life, spec)
	if err == nil && sb.handle.Hosted == nil {
		sb.Server().Healthy(p.life) // only so that the first command finds a connection open
	}
	return sb, time.Since(began), err
}

// offer keeps a sandbox alive until it is taken, and reports whether it was.
func (p *Pool) offer(sb *Sandbox) bool {
	entry := &pooled{sandbox: sb, taken: make(chan struct{})}
	alive := p.renew(entry)
	p.mu.Lock()
	p.waiting = append(p.waiting, entry)
	p.mu.Unlock()
	for alive {
		select {
		case <-entry.taken:
			return true
		case <-p.life.Done():
			alive = false
		case <-time.After(poolRenewal):
			alive = p.renew(entry)
		}
	}
	if !p.withdraw(entry) {
		return true
	}
	if err := discard(sb); err != nil && p.life.Err() != nil {
		p.mu.Lock()
		p.leftover = err
		p.mu.Unlock()
	}
	return false
}

func (p *Pool) renew(entry *pooled) bool {
	entry.renewing.Lock()
	defer entry.renewing.Unlock()
	select {
	case <-entry.taken:
		return true
	default:
	}
	// Close does not cut this short: the call could then land after a taker's.
	ctx, cancel := context.WithTimeout(context.Background(), poolLifetime)
	defer cancel()
	return entry.sandbox.SetLifetime(ctx, poolLifetime) == nil
}

// withdraw takes a sandbox off the list, unless a caller has taken it first.
func (p *Pool) withdraw(entry *pooled) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.Index(p.waiting, entry)
	if i >= 0 {
		p.waiting = slices.Delete(p.waiting, i, i+1)
	}
	return i >= 0
}

func discard(sb *Sandbox) error {
	defer sb.Close()
	return sb.Kill(context.Background())
}
