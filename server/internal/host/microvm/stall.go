package microvm

import (
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

// When the host's disk is full, QEMU stops the guest and keeps its write. A guest that was given the
// error would lose files that it had taken as written, and its file system would stay read-only.

// stallInterval is how often QEMU is asked about that, and so how often the write is tried again.
const stallInterval = time.Second

var errStalled = fmt.Errorf("the sandbox stands still until it can write: %w", unix.ENOSPC)

func (q *qemu) isStalled() bool {
	var state struct{ Status string }
	return q.monitor.call("query-status", none{}, nil, &state) == nil && state.Status == "io-error"
}

// watchStalls returns when QEMU has gone.
func (q *qemu) watchStalls() {
	var since time.Time
	for ticks := time.Tick(stallInterval); ; {
		select {
		case <-q.running.Done():
			return
		case <-ticks:
		}
		switch report := q.reportStall.Load(); {
		case !q.isStalled():
			if !since.IsZero() {
				(*report)(fmt.Sprintf("the sandbox stood still for about %v, because the host's disk was full", time.Since(since).Round(time.Second)))
			}
			since = time.Time{}
		case report == nil:
			q.killBecause("its disk could not be written: No space left on device")
		default:
			if since.IsZero() {
				since = time.Now()
			}
			q.retryWrite()
		}
	}
}

func (q *qemu) retryWrite() {
	q.stopMu.Lock()
	defer q.stopMu.Unlock()
	if !q.isStopped {
		_ = q.monitor.run("cont", none{}) // or it is tried at the next tick
	}
}

// setStopped stops the guest's processors, or lets them run.
func (q *qemu) setStopped(isStopped bool) error {
	q.stopMu.Lock()
	defer q.stopMu.Unlock()
	q.isStopped = isStopped
	if isStopped {
		return q.monitor.run("stop", none{})
	}
	return q.monitor.run("cont", none{})
}
