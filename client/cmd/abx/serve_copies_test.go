//go:build linux

package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/store/storetest"
	"github.com/agent-sandbox-go/abx/client/internal/e2bapi"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

// TestACopyIsKilledUnderLoad has two processes on one PostgreSQL. The first dies with a build,
// a webhook's delivery and creates in its hands.
func TestACopyIsKilledUnderLoad(t *testing.T) {
	t.Parallel()
	const quota = 10
	database := "--database=" + storetest.StartPostgres(t).NewDatabase(t)
	key := abx(t, "serve", "keys", "create", "--team", "red", database)
	flags := []string{database, "--allow-private-webhooks", "--max-sandboxes", fmt.Sprint(quota)}
	send := func(url, method, path, body string) (int, string) {
		request := orFail(http.NewRequest(method, url+path, strings.NewReader(body)))
		request.Header.Set(e2bapi.KeyHeader, key)
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return 0, ""
		}
		defer response.Body.Close()
		reply, _ := io.ReadAll(response.Body) // a reply that is cut short does not decode
		return response.StatusCode, string(reply)
	}
	eventually := func(what, url, path, words string) {
		testbed.Eventually(t, what, func() bool {
			time.Sleep(50 * time.Millisecond) // to leave the copies some of the processor
			_, reply := send(url, "GET", path, "")
			return strings.Contains(reply, words)
		})
	}

	var announced sync.Map
	var stalled atomic.Bool
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var event struct {
			Type      string
			SandboxID string `json:"sandbox_id"`
		}
		_ = json.Unmarshal(orFail(io.ReadAll(r.Body)), &event) // the test waits for the event in vain
		if stalled.CompareAndSwap(false, true) {
			<-r.Context().Done()
			return
		}
		announced.Store(event.Type+event.SandboxID, true)
	}))
	t.Cleanup(receiver.Close)

	doomed, process := startServe(t, flags...)
	send(doomed, "POST", "/events/webhooks", `{"url": "`+receiver.URL+`"}`)
	_, reply := send(doomed, "POST", "/v3/templates", `{"name": "app"}`)
	ids := decode[struct{ TemplateID, BuildID string }](t, reply)
	build := "/templates/" + ids.TemplateID + "/builds/" + ids.BuildID
	// The step ends when the test writes a file into its sandbox.
	send(doomed, "POST", "/v2"+build, `{"fromTemplate": "base", "steps": [{"type": "RUN", "args": ["echo at-$((1+1)); until [ -e /tmp/open ]; do sleep 0.1; done"]}]}`)
	eventually("the build runs", doomed, build+"/status", "at-2")
	send(doomed, "POST", "/v2/sandboxes", `{"templateID": "base"}`)
	testbed.Eventually(t, "a delivery is in progress", stalled.Load)
	survivor, _ := startServe(t, flags...)

	var callers sync.WaitGroup
	var created sync.Map
	var count atomic.Int32
	for _, url := range []string{doomed, doomed, doomed, survivor, survivor, survivor} {
		callers.Go(func() {
			for {
				status, reply := send(url, "POST", "/v2/sandboxes", `{"templateID": "base"}`)
				var made e2bapi.Sandbox
				if status != http.StatusCreated || json.Unmarshal([]byte(reply), &made) != nil {
					return
				}
				if created.Store(made.SandboxID, true); count.Add(1) == 2 {
					_ = process.Process.Kill()
				}
			}
		})
	}
	callers.Wait()

	testbed.Eventually(t, "the survivor finishes the build", func() bool {
		time.Sleep(50 * time.Millisecond)
		_, status := send(survivor, "GET", build+"/status", "")
		for info, err := range client.List(t.Context(), client.Filter{Metadata: map[string]string{"abx.v1.building": ids.BuildID}}) {
			if sb, err := client.Connect(t.Context(), orFail(info, err).ID); err == nil {
				_ = sb.Files().Write(t.Context(), "/tmp/open", strings.NewReader("")) // the sandbox may end before the reply
				sb.Close()
			}
		}
		// The build needs a place in the quota again.
		if strings.Contains(status, "Waiting for room") {
			_, reply := send(survivor, "GET", "/v2/sandboxes", "")
			if live := decode[[]e2bapi.Sandbox](t, reply); len(live) == quota {
				created.Delete(live[0].SandboxID)
				send(survivor, "DELETE", "/sandboxes/"+live[0].SandboxID, "")
			}
		}
		return strings.Contains(status, `"status":"ready"`)
	})
	var live []e2bapi.Sandbox
	testbed.Eventually(t, "the quota is filled", func() bool {
		status, _ := send(survivor, "POST", "/v2/sandboxes", `{"templateID": "app"}`)
		_, reply := send(survivor, "GET", "/v2/sandboxes", "")
		live = decode[[]e2bapi.Sandbox](t, reply)
		return status == http.StatusTooManyRequests && len(live) >= quota
	})
	if len(live) != quota {
		t.Errorf("the team has %d sandboxes", len(live))
	}
	for _, sandbox := range live {
		created.Delete(sandbox.SandboxID)
		testbed.Eventually(t, "the webhook hears of "+sandbox.SandboxID, func() bool {
			_, heard := announced.Load("sandbox.lifecycle.created" + sandbox.SandboxID)
			return heard
		})
		send(survivor, "DELETE", "/sandboxes/"+sandbox.SandboxID, "")
	}
	for id := range created.Range {
		t.Errorf("%s is lost", id)
	}
	send(survivor, "DELETE", "/templates/app", "")
	for info, err := range client.List(t.Context(), client.Filter{Metadata: map[string]string{"abx.v1.building": ids.BuildID}}) {
		_ = client.Kill(t.Context(), orFail(info, err).ID) // the dead copy's, which may just have expired
	}
}
