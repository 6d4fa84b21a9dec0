package client_test

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/provider/local"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/abxv1"
	"github.com/agent-sandbox-go/abx/contract/wire"
)

// otherRelease shows a real server as one of another release, which lacks three calls.
type otherRelease struct {
	provider.Provider
	t *testing.T
}

func (p otherRelease) Create(ctx context.Context, spec provider.Spec) (*provider.Handle, error) {
	handle, err := p.Provider.Create(ctx, spec)
	if err != nil {
		return nil, err
	}
	dial := handle.Server.Dial
	front := httptest.NewServer(testbed.Steady(&httputil.ReverseProxy{
		Transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) }},
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(&url.URL{Scheme: "http", Host: "localhost"})
			r.Out.URL.Path = strings.NewReplacer("/MakeDir", "/Later", "/WatchDir", "/Later", "/system/info", "/later").Replace(r.In.URL.Path)
		},
		ModifyResponse: func(reply *http.Response) error {
			if reply.Header.Get(wire.VersionHeader) == contract.Version {
				reply.Header.Set(wire.VersionHeader, "v1.9.0")
			}
			return nil
		},
	}))
	p.t.Cleanup(front.Close)
	handle.Server.URL, handle.Server.Dial = front.URL, nil
	return handle, nil
}

func TestServerOfAnotherRelease(t *testing.T) {
	ctx := t.Context()
	sb := createWith(t, must(client.New(client.Options{Provider: otherRelease{must(local.New(local.Options{})), t}})), client.Spec{})
	if got := sh(t, sb, "echo works"); got != "works" {
		t.Errorf("got %q", got)
	}
	_, watch := sb.Files().Watch(ctx, ".", client.WatchOptions{})
	_, rest := sb.Server().SystemInfo(ctx, &abxv1.SystemInfoRequest{})
	for _, err := range []error{sb.Files().Mkdir(ctx, "a"), watch, rest} {
		if err == nil || !strings.Contains(err.Error(), "abx-server v1.9.0, and this client is "+contract.Version) {
			t.Errorf("want both releases named, got %v", err)
		}
	}
	if _, err := sb.Files().Stat(ctx, "missing"); err == nil || strings.Contains(err.Error(), "v1.9.0") {
		t.Errorf("a missing file is not the release's fault: %v", err)
	}
}
