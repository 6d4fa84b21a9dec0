package main

import (
	"bufio"
	"context"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

// nodeProgram returns the command for a program in scripts/js, which `make js` prepares.
func nodeProgram(t *testing.T, name string, args ...string) *exec.Cmd {
	const dir = "../../../scripts/js"
	node := testbed.Need(t, "node")
	if _, err := os.Stat(dir + "/node_modules"); err != nil {
		testbed.Missing(t, "this test needs other people's SDKs: run `make js`")
	}
	return exec.CommandContext(t.Context(), node, append([]string{filepath.Join(dir, name)}, args...)...)
}

func TestOfficialMCPClient(t *testing.T) {
	if exec.Command("/usr/bin/python3", "-c", "import matplotlib").Run() != nil {
		testbed.Missing(t, "this test needs python3-matplotlib")
	}
	t.Setenv("ABX_HOME", t.TempDir())
	t.Setenv("ABX_MCP_AUTH_TOKEN", "t0ken")
	drive := func(args ...string) {
		cmd := nodeProgram(t, "mcp-client.mjs", args...)
		cmd.Env = append(os.Environ(), asProgram+"=1")
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", args[0], err, output)
		}
		testbed.Eventually(t, "its sandboxes are killed", func() bool { return abx(t, "list", "--json") == "[]" })
	}
	drive("stdio", os.Args[0])

	ctx, interrupt := context.WithCancel(t.Context())
	output, printer := io.Pipe()
	status := make(chan int, 1)
	go func() {
		status <- run(ctx, []string{"mcp", "start", "--http", "--port", "0", "-e", "FLAG=given"}, nil, printer, printer)
	}()
	url, _ := bufio.NewReader(output).ReadString('\n')
	go func() { _, _ = io.Copy(io.Discard, output) }()
	drive("http", strings.TrimSpace(url))
	if interrupt(); <-status != 0 {
		t.Error("an interrupt is no failure")
	}
}

func TestMCPTakesTheFlagsOfCreate(t *testing.T) {
	shared := t.TempDir()
	testbed.Check(t, os.WriteFile(filepath.Join(shared, "note"), []byte("mounted\n"), 0o644))
	t.Setenv("API_KEY", "the-real-value")
	server := exec.Command(os.Args[0], "mcp", "start", "--user", "root", "--mount", shared+":/shared", "--disk-size", "16",
		"--allow", "api.example.test", "--secret", "API_KEY=api.example.test")
	server.Env = append(os.Environ(), asProgram+"=1")
	session, err := sdk.NewClient(&sdk.Implementation{Name: "test"}, nil).Connect(t.Context(), &sdk.CommandTransport{Command: server}, nil)
	testbed.Check(t, err)
	defer session.Close()
	result, err := session.CallTool(t.Context(), &sdk.CallToolParams{Name: "shell", Arguments: map[string]string{
		"command": "id -un; cat /shared/note; echo key ${API_KEY:+set} $API_KEY; head -c 20M /dev/zero >big",
	}})
	testbed.Check(t, err)
	text := result.Content[0].(*sdk.TextContent).Text
	if contains(t, text, "root\nmounted\nkey set", "No space left"); strings.Contains(text, "the-real-value") {
		t.Errorf("the secret is inside: %s", text)
	}
}

func TestMCPInstallKeepsTheRest(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "mcp.json")
	for before, want := range map[string][]string{
		"": {`"servers"`, `"agent-sandbox"`, `"mcp", "start"`},
		"\ufeff{\r\n  // mine\r\n  \"z\": 1e3,\r\n  \"servers\": {\"other\": {},},\r\n}": {"// mine\r\n  \"z\": 1e3,", `"other": {}`, `"agent-sandbox"`},
		`{"servers": {"agent-sandbox": {"command": "old", "env": {"A": "1"}}}}`:          {`"env": {"A": "1"}`, filepath.Base(os.Args[0])},
		`{"servers": `: nil,
	} {
		if err := os.WriteFile(file, []byte(before), 0o600); err != nil {
			t.Fatal(err)
		}
		got := abxWithInput(t, "", "mcp", "install", "--target", "vscode", "--file", file)
		after, _ := os.ReadFile(file)
		if contains(t, string(after), want...); (got.status != 0) != (want == nil) || want == nil && string(after) != before {
			t.Errorf("%q: %+v", before, got)
		}
	}
}
