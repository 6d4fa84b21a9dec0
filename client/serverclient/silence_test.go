package serverclient_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/serverclient"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/abxv1"
)

func TestStreamEndsWhenTheServerGoesSilent(t *testing.T) {
	t.Parallel()
	// It begins a stream, and after that answers nothing, not even a health check.
	hung := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			w.Header().Set("Content-Type", "text/event-stream")
			fmt.Fprint(w, ": begun\n\n")
			_ = http.NewResponseController(w).Flush()
		}
		<-hung
	}))
	defer server.Close()
	defer close(hung)
	c, err := serverclient.New(server.URL, serverclient.Options{Timeout: time.Second})
	testbed.Check(t, err)
	defer c.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for _, err = range c.ShellStream(ctx, &abxv1.ShellStreamRequest{Command: "sleep 600"}) {
	}
	testbed.ExpectError(t, err, contract.ErrConnection, "silent")
}
