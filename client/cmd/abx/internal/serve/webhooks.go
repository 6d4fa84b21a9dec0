package serve

import (
	"cmp"
	"crypto/rand"
	"math"
	"net/http"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/store"
	"github.com/agent-sandbox-go/abx/client/internal/e2bapi"
	"github.com/agent-sandbox-go/abx/contract"
)

const maxWebhookTextBytes = 2048

// webhookInfo describes a webhook. Only the reply to a create has the secret, and only if the service has made it.
type webhookInfo struct {
	ID        string    `json:"id"`
	TeamID    string    `json:"teamId"`
	Name      string    `json:"name"`
	URL       string    `json:"url"`
	Events    []string  `json:"events"`
	Enabled   bool      `json:"enabled"`
	CreatedAt time.Time `json:"createdAt"`
	Secret    string    `json:"signatureSecret,omitempty"`
}

func describeWebhook(w store.Webhook) webhookInfo {
	return webhookInfo{ID: w.ID, TeamID: w.TeamID, Name: w.Name, URL: w.URL, Events: mapped(w.Kinds, eventType), Enabled: w.Enabled, CreatedAt: w.CreatedAt}
}

// readWebhook lays the fields that the body has over a webhook.
func (s *Service) readWebhook(r *request, w *store.Webhook) (err error) {
	body := struct {
		Name, URL, SignatureSecret string
		Events                     []string
		Enabled                    bool
	}{w.Name, w.URL, w.Secret, mapped(w.Kinds, eventType), w.Enabled}
	if err := cmp.Or(r.decode(&body), store.CheckName(body.Name)); err != nil {
		return err
	}
	w.Name, w.URL, w.Secret, w.Enabled = body.Name, strings.TrimSpace(body.URL), body.SignatureSecret, body.Enabled
	if w.Secret == "" || !isText(w.Secret) || max(len(w.Secret), len(w.URL)) > maxWebhookTextBytes {
		return contract.ErrInvalidArgument.Errorf("url and signatureSecret are texts of 1 to %d bytes", maxWebhookTextBytes)
	}
	w.Kinds, err = eventKinds(body.Events)
	return cmp.Or(err, s.sender.Check(w.URL))
}

func (s *Service) createWebhook(r *request) error {
	made := rand.Text()
	w := store.Webhook{ID: uuid.NewString(), TeamID: r.team.ID, Secret: made, Enabled: true, CreatedAt: time.Now().UTC().Truncate(time.Microsecond)}
	if err := s.readWebhook(r, &w); err != nil {
		return err
	}
	if err := s.Store.AddWebhook(r.Context(), w); err != nil {
		return err
	}
	info := describeWebhook(w)
	if w.Secret == made {
		info.Secret = made
	}
	return r.reply(http.StatusCreated, info)
}

func (s *Service) listWebhooks(r *request) error {
	webhooks, err := s.Store.Webhooks(r.Context(), r.team.ID)
	if err != nil {
		return err
	}
	return r.reply(http.StatusOK, mapped(webhooks, describeWebhook))
}

// onWebhook gives a handler the webhook in the path.
func (s *Service) onWebhook(handle func(*request, store.Webhook) error) handler {
	return func(r *request) error {
		w, err := s.Store.Webhook(r.Context(), r.PathValue("webhook"))
		if w == nil || w.TeamID != r.team.ID {
			return cmp.Or(err, error(contract.ErrResourceNotFound.Errorf("the team has no such webhook")))
		}
		return handle(r, *w)
	}
}

func (s *Service) getWebhook(r *request, w store.Webhook) error {
	return r.reply(http.StatusOK, describeWebhook(w))
}

func (s *Service) updateWebhook(r *request, w store.Webhook) error {
	if err := s.readWebhook(r, &w); err != nil {
		return err
	}
	if err := s.Store.UpdateWebhook(r.Context(), w); err != nil {
		return err
	}
	return s.getWebhook(r, w)
}

func (s *Service) deleteWebhook(r *request, w store.Webhook) error {
	if err := s.Store.DeleteWebhook(r.Context(), w); err != nil {
		return err
	}
	return r.reply(http.StatusOK, nil)
}

func (s *Service) listDeliveries(r *request, w store.Webhook) error {
	offset, offsetErr := r.number("offset", 0, math.MaxInt32)
	limit, limitErr := r.number("limit", e2bapi.PageSize, e2bapi.PageSize)
	if err := cmp.Or(offsetErr, limitErr); err != nil {
		return err
	}
	deliveries, err := s.Store.Deliveries(r.Context(), w.ID, offset, limit)
	if err != nil {
		return err
	}
	type listed struct {
		Event    event                `json:"event"`
		Status   store.DeliveryStatus `json:"status"`
		Attempts int                  `json:"attempts"`
		Outcome  string               `json:"outcome"`
	}
	return r.reply(http.StatusOK, mapped(deliveries, func(d store.Delivery) listed { return listed{describeEvent(d.Event), d.Status, d.Attempts, d.Outcome} }))
}
