package agent

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	api "github.com/agent-sandbox-go/abx/contract/agents"
	"github.com/agent-sandbox-go/abx/server/internal/publicnet"
)

const (
	deliveryTimeout = 5 * time.Second
	firstRetry      = time.Second
	longestRetry    = 5 * time.Minute
	// deliveryLifetime is how long an event is retried. It also bounds the outbox.
	deliveryLifetime = time.Hour
)

func webhookTransport(allowPrivate bool) http.RoundTripper {
	if allowPrivate {
		return &http.Transport{Proxy: http.ProxyFromEnvironment, IdleConnTimeout: time.Minute}
	}
	return publicnet.Transport()
}

// outbox has the events that a webhook is owed, in order.
func (t *tx) outbox(webhookID string) table[api.WebhookEvent] {
	return tableOf[api.WebhookEvent](t, "delivery", "of", webhookID, "outbox")
}

func webhookEvent(id string, kind api.EventType, sessionID, environmentID string) *api.WebhookEvent {
	event := &api.WebhookEvent{ID: id, Object: "event", CreatedAt: now(), Type: kind}
	event.Data.ID, event.Data.EnvironmentType, event.Data.EnvironmentID = sessionID, selfHosted, environmentID
	return event
}

// announce owes an event of the log to each webhook that wants it. That is committed with the event, so it happens once.
func (l *sessionLog) announce(kind api.EventType, sequence uint64) {
	if !listed(l.id) {
		return
	}
	id := fmt.Sprintf("evt_%s%010d", strings.TrimPrefix(l.id, sessionPrefix), sequence)
	for w := range l.hooks().all {
		if slices.Contains(w.Webhook.EventTypes, kind) {
			l.outbox(w.Webhook.ID).put(newID(""), webhookEvent(id, kind, l.id, l.session().Session.Environment.ID))
			l.committed = append(l.committed, func() { l.dispatch(l.owner, w.Webhook.ID, false) })
		}
	}
}

// dispatch sees to it that a webhook has its one courier. hurry cuts its wait for a retry short.
func (e *Engine) dispatch(owner, id string, hurry bool) {
	e.posting.Lock()
	defer e.posting.Unlock()
	wake := e.couriers[id]
	switch {
	case e.life.Err() != nil:
	case wake == nil:
		wake = make(chan struct{}, 1)
		e.couriers[id] = wake
		e.workers.Go(func() { e.deliver(owner, id, wake) })
	case hurry && len(wake) == 0:
		wake <- struct{}{}
	}
}

// deliver empties a webhook's outbox. An event holds up the later ones until it is taken, refused or too old.
func (e *Engine) deliver(owner, id string, wake <-chan struct{}) {
	for pause := firstRetry; e.life.Err() == nil; {
		w, key, event := e.nextDelivery(owner, id)
		if event == nil {
			return
		}
		settled := time.Since(time.Unix(event.CreatedAt, 0)) > deliveryLifetime
		if !settled {
			// An attempt that is cut off could have arrived, and would be repeated after a restart.
			status, err := e.post(context.WithoutCancel(e.life), w, event)
			settled = err == nil && status < http.StatusInternalServerError && status != http.StatusRequestTimeout && status != http.StatusTooManyRequests
		}
		if settled && e.transact(true, owner, func(t *tx) error { t.outbox(id).delete(key); return nil }) == nil {
			pause = firstRetry
			continue
		}
		select {
		case <-time.After(pause):
			pause = min(2*pause, longestRetry)
		case <-wake:
		case <-e.life.Done():
		}
	}
}

// nextDelivery dismisses the courier if there is none, under the lock that keeps one from being missed.
func (e *Engine) nextDelivery(owner, id string) (w *webhook, key string, event *api.WebhookEvent) {
	e.posting.Lock()
	defer e.posting.Unlock()
	err := e.transact(false, owner, func(t *tx) error {
		w, key = t.hooks().get(id), t.outbox(id).first()
		event = t.outbox(id).get(key)
		return nil
	})
	if err != nil || w == nil || event == nil {
		delete(e.couriers, id)
		return nil, "", nil
	}
	return w, key, event
}

// post makes one attempt, signed as Standard Webhooks says. It follows no redirect.
func (e *Engine) post(ctx context.Context, w *webhook, event *api.WebhookEvent) (status int, err error) {
	key, err := w.Key.open(e, "the signing secret, which needs rotating,")
	if err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeout(ctx, deliveryTimeout)
	defer cancel()
	body, _ := json.Marshal(event) // Strings and integers always encode.
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, w.Webhook.URL, bytes.NewReader(body))
	if err != nil {
		return 0, err
	}
	timestamp, signature := strconv.FormatInt(now(), 10), hmac.New(sha256.New, key)
	fmt.Fprintf(signature, "%s.%s.%s", event.ID, timestamp, body)
	request.Header = http.Header{
		"Content-Type": {"application/json"}, "Webhook-Id": {event.ID}, "Webhook-Timestamp": {timestamp},
		"Webhook-Signature": {"v1," + base64.StdEncoding.EncodeToString(signature.Sum(nil))},
	}
	response, err := e.webhooks.RoundTrip(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, 4096) // That lets the connection be used again.
	return response.StatusCode, nil
}
