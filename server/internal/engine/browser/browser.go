// Package browser drives one headless Chromium page, which is started on first
// use and again after a crash.
package browser

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/engine/account"
	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
)

const (
	// UsualTimeout bounds a call that is given no time of its own.
	UsualTimeout = 30 * time.Second
	maxMessages  = 1000
	maxMessage   = 16 << 10
)

// Options configure a Browser.
type Options struct {
	// Path is the program. Empty means that it is found on PATH.
	Path      string
	Processes *process.Engine
	// Account runs it. Nil means the server's user.
	Account *account.Account
	// CheckURL may refuse any request that a page makes.
	CheckURL func(ctx context.Context, url string) error
	// CheckSocket may refuse a WebSocket, by its ws URL or by the origin of its wss URL.
	CheckSocket func(ctx context.Context, url string) error
}

// Browser is safe for concurrent use, and serves one call at a time.
type Browser struct {
	options Options
	turn    chan struct{}
	tab     *tab // guarded by turn; nil until first use

	mu       sync.Mutex
	messages []Message
}

// Message is a message of the page's console.
type Message struct {
	Type, Text string
	Time       time.Time
}

// New returns a Browser. It starts nothing.
func New(options Options) *Browser { return &Browser{options: options, turn: make(chan struct{}, 1)} }

// Close removes the browser's profile. The process engine must have been closed.
func (b *Browser) Close() {
	b.turn <- struct{}{}
	defer func() { <-b.turn }()
	if b.tab != nil {
		b.tab.close()
	}
}

// Console returns the first messages since it was last called.
func (b *Browser) Console() []Message {
	b.mu.Lock()
	defer b.mu.Unlock()
	messages := b.messages
	b.messages = nil
	return messages
}

func (b *Browser) record(message Message) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(message.Text) > maxMessage {
		message.Text = message.Text[:maxMessage] + "..."
	}
	if len(b.messages) < maxMessages {
		b.messages = append(b.messages, message)
	}
}

// use runs an action on the page. The timeout starts once the page is there and free.
func use[T any](ctx context.Context, b *Browser, timeout time.Duration, action func(context.Context, *tab) (T, error)) (result T, err error) {
	select {
	case b.turn <- struct{}{}:
		defer func() { <-b.turn }()
	case <-ctx.Done():
		return result, ctx.Err()
	}
	if b.tab == nil || b.tab.ctx.Err() != nil {
		if b.tab != nil {
			b.tab.close()
		}
		if b.tab, err = launch(b.options, b.record); err != nil {
			return result, err
		}
	}
	bounded, cancel := context.WithTimeout(b.tab.ctx, timeout)
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	result, err = action(bounded, b.tab)
	if err == nil {
		return result, nil
	}
	if b.tab.ctx.Err() != nil {
		return result, contract.ErrServer.Errorf("the browser crashed").Suggest("Navigate again, which starts a new one.")
	}
	expired := bounded.Err() != nil
	if expired {
		b.tab.recover()
	}
	switch _, coded := errors.AsType[*contract.Error](err); {
	case ctx.Err() != nil:
		return result, ctx.Err()
	case coded:
		return result, err
	case expired:
		return result, contract.ErrTimeout.Errorf("the page did not finish in %v", timeout).Suggest("Allow more time, or wait for less.")
	default:
		return result, contract.ErrServer.Errorf("the browser failed: %v", err)
	}
}
