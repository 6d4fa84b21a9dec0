package memory

import (
	"context"
	"sync"

	"github.com/agent-sandbox-go/abx/contract"
)

// free is what each call may use without asking, so that small calls never wait.
const free = 64 << 10

// Budget is memory that the calls in progress share. It is safe for concurrent use.
//
// Calls learn how much they need only as they go, so several could each hold a part and wait
// for the rest for ever. To prevent that, one call at a time may overdraw the budget.
type Budget struct {
	size, most int64

	mu        sync.Mutex
	used      int64
	overdrawn *Lease
	waiting   int
	released  chan struct{} // closed and replaced when memory comes back
}

// NewBudget returns a budget of size bytes, which no call may overdraw to more than most.
func NewBudget(size, most int64) *Budget {
	return &Budget{size: size, most: most, released: make(chan struct{})}
}

// Lease is the part of a [Budget] that one call holds. A nil Lease grants everything.
type Lease struct {
	budget *Budget
	// The budget's lock guards these.
	wanted int64
	ended  bool
}

type leaseKey struct{}

// Lease returns an empty lease, and a context that carries it. The caller must end it.
func (b *Budget) Lease(ctx context.Context) (context.Context, *Lease) {
	lease := &Lease{budget: b}
	return context.WithValue(ctx, leaseKey{}, lease), lease
}

// From returns the lease that ctx carries, or nil.
func From(ctx context.Context) *Lease {
	lease, _ := ctx.Value(leaseKey{}).(*Lease)
	return lease
}

// cost returns what the budget would be charged if the lease changed by this many bytes.
func (l *Lease) cost(bytes int64) int64 { return max(0, l.wanted+bytes-free) - max(0, l.wanted-free) }

func (l *Lease) change(bytes int64) {
	l.budget.used += l.cost(bytes)
	l.wanted += bytes
}

// Grow waits until the call may use this many bytes more. Other calls may then be waiting
// for this one, so it must go on to its end without waiting on anything slow.
func (l *Lease) Grow(ctx context.Context, bytes int64) error {
	if l == nil {
		return nil
	}
	b := l.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if l.wanted+bytes > b.most {
		return contract.ErrPayloadTooLarge.Errorf("the reply would take more than %d MiB, which is all the memory that the server can spare", b.most>>20).
			Suggest("Ask for less at a time, or give the sandbox more memory.")
	}
	for !l.ended {
		fits := l.cost(bytes) == 0 || b.used+l.cost(bytes) <= b.size
		if !fits && b.overdrawn == nil {
			b.overdrawn = l
		}
		if fits || b.overdrawn == l {
			l.change(bytes)
			break
		}
		released := b.released
		b.waiting++
		b.mu.Unlock()
		select {
		case <-released:
		case <-ctx.Done():
		}
		b.mu.Lock()
		b.waiting--
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
	}
	return nil
}

// TryGrow is for memory that a call can do without, and may hold for a long time. It never
// waits, and leaves half of the budget to [Lease.Grow].
func (l *Lease) TryGrow(bytes int64) bool {
	if l == nil {
		return true
	}
	b := l.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if l.ended || l.cost(bytes) > 0 && b.used+l.cost(bytes) > b.size/2 {
		return false
	}
	l.change(bytes)
	return true
}

// Shrink gives back bytes that the call no longer uses.
func (l *Lease) Shrink(bytes int64) {
	if l == nil {
		return
	}
	l.budget.mu.Lock()
	defer l.budget.mu.Unlock()
	l.giveBack(min(bytes, l.wanted))
}

// End gives everything back.
func (l *Lease) End() {
	l.budget.mu.Lock()
	defer l.budget.mu.Unlock()
	l.ended = true
	l.giveBack(l.wanted)
}

func (l *Lease) giveBack(bytes int64) {
	b := l.budget
	if l.cost(-bytes) < 0 {
		close(b.released)
		b.released = make(chan struct{})
	}
	l.change(-bytes)
	if b.overdrawn == l && l.wanted <= free {
		b.overdrawn = nil
	}
}

// Large reports whether the call holds any of the budget.
func (l *Lease) Large() bool {
	l.budget.mu.Lock()
	defer l.budget.mu.Unlock()
	return l.wanted > free
}

// Contended reports whether any call is waiting for memory.
func (b *Budget) Contended() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.waiting > 0
}
