// Package serve is `abx serve`: E2B's control plane and gateway in front of any
// provider. It keeps no state that the provider does not hold, so a restart
// loses nothing and several copies can share one provider.
package serve

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/e2bapi"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/wire"
)

const (
	maxBodyBytes = 1 << 20
	bodyTimeout  = 30 * time.Second
)

// Config is what a [Service] needs.
type Config struct {
	Provider provider.Provider
	Settings provider.Settings
	// Keys are the API keys. Each has sandboxes of its own.
	Keys []string
	// Domain, if set, resolves PORT-ID.Domain to this service.
	Domain string
	// MaxSandboxes and CreatesPerMinute bind each key.
	MaxSandboxes, CreatesPerMinute int
	MaxLifetime                    time.Duration
	// Resources limit each sandbox.
	Resources provider.Resources
	// AllowAddresses lets a caller's allow list name addresses, private ones too.
	AllowAddresses bool
	Log            *slog.Logger
}

// Service is an http.Handler.
type Service struct {
	Config
	client  *client.Client
	tenants map[[sha256.Size]byte]*tenant
	routes  *http.ServeMux
	metrics *metrics
	links   links
}

// New returns a service. Close it to free its connections to the sandboxes.
func New(config Config) (*Service, error) {
	c, err := client.New(client.Options{Provider: config.Provider, Settings: config.Settings})
	if err != nil {
		return nil, err
	}
	s := &Service{Config: config, client: c, tenants: map[[sha256.Size]byte]*tenant{}, routes: http.NewServeMux(), metrics: newMetrics()}
	for _, key := range config.Keys {
		// What the provider stores is another digest than the one that admits.
		digest := sha256.Sum256([]byte(key))
		owner := sha256.Sum256(digest[:])
		s.tenants[digest] = newTenant(hex.EncodeToString(owner[:12]), config.CreatesPerMinute)
	}
	for _, version := range []string{"", "/v2"} {
		for pattern, handle := range map[string]handler{
			"POST /sandboxes": s.create, "GET /sandboxes": s.list,
			"GET /sandboxes/{id}": s.owned(s.info), "DELETE /sandboxes/{id}": s.owned(s.kill),
			"POST /sandboxes/{id}/connect": s.owned(s.connect), "POST /sandboxes/{id}/resume": s.owned(s.connect),
			"POST /sandboxes/{id}/timeout": s.owned(s.setTimeout), "POST /sandboxes/{id}/pause": s.owned(s.pause),
			"GET /sandboxes/{id}/metrics": s.owned(s.usage), "PUT /sandboxes/{id}/network": s.owned(s.setNetwork),
			"POST /sandboxes/{id}/fork": s.owned(s.fork), "POST /sandboxes/{id}/snapshots": s.owned(s.snapshot),
			"GET /snapshots": s.listSnapshots, "DELETE /templates/{id}": s.deleteSnapshot,
		} {
			s.routes.Handle(strings.Replace(pattern, " ", " "+version, 1), s.authenticated(handle))
		}
	}
	s.routes.Handle("GET /metrics", s.authenticated(func(r *request) error {
		s.metrics.handler.ServeHTTP(r.w, r.Request)
		return nil
	}))
	s.routes.HandleFunc("GET /health", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusOK) })
	s.routes.Handle("/", s.authenticated(func(r *request) error {
		return contract.ErrFeatureNotSupported.Errorf("abx serve has no route %s %s", r.Method, r.URL.Path).
			Suggest("Build templates with `abx template`. There are no volumes or secrets.")
	}))
	return s, nil
}

// Close frees the connections to the sandboxes, which live on.
func (s *Service) Close() { s.links.dropIf(func(*link) bool { return true }) }

