package events_test

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/agent-sandbox-go/abx/contract/controlv1"
	"github.com/agent-sandbox-go/abx/server/internal/face/control"
	"github.com/agent-sandbox-go/abx/server/internal/host/events"
	"github.com/agent-sandbox-go/abx/server/internal/journal"
)

func copierOf(t *testing.T, record *events.Record, handler http.Handler) *events.Copier {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	dial := func(ctx context.Context) (net.Conn, error) {
		return (&net.Dialer{}).DialContext(ctx, "tcp", server.Listener.Addr().String())
	}
	return events.NewCopier(record, dial, "the-token", []string{"a-host-secret"})
}

func TestEachEventIsCopiedOnceThroughCuts(t *testing.T) {
	const count = 600
	dir, j := newSandboxDir(t), journal.New()
	record, face := events.In(dir), control.New(t.Context(), "the-token", nil, j)
	var requests atomic.Int64
	var cutting atomic.Bool
	cutting.Store(true)
	copier := copierOf(t, record, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1)%2 == 0 || !cutting.Load() {
			face.ServeHTTP(w, r)
			return
		}
		whole := httptest.NewRecorder()
		face.ServeHTTP(whole, r)
		w.Header().Set("Content-Length", strconv.Itoa(whole.Body.Len()))
		_, _ = w.Write(whole.Body.Bytes()[:whole.Body.Len()/2])
	}))
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { copier.Run(ctx) })
	for i := range count {
		if j.Command(strconv.Itoa(i), "echo a-host-secret", nil); i%3 == 0 {
			copier.CatchUp(ctx)
		}
	}
	stop()
	running.Wait()
	cutting.Store(false)
	copier.CatchUp(t.Context())
	record.End("it was killed")

	all, _ := readEnded(t, dir)
	if len(all) != count+1 {
		t.Fatalf("the record has %d events", len(all))
	}
	for i, event := range all[:count] {
		if event.GetCommandId() != strconv.Itoa(i) || event.GetMessage() != "echo [redacted]" || all[i+1].GetTime().AsTime().Before(event.GetTime().AsTime()) {
			t.Fatalf("event %d is %v", i, event)
		}
	}
}

func TestSilentServerDoesNotHoldUpTheEnd(t *testing.T) {
	var asked atomic.Int64
	copierOf(t, events.In(newSandboxDir(t)), http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		asked.Add(1)
		<-r.Context().Done()
	})).CatchUp(t.Context())
	if asked.Load() > 1 {
		t.Errorf("it was asked %d times", asked.Load())
	}
}

func TestFloodOfReportsSparesRefusals(t *testing.T) {
	dir, j := newSandboxDir(t), journal.New()
	record := events.In(dir)
	copier := copierOf(t, record, control.New(t.Context(), "the-token", nil, j))
	record.Add(controlv1.EventKind_EVENT_KIND_REFUSED, "port 22")
	for i := range 4000 {
		if j.Command("id", strings.Repeat(".", 2000), nil); i%100 == 0 {
			copier.CatchUp(t.Context())
		}
	}
	record.End("it was killed")
	all, size := readEnded(t, dir)
	if size > 4<<20+64<<10 || all[0].GetMessage() != "port 22" || all[1].GetKind() != controlv1.EventKind_EVENT_KIND_GAP {
		t.Fatalf("%d bytes, beginning with %v", size, all[:2])
	}
}
