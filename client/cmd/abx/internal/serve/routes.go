package serve

import (
	"net/http"
	"strings"

	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/dashboard"
	"github.com/agent-sandbox-go/abx/contract"
)

// route is a call of the control plane that needs a key. A test sends each one with another team's.
type route struct {
	pattern string
	handle  handler
}

func (s *Service) routes() []route {
	return []route{
		{"POST /sandboxes", s.create},
		{"GET /sandboxes", s.list},
		{"GET /sandboxes/{sandbox}", s.owned(s.info)},
		{"DELETE /sandboxes/{sandbox}", s.owned(s.kill)},
		{"POST /sandboxes/{sandbox}/connect", s.owned(s.connect)},
		{"POST /sandboxes/{sandbox}/resume", s.owned(s.connect)},
		{"POST /sandboxes/{sandbox}/timeout", s.owned(s.setTimeout)},
		{"POST /sandboxes/{sandbox}/refreshes", s.owned(s.refresh)},
		{"POST /sandboxes/{sandbox}/pause", s.owned(s.pause)},
		{"PUT /sandboxes/{sandbox}/network", s.owned(s.setNetwork)},
		{"POST /sandboxes/{sandbox}/fork", s.owned(s.fork)},
		{"GET /sandboxes/{sandbox}/metrics", s.owned(s.usage)},
		{"GET /sandboxes/metrics", s.latestUsage},
		{"GET /sandboxes/{sandbox}/logs", s.remembered(s.logs)},

		{"GET /events/sandboxes", s.teamEvents},
		{"GET /events/sandboxes/{sandbox}", s.remembered(s.sandboxEvents)},
		{"POST /events/webhooks", s.durable(s.createWebhook)},
		{"GET /events/webhooks", s.listWebhooks},
		{"GET /events/webhooks/{webhook}", s.onWebhook(s.getWebhook)},
		{"PATCH /events/webhooks/{webhook}", s.onWebhook(s.updateWebhook)},
		{"DELETE /events/webhooks/{webhook}", s.onWebhook(s.deleteWebhook)},
		{"GET /events/webhooks/{webhook}/deliveries", s.onWebhook(s.listDeliveries)},

		{"POST /sandboxes/{sandbox}/snapshots", s.owned(s.snapshot)},
		{"GET /snapshots", s.listSnapshots},

		{"POST /templates", s.durable(s.requestBuild)},
		{"GET /templates", s.listTemplates},
		{"GET /templates/{template}", s.onTemplate(s.getTemplate)},
		{"PATCH /templates/{template}", s.onTemplate(s.publishTemplate)},
		{"DELETE /templates/{template}", s.deleteTemplate},
		{"GET /templates/aliases/{alias}", s.findAlias},
		{"GET /templates/{template}/files/{hash}", s.onTemplate(s.uploadLink)},
		{"POST /templates/{template}/builds/{build}", s.onBuild(s.startBuild)},
		{"GET /templates/{template}/builds/{build}/status", s.onBuild(s.buildStatus)},
		{"GET /templates/{template}/builds/{build}/logs", s.onBuild(s.buildLogs)},
		{"GET /templates/{template}/tags", s.onTemplate(s.listTags)},
		{"POST /templates/tags", s.assignTags},
		{"DELETE /templates/tags", s.removeTags},

		{"POST /volumes", s.durable(s.createVolume)},
		{"GET /volumes", s.listVolumes},
		{"GET /volumes/{volume}", s.onVolume(s.getVolume)},
		{"DELETE /volumes/{volume}", s.onVolume(s.deleteVolume)},

		{"GET /teams", s.listTeams},
		{"GET /api-keys", s.listKeys},
		{"POST /api-keys", s.durable(s.createKey)},
		{"PATCH /api-keys/{key}", s.renameKey},
		{"DELETE /api-keys/{key}", s.revokeKey},

		{"GET /metrics", s.exportMetrics},
	}
}

func (s *Service) mount() {
	s.mux, s.aliasMux = http.NewServeMux(), http.NewServeMux()
	for _, route := range s.routes() {
		for _, version := range []string{"", "/v2", "/v3"} {
			s.muxOf(route.pattern).Handle(strings.Replace(route.pattern, " ", " "+version, 1), s.authenticated(route.handle))
		}
	}
	s.mux.HandleFunc("GET /health", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusOK) })
	s.mux.HandleFunc("PUT "+uploadPath, s.upload)
	s.mountVolumeContent()
	unknown := s.authenticated(func(r *request) error {
		return contract.ErrFeatureNotSupported.Errorf("abx serve has no route %s %s", r.Method, r.URL.Path).Suggest("docs/from-e2b.md says which parts of E2B's API it has.")
	})
	dashboard.Mount(s.mux, unknown)
	s.mux.Handle("/", unknown)
	s.aliasMux.Handle("/", unknown)
}

func (s *Service) muxOf(path string) *http.ServeMux {
	if strings.Contains(path, "/templates/aliases/") {
		return s.aliasMux
	}
	return s.mux
}

// durable refuses a call whose result would be lost with a store that is only in memory.
func (s *Service) durable(handle handler) handler {
	if !s.Volatile {
		return handle
	}
	return func(*request) error {
		return contract.ErrFeatureNotSupported.Errorf("this service has no database in which to keep that").
			Suggest("Its operator can give it --database, or a writable ABX_HOME.")
	}
}
