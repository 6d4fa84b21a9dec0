package serve

import (
	"cmp"
	"context"
	"encoding/json"
	"sync"
	"time"

	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/store"
)

// This file works off the deliveries in the store. One is marked only after it was sent, so
// a copy that dies in between has it sent twice, and never not at all.

const (
	courierInterval = 500 * time.Millisecond
	// deliveriesAtOnce is for each webhook.
	deliveriesAtOnce = 8
	// The pause after a failure doubles from a second up to maxBackoff, until giveUpAfter.
	maxBackoff, giveUpAfter = 10 * time.Minute, 24 * time.Hour
)

func (s *Service) dispatchWebhooks(ctx context.Context) error {
	due, err := s.Store.DueWebhooks(ctx)
	for _, id := range due {
		// Each has a goroutine of its own, so that a slow receiver delays no other.
		s.workers.Go(func() {
			s.logFailure("deliver to a webhook", s.alone(ctx, "webhook "+id, func(ctx context.Context) error { return s.deliverDue(ctx, id) }))
		})
	}
	return err
}

func (s *Service) deliverDue(ctx context.Context, webhookID string) error {
	for ctx.Err() == nil {
		to, err := s.Store.Webhook(ctx, webhookID)
		if to == nil || !to.Enabled {
			return err
		}
		due, err := s.Store.DueDeliveries(ctx, webhookID, deliveriesAtOnce)
		if len(due) == 0 {
			return err
		}
		var sending sync.WaitGroup
		failures := make([]error, len(due))
		for i, delivery := range due {
			sending.Go(func() { failures[i] = s.deliver(ctx, *to, delivery) })
		}
		if sending.Wait(); cmp.Or(failures...) != nil {
			return cmp.Or(failures...)
		}
	}
	return nil
}

func (s *Service) deliver(ctx context.Context, to store.Webhook, d store.Delivery) error {
	body, err := json.Marshal(eventPayload(describeEvent(d.Event)))
	if err != nil {
		return err
	}
	delivered, outcome := s.sender.Send(ctx, to, body)
	switch {
	case delivered:
		d.Status = store.DeliverySucceeded
	case ctx.Err() != nil:
		return nil //nolint:nilerr // The receiver is not to blame, and another copy goes on.
	case time.Since(d.Event.Time) > giveUpAfter:
		d.Status = store.DeliveryFailed
	default:
		d.DueAt = time.Now().Add(min(time.Second<<min(d.Attempts, 20), maxBackoff))
	}
	d.Attempts, d.Outcome = d.Attempts+1, outcome
	return s.Store.SaveDelivery(ctx, d)
}
