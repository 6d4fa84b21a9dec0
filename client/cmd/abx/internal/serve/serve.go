// Package serve is `abx serve`: E2B's control plane and gateway in front of any provider.
// The provider is the truth about what runs, and package store holds the rest, so a restart
// loses nothing and several copies can share the work.
package serve

import (
	"context"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/builder"
	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/dashboard"
	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/store"
	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/webhook"
	"github.com/agent-sandbox-go/abx/client/internal/catalog"
	"github.com/agent-sandbox-go/abx/client/internal/e2bapi"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/provider/local"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/wire"
)

const pruneInterval = 10 * time.Minute

// Config is what a [Service] needs.
type Config struct {
	Provider provider.Provider
	Settings provider.Settings
	Store    *store.Store
	// Shared says that every copy in front of the provider uses this store. If not, the others'
	// sandboxes are found by a listing before each create with a configured key.
	Shared bool
	// Volatile says that the store ends with the process. What would be lost with it is refused.
	Volatile bool
	// Keys are the configured API keys. Each is a team of its own.
	Keys []string
	// Domain, if set, resolves PORT-ID.Domain to this service.
	Domain string
	store.Limits
	MaxLifetime time.Duration
	// KeepPaused is how long a paused sandbox is kept. 0 is for good.
	KeepPaused time.Duration
	// MaxVolumes is for each team, and MaxVolumeMiB for each volume. 0 is the default.
	MaxVolumes   int
	MaxVolumeMiB int64
	// Resources limit each sandbox.
	Resources provider.Resources
	// DefaultTemplate, if set, is the installed template or the template's file that "base" stands for.
	DefaultTemplate string
	// Images are those that templates may be built from, each as [ImagePattern] gives it.
	Images []string
	// AllowAddresses lets a caller's allow list name addresses, private ones too.
	AllowAddresses bool
	// AllowPrivateWebhooks lets a webhook lead to an address that is not public.
	AllowPrivateWebhooks bool
	// Pools say how many sandboxes this copy keeps ready, by the template's name.
	Pools map[string]int
	Log   *slog.Logger
}

// Service is an http.Handler.
type Service struct {
	Config
	client   *client.Client
	keys     *keyring
	builder  *builder.Builder
	metrics  *metrics
	links    links
	census   census
	sender   *webhook.Sender
	pools    pools
	machines machines
	// volumeSpace has a *space for the id of each volume that has been written or mounted.
	volumeSpace sync.Map
	// The routes for aliases have a mux of their own, since one would refuse them as ambiguous.
	mux, aliasMux *http.ServeMux
	uploadSecret  string

	// life ends with Close, which waits for the workers.
	life    context.Context
	end     context.CancelFunc
	workers sync.WaitGroup
}

// New returns a service, and starts its work in the background. Close it before its store.
func New(ctx context.Context, config Config) (*Service, error) {
	c, err := client.New(client.Options{Provider: config.Provider, Settings: config.Settings, Warn: func(warning string) { config.Log.Warn(warning) }})
	if err != nil {
		return nil, err
	}
	config.Store = config.Store.For(config.Provider.Name())
	s := &Service{Config: config, client: c, metrics: newMetrics(), sender: webhook.NewSender(config.AllowPrivateWebhooks)}
	if s.Provider.Name() == local.Name {
		s.machines.own = thisMachine(s.Settings(contract.ConfigHome))
	}
	if s.keys, err = newKeyring(ctx, s.Store, config.Keys); err != nil {
		return nil, err
	}
	if s.uploadSecret, err = s.Store.Secret(ctx, "uploads"); err != nil {
		return nil, err
	}
	s.builder, err = builder.New(ctx, builder.Config{Client: c, Provider: s.Provider, Store: s.Store, Limits: s.Resources, Reserve: s.reserveForBuild, Log: s.Log})
	if err != nil {
		return nil, err
	}
	if _, err := s.findInstalled(catalog.BaseTemplate); err != nil {
		return nil, contract.ErrConfig.Errorf("the default template %s is not installed, is not built or does not load", s.DefaultTemplate).Suggest("See `abx template list`.")
	}
	if err := s.checkPools(ctx); err != nil {
		return nil, err
	}
	s.mount()
	s.life, s.end = context.WithCancel(context.WithoutCancel(ctx))
	s.workers.Go(func() { s.builder.Run(s.life) })
	s.every(keyCheckInterval, "check the keys", s.keys.recheck)
	s.every(time.Second, "look for sandboxes that have expired", s.checkOverdue)
	s.every(censusInterval, "list the sandboxes", s.takeCensus)
	s.every(courierInterval, "look for events to deliver", s.dispatchWebhooks)
	s.every(sampleInterval, "measure the sandboxes", s.sampleAll)
	s.every(poolInterval, "keep the pools", s.tendPools)
	s.every(pruneInterval, "delete old records", s.Store.Prune)
	return s, nil
}

// Close stops the background work, and frees the connections to the sandboxes, which live on.
func (s *Service) Close() {
	s.end()
	s.workers.Wait()
	s.logFailure("empty the pools", s.replacePools(nil, s.pools.bySource))
	s.sender.Close()
	s.links.dropIf(func(*link) bool { return true })
}

// ServeHTTP sends a request to a sandbox if it names one, and else to the control plane.
func (s *Service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	recorder, began := &recorder{ResponseWriter: w}, time.Now()
	id, port, routed := s.target(r)
	defer func() {
		route := labelOf.Replace(r.Pattern)
		if route == "" {
			route = "gateway"
		}
		s.observe(r, route, id, recorder.status, time.Since(began))
	}()
	switch {
	case routed:
		s.forward(dashboard.GuardRouted(recorder, r), r, id, port)
	case r.URL.Path == wire.FilesPath:
		s.forwardSigned(dashboard.GuardSigned(recorder), r)
	default:
		w.Header().Set(e2bapi.ServeHeader, contract.Version)
		s.muxOf(r.URL.Path).ServeHTTP(recorder, r)
	}
}
