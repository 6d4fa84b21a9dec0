package client_test

import (
	"context"
	"io"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/gorilla/websocket"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/contract/abxv1"
)

func TestPorts(t *testing.T) {
	t.Parallel()
	ctx, sb := t.Context(), create(t, client.Spec{})
	_, err := sb.Dial(ctx, 8080)
	expectError(t, err, client.ErrConnection, "8080")
	short, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
	defer cancel()
	expectError(t, sb.WaitForPort(short, 8080), client.ErrTimeout, "8080")

	// A second abx-server is a web server with a WebSocket that needs no other tool.
	check(t, sb.Files().Upload(ctx, os.Getenv("ABX_SERVER_BINARY"), "web"))
	check(t, sb.Command(ctx, "./web", "--port", "8080", "--pty-port", "-1").Detach())
	check(t, sb.WaitForPort(ctx, 8080))

	url := must(sb.URL(ctx, 8080))
	for _, response := range []*http.Response{must(sb.HTTPClient().Get("http://localhost:8080/health")), must(http.Get(url + "/health"))} {
		if body := must(io.ReadAll(response.Body)); response.StatusCode != http.StatusOK {
			t.Errorf("%s: %s", response.Status, body)
		}
		response.Body.Close()
	}
	socket, _, err := websocket.DefaultDialer.DialContext(ctx, "ws"+url[len("http"):]+"/pty", nil)
	check(t, err)
	defer socket.Close()
	if _, _, err := socket.ReadMessage(); !websocket.IsCloseError(err, websocket.ClosePolicyViolation) {
		t.Errorf("the server's close frame did not come through: %v", err)
	}

	check(t, sb.Close())
	testbed.Eventually(t, "the forwarded port closes", func() bool {
		response, err := http.Get(url + "/health")
		if err == nil {
			response.Body.Close()
		}
		return err != nil
	})
}

func TestBrowserSeesTheDevServer(t *testing.T) {
	testbed.Need(t, "chromium")
	testbed.Need(t, "/usr/bin/python3")
	t.Parallel()
	ctx := t.Context()
	sb := create(t, client.Spec{Policy: []byte("groups: [browser]\nendpoints: {browser_navigate: {params: {allow_loopback: true}}}")})
	sh(t, sb, `echo '<title>Dev</title><h1>It works</h1>' > index.html`)
	check(t, sb.Command(ctx, "python3", "-m", "http.server", "3000").Detach())
	check(t, sb.WaitForPort(ctx, 3000))

	conn := must(sb.Dial(ctx, 3000))
	defer conn.Close()
	must(io.WriteString(conn, "GET / HTTP/1.0\r\n\r\n"))
	if page := string(must(io.ReadAll(conn))); page[len(page)-14:] != "It works</h1>\n" {
		t.Errorf("got %q", page)
	}
	page, err := sb.Server().BrowserNavigate(ctx, &abxv1.BrowserNavigateRequest{Url: "http://localhost:3000/"})
	check(t, err)
	shot, err := sb.Server().BrowserScreenshot(ctx, nil)
	check(t, err)
	if image := shot.GetImage(); page.GetTitle() != "Dev" || http.DetectContentType(image) != "image/png" {
		t.Errorf("the page %q gave %d bytes", page.GetTitle(), len(image))
	}
}
