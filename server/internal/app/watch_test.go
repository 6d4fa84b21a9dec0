package app

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/server/internal/memory"
)

func TestStalledReaderGivesItsMemoryUp(t *testing.T) {
	const size = 64 << 20 // more than the sockets take
	budget := memory.NewBudget(1<<20, size)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, lease := budget.Lease(r.Context())
		defer lease.End()
		if lease.Grow(ctx, size) == nil {
			_, _ = (&watchedWriter{ResponseWriter: w, budget: budget, lease: lease, stallTime: 10 * time.Millisecond}).Write(make([]byte, size))
		}
	}))
	defer server.Close()
	stalled, err := http.Get(server.URL)
	if err != nil {
		t.Fatal(err)
	}
	defer stalled.Body.Close()
	waiting, err := http.Get(server.URL)
	if err != nil {
		t.Fatal(err)
	}
	defer waiting.Body.Close()
	time.Sleep(50 * time.Millisecond) // It stalls too, but nobody waits for it. Any length must pass.
	if n, err := io.Copy(io.Discard, waiting.Body); n != size || err != nil {
		t.Errorf("the call that waited got %d bytes, %v", n, err)
	}
	if _, err := io.Copy(io.Discard, stalled.Body); err == nil {
		t.Error("the reply that was cut passed for a whole one")
	}
}