// ServeHTTP sends a request to a sandbox if it names one, and else to the control plane.
func (s *Service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	recorder, began := &recorder{ResponseWriter: w}, time.Now()
	id, port, routed := s.target(r)
	defer func() {
		route := r.Pattern
		if route == "" {
			route = "gateway"
		}
		s.observe(r, route, id, recorder.status, time.Since(began))
	}()
	switch {
	case routed:
		s.forward(recorder, r, id, port)
	case r.URL.Path == wire.FilesPath:
		s.forwardSigned(recorder, r)
	default:
		w.Header().Set(e2bapi.ServeHeader, contract.Version)
		s.routes.ServeHTTP(recorder, r)
	}
}

// request is a call of the control plane.
type request struct {
	*http.Request
	w      http.ResponseWriter
	tenant *tenant
	body   []byte
}

type handler func(*request) error

func (s *Service) authenticated(handle handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		key := r.Header.Get(e2bapi.KeyHeader)
		if scheme, bearer, _ := strings.Cut(r.Header.Get("Authorization"), " "); key == "" && strings.EqualFold(scheme, "Bearer") {
			key = strings.TrimSpace(bearer)
		}
		call := &request{Request: r, w: w, tenant: s.tenants[sha256.Sum256([]byte(key))]}
		var err error
		if call.tenant == nil {
			err = contract.ErrInvalidAPIKey.Errorf("the API key is missing or wrong").Suggest("Use one of the keys that abx serve was started with.")
		} else if err = call.readBody(); err == nil {
			err = handle(call)
		}
		if err != nil {
			s.fail(w, statusOf(err), err, "")
		}
	})
}

func (r *request) readBody() (err error) {
	controller := http.NewResponseController(r.w)
	_ = controller.SetReadDeadline(time.Now().Add(bodyTimeout)) // every connection of ours has deadlines
	if r.body, err = io.ReadAll(http.MaxBytesReader(r.w, r.Body, maxBodyBytes)); err != nil {
		return contract.ErrInvalidArgument.Errorf("the body must arrive within %v and have 1 MiB at most", bodyTimeout)
	}
	_ = controller.SetReadDeadline(time.Time{})
	return nil
}

// decode takes no body for an empty object.
func (r *request) decode(into any) error {
	if err := json.Unmarshal(r.body, into); err != nil && len(r.body) > 0 {
		return contract.ErrInvalidArgument.Errorf("the body: %w", err)
	}
	return nil
}

func (r *request) reply(status int, body any) error {
	writeJSON(r.w, status, body)
	return nil
}

func writeJSON(w http.ResponseWriter, status int, body any) {
	if body == nil {
		w.WriteHeader(status)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // the caller has gone
}

func statusOf(err error) int {
	for _, class := range []struct {
		status int
		kinds  []error
	}{
		{http.StatusNotFound, []error{contract.ErrSandboxNotFound, contract.ErrTemplateNotFound, contract.ErrResourceNotFound}},
		{http.StatusUnauthorized, []error{contract.ErrInvalidAPIKey}},
		{http.StatusBadRequest, []error{contract.ErrInvalidArgument}},
		{http.StatusConflict, []error{contract.ErrConflict}},
		{http.StatusTooManyRequests, []error{contract.ErrQuotaExceeded, contract.ErrRateLimited}},
		{http.StatusNotImplemented, []error{contract.ErrNotSupported}},
	} {
		for _, kind := range class.kinds {
			if errors.Is(err, kind) {
				return class.status
			}
		}
	}
	return http.StatusInternalServerError
}

func (s *Service) fail(w http.ResponseWriter, status int, err error, sandboxID string) {
	coded := contract.AsError(err)
	if coded.RetryAfter > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int((coded.RetryAfter+time.Second-1)/time.Second)))
	}
	if status == http.StatusInternalServerError && !errors.Is(err, context.Canceled) {
		s.Log.Error("failed", "code", coded.Code, "error", coded.Message)
	}
	writeJSON(w, status, e2bapi.Error{Code: status, Message: coded.Message, SandboxID: sandboxID, Kind: string(coded.Kind), Suggestion: coded.Suggestion})
}
