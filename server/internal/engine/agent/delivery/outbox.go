// Package delivery sends session events to webhooks, in order and with retries.
//
// Each webhook has an outbox in the store. While it is not empty, one goroutine, the webhook's
// courier, works through it. [Couriers] owns those goroutines.
package delivery

import (
	"slices"

	api "github.com/agent-sandbox-go/abx/contract/agents"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/shape"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/store"
)

// Webhook is a stored endpoint with its signing key.
type Webhook struct {
	Webhook api.Webhook
	Key     store.Sealed[[]byte]
}

// Show returns the part that the API shows.
func (w Webhook) Show() *api.Webhook { return &w.Webhook }

// Webhooks returns the owner's endpoints.
func Webhooks(t *store.Tx) store.Table[Webhook] {
	return store.TableOf[Webhook](t, "webhook endpoint", "webhooks")
}

// outbox returns the events that have yet to be delivered to a webhook, oldest first.
func outbox(t *store.Tx, webhookID string) store.Table[api.WebhookEvent] {
	return store.TableOf[api.WebhookEvent](t, "delivery", "of", webhookID, "outbox")
}

func webhookEvent(id string, kind api.EventType, sessionID, environmentID string) *api.WebhookEvent {
	event := &api.WebhookEvent{ID: id, Object: "event", CreatedAt: shape.Now(), Type: kind}
	event.Data.ID = sessionID
	event.Data.EnvironmentType = shape.SelfHosted
	event.Data.EnvironmentID = environmentID
	return event
}

// Announce puts an event in the outbox of each webhook that subscribes to its kind. The outbox is
// written in the transaction that causes the event, so a crash can neither lose nor repeat the entry.
func (c *Couriers) Announce(t *store.Tx, eventID string, kind api.EventType, session *api.Session) {
	for w := range Webhooks(t).All {
		if slices.Contains(w.Webhook.EventTypes, kind) {
			event := webhookEvent(eventID, kind, session.ID, session.Environment.ID)
			outbox(t, w.Webhook.ID).Put(store.NewID(""), event)
			t.AfterCommit(func() { c.dispatch(t.Owner(), w.Webhook.ID, false) })
		}
	}
}

// Resume starts delivering, after the commit, whatever an earlier server left in the owner's outboxes.
func (c *Couriers) Resume(t *store.Tx) {
	for _, id := range Webhooks(t).IDs() {
		t.AfterCommit(func() { c.dispatch(t.Owner(), id, false) })
	}
}

// RetryNow cuts short, after the commit, the wait for a webhook's next attempt. It is for a webhook that has changed.
func (c *Couriers) RetryNow(t *store.Tx, id string) {
	t.AfterCommit(func() { c.dispatch(t.Owner(), id, true) })
}
