//go:build linux

package serve_test

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

func eventsReachWebhook(t *testing.T, database string) {
	w := newWorld(t, database)
	private := func(c *serve.Config) { c.AllowPrivateWebhooks = true }
	red := w.member("red", w.start(private))
	w.start(private) // which must not send anything twice
	var (
		mu       sync.Mutex
		refusals int
		got      = map[string][]string{}
	)
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body := must(io.ReadAll(r.Body))
		var event struct {
			Type      string
			SandboxID string `json:"sandbox_id"`
			Data      struct {
				Metadata map[string]string `json:"sandbox_metadata"`
				Reason   string            `json:"kill_reason"`
			} `json:"event_data"`
		}
		must(0, json.Unmarshal(body, &event))
		if digest := sha256.Sum256(append([]byte("hush"), body...)); r.Header.Get("E2b-Signature") != base64.RawStdEncoding.EncodeToString(digest[:]) || len(event.Data.Metadata) != 1 {
			t.Errorf("got %v %s", r.Header, body)
		}
		mu.Lock()
		defer mu.Unlock()
		if refusals++; refusals == 1 {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		name := r.URL.Path + event.Data.Metadata["name"]
		got[name] = append(got[name], strings.TrimSpace(strings.TrimPrefix(event.Type, "sandbox.lifecycle.")+" "+event.Data.Reason))
	}))
	defer receiver.Close()
	hook := call[object](red, "POST", "/events/webhooks", object{"url": receiver.URL + "/all/", "signatureSecret": "hush"})
	call[any](red, "POST", "/events/webhooks", object{"url": receiver.URL + "/pauses/", "signatureSecret": "hush", "events": []string{"sandbox.lifecycle.paused"}})
	red.expect(400, "no type of event", "POST", "/events/webhooks", object{"url": receiver.URL, "events": []string{"killed"}})
	if hook["signatureSecret"] != nil {
		t.Errorf("got %v", hook)
	}

	busy := "/sandboxes/" + red.create(object{"metadata": object{"name": "busy"}}).SandboxID
	for _, action := range []string{"/timeout", "/pause", "/snapshots"} {
		call[any](red, "POST", busy+action, object{"timeout": 900})
	}
	call[any](red, "POST", busy+"/connect", object{"timeout": 1})
	call[any](red, "DELETE", busy, nil)
	call[any](red, "POST", "/sandboxes/"+red.create(object{"metadata": object{"name": "brief"}}).SandboxID+"/timeout", object{"timeout": 3})
	var deliveries []struct{ Status string }
	testbed.Eventually(t, "all is delivered", func() bool {
		time.Sleep(20 * time.Millisecond) // to leave the service some of the processor
		deliveries = call[[]struct{ Status string }](red, "GET", fmt.Sprint("/events/webhooks/", hook["id"], "/deliveries"), nil)
		mu.Lock()
		defer mu.Unlock()
		return len(deliveries) == 9 && !strings.Contains(fmt.Sprint(deliveries), "pending") && len(got) == 3
	})
	// The copy that did not take a kill may notice it first, and then knows no reason.
	const want = "map[/all/brief:[created updated killed timeout] /all/busy:[created updated paused checkpointed resumed killed request] /pauses/busy:[paused]]"
	if text := fmt.Sprint(got); strings.Replace(text, "resumed killed unknown", "resumed killed request", 1) != want {
		t.Errorf("got %s", text)
	}
	if page := call[[]struct{ Type string }](red, "GET", "/events"+busy+"?orderAsc=true&offset=1&limit=2", nil); fmt.Sprint(page) != "[{sandbox.lifecycle.updated} {sandbox.lifecycle.paused}]" {
		t.Errorf("got %v", page)
	}
	if page := call[[]object](red, "GET", "/events/sandboxes?types=sandbox.lifecycle.killed", nil); len(page) != 2 {
		t.Errorf("got %v", page)
	}
}

