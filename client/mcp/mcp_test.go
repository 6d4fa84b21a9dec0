package mcp_test

import (
	"context"
	"encoding/json"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/mcp"
)

func TestMain(m *testing.M) { testbed.Main(m) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func Example() {
	server, err := mcp.New(mcp.Options{Spec: client.Spec{Network: client.Network{Off: true}}})
	if err != nil {
		log.Fatal(err)
	}
	if err := server.ServeStdio(context.Background(), os.Stdin, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func TestHTTPChecks(t *testing.T) {
	server := must(mcp.New(mcp.Options{}))
	defer server.Close()
	web := httptest.NewServer(server.Handler(mcp.HTTPOptions{Token: "t", AllowedOrigins: []string{" https://App.test/"}}))
	defer web.Close()
	status := func(method, origin, authorization string) int {
		request := must(http.NewRequest(method, web.URL+"/mcp", strings.NewReader(
			`{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"t","version":"1"}}}`)))
		request.Header = http.Header{"Origin": {origin}, "Authorization": {authorization}, "Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}}
		response := must(http.DefaultClient.Do(request))
		defer response.Body.Close()
		return response.StatusCode
	}
	for _, c := range []struct {
		method, origin, authorization string
		want                          int
	}{
		{"POST", "https://localhost.other.test", "Bearer t", 403}, {"POST", "null", "Bearer t", 403}, {"POST", "", "", 401}, {"POST", "", "Bearer u", 401},
		{"GET", "", "Bearer t", 405}, {"POST", "https://app.test", "bearer t", 200}, {"POST", "http://[::1]:3000", "Bearer t", 200},
	} {
		if got := status(c.method, c.origin, c.authorization); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
	for range 98 {
		status("POST", "", "Bearer t")
	}
	if got := status("POST", "", "Bearer t"); got != http.StatusServiceUnavailable {
		t.Errorf("session 101: %d", got)
	}
}

func TestASessionKillsOnlyWhatItCreated(t *testing.T) {
	ctx, label := t.Context(), map[string]string{"test": t.Name()}
	created := func() (n int) {
		for _, err := range client.List(ctx, client.Filter{Metadata: label}) {
			n += must(1, err)
		}
		return n
	}
	foreign := must(client.Create(ctx, client.Spec{}))
	defer foreign.Kill(ctx)
	server := must(mcp.New(mcp.Options{Spec: client.Spec{Metadata: label}}))
	defer server.Close()
	web := httptest.NewServer(server.Handler(mcp.HTTPOptions{}))
	defer web.Close()
	session := must(sdk.NewClient(&sdk.Implementation{Name: "test"}, nil).Connect(ctx, &sdk.StreamableClientTransport{Endpoint: web.URL + "/mcp"}, nil))
	fails := func(tool string, args map[string]any) bool {
		return must(session.CallTool(ctx, &sdk.CallToolParams{Name: tool, Arguments: args})).IsError
	}

	var calls sync.WaitGroup
	for range 4 {
		calls.Go(func() { fails("list_files", nil) })
	}
	calls.Wait()
	if created() != 1 || fails("list_files", map[string]any{"sandbox_id": foreign.ID()}) || !fails("kill_sandbox", map[string]any{"sandbox_id": foreign.ID()}) {
		t.Fatalf("%d default sandboxes, or the other one was out of reach or killed", created())
	}
	session.Close()
	testbed.Eventually(t, "its own is killed", func() bool { return created() == 0 })
	if _, err := foreign.Info(ctx); err != nil {
		t.Error(err)
	}
}

func TestTheBrowserIsOfferedWhereItIsOn(t *testing.T) {
	const policy = "groups: [browser]"
	connect := func(spec client.Spec) *sdk.ClientSession {
		server := must(mcp.New(mcp.Options{Spec: spec}))
		web := httptest.NewServer(server.Handler(mcp.HTTPOptions{}))
		session := must(sdk.NewClient(&sdk.Implementation{Name: "test"}, nil).Connect(t.Context(), &sdk.StreamableClientTransport{Endpoint: web.URL + "/mcp"}, nil))
		t.Cleanup(func() {
			session.Close()
			server.Close()
			web.Close()
		})
		return session
	}
	offers := func(session *sdk.ClientSession) bool {
		return slices.ContainsFunc(must(session.ListTools(t.Context(), nil)).Tools, func(tool *sdk.Tool) bool { return tool.Name == "browser_click" })
	}
	if !offers(connect(client.Spec{Policy: []byte(policy)})) {
		t.Error("not offered under a policy that turns it on")
	}
	session := connect(client.Spec{})
	must(session.CallTool(t.Context(), &sdk.CallToolParams{Name: "list_files"}))
	if offers(session) {
		t.Error("offered where it is off")
	}
	other := must(client.Create(t.Context(), client.Spec{Policy: []byte(policy)}))
	defer other.Kill(t.Context())
	must(session.CallTool(t.Context(), &sdk.CallToolParams{Name: "list_files", Arguments: map[string]string{"sandbox_id": other.ID()}}))
	if !offers(session) {
		t.Error("not offered after a sandbox that has it was used")
	}
}

// page has the fields of the replies that the tests below read.
type page struct {
	Content, Output string
	ProcessID       string `json:"process_id"`
	NextOffset      int    `json:"next_offset"`
}

func newCaller(t *testing.T) func(tool string, args map[string]any) page {
	server := must(mcp.New(mcp.Options{}))
	web := httptest.NewServer(server.Handler(mcp.HTTPOptions{}))
	session := must(sdk.NewClient(&sdk.Implementation{Name: "test"}, nil).Connect(t.Context(), &sdk.StreamableClientTransport{Endpoint: web.URL + "/mcp"}, nil))
	t.Cleanup(func() {
		session.Close()
		server.Close()
		web.Close()
	})
	return func(tool string, args map[string]any) (p page) {
		result := must(session.CallTool(t.Context(), &sdk.CallToolParams{Name: tool, Arguments: args}))
		text := result.Content[0].(*sdk.TextContent).Text
		if err := json.Unmarshal([]byte(text), &p); err != nil || result.IsError {
			t.Errorf("%s: %s, %v", tool, text, err)
		}
		return p
	}
}

func TestPagesSplitNoCharacter(t *testing.T) {
	call, text := newCaller(t), strings.Repeat("✓", 20_000)
	call("write_file", map[string]any{"path": "f", "content": text})
	first := call("read_file", map[string]any{"path": "f", "offset": 0})
	if second := call("read_file", map[string]any{"path": "f", "offset": first.NextOffset}); first.Content+second.Content != text {
		t.Errorf("the pages that meet at %d are not the file", first.NextOffset)
	}

	id := call("start_command", map[string]any{"command": `printf 'a\342'; read; printf '\234\223'`}).ProcessID
	testbed.Eventually(t, "output", func() bool {
		first = call("command_output", map[string]any{"process_id": id})
		return first.Output != ""
	})
	call("send_input", map[string]any{"process_id": id, "input": "\n"})
	if second := call("command_output", map[string]any{"process_id": id, "offset": first.NextOffset, "wait": 60}); first.Output+second.Output != "a✓" {
		t.Errorf("got %q and %q", first.Output, second.Output)
	}
}

func TestInputsSentAtOnceAllArrive(t *testing.T) {
	call := newCaller(t)
	id := call("start_command", map[string]any{"command": "wc -l"}).ProcessID
	var calls sync.WaitGroup
	for range 20 {
		calls.Go(func() { call("send_input", map[string]any{"process_id": id, "input": "line\n"}) })
	}
	calls.Wait()
	call("send_input", map[string]any{"process_id": id, "input": "", "close": true})
	if got := call("command_output", map[string]any{"process_id": id, "wait": 60}).Output; got != "20\n" {
		t.Errorf("%q lines arrived", got)
	}
}
