//go:build linux

package main

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/http/httputil"
	neturl "net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/e2bapi"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

// createAsAnn posts a create, and returns the status and the body of the reply.
func createAsAnn(url, templateID string) (int, string) {
	body := orFail(json.Marshal(map[string]any{"templateID": templateID, "timeout": 300}))
	request := orFail(http.NewRequest(http.MethodPost, url+"/sandboxes", strings.NewReader(string(body))))
	request.Header.Set(e2bapi.KeyHeader, "ann")
	response := orFail(http.DefaultClient.Do(request))
	defer response.Body.Close()
	return response.StatusCode, string(orFail(io.ReadAll(response.Body)))
}

// ownHome gives the test a home of its own, and removes the sandboxes and snapshots that are left there.
func ownHome(t *testing.T) string {
	home := t.TempDir()
	t.Setenv("ABX_HOME", home)
	t.Cleanup(func() {
		run(context.Background(), []string{"kill", "--all", "--yes"}, strings.NewReader(""), io.Discard, io.Discard)
		// Their files may have owners that the test cannot remove.
		c := orFail(client.New(client.Options{}))
		for snapshot, err := range c.Snapshots(context.Background()) {
			_ = c.DeleteSnapshot(context.Background(), orFail(snapshot, err).ID)
		}
	})
	return home
}

func TestServeTakesATemplateIDOnlyAsAName(t *testing.T) {
	var fetches atomic.Int32
	outside := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fetches.Add(1)
		w.WriteHeader(http.StatusNotFound)
	}))
	defer outside.Close()
	t.Setenv("ABX_TEMPLATE_INDEX_URL", outside.URL)
	t.Setenv("GITHUB_API_URL", outside.URL)
	home, dir := ownHome(t), t.TempDir()
	for _, file := range []string{"template.yaml", "mine.yaml", "mine.YAML", "mine.Yml", ".hidden"} {
		putFile(t, filepath.Join(dir, file), "name: private\n")
	}
	orFail(0, os.MkdirAll(home+"/templates/kit", 0o700))
	putFile(t, home+"/templates/kit/template.yaml", "name: kit.yarn\n")
	orFail(0, os.MkdirAll(home+"/templates/broken", 0o700))
	putFile(t, home+"/templates/broken/template.yaml", "name: broken\nports: hush\n")
	t.Chdir(dir)
	url, _ := startServe(t)

	image := strings.TrimPrefix(outside.URL, "http://") + "/image:1"
	for _, id := range []string{
		"", " ", ".", " .", "\t.hidden", dir, " " + dir, "../" + filepath.Base(dir), "mine.yaml", "mine.YAML", "mine.Yml ",
		"in-the-index", "owner/repo", image, "oci:.", "docker-archive:mine.yaml", "private",
	} {
		if status, body := createAsAnn(url, id); status != http.StatusNotFound {
			t.Errorf("%q: got %d %s", id, status, body)
		}
	}
	if status, body := createAsAnn(url, "broken"); status != http.StatusInternalServerError || strings.Contains(body, home) {
		t.Errorf("a malformed template: got %d %s", status, body)
	}
	if status, body := createAsAnn(url, "kit.yarn"); status != http.StatusCreated {
		t.Errorf("an installed template: got %d %s", status, body)
	}
	if n := fetches.Load(); n > 0 {
		t.Errorf("the service made %d requests", n)
	}
}

func TestServeFillsAQuotaExactlyWithCreatesAtOnce(t *testing.T) {
	ownHome(t)
	const quota = 12
	url, _ := startServe(t, "--max-sandboxes", fmt.Sprint(quota))
	var created atomic.Int32
	var callers sync.WaitGroup
	for range 3 {
		callers.Go(func() {
			for {
				status, body := createAsAnn(url, "base")
				if status != http.StatusCreated {
					contains(t, body, "at a time")
					if live := decode[[]client.Info](t, abx(t, "list", "--json")); len(live) != quota {
						t.Errorf("refused with %d sandboxes", len(live))
					}
					return
				}
				created.Add(1)
			}
		})
	}
	if callers.Wait(); created.Load() != quota {
		t.Errorf("created %d", created.Load())
	}
}

