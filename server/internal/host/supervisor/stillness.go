package supervisor

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/host/machine"
)

const pauseTimeout = 30 * time.Second

// stillness keeps a machine paused for as long as anyone needs that: the user's own pause,
// and each snapshot in progress. So none of them has to wait for another.
type stillness struct {
	machine machine.Machine

	mu      sync.Mutex
	holders int
}

// hold returns once the machine stands still. Unless it fails, release must follow.
func (s *stillness) hold(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.holders == 0 {
		if err := s.pause(ctx); err != nil {
			return errors.Join(err, s.machine.Resume())
		}
	}
	s.holders++
	return nil
}

func (s *stillness) pause(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, pauseTimeout)
	defer cancel()
	err := s.machine.Pause(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		return contract.ErrTimeout.Errorf("a process of the sandbox did not stop within %v", pauseTimeout).
			Suggest("Look for one that is stuck on a mounted file system, and try again.")
	}
	return err
}

// release lets the machine run on, unless someone else holds it.
func (s *stillness) release() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.holders--
	if s.holders > 0 {
		return nil
	}
	return s.machine.Resume()
}