func privateWebhooksAreRefused(t *testing.T, database string) {
	w := newWorld(t, database)
	red := w.member("red", w.start())
	receiver := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the receiver was reached") }))
	defer receiver.Close()
	red.expect(400, "--allow-private-webhooks", "POST", "/events/webhooks", object{"url": receiver.URL})
	red.expect(400, "https://", "POST", "/events/webhooks", object{"url": "hooks.invalid"})
	hook := call[struct{ ID, SignatureSecret string }](red, "POST", "/events/webhooks", object{"url": strings.Replace(receiver.URL, "127.0.0.1", "localhost", 1)})
	if hook.SignatureSecret == "" {
		t.Error("no secret was made")
	}
	red.expect(400, "--allow-private-webhooks", "PATCH", "/events/webhooks/"+hook.ID, object{"url": receiver.URL})
	red.create(nil)
	testbed.Eventually(t, "the delivery is refused", func() bool {
		time.Sleep(20 * time.Millisecond)
		_, reply := red.send("GET", "/events/webhooks/"+hook.ID+"/deliveries", nil)
		return strings.Contains(reply, "not a public one")
	})
}

func logsAndMetrics(t *testing.T, database string) {
	w := newWorld(t, database)
	red := w.member("red", w.start())
	sandbox := red.create(nil)
	path := "/sandboxes/" + sandbox.SandboxID
	if got := red.shell(sandbox, "echo $(nproc) $(($(awk '/MemTotal/ {print $2}' /proc/meminfo) / 1024))"); got != fmt.Sprint(sandbox.CPUCount, sandbox.MemoryMB) {
		t.Errorf("the sandbox has %s, and is described as %+v", got, sandbox)
	}
	type metric struct {
		TimestampUnix, MemUsed, DiskUsed, DiskTotal int64
		CPUUsedPct                                  float64
	}
	call[[]metric](red, "GET", path+"/metrics", nil)
	red.shell(sandbox, "head -c 4M /dev/zero > big")
	must(0, red.connect(sandbox).Command(t.Context(), "sh", "-c", "while :; do :; done").Detach())
	var series []metric
	testbed.Eventually(t, "a later sample shows the work", func() bool {
		time.Sleep(50 * time.Millisecond)
		series = call[[]metric](red, "GET", path+"/metrics", nil)
		return series[len(series)-1].DiskUsed >= 4<<20 && series[len(series)-1].CPUUsedPct > 0
	})
	call[any](red, "POST", path+"/pause", nil)
	last := series[len(series)-1]
	if series[0].DiskUsed >= 4<<20 || last.MemUsed == 0 || last.DiskTotal == 0 {
		t.Errorf("got %+v", series)
	}
	if later := call[[]metric](red, "GET", fmt.Sprint(path, "/metrics?start=", last.TimestampUnix), nil); len(later) == 0 || later[0].TimestampUnix != last.TimestampUnix {
		t.Errorf("from the last on: %+v", later)
	}
	if batch := call[struct{ Sandboxes map[string]metric }](red, "GET", "/sandboxes/metrics?sandbox_ids=gone,"+sandbox.SandboxID, nil).Sandboxes; len(batch) != 1 || batch[sandbox.SandboxID].DiskUsed < 4<<20 {
		t.Errorf("the batch is %+v", batch)
	}

	call[any](red, "POST", path+"/connect", nil)
	call[any](red, "DELETE", path, nil)
	type log struct {
		Logs []struct{ Fields struct{ Kind string } }
	}
	if got := call[log](red, "GET", "/v2"+path+"/logs?direction=backward&limit=1", nil); fmt.Sprint(got) != "{[{{ended}}]}" {
		t.Errorf("got %v", got)
	}
	red.expect(200, `"line":"{\"kind\":\"created\"`, "GET", path+"/logs", nil)
	red.expect(200, "head -c 4M", "GET", "/v2"+path+"/logs?search=4M", nil)
	red.expect(200, `{"logs":[]}`, "GET", "/v2"+path+"/logs?level=error", nil)
	red.expect(400, "level", "GET", "/v2"+path+"/logs?level=loud", nil)
}