func TestServeKeepsAnHTTP2ConnectionAfterA502(t *testing.T) {
	t.Parallel()
	// It lends its certificate, and a client that trusts it.
	lender := httptest.NewUnstartedServer(nil)
	lender.EnableHTTP2 = true
	lender.StartTLS()
	defer lender.Close()
	pair, file := lender.TLS.Certificates[0], filepath.Join(t.TempDir(), "pair.pem")
	putFile(t, file, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Certificate[0]}))+
		string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: orFail(x509.MarshalPKCS8PrivateKey(pair.PrivateKey))})))
	plain, _ := startServe(t)
	id := strings.TrimPrefix(createThrough(t, clientOf(plain, "ann"), client.Spec{}).ID(), "e2b:")
	secure, _ := startServe(t, "--tls-cert", file, "--tls-key", file)

	connections := map[net.Conn]bool{}
	ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) { connections[got.Conn] = true }})
	for range 3 {
		request := orFail(http.NewRequestWithContext(ctx, http.MethodGet, secure, nil))
		request.Header.Set(e2bapi.SandboxHeader, id)
		request.Header.Set(e2bapi.PortHeader, "8080") // closed
		response := orFail(lender.Client().Do(request))
		reply := string(orFail(io.ReadAll(response.Body)))
		if response.Body.Close(); response.StatusCode != http.StatusBadGateway || response.ProtoMajor != 2 {
			t.Fatalf("got %s over %s", response.Status, response.Proto)
		}
		if !strings.Contains(reply, "port 8080 of the sandbox gave no answer") {
			t.Errorf("the reply does not say what failed: %s", reply)
		}
	}
	if len(connections) != 1 {
		t.Errorf("three requests took %d connections", len(connections))
	}
}

func TestCreateWhoseReplyIsLostMakesOneSandbox(t *testing.T) {
	t.Setenv("ABX_HOME", t.TempDir())
	address, _ := startServe(t)
	var lost atomic.Bool
	proxy := httputil.NewSingleHostReverseProxy(orFail(neturl.Parse(address)))
	proxy.ModifyResponse = func(reply *http.Response) error {
		if reply.StatusCode == http.StatusCreated && lost.CompareAndSwap(false, true) {
			panic(http.ErrAbortHandler)
		}
		return nil
	}
	front := httptest.NewServer(testbed.Steady(proxy))
	t.Cleanup(front.Close)
	c := clientOf(front.URL, "ann")
	first, again := createThrough(t, c, client.Spec{RetryKey: "job"}), createThrough(t, c, client.Spec{RetryKey: "job"})
	live := 0
	for _, err := range client.List(t.Context(), client.Filter{}) {
		live += orFail(1, err)
	}
	if !lost.Load() || first.ID() != again.ID() || live != 1 {
		t.Errorf("lost: %v; got %v and %v, and %d live", lost.Load(), first, again, live)
	}
}

func TestServeKeepsAnEmptyReplyInChunks(t *testing.T) {
	t.Parallel()
	address, _ := startServe(t)
	sb := createThrough(t, clientOf(address, "ann"), client.Spec{})
	_, token := sb.ServerRoute()
	// An empty message asks for the list of commands, and with none the answer is empty too.
	// The gateway's flush of the headers races with the reply's end, so one call could pass by chance.
	for range 50 {
		request := orFail(http.NewRequestWithContext(t.Context(), http.MethodPost, address+"/process.Process/List", nil))
		request.Header = http.Header{"Content-Type": {"application/proto"}, "X-Access-Token": {token}}
		request.Header.Set(e2bapi.SandboxHeader, strings.TrimPrefix(sb.ID(), "e2b:"))
		request.Header.Set(e2bapi.PortHeader, "49983")
		response := orFail(http.DefaultClient.Do(request))
		body := orFail(io.ReadAll(response.Body))
		if response.Body.Close(); response.StatusCode != http.StatusOK || len(body) != 0 || response.ContentLength != -1 {
			t.Fatalf("got %s with the length %d and %q", response.Status, response.ContentLength, body)
		}
	}
}
