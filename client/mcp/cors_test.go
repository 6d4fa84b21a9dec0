package mcp_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/client/mcp"
)

func TestCORS(t *testing.T) {
	const asked = "authorization,content-type,mcp-protocol-version,mcp-session-id"
	for _, c := range []struct {
		token, origin string
		shared        bool
	}{
		{"t", "https://app.test", true},
		{"", "https://app.test", true},
		{"t", "http://localhost:6274", true},
		{"", "http://localhost:6274", false}, // it could be a sandbox's page
		{"t", "https://other.test", false},
		{"t", "null", false},
	} {
		server := must(mcp.New(mcp.Options{}))
		web := httptest.NewServer(server.Handler(mcp.HTTPOptions{Token: c.token, AllowedOrigins: []string{"https://app.test"}}))
		send := func(method string, header http.Header) *http.Response {
			request := must(http.NewRequest(method, web.URL+"/mcp", strings.NewReader(
				`{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"t","version":"1"}}}`)))
			request.Header = header
			header.Set("Origin", c.origin)
			header.Set("Sec-Fetch-Site", "cross-site")
			response := must(http.DefaultClient.Do(request))
			response.Body.Close()
			if shared := response.Header.Get("Access-Control-Allow-Origin") == c.origin; shared != c.shared {
				t.Errorf("%+v, %s: %s %v", c, method, response.Status, response.Header)
			}
			return response
		}
		preflight := send("OPTIONS", http.Header{"Access-Control-Request-Method": {"POST"}, "Access-Control-Request-Headers": {asked}})
		call := send("POST", http.Header{"Authorization": {"Bearer t"}, "Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}})
		switch {
		case !c.shared:
			if preflight.StatusCode != http.StatusForbidden {
				t.Errorf("%+v: the preflight got %s", c, preflight.Status)
			}
		case preflight.StatusCode != http.StatusNoContent || preflight.Header.Get("Access-Control-Allow-Headers") != asked ||
			!strings.Contains(preflight.Header.Get("Access-Control-Allow-Methods"), "DELETE"):
			t.Errorf("%+v: the preflight got %s %v", c, preflight.Status, preflight.Header)
		case call.StatusCode != http.StatusOK || !strings.Contains(call.Header.Get("Access-Control-Expose-Headers"), "Mcp-Session-Id"):
			t.Errorf("%+v: the call got %s %v", c, call.Status, call.Header)
		}
		web.Close()
		server.Close()
	}
}
