package client_test

import (
	"bytes"
	"context"
	"io"
	"mime/multipart"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/provider/local"
)

// gateway shows a local sandbox as a cloud does: each port at an address of its own.
type gateway struct {
	provider.Provider
	url string
}

func (g gateway) Connect(ctx context.Context, id string) (*provider.Handle, error) {
	handle, err := g.Provider.Connect(ctx, id)
	if err == nil {
		handle.Hosted = &provider.Hosted{Port: func(port int) provider.Route {
			return provider.Route{URL: g.url + "/" + id + "/" + strconv.Itoa(port)}
		}}
	}
	return handle, err
}

// behindGateway connects to sb through one.
func behindGateway(t *testing.T, sb *client.Sandbox) *client.Sandbox {
	route, _ := sb.ServerRoute()
	toEnvd := &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return route.Dial(ctx) }}
	toPorts := sb.HTTPClient().Transport
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		parts := strings.SplitN(r.URL.Path, "/", 4)
		proxy := httputil.NewSingleHostReverseProxy(must(url.Parse("http://localhost:" + parts[2])))
		proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
		if proxy.Transport = toPorts; parts[2] == strconv.Itoa(provider.EnvdPort) {
			proxy.Transport = toEnvd
		}
		r.URL.Path = "/" + parts[3]
		_ = http.NewResponseController(w).EnableFullDuplex()
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(func() { front.CloseClientConnections(); front.Close(); toEnvd.CloseIdleConnections() })
	c := must(client.New(client.Options{Provider: gateway{must(local.New(local.Options{})), front.URL}}))
	hosted := must(c.Connect(t.Context(), sb.ID()))
	t.Cleanup(func() { hosted.Close() })
	return hosted
}

func TestSignedURLs(t *testing.T) {
	direct := create(t, client.Spec{})
	for name, sb := range map[string]*client.Sandbox{"relayed": direct, "checked by the sandbox": behindGateway(t, direct)} {
		t.Run(name, func(t *testing.T) {
			ctx, files, path := t.Context(), sb.Files(), "in/é +&%#:"+name
			send := func(method, address string) (int, string) {
				var body bytes.Buffer
				form := multipart.NewWriter(&body)
				if method == http.MethodPost {
					must(io.WriteString(must(form.CreateFormFile("file", "other")), "content"))
					check(t, form.Close())
				}
				request := must(http.NewRequestWithContext(ctx, method, address, &body))
				request.Header.Set("Content-Type", form.FormDataContentType())
				response := must(http.DefaultClient.Do(request))
				defer response.Body.Close()
				return response.StatusCode, string(must(io.ReadAll(response.Body)))
			}
			up, down := must(files.UploadURL(ctx, path, time.Hour)), must(files.DownloadURL(ctx, path, time.Hour))
			if strings.Contains(down, "/49983/") != (sb != direct) {
				t.Errorf("the URL is %s", down)
			}
			for _, step := range []struct {
				method, address string
				status          int
			}{
				{"GET", down, 404}, {"POST", down, 401}, {"POST", up, 200}, {"GET", up, 401},
				{"GET", strings.Replace(down, "path=in", "path=out", 1), 401}, {"GET", strings.Replace(down, "expiration=", "expiration=9", 1), 401},
			} {
				if status, body := send(step.method, step.address); status != step.status {
					t.Errorf("%s %s: %d %s", step.method, step.address, status, body)
				}
			}
			if _, body := send("GET", down); body != "content" || string(must(files.Read(ctx, path))) != body {
				t.Errorf("got %q", body)
			}
			brief := must(files.DownloadURL(ctx, path, time.Nanosecond))
			testbed.Eventually(t, "the URL expires", func() bool {
				_, body := send("GET", brief)
				return strings.Contains(body, "expired")
			})
			_, err := files.DownloadURL(ctx, path, 0)
			expectError(t, err, client.ErrInvalidArgument)
		})
	}
}
