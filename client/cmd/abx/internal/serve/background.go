package serve

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
)

// alone does a job unless a copy, this one included, is at it already. The job's context
// ends if another copy takes over.
func (s *Service) alone(ctx context.Context, job string, do func(context.Context) error) error {
	holder := rand.Text()
	if held, err := s.Store.Lease(ctx, job, holder); !held {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	var renewing sync.WaitGroup
	renewing.Go(func() {
		defer stop()
		for sleep(ctx, renewInterval) == nil {
			if held, _ := s.Store.Lease(ctx, job, holder); !held {
				return
			}
		}
	})
	err := do(ctx)
	stop()
	renewing.Wait()
	return cmp.Or(err, s.Store.EndLease(ctx, job, holder))
}

// every does a job now, and again an interval after each time, until Close.
func (s *Service) every(interval time.Duration, job string, do func(context.Context) error) {
	s.workers.Go(func() {
		for {
			if err := do(s.life); s.life.Err() == nil {
				s.logFailure(job, err)
			}
			if sleep(s.life, interval) != nil {
				return
			}
		}
	})
}

// logFailure is for an error that no caller is told of, because a later round makes up for it.
func (s *Service) logFailure(job string, err error) {
	if err != nil && !errors.Is(err, context.Canceled) {
		s.Log.Error("could not "+job, "error", contract.AsError(err).Message)
	}
}

func sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-time.After(duration):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
