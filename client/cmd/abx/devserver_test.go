//go:build linux

package main

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/gorilla/websocket"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

// fetchAs gets a page with a Host of the caller's choice, and follows no redirect.
func fetchAs(t *testing.T, url, host string) (*http.Response, string) {
	request := orFail(http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil))
	request.Host = host
	response := orFail(http.DefaultTransport.RoundTrip(request))
	defer response.Body.Close()
	return response, string(orFail(io.ReadAll(response.Body)))
}

func TestViteThroughForwardAndServe(t *testing.T) {
	t.Parallel()
	const modules = "../../../scripts/js/node_modules/"
	if _, err := os.Stat(modules + "vite"); err != nil {
		testbed.Missing(t, "this test needs Vite: run `make js`")
	}
	served, _ := startServe(t)
	ctx, sb := t.Context(), createThrough(t, clientOf(served, "ann"), client.Spec{})
	if sb.Command(ctx, "node", "--version").Run() != nil {
		testbed.Missing(t, "this test needs node in the system directories")
	}
	for name := range strings.FieldsSeq("vite esbuild @esbuild rollup @rollup postcss nanoid picocolors source-map-js picomatch fdir tinyglobby") {
		orFail(0, sb.Files().Upload(ctx, modules+name, "node_modules/"+name))
	}
	orFail(0, sb.Files().Write(ctx, "index.html", strings.NewReader("<h1>the page</h1>")))
	orFail(0, sb.Command(ctx, "node", "node_modules/vite/bin/vite.js").Detach())
	orFail(0, sb.WaitForPort(ctx, 5173))

	id := strings.TrimPrefix(sb.ID(), "e2b:")
	output, printer := io.Pipe()
	go run(ctx, []string{"forward", "--json", "local:" + id, "5173", "--listen", "127.0.0.1:0"}, nil, printer, io.Discard)
	var forwarded struct{ URL, Address string }
	orFail(0, json.NewDecoder(output).Decode(&forwarded))
	public := "5173-" + id + ".sandboxes.test"
	if response, _ := fetchAs(t, forwarded.URL, public); response.StatusCode != http.StatusForbidden {
		t.Fatalf("this Vite does not check Host: %s", response.Status)
	}
	_, script := fetchAs(t, forwarded.URL+"/@vite/client", forwarded.Address)
	token := regexp.MustCompile(`wsToken = "(.*?)"`).FindStringSubmatch(script)[1]

	for url, host := range map[string]string{forwarded.URL: forwarded.Address, served: public} {
		// The socket comes first, as after a restart of the service.
		header := http.Header{"Host": {host}, "Origin": {"http://" + host}, "Sec-WebSocket-Protocol": {"vite-hmr"}}
		socket, _, err := websocket.DefaultDialer.DialContext(ctx, "ws"+url[len("http"):]+"/?token="+token, header)
		if err != nil {
			t.Fatalf("the WebSocket at %s: %v", host, err)
		}
		_, message, _ := socket.ReadMessage()
		socket.Close()
		contains(t, string(message), "connected")
		_, page := fetchAs(t, url, host)
		contains(t, page, "the page", "/@vite/client")
	}
}

func TestServeHidesThePublicHostOnlyFromServersThatRefuseIt(t *testing.T) {
	t.Parallel()
	testbed.Need(t, "/usr/bin/python3")
	served, _ := startServe(t)
	ctx, sb := t.Context(), createThrough(t, clientOf(served, "ann"), client.Spec{})
	const server = `
import http.server, sys
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        host = self.headers["Host"]
        refused = self.path == "/private" or sys.argv[1] == "8001" and host != "localhost:8001"
        self.send_response(403 if refused else 302)
        self.send_header("Location", f"http://{host}/next")
        self.end_headers()
        self.wfile.write(f"{host} {self.headers['X-Forwarded-Host']}".encode())
http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()`
	for number, port := range map[int]string{8000: "8000", 8001: "8001"} {
		orFail(0, sb.Command(ctx, "python3", "-c", server, port).Detach())
		orFail(0, sb.WaitForPort(ctx, number))
		public := port + "-" + strings.TrimPrefix(sb.ID(), "e2b:") + ".sandboxes.test"
		if response, _ := fetchAs(t, served+"/private", public); response.StatusCode != http.StatusForbidden {
			t.Errorf("%s: a refusal for another reason became %s", port, response.Status)
		}
		seen := map[int]string{8000: public, 8001: "localhost:8001"}[number]
		response, body := fetchAs(t, served, public)
		if location := response.Header.Get("Location"); body != seen+" "+public || !strings.HasSuffix(location, "//"+public+"/next") {
			t.Errorf("%s: the server saw %q, and redirects to %q", port, body, location)
		}
	}
}
