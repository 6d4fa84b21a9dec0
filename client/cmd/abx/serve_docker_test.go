//go:build linux

package main

import (
	"io"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/e2bapi"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

func TestOnDockerServeBuildsAndPoolsATemplate(t *testing.T) {
	image := testbed.Image(t, testbed.DockerImageEnv)
	t.Setenv("ABX_HOME", t.TempDir())
	t.Setenv("ABX_PROVIDER", "docker")
	t.Setenv(databaseVariable, "sqlite:"+t.TempDir()+"/state.db")
	began := time.Now()
	defer func() {
		c := orFail(client.New(client.Options{}))
		for snapshot, err := range c.Snapshots(t.Context()) {
			if orFail(snapshot, err).Metadata["abx.v1.layer"] != "" && snapshot.CreatedAt.After(began) {
				_ = c.DeleteSnapshot(t.Context(), snapshot.ID) // it is only tidying
			}
		}
	}()
	key := abx(t, "serve", "keys", "create", "--team", "red")
	url, process := startServe(t, "--allow-image", "*", "--pool", "red/app=1")
	defer func() { _, _ = process.Process.Signal(syscall.SIGTERM), process.Wait() }() // which empties the pool
	send := func(method, path, body string) string {
		request := orFail(http.NewRequest(method, url+path, strings.NewReader(body)))
		request.Header.Set(e2bapi.KeyHeader, key)
		response := orFail(http.DefaultClient.Do(request))
		defer response.Body.Close()
		return string(orFail(io.ReadAll(response.Body)))
	}
	ids := decode[struct{ TemplateID, BuildID string }](t, send("POST", "/v3/templates", `{"name": "app", "memoryMB": 256}`))
	build := "/templates/" + ids.TemplateID + "/builds/" + ids.BuildID
	send("POST", build, `{"fromImage": "`+image+`", "startCmd": "cp built started", "readyCmd": "test -e started", "steps": [
		{"type": "WORKDIR", "args": ["/srv/app"]}, {"type": "RUN", "args": ["id -un > built"]}]}`)
	testbed.Eventually(t, "the build is ready", func() bool {
		time.Sleep(50 * time.Millisecond) // to leave the engine some of the processor
		status := send("GET", build+"/status", "")
		if strings.Contains(status, `"status":"error"`) {
			t.Fatal(status)
		}
		return strings.Contains(status, `"status":"ready"`)
	})
	testbed.Eventually(t, "a create is served from the pool", func() bool {
		sb := createThrough(t, clientOf(url, key), client.Spec{Template: "app"})
		defer sb.Kill(t.Context())
		got, has := orFail(sb.Shell(t.Context(), "echo $PWD $(cat started)")), orFail(sb.Info(t.Context())).Resources
		if string(got.Stdout) != "/srv/app user\n" || has.MemoryMiB != 256 || has.CPUs < 1 {
			t.Fatalf("got %s%s with %+v", got.Stdout, got.Stderr, has)
		}
		return strings.Contains(send("GET", "/metrics", ""), "abx_serve_sandboxes_pooled_total 1")
	})
}
