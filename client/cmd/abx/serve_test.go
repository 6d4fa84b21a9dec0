//go:build linux

package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/gorilla/websocket"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/store/storetest"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/provider/alicloud"
	"github.com/agent-sandbox-go/abx/client/provider/e2b"
	"github.com/agent-sandbox-go/abx/client/providertest"
)

func orFail[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// startServe runs `abx serve` with the keys ann and bob, as a process of its own.
func startServe(t testing.TB, flags ...string) (url string, process *exec.Cmd) {
	process = exec.Command(os.Args[0], append([]string{"serve", "--json", "--listen", "127.0.0.1:0", "--log-level", "error"}, flags...)...)
	process.Env, process.Stderr = append(os.Environ(), asProgram+"=1", serveKeysVariable+"=ann, bob"), os.Stderr
	output := orFail(process.StdoutPipe())
	orFail(0, process.Start())
	t.Cleanup(func() {
		_ = process.Process.Kill()
		_ = process.Wait()
	})
	var exports map[string]string
	orFail(0, json.NewDecoder(output).Decode(&exports))
	return exports["E2B_API_URL"], process
}

func clientOf(url, key string) *client.Client {
	return orFail(client.New(client.Options{Provider: orFail(e2b.New(e2b.Options{APIKey: key, BaseURL: url}))}))
}

func createThrough(t testing.TB, c *client.Client, spec client.Spec) *client.Sandbox {
	t.Helper()
	sb, err := c.Create(t.Context(), spec)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { sb.Kill(context.Background()) })
	return sb
}

func TestServePassesProviderTest(t *testing.T) {
	const parentsURL = "TEST_SERVE_URL"
	url := os.Getenv(parentsURL)
	if url == "" {
		url, _ = startServe(t, "--allow-addresses")
	}
	providertest.Run(t, orFail(e2b.New(e2b.Options{APIKey: "ann", BaseURL: url})), providertest.Options{Host: "127.0.0.2", ChildEnv: []string{parentsURL + "=" + url}})
}

func TestServeWithE2BsSDKs(t *testing.T) {
	testbed.Need(t, "/usr/bin/python3")
	t.Parallel()
	cmd := nodeProgram(t, "e2b-sdk.mjs")
	url, _ := startServe(t)
	cmd.Env = append(os.Environ(), "E2B_API_KEY=bob", "E2B_API_URL="+url, "E2B_SANDBOX_URL="+url)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}

func TestServeWithE2BsSDKOnAVolume(t *testing.T) {
	t.Parallel()
	cmd := nodeProgram(t, "e2b-volume.mjs")
	url, _ := startServe(t)
	cmd.Env = append(os.Environ(), "E2B_API_KEY=bob", "E2B_API_URL="+url, "E2B_SANDBOX_URL="+url, "E2B_VOLUME_API_URL="+url)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}

func TestServeWithE2BsSDKsOnPostgresAndAPool(t *testing.T) {
	testbed.Need(t, "/usr/bin/python3")
	ownHome(t)
	t.Setenv(databaseVariable, storetest.StartPostgres(t).NewDatabase(t))
	cmd, key := nodeProgram(t, "e2b-sdk.mjs"), abx(t, "serve", "keys", "create", "--team", "red")
	url, _ := startServe(t, "--pool", "base=1,code-interpreter-v1=1")
	cmd.Env = append(os.Environ(), "E2B_API_KEY="+key, "E2B_API_URL="+url, "E2B_SANDBOX_URL="+url)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}

func TestStreamOutlivesServe(t *testing.T) {
	t.Parallel()
	url, process := startServe(t)
	for _, p := range []provider.Provider{orFail(e2b.New(e2b.Options{APIKey: "ann", BaseURL: url})), orFail(alicloud.New(alicloud.Options{APIKey: "ann", BaseURL: url}))} {
		sb := createThrough(t, orFail(client.New(client.Options{Provider: p})), client.Spec{})
		const lines = 2_000_000 // more than every buffer on the way holds
		cmd := sb.Command(t.Context(), "seq", fmt.Sprint(lines))
		output := bufio.NewScanner(orFail(cmd.StdoutPipe()))
		orFail(0, cmd.Start())
		n := 0
		for output.Scan() {
			if n++; output.Text() != fmt.Sprint(n) {
				t.Fatalf("%s: line %d is %q", p.Name(), n, output.Text())
			}
			if n == 1000 {
				_, _ = process.Process.Kill(), process.Wait()
				_, process = startServe(t, "--listen", strings.TrimPrefix(url, "http://"))
			}
		}
		if err := cmp.Or(cmd.Wait(), sb.Kill(t.Context())); err != nil || n != lines {
			t.Errorf("%s: %d lines, %v", p.Name(), n, err)
		}
	}
}

