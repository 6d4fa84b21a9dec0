package store

import (
	"context"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
)

const maxWebhooksOfTeam = 20

// Webhook is a URL that is sent a team's events.
type Webhook struct {
	ID, TeamID, Name, URL, Secret string
	Kinds                         []EventKind
	Enabled                       bool
	CreatedAt                     time.Time
}

const selectWebhooks = `SELECT id, team_id, name, url, secret, kinds, enabled, created_at FROM webhooks `

func webhookColumns(w *Webhook) []any {
	return []any{&w.ID, &w.TeamID, &w.Name, &w.URL, &w.Secret, jsonColumn{&w.Kinds}, &w.Enabled, timeColumn{&w.CreatedAt}}
}

// Webhooks lists a team's webhooks, oldest first.
func (s *Store) Webhooks(ctx context.Context, teamID string) ([]Webhook, error) {
	return all(ctx, s.session, webhookColumns, selectWebhooks+`WHERE team_id = $1 ORDER BY created_at`, teamID)
}

// Webhook returns nil for an unknown id.
func (s *Store) Webhook(ctx context.Context, id string) (*Webhook, error) {
	return first(ctx, s.session, webhookColumns, selectWebhooks+`WHERE id = $1`, id)
}

// AddWebhook stores a new webhook.
func (s *Store) AddWebhook(ctx context.Context, w Webhook) error {
	return s.withTeamLocked(ctx, w.TeamID, func(tx session) error {
		if count, err := tx.count(ctx, `SELECT count(*) FROM webhooks WHERE team_id = $1`, w.TeamID); err != nil {
			return err
		} else if count >= maxWebhooksOfTeam {
			return contract.ErrQuotaExceeded.Errorf("a team may have %d webhooks", maxWebhooksOfTeam).Suggest("Delete one.")
		}
		return tx.exec(ctx, `INSERT INTO webhooks (id, team_id, name, url, secret, kinds, enabled, created_at) VALUES ($1, $2, $3, $4, $5, $6, $7, $8)`,
			w.ID, w.TeamID, w.Name, w.URL, w.Secret, asJSON(w.Kinds), w.Enabled, micros(w.CreatedAt))
	})
}

// UpdateWebhook stores a webhook's settings. What it has pending is due at once, since they may be the cure.
func (s *Store) UpdateWebhook(ctx context.Context, w Webhook) error {
	return s.withTeamLocked(ctx, w.TeamID, func(tx session) error {
		if err := tx.exec(ctx, `UPDATE deliveries SET due_at = 0 WHERE status = 'pending' AND webhook_id = $1`, w.ID); err != nil {
			return err
		}
		return tx.exec(ctx, `UPDATE webhooks SET name = $2, url = $3, secret = $4, kinds = $5, enabled = $6 WHERE id = $1`,
			w.ID, w.Name, w.URL, w.Secret, asJSON(w.Kinds), w.Enabled)
	})
}

// DeleteWebhook deletes a webhook with its deliveries.
func (s *Store) DeleteWebhook(ctx context.Context, w Webhook) error {
	return s.withTeamLocked(ctx, w.TeamID, func(tx session) error { return tx.exec(ctx, `DELETE FROM webhooks WHERE id = $1`, w.ID) })
}

// DeliveryStatus says whether an event has reached a webhook.
type DeliveryStatus string

// The statuses of a delivery.
const (
	DeliveryPending   DeliveryStatus = "pending"
	DeliverySucceeded DeliveryStatus = "success"
	DeliveryFailed    DeliveryStatus = "failed"
)

// Delivery is one event on its way to one webhook.
type Delivery struct {
	WebhookID string
	Event     Event
	Status    DeliveryStatus
	Attempts  int
	DueAt     time.Time
	// Outcome says for people how the last attempt went.
	Outcome string
}

const (
	selectDeliveries = `SELECT d.webhook_id, d.status, d.attempts, d.due_at, d.outcome, ` + eventFields + ` FROM deliveries d JOIN events e ON e.id = d.event_id `
	// isDue holds for a delivery whose time has come, and that has none of the same sandbox before it.
	isDue = `d.status = 'pending' AND d.due_at <= $1 AND NOT EXISTS (SELECT 1 FROM deliveries earlier WHERE earlier.status = 'pending'
		AND earlier.webhook_id = d.webhook_id AND earlier.sandbox_id = d.sandbox_id AND earlier.happened_at < d.happened_at)`
)

func deliveryColumns(d *Delivery) []any {
	return append([]any{&d.WebhookID, &d.Status, &d.Attempts, timeColumn{&d.DueAt}, &d.Outcome}, eventColumns(&d.Event)...)
}

// DueWebhooks lists the ids of the enabled webhooks that have a delivery due.
func (s *Store) DueWebhooks(ctx context.Context) ([]string, error) {
	return all(ctx, s.session, oneColumn[string], `SELECT id FROM webhooks w WHERE enabled AND EXISTS (SELECT 1 FROM deliveries d WHERE d.webhook_id = w.id AND `+isDue+`)`, now())
}

// DueDeliveries returns deliveries that may be sent side by side: each is of another sandbox.
func (s *Store) DueDeliveries(ctx context.Context, webhookID string, limit int) ([]Delivery, error) {
	return all(ctx, s.session, deliveryColumns, selectDeliveries+`WHERE `+isDue+` AND d.webhook_id = $2 ORDER BY d.due_at, d.happened_at LIMIT $3`, now(), webhookID, limit)
}

// Deliveries returns a page of a webhook's deliveries, newest first.
func (s *Store) Deliveries(ctx context.Context, webhookID string, offset, limit int64) ([]Delivery, error) {
	return all(ctx, s.session, deliveryColumns, selectDeliveries+`WHERE d.webhook_id = $1 ORDER BY d.happened_at DESC LIMIT $2 OFFSET $3`, webhookID, limit, offset)
}

// SaveDelivery stores how an attempt went.
func (s *Store) SaveDelivery(ctx context.Context, d Delivery) error {
	return s.exec(ctx, `UPDATE deliveries SET status = $1, attempts = $2, due_at = $3, outcome = $4 WHERE event_id = $5 AND webhook_id = $6`,
		string(d.Status), d.Attempts, micros(d.DueAt), d.Outcome, d.Event.ID, d.WebhookID)
}
