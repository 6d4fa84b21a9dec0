package agent

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"slices"

	"github.com/agent-sandbox-go/abx/contract"
	api "github.com/agent-sandbox-go/abx/contract/agents"
)

const maxWebhooks = 50

var webhookTypes = []api.EventType{api.SessionCreated, api.SessionInProgress, api.SessionIdle, api.SessionFailed}

type webhook struct {
	Webhook api.Webhook
	Key     sealed[[]byte]
}

func (w webhook) show() *api.Webhook { return &w.Webhook }

func (t *tx) hooks() table[webhook] { return tableOf[webhook](t, "webhook endpoint", "webhooks") }

// WebhookTypes lists the events that a webhook can ask for.
func (c *Caller) WebhookTypes() (*api.List[api.EventType], error) {
	return &api.List[api.EventType]{Object: "list", Data: webhookTypes}, nil
}

// CreateWebhook registers a webhook, and shows its secret.
func (c *Caller) CreateWebhook(params *api.WebhookParams) (*api.Webhook, error) {
	if params.URL == nil {
		return nil, invalid("url", "is needed")
	}
	w := &webhook{Webhook: api.Webhook{Object: "webhook_endpoint", CreatedAt: now(), Label: stateLabel("sealed_by_server_token", "local_signer")}}
	if err := c.changeWebhook(&w.Webhook, params); err != nil {
		return nil, err
	}
	return write(c, func(t *tx) (*api.Webhook, error) {
		if err := t.hooks().room(maxWebhooks); err != nil {
			return nil, err
		}
		w.Webhook.ID = newID("we_")
		return t.rekey(w), nil
	})
}

func (e *Engine) changeWebhook(w *api.Webhook, params *api.WebhookParams) error {
	update(&w.Name, params.Name)
	if w.UpdatedAt = now(); params.URL != nil {
		w.URL = *params.URL
	}
	if params.EventTypes != nil {
		w.EventTypes = nil
	}
	for _, kind := range params.EventTypes {
		if !slices.Contains(webhookTypes, kind) {
			return invalid("event_types", "can only have %v", webhookTypes)
		}
		if !slices.Contains(w.EventTypes, kind) {
			w.EventTypes = append(w.EventTypes, kind)
		}
	}
	if len(w.EventTypes) == 0 {
		return invalid("event_types", "needs one or more of %v", webhookTypes)
	}
	return cmp.Or(checkLength("name", params.Name, maxName), e.checkPublicURL("url", w.URL, e.settings.allowHTTP))
}

// rekey stores a webhook with a new secret, and returns it with that in sight.
func (t *tx) rekey(w *webhook) *api.Webhook {
	key := make([]byte, 32)
	_, _ = rand.Read(key) // It never fails.
	w.Key, w.Webhook.UpdatedAt = seal(t.Engine, key), now()
	t.hooks().put(w.Webhook.ID, w)
	w.Webhook.SigningSecret = "whsec_" + base64.StdEncoding.EncodeToString(key)
	return w.show()
}

// Webhooks lists the webhooks.
func (c *Caller) Webhooks(params *api.ListParams) (*api.List[api.Webhook], error) {
	return read(c, func(t *tx) (*api.List[api.Webhook], error) { return list[api.Webhook](t.hooks(), params, nil) })
}

// Webhook describes a webhook.
func (c *Caller) Webhook(id string) (*api.Webhook, error) {
	return read(c, func(t *tx) (*api.Webhook, error) { return show(t.hooks(), id) })
}

// mend changes a webhook, and then tries at once what is waiting for it.
func (c *Caller) mend(id string, change func(*tx, *webhook) (*api.Webhook, error)) (*api.Webhook, error) {
	return write(c, func(t *tx) (*api.Webhook, error) {
		w, err := t.hooks().find(id)
		if err != nil {
			return nil, err
		}
		t.committed = append(t.committed, func() { c.dispatch(c.owner, id, true) })
		return change(t, w)
	})
}

// UpdateWebhook changes a webhook.
func (c *Caller) UpdateWebhook(id string, params *api.WebhookParams) (*api.Webhook, error) {
	return c.mend(id, func(t *tx, w *webhook) (*api.Webhook, error) {
		err := c.changeWebhook(&w.Webhook, params)
		t.hooks().put(id, w)
		return w.show(), err
	})
}

// RotateWebhook gives a webhook a new secret, and shows it.
func (c *Caller) RotateWebhook(id string) (*api.Webhook, error) {
	return c.mend(id, func(t *tx, w *webhook) (*api.Webhook, error) { return t.rekey(w), nil })
}

// DeleteWebhook removes a webhook, and what is waiting for it.
func (c *Caller) DeleteWebhook(id string) (*api.Deleted, error) {
	return write(c, func(t *tx) (*api.Deleted, error) {
		t.committed = append(t.committed, func() { c.dispatch(c.owner, id, true) })
		return remove(t.hooks(), id, "webhook_endpoint")
	})
}

// TestWebhook sends one event about no real session, once.
func (c *Caller) TestWebhook(ctx context.Context, id string, params *api.WebhookTestParams) (*api.WebhookTest, error) {
	w, err := read(c, func(t *tx) (*webhook, error) { return t.hooks().find(id) })
	if err != nil {
		return nil, err
	}
	if !slices.Contains(webhookTypes, params.EventType) {
		return nil, invalid("event_type", "must be one of %v", webhookTypes)
	}
	status, err := c.post(ctx, w, webhookEvent(newID("evt_"), params.EventType, sessionPrefix+"test", defaultEnvironment))
	if err != nil {
		return nil, contract.ErrWebhookDelivery.Errorf("the event was not delivered: %v", contract.AsError(err).Message)
	}
	return &api.WebhookTest{Object: "webhook_endpoint.test", WebhookID: id, EventType: params.EventType, Success: true, StatusCode: status, Label: w.Webhook.Label}, nil
}
