package files

import (
	"context"
	"crypto/sha256"
	"math"
	"sync"

	"github.com/agent-sandbox-go/abx/contract"
)

// rememberedChanges is how many retried or abandoned changes are remembered, at least.
const rememberedChanges = 1 << 14

// Changes keeps a request that was held up from undoing later work. A client that loses its
// connection cannot tell whether its request is still on its way. So it names each change and
// numbers its attempts, and an attempt takes no effect once a later one has arrived, or once
// the client has given the change up. The zero value works, and is safe for concurrent use.
type Changes struct {
	mu sync.Mutex
	// recent and older have the lowest attempt of a change that may still take effect.
	// When recent is full it replaces older.
	recent, older map[changeKey]int
	// working has the attempts that are between Begin and its done.
	working map[*Attempt]chan struct{}
}

// changeKey has the same size however long a client's name for a change is.
type changeKey [16]byte

func keyOf(name string) changeKey {
	sum := sha256.Sum256([]byte(name))
	return changeKey(sum[:])
}

// Attempt is one try at a change. A nil Attempt is never superseded.
type Attempt struct {
	changes *Changes
	key     changeKey
	number  int
}

// Attempt supersedes the earlier attempts of a change, which are numbered from 1.
// It waits for one that is taking effect at this moment.
func (c *Changes) Attempt(ctx context.Context, name string, number int) (*Attempt, error) {
	attempt := &Attempt{changes: c, key: keyOf(name), number: number}
	if number <= 1 {
		return attempt, nil
	}
	return attempt, c.supersede(ctx, attempt.key, number)
}

// Abandon supersedes every attempt of a change, and waits as [Changes.Attempt] does.
func (c *Changes) Abandon(ctx context.Context, name string) error {
	return c.supersede(ctx, keyOf(name), math.MaxInt)
}

func (c *Changes) supersede(ctx context.Context, key changeKey, lowest int) error {
	c.mu.Lock()
	lowest = max(lowest, c.lowest(key))
	if c.recent == nil || len(c.recent) >= rememberedChanges {
		c.recent, c.older = map[changeKey]int{}, c.recent
	}
	c.recent[key] = lowest
	var pending []chan struct{}
	for attempt, done := range c.working {
		if attempt.key == key && attempt.number < lowest {
			pending = append(pending, done)
		}
	}
	c.mu.Unlock()

	for _, done := range pending {
		select {
		case <-done:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

func (c *Changes) lowest(key changeKey) int { return max(c.recent[key], c.older[key]) }

// Begin fails if the attempt has been superseded. Otherwise the caller may change files
// until it calls done, and whatever supersedes the attempt waits for that.
func (a *Attempt) Begin() (done func(), err error) {
	if a == nil {
		return func() {}, nil
	}
	c := a.changes
	c.mu.Lock()
	defer c.mu.Unlock()
	if a.number < c.lowest(a.key) {
		return nil, contract.ErrConflict.Errorf("the request came too late: its sender has repeated it or given it up").
			Suggest("Use a new name for each change.")
	}
	if c.working == nil {
		c.working = map[*Attempt]chan struct{}{}
	}
	finished := make(chan struct{})
	c.working[a] = finished
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.working, a)
		close(finished)
	}, nil
}

// Do runs change between [Attempt.Begin] and its done.
func (a *Attempt) Do(change func() error) error {
	done, err := a.Begin()
	if err != nil {
		return err
	}
	defer done()
	return change()
}
