//go:build linux

package stored_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/contract/conformance"
)

// fullPolicy has every key of a document, and of a rule.
const fullPolicy = `version: 1
description: Reports
preset: hardened
base_dir: /srv
groups: {process: true, terminal: true, dev_tools: true, browser: true}
defaults: {audit: all, limits: {rate_per_minute: 60, max_concurrency: 2, max_request_bytes: 1.5MiB}}
endpoints:
  "group:file_ops":
    paths: {allow: [/srv/reports], deny: ["*.key", conf/db, /srv/*/private, My Documents], read_only: true, symlinks: never}
    params: {overwrite: no, allow_extensions: [.txt], deny_extensions: [.exe]}
  "shell*":
    scopes: [admin]
    limits: {timeout_seconds: 1.5}
    params: {allow_commands: ["tail -n {int} {path}"], deny_commands: ["rm -r ..."]}
  process_signal: {params: {allowed_signals: [15]}}
  pty_create_session: {params: {shells: [], env_deny: [PATH]}}
  env_get: {params: {allow_vars: ["APP_*"], deny_vars: [APP_KEY]}}
  code_run: {params: {languages: [python]}}
  browser_navigate: {params: {url_allow: ["https://*"], url_deny: ["*/admin/*"], block_private_networks: true, allow_loopback: false}}
  ports: {enabled: false}
auth:
  allow_anonymous: true
  anonymous_scopes: ["files:read"]
  tokens:
    - {id: ci, token_env: CI_TOKEN, scopes: ["files:*"]}
    - {id: admin, token_sha256: 2bb80d537b1da3e38bd30361aa855686bde0eacd7162fef6a25fe97bf527a25b, scopes: [admin]}`

func TestAPolicyOfTheRelease(t *testing.T) {
	old, today := releases(t)
	// An image holds the normal form, which is the server block of its template as JSON.
	checked := old.abx("template", "check", "--json", old.save("template.yaml", fullTemplate))
	normal := encode(t, decode[struct{ Server json.RawMessage }](t, checked).Server)
	for name, text := range map[string]string{"policy.yaml": fullPolicy, "policy.json": normal} {
		meaning := func(r release) string {
			report := decode[map[string]any](t, r.run("abx-server", "check-config", "--json", "--policy", r.save(name, text)))
			delete(report, "warnings")
			return encode(t, report)
		}
		expectWhole(t, name, meaning(old), meaning(today))
	}
}

const serverToken = "the-servers-token"

// serve starts a server, which is stopped when the test ends at the latest.
func (r release) serve() *testbed.Daemon {
	r.t.Helper()
	workspace := filepath.Join(r.home, "workspace")
	testbed.Check(r.t, os.MkdirAll(workspace, 0o700))
	r = r.with("ABX_SERVER_TOKEN="+serverToken, "ABX_SERVER_ENABLED_GROUPS=agents",
		fmt.Sprintf(`ABX_AGENTS_CONFIG={"default": "scripted", "runtimes": {"scripted": {"command": [%q]}}}`, filepath.Join(*oldDir, "scriptedagent")))
	server, err := testbed.StartDaemon(r.command("abx-server", "--host", "127.0.0.1", "--port", "{port}", "--pty-port", "-1", "--base-dir", workspace))
	testbed.Check(r.t, err)
	r.t.Cleanup(server.Stop)
	return server
}

// call makes a GET, or with a body a POST, which must succeed.
func call(t *testing.T, server *testbed.Daemon, path, body string) string {
	t.Helper()
	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(t.Context(), method, server.URL()+path, strings.NewReader(body))
	testbed.Check(t, err)
	request.Header.Set("Authorization", "Bearer "+serverToken)
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	testbed.Check(t, err)
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	testbed.Check(t, err)
	if response.StatusCode >= http.StatusMultipleChoices {
		t.Fatalf("%s %s: %s: %s", method, path, response.Status, reply)
	}
	return string(reply)
}

func TestTheAgentsStoreOfTheRelease(t *testing.T) {
	old, today := releases(t)
	server := old.serve()
	create := func(path, body string) (id string) {
		return decode[struct{ ID string }](t, call(t, server, path, body)).ID
	}
	vault := "/v1/vaults/" + create("/v1/vaults", `{"name": "keys"}`)
	create(vault+"/credentials", `{"name": "tool", "auth": {"type": "static_bearer", "mcp_server_url": "https://tool.test/mcp", "token": "a-tools-token"}}`)
	create("/v1/agents", `{"name": "helper", "model": "scripted", "instructions": "Be brief."}`)
	response := create("/v1/responses", `{"model": "scripted", "input": "Hello"}`)
	session := "/v1/agents/sessions/" + create("/v1/agents/sessions", `{"input": "Run `+"`echo kept >made`"+`"}`)
	testbed.Eventually(t, "the turn ends", func() bool {
		return strings.Contains(call(t, server, session+"/turns", ""), `"completed"`) && strings.Contains(call(t, server, session, ""), `"idle"`)
	})

	before := map[string]string{}
	for _, path := range []string{
		vault, vault + "/credentials", "/v1/agents", "/v1/responses/" + response,
		session, session + "/turns", session + "/items", session + "/artifacts",
	} {
		before[path] = call(t, server, path, "")
	}
	artifacts := decode[struct{ Data []struct{ ID string } }](t, before[session+"/artifacts"]).Data
	if len(artifacts) != 1 {
		t.Fatalf("the turn left the artifacts %v", artifacts)
	}
	server.Stop()

	server = today.serve()
	for path, reply := range before {
		expectWhole(t, path, reply, call(t, server, path, ""))
	}
	if got := call(t, server, session+"/artifacts/"+artifacts[0].ID+"/content", ""); got != "kept\n" {
		t.Errorf("the artifact holds %q", got)
	}
	create("/v1/responses", `{"model": "scripted", "input": "Again", "previous_response_id": "`+response+`"}`)
}

func TestAConformanceReportOfTheRelease(t *testing.T) {
	old, _ := releases(t)
	file := filepath.Join(old.home, "report.json")
	old.with("ABX_SERVER_TOKEN="+serverToken).abx("conformance", old.serve().URL(), "--run", "health|browser", "--report", file)
	report, err := os.ReadFile(file)
	testbed.Check(t, err)
	expectWhole(t, "the report", string(report), encode(t, decode[conformance.Report](t, string(report))))
}
