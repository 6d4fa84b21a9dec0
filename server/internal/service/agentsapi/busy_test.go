package agentsapi_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/gorilla/websocket"

	"github.com/agent-sandbox-go/abx/contract/policy"
	"github.com/agent-sandbox-go/abx/server/internal/app"
)

// TestManyCallersAtOnce has the server in this process, where the race detector sees it.
// The tests of serverclient have it in its own.
func TestManyCallersAtOnce(t *testing.T) {
	program := filepath.Join(t.TempDir(), "agent")
	build := exec.Command("go", "build", "-ldflags=-w", "-o", program, "../../testbed/scriptedagent")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	home := t.TempDir()
	t.Setenv("HOME", home) // The store is under this process's own home.
	server, err := app.New(app.Config{BaseDir: t.TempDir(), PolicyOptions: policy.Options{EnabledGroups: []string{"agents"}}, Env: []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + home, "ABX_AGENTS_ALLOW_PRIVATE_URLS=1", "ABX_AGENTS_WEBHOOK_ALLOW_HTTP=1",
		fmt.Sprintf(`ABX_AGENTS_CONFIG={"default": "s", "runtimes": {"s": {"command": [%q]}}}`, program),
	}})
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	front, receiver := httptest.NewServer(server), httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer front.Close()
	defer receiver.Close()
	call := func(method, path, body, want string) (id string) {
		request, _ := http.NewRequestWithContext(t.Context(), method, front.URL+"/v1/"+path, strings.NewReader(body))
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			t.Error(err)
			return ""
		}
		defer response.Body.Close()
		data, _ := io.ReadAll(response.Body)
		if response.StatusCode >= 300 || !strings.Contains(string(data), want) {
			t.Errorf("%s %s gave %d %.500s, want %s", method, path, response.StatusCode, data, want)
		}
		var made struct{ ID string }
		_ = json.Unmarshal(data, &made)
		return made.ID
	}
	call("POST", "webhook_endpoints", `{"url": "`+receiver.URL+`", "event_types": ["agent.session.idle", "agent.session.created"]}`, "whsec_")

	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			session := "agents/sessions/" + call("POST", "agents/sessions", "{\"input\": \"Run `sleep 100`\"}", "in_progress")
			call("POST", session+"/events", "{\"input\": \"Count `300`\"}", "")
			var readers sync.WaitGroup
			for range 3 {
				readers.Go(func() { call("GET", session+"/events?after=0", "", `"delta":"300 "`) })
			}
			call("POST", session+"/events", "{\"events\": [{\"type\": \"input.cancel\"}], \"input\": \"Delegate `seq 100`\"}", "")
			readers.Wait()
			call("POST", session+"/events", "{\"input\": \"Run `sleep 100`\"}", "")
			call("DELETE", session, "", `"deleted":true`)
			call("GET", "agents/runtimes", "", `"1.2.3"`)
		})
		callers.Go(func() {
			first := call("POST", "responses", `{"model": "s", "input": "One", "background": true}`, "resp_")
			call("POST", "responses", `{"model": "s", "input": "Two", "previous_response_id": "`+first+`"}`, "Prompt 2: Two")
			conn, _, err := websocket.DefaultDialer.Dial("ws"+strings.TrimPrefix(front.URL, "http")+"/v1/responses", nil)
			if err != nil {
				t.Error(err)
				return
			}
			defer conn.Close()
			for _, lane := range []string{"a", "b", "a"} {
				_ = conn.WriteJSON(map[string]any{"type": "response.create", "model": "s", "input": "Count `50`", "stream_id": lane, "store": false})
			}
			next := map[string]int{}
			for completed := 0; completed < 3; {
				var event struct {
					Type     string
					Lane     string `json:"stream_id"`
					Sequence int    `json:"sequence_number"`
				}
				if err := conn.ReadJSON(&event); err != nil || event.Type == "error" || event.Sequence != next[event.Lane] {
					t.Errorf("got %+v, %v, want number %d", event, err, next[event.Lane])
					return
				}
				if next[event.Lane]++; event.Type == "response.completed" {
					completed, next[event.Lane] = completed+1, 0
				}
			}
		})
	}
	callers.Wait()

	// A stream is told how its turn ended when the server stops.
	response, err := http.Post(front.URL+"/v1/agents/sessions", "", strings.NewReader("{\"input\": \"Run `sleep 100`\", \"stream\": true}"))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	server.Close()
	if data, _ := io.ReadAll(response.Body); !strings.Contains(string(data), "the server stopped before the turn ended") {
		t.Errorf("the stream had %s", data)
	}
}
