//go:build linux

package serve_test

import (
	"context"
	"errors"
	"iter"
	"sync/atomic"
	"testing"

	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve"
	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/store"
	"github.com/agent-sandbox-go/abx/client/internal/e2bapi"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/provider/local"
	"github.com/agent-sandbox-go/abx/contract"
)

// listingBreaker is the local provider, whose listings can be made to fail.
type listingBreaker struct {
	*local.Provider
	broken atomic.Bool
}

func (p *listingBreaker) List(ctx context.Context) iter.Seq2[provider.Info, error] {
	if p.broken.Load() {
		return only[provider.Info](contract.ErrProvider)
	}
	return p.Provider.List(ctx)
}

func (p *listingBreaker) Snapshots(ctx context.Context) iter.Seq2[provider.Snapshot, error] {
	if p.broken.Load() {
		return only[provider.Snapshot](contract.ErrProvider)
	}
	return p.Provider.Snapshots(ctx)
}

func createListsNothing(t *testing.T, database string) {
	w := newWorld(t, database)
	breaker := &listingBreaker{Provider: w.provider}
	red := w.member("red", w.start(func(c *serve.Config) { c.Provider = breaker }))
	source := red.create(nil)
	breaker.broken.Store(true)
	red.create(nil)
	breaker.broken.Store(false)

	// A snapshot still comes before the template of its name.
	red.shell(source, "echo saved > ~/note")
	call[any](red, "POST", "/sandboxes/"+source.SandboxID+"/snapshots", object{"name": "base"})
	if got := red.shell(red.create(nil), "cat ~/note"); got != "saved" {
		t.Errorf("got %q", got)
	}
}

func quotaFollowsProvider(t *testing.T, database string) {
	w, ctx := newWorld(t, database), t.Context()
	// This is how the first release marked a sandbox of the key "ann".
	earlier := must(w.provider.Create(ctx, provider.Spec{Metadata: map[string]string{"abx.v1.owner": "4794aff0e935da7a90cc5dd0"}}))
	service := w.start(func(c *serve.Config) { c.Keys, c.MaxSandboxes, c.MaxTotal = []string{"ann"}, 2, 3 })
	ann, red := member{T: t, url: service.url, key: "ann"}, w.member("red", service)
	base, repeatable := object{"templateID": "base"}, object{"metadata": object{e2bapi.RetryKeyMetadata: "job"}}
	second := ann.create(repeatable)
	ann.expect(429, "this team may have 2 sandboxes", "POST", "/sandboxes", base)
	if again := ann.create(repeatable); again.SandboxID != second.SandboxID {
		t.Errorf("a repeated create gave %s and %s", second.SandboxID, again.SandboxID)
	}
	first := red.create(nil)
	red.expect(429, "the service is full", "POST", "/sandboxes", base)
	red.expect(429, "the service is full", "POST", "/sandboxes/"+first.SandboxID+"/fork", nil)

	must(0, errors.Join(w.provider.Kill(ctx, earlier.Info.ID), w.provider.Kill(ctx, second.SandboxID)))
	red.create(nil)
	if got := ann.shell(ann.create(repeatable), "echo anew"); got != "anew" {
		t.Errorf("got %q", got)
	}
}

func TestCopiesWithoutADatabaseShareSandboxesAndQuotas(t *testing.T) {
	t.Parallel()
	w := newWorld(t, store.SQLitePrefix+t.TempDir()+"/unused.db")
	alone := func(c *serve.Config) {
		c.Store.Close()
		c.Store, c.Shared, c.Volatile, c.Keys, c.MaxSandboxes = must(store.OpenInMemory(t.Context())), false, true, []string{"ann"}, 2
	}
	first := member{T: t, url: w.start(alone).url, key: "ann"}
	second := first.at(w.start(alone))
	made := first.create(nil)
	second.create(nil)
	first.expect(429, "at a time", "POST", "/sandboxes", object{"templateID": "base"})
	second.expect(200, "E2B_SANDBOX", "GET", "/envs", nil, e2bapi.SandboxHeader, made.SandboxID, e2bapi.PortHeader, "49983", "X-Access-Token", made.EnvdAccessToken)
	call[any](second, "DELETE", "/sandboxes/"+made.SandboxID, nil)
	first.create(nil)
	first.expect(501, "--database", "POST", "/api-keys", object{"name": "lost"})
}
