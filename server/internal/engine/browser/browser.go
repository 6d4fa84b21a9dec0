// Package browser drives one headless Chromium page.
package browser

import (
	"context"

	"github.com/agent-sandbox-go/abx/server/internal/engine/account"
	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
)

// Options configure a Browser.
type Options struct {
	Path      string
	Processes *process.Engine
	Account   *account.Account
	CheckURL  func(ctx context.Context, url string) error
}

// Browser is the page.
type Browser struct{}

// New returns a Browser.
func New(Options) *Browser { return &Browser{} }

// Close frees it.
func (b *Browser) Close() {}
