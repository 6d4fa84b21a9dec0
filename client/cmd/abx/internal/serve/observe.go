package serve

import (
	"cmp"
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// labelOf keeps the labels that the first release gave its routes, which operators' queries use.
var labelOf = strings.NewReplacer("{sandbox}", "{id}", "{template}", "{id}")

// metrics name no key and no sandbox, since every key may read them.
type metrics struct {
	handler   http.Handler
	requests  *prometheus.CounterVec
	durations *prometheus.HistogramVec
	created   prometheus.Counter
	pooled    prometheus.Counter
}

func newMetrics() *metrics {
	m := &metrics{
		requests:  prometheus.NewCounterVec(prometheus.CounterOpts{Name: "abx_serve_requests_total", Help: "Requests that have ended."}, []string{"route", "status"}),
		durations: prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: "abx_serve_request_seconds", Help: "How long requests took."}, []string{"route"}),
		created:   prometheus.NewCounter(prometheus.CounterOpts{Name: "abx_serve_sandboxes_created_total", Help: "Sandboxes created or forked."}),
		pooled:    prometheus.NewCounter(prometheus.CounterOpts{Name: "abx_serve_sandboxes_pooled_total", Help: "Creates that were served from a pool."}),
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(m.requests, m.durations, m.created, m.pooled, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	m.handler = promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
	return m
}

// observe logs no query and no header, which hold signatures and tokens.
func (s *Service) observe(r *http.Request, route, sandboxID string, status int, took time.Duration) {
	status = cmp.Or(status, http.StatusSwitchingProtocols) // a hijacked connection writes its own
	s.metrics.requests.WithLabelValues(route, strconv.Itoa(status)).Inc()
	s.metrics.durations.WithLabelValues(route).Observe(took.Seconds())
	level := slog.LevelInfo
	if r.Pattern == "" || r.URL.Path == "/health" {
		level = slog.LevelDebug
	}
	s.Log.LogAttrs(r.Context(), level, "request", slog.String("route", route), slog.String("sandbox", cmp.Or(sandboxID, r.PathValue("sandbox"))),
		slog.Int("status", status), slog.Float64("seconds", took.Seconds()))
}

type recorder struct {
	http.ResponseWriter
	status int
}

func (r *recorder) WriteHeader(status int) {
	r.status = status
	r.ResponseWriter.WriteHeader(status)
}

func (r *recorder) Write(p []byte) (int, error) {
	r.status = cmp.Or(r.status, http.StatusOK)
	return r.ResponseWriter.Write(p)
}

func (r *recorder) Unwrap() http.ResponseWriter { return r.ResponseWriter }

func (s *Service) exportMetrics(r *request) error {
	s.metrics.handler.ServeHTTP(r.w, r.Request)
	return nil
}
