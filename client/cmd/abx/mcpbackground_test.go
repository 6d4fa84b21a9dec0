//go:build linux

package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

type bearer string

func (b bearer) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", string(b))
	return http.DefaultTransport.RoundTrip(r)
}

// shellOverMCP runs a line in a new session, which it leaves open.
func shellOverMCP(t *testing.T, url, authorization, line string) string {
	t.Helper()
	transport := &sdk.StreamableClientTransport{Endpoint: url, HTTPClient: &http.Client{Transport: bearer(authorization)}}
	session, err := sdk.NewClient(&sdk.Implementation{Name: "test"}, nil).Connect(t.Context(), transport, nil)
	testbed.Check(t, err)
	t.Cleanup(func() { session.Close() })
	result, err := session.CallTool(t.Context(), &sdk.CallToolParams{Name: "shell", Arguments: map[string]string{"command": line}})
	testbed.Check(t, err)
	return result.Content[0].(*sdk.TextContent).Text
}

func backgroundHome(t *testing.T) {
	t.Setenv("ABX_HOME", t.TempDir())
	t.Setenv("ABX_MCP_RUNTIME_DIR", "")
	t.Setenv(asProgram, "1")
	t.Cleanup(func() { run(context.Background(), []string{"mcp", "stop"}, nil, io.Discard, io.Discard) })
}

func TestMCPInTheBackground(t *testing.T) {
	backgroundHome(t)
	contains(t, abx(t, "mcp", "status"), "stopped")
	refused(t, exitFailure, "beyond loopback", "mcp", "start", "--background", "--host", "0.0.0.0", "--port", "0")

	// As a script would: the starter ends, and its output is read to the end.
	start := []string{"mcp", "start", "--background", "--port", "0", "--auth-token", "t0ken", "-e", "FLAG=given"}
	url := strings.TrimSpace(string(orFail(exec.Command(os.Args[0], start...).CombinedOutput())))
	status := decode[mcpStatus](t, abx(t, "mcp", "status", "--json"))
	if arguments := fileText(fmt.Sprintf("/proc/%d/cmdline", status.PID)); status.URL != url || !strings.Contains(arguments, "mcp") || strings.Contains(arguments, "t0ken") {
		t.Fatalf("%s: got %+v with %q", url, status, arguments)
	}
	refused(t, exitFailure, "already", start...)
	contains(t, shellOverMCP(t, url, "Bearer t0ken", "echo $FLAG"), "given")
	contains(t, abx(t, "mcp", "stop", "--json"), `"stopped": true`)
	if left := abx(t, "list", "--json"); left != "[]" {
		t.Errorf("sandboxes are left: %s", left)
	}

	// One that was killed leaves its record behind.
	status = decode[mcpStatus](t, abx(t, append(start, "--json")...))
	testbed.Check(t, syscall.Kill(status.PID, syscall.SIGKILL))
	testbed.Eventually(t, "it counts as stopped", func() bool { return strings.Contains(abx(t, "mcp", "status"), "stopped") })
	contains(t, abx(t, "mcp", "stop", "--json"), `"stopped": false`)
	contains(t, abx(t, start...), "/mcp")
}

func TestMCPDeployWritesAServerThatRuns(t *testing.T) {
	backgroundHome(t)
	service, _ := startServe(t)
	dir := filepath.Join(t.TempDir(), "out")
	t.Setenv("ABX_E2B_BASE_URL", service)
	t.Setenv("ABX_E2B_API_KEY", "ann")
	t.Setenv("ABX_LLM_API_KEY", "unrelated")
	// Under the race detector this program is not static, and the server always is.
	deploy := func(more ...string) []string {
		return append([]string{"mcp", "deploy", "--provider", "e2b", "--output-dir", dir, "--program", os.Getenv("ABX_SERVER_BINARY")}, more...)
	}
	refused(t, exitUsage, "needs a token", deploy()...)
	refused(t, exitUsage, "offline", deploy("--generate-token", "--", "--offline")...)
	refused(t, exitUsage, "--allow is empty", deploy("--generate-token", "--", "--allow", "")...)
	refused(t, exitUsage, "--deny is empty", deploy("--generate-token", "--", "--allow", "a.example.test", "--deny=")...)
	refused(t, exitUsage, "--secret cannot", deploy("--generate-token", "--", "--secret", "KEY=value")...)
	refused(t, exitUsage, "not a static program", deploy("--generate-token", "--program", "main.go")...)
	refused(t, exitFailure, "E8004", deploy("--generate-token", "--provider", "local")...)
	printed := abx(t, deploy("--generate-token", "--", "-e", `FLAG=a "b"`)...)
	refused(t, exitFailure, "exists already", deploy("--generate-token")...)

	variables := fileText(dir + "/mcp.env")
	type entry struct{ Headers map[string]string }
	authorization := decode[map[string]map[string]entry](t, fileText(dir+"/client.json"))["mcpServers"]["abx-mcp"].Headers["Authorization"]
	if strings.Contains(variables, "unrelated") || strings.Contains(printed+fileText(dir+"/Dockerfile"), strings.TrimPrefix(authorization, "Bearer ")) ||
		orFail(os.Stat(dir+"/mcp.env")).Mode() != 0o600 || fileText(dir+"/abx") != fileText(os.Getenv("ABX_SERVER_BINARY")) {
		t.Errorf("wrote %s\n%s", printed, variables)
	}
	// The image's command, with only the file's variables, but on loopback.
	_, line, _ := strings.Cut(fileText(dir+"/Dockerfile"), "\nCMD ")
	server := exec.Command(os.Args[0], append(decode[[]string](t, line)[1:], "--host", "127.0.0.1", "--port", "0", "--background")...)
	contains(t, variables, "ABX_E2B_BASE_URL="+service+"\n")
	if t.Failed() {
		return
	}
	server.Env = append(strings.Fields(variables), asProgram+"=1", "ABX_HOME="+os.Getenv("ABX_HOME"))
	url := strings.TrimSpace(string(orFail(server.CombinedOutput())))
	contains(t, shellOverMCP(t, url, authorization, "echo $FLAG $E2B_SANDBOX"), `a "b" true`)
	abx(t, "mcp", "stop")
}
