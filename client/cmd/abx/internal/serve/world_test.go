//go:build linux

package serve_test

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve"
	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/store"
	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/store/storetest"
	"github.com/agent-sandbox-go/abx/client/internal/e2bapi"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/provider/e2b"
	"github.com/agent-sandbox-go/abx/client/provider/local"
	"github.com/agent-sandbox-go/abx/contract"
)

func TestMain(m *testing.M) { testbed.Main(m) }

func TestService(t *testing.T) {
	storetest.OnEach(t, map[string]func(*testing.T, string){
		"another team sees and changes nothing":             teamsAreApart,
		"a revoked key takes its tokens along":              revocationReachesTokens,
		"a paused sandbox is kept":                          pausedSandboxesAreKept,
		"traffic with a token resumes a sandbox":            trafficResumes,
		"a volume's files are shared with sandboxes":        volumeIsShared,
		"a volume's links and pipes lead nowhere":           volumeStaysInside,
		"volumes have limits":                               volumesHaveLimits,
		"request rules set headers":                         rulesSetHeaders,
		"a port sees the masked host":                       hostIsMasked,
		"keys make keys":                                    keysMakeKeys,
		"a create lists nothing":                            createListsNothing,
		"a quota follows the provider":                      quotaFollowsProvider,
		"events reach a webhook, signed and in order":       eventsReachWebhook,
		"a webhook cannot lead into the service's network":  privateWebhooksAreRefused,
		"logs and metrics show what a sandbox did":          logsAndMetrics,
		"a pooled sandbox is like a new one":                pooledIsLikeNew,
		"a pool follows its template":                       poolFollowsTemplate,
		"a template is built, cached and deleted":           templateIsBuilt,
		"a template with memory is saved once it is ready":  templateIsSavedReady,
		"a snapshot keeps what its template gave":           snapshotKeepsTemplate,
		"a failed build says why":                           buildsFail,
		"a build waits for room, and moves to another copy": buildWaitsAndMoves,
	})
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// object is free-form JSON.
type object = map[string]any

// world is a local provider and a database, which copies of the service share.
type world struct {
	*testing.T
	home, database string
	provider       *local.Provider
	store          *store.Store
}

func newWorld(t *testing.T, database string) *world {
	w := &world{T: t, home: t.TempDir(), database: database, store: must(store.Open(t.Context(), database))}
	w.provider = must(local.New(local.Options{Home: w.home}))
	t.Cleanup(func() {
		ctx := context.Background()
		for info, err := range w.provider.List(ctx) {
			_ = w.provider.Kill(ctx, must(info, err).ID)
		}
		for snapshot, err := range w.provider.Snapshots(ctx) {
			_ = w.provider.DeleteSnapshot(ctx, must(snapshot, err).ID)
		}
		w.store.Close()
	})
	return w
}

// node is one copy of the service.
type node struct {
	*serve.Service
	url  string
	stop func()
}

func (w *world) start(changes ...func(*serve.Config)) *node {
	config := serve.Config{
		Provider: w.provider, Store: must(store.Open(w.Context(), w.database)), Shared: true,
		Settings: func(key string) string {
			return map[string]string{contract.ConfigHome: w.home, contract.ConfigTemplateDir: w.home + "/templates"}[key]
		},
		Limits: store.Limits{MaxSandboxes: 20, CreatesPerMinute: 600}, MaxLifetime: time.Hour,
		Log: slog.New(slog.NewTextHandler(w.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})),
	}
	for _, change := range changes {
		change(&config)
	}
	service := must(serve.New(w.Context(), config))
	web := httptest.NewServer(service)
	stop := sync.OnceFunc(func() {
		web.CloseClientConnections()
		web.Close()
		service.Close()
		config.Store.Close()
	})
	w.Cleanup(stop)
	return &node{service, web.URL, stop}
}

// member holds a key, and calls one copy.
type member struct {
	*testing.T
	url, key, keyID, teamID string
}

func (w *world) member(team string, of *node) member {
	key, secret, err := w.store.CreateKey(w.Context(), must(w.store.EnsureTeam(w.Context(), team)), "", "")
	must(0, err)
	return member{w.T, of.url, secret, key.ID, key.TeamID}
}

func (m member) at(other *node) member {
	m.url = other.url
	return m
}

// send makes a request with the key, and with headers that are given as names and values.
func (m member) send(method, path string, body any, header ...string) (int, string) {
	request := must(http.NewRequest(method, m.url+path, bytes.NewReader(must(json.Marshal(body)))))
	request.Header.Set(e2bapi.KeyHeader, m.key)
	for pair := range slices.Chunk(header, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	response := must(http.DefaultClient.Do(request))
	defer response.Body.Close()
	return response.StatusCode, string(must(io.ReadAll(response.Body)))
}

// call makes a request that must succeed.
func call[Reply any](m member, method, path string, body any) (reply Reply) {
	m.Helper()
	status, text := m.send(method, path, body)
	if status >= 300 || text != "" && json.Unmarshal([]byte(text), &reply) != nil {
		m.Fatalf("%s %s: %d %s", method, path, status, text)
	}
	return reply
}

func (m member) expect(want int, words, method, path string, body any, header ...string) {
	m.Helper()
	if status, text := m.send(method, path, body, header...); status != want || !strings.Contains(text, words) {
		m.Errorf("%s %s: got %d %s, want %d %s", method, path, status, text, want, words)
	}
}

func (m member) create(fields object) e2bapi.Sandbox {
	m.Helper()
	body := object{"templateID": "base"}
	maps.Copy(body, fields)
	return call[e2bapi.Sandbox](m, "POST", "/v2/sandboxes", body)
}

func (m member) connect(sandbox e2bapi.Sandbox) *client.Sandbox {
	c := must(client.New(client.Options{Provider: must(e2b.New(e2b.Options{APIKey: m.key, BaseURL: m.url}))}))
	sb := must(c.Connect(m.Context(), sandbox.SandboxID))
	m.Cleanup(func() { sb.Close() })
	return sb
}

func (m member) shell(sandbox e2bapi.Sandbox, line string) string {
	result := must(m.connect(sandbox).Shell(m.Context(), line))
	return strings.TrimSpace(string(result.Stdout) + string(result.Stderr))
}
