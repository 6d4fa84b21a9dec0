//go:build linux

package main

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

func TestSignedURLOfServeOutlivesItsMaker(t *testing.T) {
	service, _ := startServe(t)
	for name, value := range map[string]string{"ABX_E2B_BASE_URL": service, "ABX_E2B_API_KEY": "ann", "ABX_PROVIDER": "e2b"} {
		t.Setenv(name, value)
	}
	ctx := t.Context()
	sb, err := client.Create(ctx, client.Spec{})
	testbed.Check(t, err)
	defer sb.Kill(ctx)
	testbed.Check(t, sb.Files().Write(ctx, "a b", strings.NewReader("content")))
	address, err := sb.Files().DownloadURL(ctx, "a b", time.Hour)
	testbed.Check(t, err)
	testbed.Check(t, sb.Close())
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	testbed.Check(t, err)
	response, err := http.DefaultClient.Do(request)
	testbed.Check(t, err)
	defer response.Body.Close()
	if body, _ := io.ReadAll(response.Body); string(body) != "content" || !strings.HasPrefix(address, service) {
		t.Errorf("%s gave %s", address, body)
	}
}
