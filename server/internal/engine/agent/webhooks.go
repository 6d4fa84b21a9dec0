package agent

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"slices"

	"github.com/agent-sandbox-go/abx/contract"
	api "github.com/agent-sandbox-go/abx/contract/agents"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/delivery"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/sessions"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/shape"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/store"
)

const maxWebhooks = 50

var webhookTypes = []api.EventType{api.SessionCreated, api.SessionInProgress, api.SessionIdle, api.SessionFailed}

// WebhookTypes lists the events that a webhook can ask for.
func (c *Caller) WebhookTypes() (*api.List[api.EventType], error) {
	return &api.List[api.EventType]{Object: "list", Data: webhookTypes}, nil
}

// CreateWebhook registers a webhook, and shows its secret.
func (c *Caller) CreateWebhook(params *api.WebhookParams) (*api.Webhook, error) {
	if params.URL == nil {
		return nil, shape.Invalid("url", "is needed")
	}
	w := &delivery.Webhook{Webhook: api.Webhook{Object: "webhook_endpoint", CreatedAt: shape.Now(), Label: shape.StateLabel("sealed_by_server_token", "local_signer")}}
	if err := c.changeWebhook(&w.Webhook, params); err != nil {
		return nil, err
	}
	return write(c, func(t *store.Tx) (*api.Webhook, error) {
		if err := delivery.Webhooks(t).CheckRoom(maxWebhooks); err != nil {
			return nil, err
		}
		w.Webhook.ID = store.NewID("we_")
		return rekey(t, w), nil
	})
}

func (e *Engine) changeWebhook(w *api.Webhook, params *api.WebhookParams) error {
	shape.Update(&w.Name, params.Name)
	w.UpdatedAt = shape.Now()
	if params.URL != nil {
		w.URL = *params.URL
	}
	if params.EventTypes != nil {
		w.EventTypes = nil
	}
	for _, kind := range params.EventTypes {
		if !slices.Contains(webhookTypes, kind) {
			return shape.Invalid("event_types", "can only have %v", webhookTypes)
		}
		if !slices.Contains(w.EventTypes, kind) {
			w.EventTypes = append(w.EventTypes, kind)
		}
	}
	if len(w.EventTypes) == 0 {
		return shape.Invalid("event_types", "needs one or more of %v", webhookTypes)
	}
	return cmp.Or(shape.CheckLength("name", params.Name, shape.MaxName), e.checkPublicURL("url", w.URL, e.settings.allowHTTP))
}

// rekey stores a webhook with a new signing secret, and returns it with the secret shown.
func rekey(t *store.Tx, w *delivery.Webhook) *api.Webhook {
	key := make([]byte, 32)
	_, _ = rand.Read(key) // It never fails.
	w.Key = store.Seal(t.Store(), key)
	w.Webhook.UpdatedAt = shape.Now()
	delivery.Webhooks(t).Put(w.Webhook.ID, w)
	w.Webhook.SigningSecret = "whsec_" + base64.StdEncoding.EncodeToString(key)
	return w.Show()
}

// Webhooks lists the webhooks.
func (c *Caller) Webhooks(params *api.ListParams) (*api.List[api.Webhook], error) {
	return read(c, func(t *store.Tx) (*api.List[api.Webhook], error) {
		return store.List[api.Webhook](delivery.Webhooks(t), params, nil)
	})
}

// Webhook describes a webhook.
func (c *Caller) Webhook(id string) (*api.Webhook, error) {
	return read(c, func(t *store.Tx) (*api.Webhook, error) { return store.Show(delivery.Webhooks(t), id) })
}

// editWebhook changes a webhook, and then retries its waiting events at once.
func (c *Caller) editWebhook(id string, change func(*store.Tx, *delivery.Webhook) (*api.Webhook, error)) (*api.Webhook, error) {
	return write(c, func(t *store.Tx) (*api.Webhook, error) {
		w, err := delivery.Webhooks(t).Find(id)
		if err != nil {
			return nil, err
		}
		c.couriers.RetryNow(t, id)
		return change(t, w)
	})
}

// UpdateWebhook changes a webhook.
func (c *Caller) UpdateWebhook(id string, params *api.WebhookParams) (*api.Webhook, error) {
	return c.editWebhook(id, func(t *store.Tx, w *delivery.Webhook) (*api.Webhook, error) {
		err := c.changeWebhook(&w.Webhook, params)
		delivery.Webhooks(t).Put(id, w)
		return w.Show(), err
	})
}

// RotateWebhook gives a webhook a new secret, and shows it.
func (c *Caller) RotateWebhook(id string) (*api.Webhook, error) {
	return c.editWebhook(id, func(t *store.Tx, w *delivery.Webhook) (*api.Webhook, error) { return rekey(t, w), nil })
}

// DeleteWebhook removes a webhook, and what is waiting for it.
func (c *Caller) DeleteWebhook(id string) (*api.Deleted, error) {
	return write(c, func(t *store.Tx) (*api.Deleted, error) {
		c.couriers.RetryNow(t, id)
		return store.Remove(delivery.Webhooks(t), id, "webhook_endpoint")
	})
}

// TestWebhook sends one event about no real session, once.
func (c *Caller) TestWebhook(ctx context.Context, id string, params *api.WebhookTestParams) (*api.WebhookTest, error) {
	w, err := read(c, func(t *store.Tx) (*delivery.Webhook, error) { return delivery.Webhooks(t).Find(id) })
	if err != nil {
		return nil, err
	}
	if !slices.Contains(webhookTypes, params.EventType) {
		return nil, shape.Invalid("event_type", "must be one of %v", webhookTypes)
	}
	status, err := c.couriers.Test(ctx, w, params.EventType, sessions.Prefix+"test")
	if err != nil {
		return nil, contract.ErrWebhookDelivery.Errorf("the event was not delivered: %v", contract.AsError(err).Message)
	}
	return &api.WebhookTest{Object: "webhook_endpoint.test", WebhookID: id, EventType: params.EventType, Success: true, StatusCode: status, Label: w.Webhook.Label}, nil
}
