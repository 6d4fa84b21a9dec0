package serve_test

import (
	"context"
	"iter"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve"
	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/store"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

// unlistable is a provider whose listings fail, and which must not be asked to create.
type unlistable struct {
	provider.Provider
	provider.Snapshotter
	t                          *testing.T
	sandboxesErr, snapshotsErr error
}

func (unlistable) Name() string                 { return "unlistable" }
func (unlistable) Features() []provider.Feature { return []provider.Feature{provider.FeatureSnapshot} }

func (u unlistable) List(context.Context) iter.Seq2[provider.Info, error] {
	return only[provider.Info](u.sandboxesErr)
}

func (u unlistable) Snapshots(context.Context) iter.Seq2[provider.Snapshot, error] {
	return only[provider.Snapshot](u.snapshotsErr)
}

func (u unlistable) Create(context.Context, provider.Spec) (*provider.Handle, error) {
	u.t.Error("a sandbox was made though a listing had failed")
	return nil, contract.ErrSandboxCreation
}

func only[T any](err error) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		var zero T
		yield(zero, err)
	}
}

func TestAFailedListingIsNotTakenForAnEmptyOne(t *testing.T) {
	t.Setenv("ABX_HOME", t.TempDir())
	broken := contract.ErrProvider.Errorf("the engine is down")
	for name, c := range map[string]struct {
		provider     unlistable
		method, path string
		status       int
		words        string
	}{
		"the quota":    {unlistable{sandboxesErr: broken}, "POST", "/sandboxes", 500, "the engine is down"},
		"a snapshot":   {unlistable{snapshotsErr: broken}, "POST", "/sandboxes", 500, "the engine is down"},
		"a signed URL": {unlistable{sandboxesErr: broken}, "GET", "/files?signature=v1_x", http.StatusServiceUnavailable, "Try again"},
	} {
		t.Run(name, func(t *testing.T) {
			c.provider.t = t
			db, err := store.OpenInMemory(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			defer db.Close()
			service, err := serve.New(t.Context(), serve.Config{
				Provider: c.provider, Settings: func(string) string { return "" }, Keys: []string{"ann"},
				Store: db, Limits: store.Limits{MaxSandboxes: 1, CreatesPerMinute: 10}, MaxLifetime: time.Hour, Log: slog.New(slog.DiscardHandler),
			})
			if err != nil {
				t.Fatal(err)
			}
			defer service.Close()
			request := httptest.NewRequest(c.method, c.path, strings.NewReader(`{"templateID": "base"}`))
			request.Header.Set("X-Api-Key", "ann")
			reply := httptest.NewRecorder()
			service.ServeHTTP(reply, request)
			if reply.Code != c.status || !strings.Contains(reply.Body.String(), c.words) {
				t.Errorf("got %d %s", reply.Code, reply.Body)
			}
		})
	}
}
