package tree

import (
	"sync"
	"sync/atomic"
)

// copiers run some copies side by side, and keep the first error.
type copiers struct {
	slots   chan struct{}
	running sync.WaitGroup
	failure atomic.Pointer[error]
}

// start waits for a free slot. It returns the error of an earlier copy, so that the walk stops.
func (c *copiers) start(work func() error) error {
	c.slots <- struct{}{}
	c.running.Go(func() {
		defer func() { <-c.slots }()
		if err := work(); err != nil {
			c.failure.CompareAndSwap(nil, &err)
		}
	})
	return c.err()
}

func (c *copiers) wait() error {
	c.running.Wait()
	return c.err()
}

func (c *copiers) err() error {
	if failure := c.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}
