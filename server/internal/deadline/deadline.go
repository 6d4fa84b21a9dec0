// Package deadline keeps a sandbox's movable end.
package deadline

import (
	"sync"
	"time"
)

// recheck bounds how late the end comes after the machine has slept, which timers do not count.
const recheck = 30 * time.Second

// Deadline is a moment on the wall clock. Its methods are safe for concurrent use.
type Deadline struct {
	passed chan struct{}

	mu    sync.Mutex
	at    time.Time
	timer *time.Timer // nil once it has passed
}

// New returns a deadline that passes at the given time unless it is moved.
func New(at time.Time) *Deadline {
	d := &Deadline{passed: make(chan struct{}), at: at.Round(0)}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.timer = time.AfterFunc(d.wait(), d.check)
	return d
}

// Passed is closed when the deadline has come.
func (d *Deadline) Passed() <-chan struct{} { return d.passed }

// At returns the deadline.
func (d *Deadline) At() time.Time {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.at
}

// Move reports false if it is too late.
func (d *Deadline) Move(to time.Time) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.timer == nil {
		return false
	}
	d.at = to.Round(0)
	d.timer.Reset(d.wait())
	return true
}

func (d *Deadline) wait() time.Duration { return min(time.Until(d.at), recheck) }

func (d *Deadline) check() {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case d.timer == nil:
	case d.wait() > 0:
		d.timer.Reset(d.wait())
	default:
		d.timer = nil
		close(d.passed)
	}
}
