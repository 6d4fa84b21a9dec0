// Package poll waits for a condition that gives no notice when it comes true.
package poll

import (
	"context"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
)

const (
	shortestPause = 5 * time.Millisecond
	longestPause  = time.Second
)

// Until calls done until it returns true or an error, or until ctx ends. Most waits are short,
// so it asks often at first. The pause grows to a twentieth of the time waited so far.
func Until(ctx context.Context, done func() (bool, error)) error {
	started := time.Now()
	for {
		finished, err := done()
		if finished || err != nil {
			return err
		}
		pause := min(shortestPause+time.Since(started)/20, longestPause)
		select {
		case <-ctx.Done():
			return contract.AsError(context.Cause(ctx))
		case <-time.After(pause):
		}
	}
}
