package envd_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/agent-sandbox-go/abx/client/internal/envd"
	"github.com/agent-sandbox-go/abx/client/internal/transport"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

// A stock envd answers a procedure that it lacks with a 404 in plain text, which is no missing file.
func TestPlainNotFoundMeansNotSupported(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	link := transport.NewLink(t.Context(), provider.Route{URL: server.URL}, "", func(string) string { return "600" }, func(context.Context) error { return nil })
	for _, dialect := range []provider.Dialect{provider.DialectProtobuf, provider.DialectLegacyJSON} {
		client := envd.New(link, &provider.Hosted{Dialect: dialect})
		_, unary := client.Stat(t.Context(), "a")
		_, stream := client.Watch(t.Context(), "a", false)
		if !errors.Is(unary, contract.ErrNotSupported) || !errors.Is(stream, contract.ErrNotSupported) {
			t.Errorf("dialect %v gave %v, and for a stream %v", dialect, unary, stream)
		}
	}
}
