package dashboard_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/dashboard"
	"github.com/agent-sandbox-go/abx/client/internal/e2bapi"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

func get(path string, header http.Header) *httptest.ResponseRecorder {
	mux := http.NewServeMux()
	dashboard.Mount(mux, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) }))
	request, reply := httptest.NewRequest(http.MethodGet, path, nil), httptest.NewRecorder()
	request.Header = header
	mux.ServeHTTP(reply, request)
	return reply
}

func TestEveryFileIsServedWithItsProtections(t *testing.T) {
	files, err := os.ReadDir("built")
	testbed.Check(t, err)
	for _, file := range files {
		reply := get("/dashboard/"+file.Name(), nil)
		header := reply.Header()
		if reply.Code != http.StatusOK || header.Get("Content-Type") == "" || !strings.Contains(header.Get("Content-Security-Policy"), "frame-ancestors 'none'") {
			t.Errorf("%s: %d %v", file.Name(), reply.Code, header)
		}
		if again := get("/dashboard/"+file.Name(), http.Header{"If-None-Match": header["Etag"]}); again.Code != http.StatusNotModified {
			t.Errorf("%s is sent again: %d", file.Name(), again.Code)
		}
	}
	if licenses := get("/dashboard/licenses.txt", nil).Body.String(); !strings.Contains(licenses, "The xterm.js authors") {
		t.Errorf("the licences are %q", licenses)
	}
	if header := get("/dashboard/xterm.js", http.Header{"Accept-Encoding": {"gzip"}}).Header(); header.Get("Content-Encoding") != "gzip" {
		t.Errorf("not compressed: %v", header)
	}
}

func TestOtherPaths(t *testing.T) {
	for _, c := range []struct{ path, accept, location, status string }{
		{"/", "text/html,*/*", "/dashboard/", "302"},
		{"/", "*/*", "", "401"},
		{"/dashboard", "", "/dashboard/", "30"},
		{"/dashboard/missing.js", "", "", "404"},
		{"/dashboard/%2e%2e/dashboard.go", "", "", "404"},
	} {
		reply := get(c.path, http.Header{"Accept": {c.accept}}).Result()
		if reply.Body.Close(); !strings.HasPrefix(reply.Status, c.status) || reply.Header.Get("Location") != c.location {
			t.Errorf("%s: %s %v", c.path, reply.Status, reply.Header)
		}
	}
}

// throughGuard returns the headers that arrive when a server sends these through a reverse proxy, after a 1xx reply.
func throughGuard(t *testing.T, guard func(http.ResponseWriter, *http.Request) http.ResponseWriter, sent http.Header) http.Header {
	sandbox := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusEarlyHints)
		for name, values := range sent {
			w.Header()[name] = values
		}
		_, _ = io.WriteString(w, "<h1>a page</h1>")
	}))
	defer sandbox.Close()
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: sandbox.Listener.Addr().String()})
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { proxy.ServeHTTP(guard(w, r), r) }))
	defer service.Close()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, service.URL, nil)
	testbed.Check(t, err)
	request.Header.Set(e2bapi.SandboxHeader, "some")
	reply, err := service.Client().Do(request)
	testbed.Check(t, err)
	reply.Body.Close()
	return reply.Header
}

func TestSignedReplyIsOnlyData(t *testing.T) {
	guard := func(w http.ResponseWriter, _ *http.Request) http.ResponseWriter { return dashboard.GuardSigned(w) }
	for given, want := range map[string]string{
		"text/html": "application/octet-stream", "text/javascript": "application/octet-stream", "image/svg+xml": "application/octet-stream",
		"multipart/byteranges; boundary=a, text/javascript": "application/octet-stream",
		"multipart/byteranges; boundary=a":                  "multipart/byteranges; boundary=a",
		"application/json":                                  "application/json",
	} {
		got := throughGuard(t, guard, http.Header{
			"Content-Type": {given, "text/html"}, "Set-Cookie": {"a=b"}, "Refresh": {"0"}, "Location": {"/"}, "Etag": {`"1"`}, "Access-Control-Allow-Origin": {"*"},
		})
		for name, want := range map[string]string{
			"Content-Type": want, "Content-Security-Policy": "sandbox allow-downloads; default-src 'none'", "X-Content-Type-Options": "nosniff",
			"Set-Cookie": "", "Refresh": "", "Location": "", "Etag": `"1"`, "Access-Control-Allow-Origin": "*",
		} {
			if value := strings.Join(got[name], ","); value != want {
				t.Errorf("%s: %s is %q, want %q", given, name, value, want)
			}
		}
	}
}

func TestRoutedReplyIsNotCachedAsTheServices(t *testing.T) {
	got := throughGuard(t, dashboard.GuardRouted, http.Header{"Content-Type": {"text/html"}, "Vary": {"Origin"}, "Clear-Site-Data": {`"*"`}})
	if strings.Join(got["Vary"], ", ") != "E2b-Sandbox-Id, E2b-Sandbox-Port, Origin" || got["Clear-Site-Data"] != nil || got.Get("Content-Type") != "text/html" {
		t.Errorf("got %v", got)
	}
}
