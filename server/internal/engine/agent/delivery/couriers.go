package delivery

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
	"strconv"
	"sync"
	"time"

	api "github.com/agent-sandbox-go/abx/contract/agents"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/shape"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/store"
	"github.com/agent-sandbox-go/abx/server/internal/publicnet"
)

const (
	deliveryTimeout = 5 * time.Second
	firstRetry      = time.Second
	longestRetry    = 5 * time.Minute
	// deliveryLifetime is how long an event is retried. It also bounds the outbox.
	deliveryLifetime = time.Hour
)

// Couriers runs at most one courier for each webhook. It is safe for concurrent use.
type Couriers struct {
	life      context.Context
	db        *store.Store
	transport http.RoundTripper
	workers   sync.WaitGroup

	mu sync.Mutex
	// running has a channel that wakes each courier, by the id of its webhook.
	running map[string]chan struct{}
}

// New returns Couriers that work until life ends. Without allowPrivate they connect only to public addresses.
func New(life context.Context, db *store.Store, allowPrivate bool) *Couriers {
	return &Couriers{life: life, db: db, transport: webhookTransport(allowPrivate), running: map[string]chan struct{}{}}
}

// Wait returns when every courier has stopped. Call it after life has ended.
func (c *Couriers) Wait() {
	// A dispatch that saw life still going has added its courier by the time the lock is free.
	c.mu.Lock()
	clear(c.running)
	c.mu.Unlock()
	c.workers.Wait()
}

// Test makes one attempt to send a sample event, and returns the HTTP status of the answer.
func (c *Couriers) Test(ctx context.Context, w *Webhook, kind api.EventType, sessionID string) (int, error) {
	return c.post(ctx, w, webhookEvent(store.NewID("evt_"), kind, sessionID, shape.DefaultEnvironment))
}

func webhookTransport(allowPrivate bool) http.RoundTripper {
	if allowPrivate {
		return &http.Transport{Proxy: http.ProxyFromEnvironment, IdleConnTimeout: time.Minute}
	}
	return publicnet.Transport()
}

// dispatch starts a webhook's courier unless it is running. hurry ends a running courier's wait for a retry.
func (c *Couriers) dispatch(owner, id string, hurry bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	wake := c.running[id]
	switch {
	case c.life.Err() != nil:
	case wake == nil:
		wake = make(chan struct{}, 1)
		c.running[id] = wake
		c.workers.Go(func() { c.deliver(owner, id, wake) })
	case hurry && len(wake) == 0:
		wake <- struct{}{}
	}
}

// deliver empties a webhook's outbox. An event holds up the later ones until it is accepted, refused for good, or too old.
func (c *Couriers) deliver(owner, id string, wake <-chan struct{}) {
	for pause := firstRetry; c.life.Err() == nil; {
		w, key, event := c.nextDelivery(owner, id)
		if event == nil {
			return
		}
		settled := time.Since(time.Unix(event.CreatedAt, 0)) > deliveryLifetime
		if !settled {
			// A stopping server lets the attempt finish. Cut off, it might arrive and still be sent again after a restart.
			status, err := c.post(context.WithoutCancel(c.life), w, event)
			settled = err == nil && !worthRetrying(status)
		}
		if settled && c.removeDelivery(owner, id, key) == nil {
			pause = firstRetry
			continue
		}
		select {
		case <-time.After(pause):
			pause = min(2*pause, longestRetry)
		case <-wake:
		case <-c.life.Done():
		}
	}
}

// nextDelivery returns the oldest event of an outbox. If there is none it unregisters the courier. Both
// happen under the lock, so an event that is committed meanwhile is either seen here or starts a new courier.
func (c *Couriers) nextDelivery(owner, id string) (w *Webhook, key string, event *api.WebhookEvent) {
	c.mu.Lock()
	defer c.mu.Unlock()
	err := c.db.View(owner, func(t *store.Tx) error {
		w = Webhooks(t).Get(id)
		key = outbox(t, id).First()
		event = outbox(t, id).Get(key)
		return nil
	})
	if err != nil || w == nil || event == nil {
		delete(c.running, id)
		return nil, "", nil
	}
	return w, key, event
}

// post makes one attempt, signed as Standard Webhooks says. It follows no redirect.
func (c *Couriers) post(ctx context.Context, w *Webhook, event *api.WebhookEvent) (status int, err error) {
	key, err := w.Key.Open(c.db, "the signing secret, which needs rotating,")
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
	timestamp := strconv.FormatInt(shape.Now(), 10)
	signature := hmac.New(sha256.New, key)
	fmt.Fprintf(signature, "%s.%s.%s", event.ID, timestamp, body)
	request.Header = http.Header{
		"Content-Type": {"application/json"}, "Webhook-Id": {event.ID}, "Webhook-Timestamp": {timestamp},
		"Webhook-Signature": {"v1," + base64.StdEncoding.EncodeToString(signature.Sum(nil))},
	}
	response, err := c.transport.RoundTrip(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, 4096) // That lets the connection be used again.
	return response.StatusCode, nil
}

func worthRetrying(status int) bool {
	return status >= http.StatusInternalServerError || status == http.StatusRequestTimeout || status == http.StatusTooManyRequests
}

func (c *Couriers) removeDelivery(owner, id, key string) error {
	return c.db.Update(owner, func(t *store.Tx) error {
		outbox(t, id).Delete(key)
		return nil
	})
}