func TestServeKeepsKeysApartAndWithinQuota(t *testing.T) {
	t.Setenv("ABX_HOME", t.TempDir())
	url, _ := startServe(t, "--max-sandboxes", "1", "--creates-per-minute", "2")
	call := func(key, method, path, body string, header ...string) (int, http.Header, string) {
		request := orFail(http.NewRequest(method, url+path, strings.NewReader(body)))
		request.Header.Set("X-API-Key", key)
		for pair := range slices.Chunk(header, 2) {
			request.Header.Set(pair[0], pair[1])
		}
		response := orFail(http.DefaultClient.Do(request))
		defer response.Body.Close()
		return response.StatusCode, response.Header, string(orFail(io.ReadAll(response.Body)))
	}
	ctx, ann := t.Context(), clientOf(url, "ann")
	sb := createThrough(t, ann, client.Spec{})
	id, operators := strings.TrimPrefix(sb.ID(), "e2b:"), strings.TrimPrefix(newSandbox(t), "local:")
	snapshot := strings.TrimPrefix(orFail(sb.Snapshot(ctx, nil)).ID, "e2b:")
	for _, c := range []struct {
		key, method, path, body string
		want                    int
	}{
		{"", "GET", "/v2/sandboxes", "", 401}, {"eve", "GET", "/metrics", "", 401},
		{"bob", "GET", "/sandboxes/" + id, "", 404}, {"bob", "DELETE", "/sandboxes/" + id, "", 404}, {"bob", "POST", "/v2/sandboxes/" + id + "/connect", "", 404},
		{"bob", "POST", "/sandboxes/" + id + "/fork", "", 404}, {"bob", "GET", "/sandboxes/" + operators, "", 404},
		{"bob", "DELETE", "/templates/" + snapshot, "", 404}, {"bob", "POST", "/sandboxes", `{"templateID": "` + snapshot + `"}`, 404},
		{"bob", "POST", "/sandboxes", `{"templateID": "/etc"}`, 404}, {"bob", "POST", "/sandboxes", `{`, 400},
		{"bob", "POST", "/sandboxes", `{"templateID": "base", "autoPause": true, "autoPauseMemory": false}`, 501},
		{"bob", "POST", "/sandboxes", `{"templateID": "base", "network": {"denyOut": ["0.0.0.0/0"], "allowOut": ["127.0.0.2"]}}`, 400},
		{"ann", "GET", "/v2/sandboxes?limit=0", "", 400}, {"ann", "GET", "/sandboxes/" + id, "", 200},
	} {
		if status, _, body := call(c.key, c.method, c.path, c.body); status != c.want || status != 200 && decode[struct{ Code int }](t, body).Code != status {
			t.Errorf("%+v: got %d %s", c, status, body)
		}
	}
	// The step is refused too, so that nothing is pulled if this goes wrong.
	_, _, requested := call("bob", "POST", "/v3/templates", `{"name": "app"}`)
	build := decode[struct{ TemplateID, BuildID string }](t, requested)
	_, _, refusal := call("bob", "POST", "/v2/templates/"+build.TemplateID+"/builds/"+build.BuildID, `{"fromImage": "debian", "steps": [{"type": "EXPOSE"}]}`)
	contains(t, refusal, "--allow-image")
	for _, path := range []string{"/v2/sandboxes", "/snapshots"} {
		if _, _, body := call("bob", "GET", path, ""); body != "[]\n" {
			t.Errorf("bob sees %s", body)
		}
	}
	for target, want := range map[[2]string]int{{id, "49983"}: 401, {id, "49999"}: 403, {operators, "49983"}: 502} {
		if status, _, body := call("bob", "GET", "/envs", "", "E2b-Sandbox-Id", target[0], "E2b-Sandbox-Port", target[1]); status != want {
			t.Errorf("%v: got %d %s", target, status, body)
		}
	}

	refused := func(want string) {
		if status, header, body := call("ann", "POST", "/v2/sandboxes", `{"templateID": "base"}`); status != 429 || header.Get("Retry-After") == "" || !strings.Contains(body, want) {
			t.Errorf("got %d %v %s", status, header, body)
		}
	}
	refused("at a time")
	orFail(0, sb.Kill(ctx))
	orFail(0, createThrough(t, ann, client.Spec{}).Kill(ctx))
	testbed.Eventually(t, "the rate limit refuses", func() bool {
		status, _, body := call("ann", "POST", "/v2/sandboxes", `{"templateID": "missing"}`)
		return status == 429 && strings.Contains(body, "a minute")
	})
	_, _, metrics := call("ann", "GET", "/metrics", "")
	contains(t, metrics, "abx_serve_sandboxes_created_total 2", `route="POST /v2/sandboxes",status="429"`)
}

func TestServeCarriesWebSockets(t *testing.T) {
	t.Parallel()
	url, _ := startServe(t)
	ctx, sb := t.Context(), createThrough(t, clientOf(url, "ann"), client.Spec{})
	orFail(0, sb.Files().Upload(ctx, os.Getenv("ABX_SERVER_BINARY"), "web"))
	web := sb.Command(ctx, "sh", "-c", "ABX_SERVER_TOKEN=t exec ./web --port 8080 --pty-port -1")
	orFail(0, web.Detach())
	orFail(0, sb.WaitForPort(ctx, 8080))
	socket, _, err := websocket.DefaultDialer.Dial("ws"+url[len("http"):]+"/pty", http.Header{"Host": {"8080-" + sb.ID()[len("e2b:"):] + ".sandboxes.test"}})
	if err != nil {
		t.Fatal(err)
	}
	defer socket.Close()
	if _, _, err := socket.ReadMessage(); !websocket.IsCloseError(err, 4001) {
		t.Errorf("the close frame of the server inside did not come through: %v", err)
	}
}
