//go:build linux

package serve_test

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve"
	"github.com/agent-sandbox-go/abx/client/internal/e2bapi"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

func rulesSetHeaders(t *testing.T, database string) {
	testbed.Need(t, "curl")
	echo := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Header["X-Token"]) }))
	echo.Listener.Close()
	echo.Listener = must(net.Listen("tcp", "127.0.0.2:0"))
	echo.Start()
	defer echo.Close()
	network := func(value string) object {
		rules := object{"127.0.0.2": []object{{"transform": object{"headers": object{"X-Token": value}}}}}
		return object{"allowOut": []string{"127.0.0.2"}, "denyOut": []string{e2bapi.AllTraffic}, "rules": rules}
	}
	w := newWorld(t, database)
	red := w.member("red", w.start(func(c *serve.Config) { c.AllowAddresses = true }))
	sandbox := red.create(object{"network": network("first")})
	expect := func(want string) {
		t.Helper()
		if got := red.shell(sandbox, "curl -sS "+echo.URL+"; curl -sS --noproxy '*' "+echo.URL); got != want+want {
			t.Errorf("with and without the proxy: got %s, want %s", got, want)
		}
	}
	expect("[first]")
	path := "/sandboxes/" + sandbox.SandboxID + "/network"
	call[any](red, "PUT", path, network("second"))
	red.expect(400, "HTTP does not allow", "PUT", path, network("a\nb"))
	expect("[second]")
	cleared := network("")
	delete(cleared, "rules")
	call[any](red, "PUT", path, cleared)
	expect("[]")

	red.expect(409, "created with", "PUT", "/sandboxes/"+red.create(nil).SandboxID+"/network", network("late"))
	red.expect(400, "maskRequestHost", "PUT", path, object{"maskRequestHost": "late"})
}

func hostIsMasked(t *testing.T, database string) {
	testbed.Need(t, "/usr/bin/python3")
	w := newWorld(t, database)
	red := w.member("red", w.start())
	for _, mask := range []string{"http://localhost", "a b", "localhost:${port}", "bücher.example"} {
		red.expect(400, "not a host", "POST", "/sandboxes", object{"templateID": "base", "network": object{"maskRequestHost": mask}})
	}
	sandbox := red.create(object{"network": object{"maskRequestHost": "app.internal:${PORT}"}})
	const server = `import http.server as h
class Echo(h.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(403)
        self.end_headers()
        self.wfile.write(f"{self.headers['Host']} {self.headers['X-Forwarded-Host']}".encode())
h.HTTPServer(("", 8000), Echo).serve_forever()`
	must(0, red.connect(sandbox).Command(t.Context(), "python3", "-c", server).Detach())
	var got string
	testbed.Eventually(t, "the server", func() bool {
		var status int
		status, got = red.send("GET", "/", nil, e2bapi.SandboxHeader, sandbox.SandboxID, e2bapi.PortHeader, "8000")
		return status == 403
	})
	if want := "app.internal:8000 " + strings.TrimPrefix(red.url, "http://"); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
