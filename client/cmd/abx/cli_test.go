package main

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

// asProgram makes the test binary play abx, for tests that need a process of its own.
const asProgram = "TEST_AS_ABX"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
	}
	testbed.Main(m)
}

// execResult is what exec prints under --json.
type execResult struct {
	Stdout       string `json:"stdout"`
	Stderr       string `json:"stderr"`
	StdoutBase64 []byte `json:"stdout_base64"`
	StderrBase64 []byte `json:"stderr_base64"`
	StillWriting bool   `json:"still_writing"`
	ExitCode     int    `json:"exit_code"`
}

type outcome struct {
	stdout, stderr string
	status         int
}

func abxWithInput(t testing.TB, stdin string, args ...string) outcome {
	var stdout, stderr bytes.Buffer
	status := run(t.Context(), args, strings.NewReader(stdin), &stdout, &stderr)
	return outcome{stdout.String(), stderr.String(), status}
}

// abx runs a command that must succeed, and returns its trimmed output.
func abx(t testing.TB, args ...string) string {
	t.Helper()
	got := abxWithInput(t, "", args...)
	if got.status != 0 {
		t.Fatalf("abx %q: %+v", args, got)
	}
	return strings.TrimSpace(got.stdout)
}

// newSandbox creates a sandbox that is killed when the test ends, and returns its id.
func newSandbox(t testing.TB, flags ...string) string {
	t.Helper()
	id := abx(t, append([]string{"create"}, flags...)...)
	t.Cleanup(func() { _ = client.Kill(context.Background(), id) })
	return id
}

func decode[T any](t testing.TB, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v: %s", err, text)
	}
	return value
}

func contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

func TestLifecycle(t *testing.T) {
	t.Setenv("ABX_HOME", t.TempDir())
	t.Setenv("PASSED_ON", "mine")
	id := newSandbox(t, "-e", "A=1,2", "-e", "PASSED_ON", "-m", "team=x", "-t", "10m")
	other := newSandbox(t)
	if got := abx(t, "exec", id, "echo $A $PASSED_ON"); got != "1,2 mine" {
		t.Errorf("got %q", got)
	}
	contains(t, abx(t, "sandbox", "list"), id, other, "team=x")
	contains(t, abx(t, "info", id), "running", "team=x")
	contains(t, abx(t, "extend", id, "7200"), "(in ")
	if infos := decode[[]client.Info](t, abx(t, "list", "--json", "-m", "team=x")); len(infos) != 1 || infos[0].Deadline.Sub(infos[0].CreatedAt).Hours() < 2 {
		t.Errorf("listed %+v", infos)
	}
	if got := abxWithInput(t, "", "kill", "--all"); got.status != exitUsage || !strings.Contains(got.stderr, "--yes") {
		t.Errorf("kill --all without a terminal: %+v", got)
	}
	if got := abxWithInput(t, "", "kill", "local:unknown", id); got.status != exitNotFound || strings.Contains(abx(t, "list"), id) {
		t.Errorf("kill with one bad id: %+v", got)
	}
	abx(t, "kill", "--all", "--yes")
	if got := abx(t, "list", "--ci"); got != "[]" {
		t.Errorf("left: %s", got)
	}
}

func TestExec(t *testing.T) {
	t.Parallel()
	id := newSandbox(t)
	if got := abxWithInput(t, "in\xff", "exec", id, "--", "sh", "-c", "cat; echo err >&2; exit 42"); got != (outcome{"in\xff", "err\n", 42}) {
		t.Errorf("got %+v", got)
	}
	if got := abx(t, "exec", id, "--cwd", "/tmp", "--", "echo", "$PWD", "*"); got != "$PWD *" {
		t.Errorf("several arguments met a shell: %q", got)
	}
	got := abxWithInput(t, "\xff", "exec", "--json", id, "cat; exit 3")
	if result := decode[execResult](t, got.stdout); string(result.StdoutBase64) != "\xff" || result.ExitCode != 3 || got.status != 3 {
		t.Errorf("got %+v", got)
	}

	process := abx(t, "exec", id, "--background", "--", "sh", "-c", "echo waiting; cat; sleep 300")
	contains(t, abx(t, "process", "list", id), process, "running")
	abx(t, "process", "signal", id, process, "-s", "9")
	testbed.Eventually(t, "it ends", func() bool { return strings.Contains(abx(t, "process", "info", id, process), "exited 137") })
	process = abx(t, "exec", id, "--background", "rev")
	if got := abxWithInput(t, "abc\n", "process", "attach", "--stdin", id, process); got != (outcome{"cba\n", "", 0}) {
		t.Errorf("attached: %+v", got)
	}
}

func TestExitStatuses(t *testing.T) {
	t.Parallel()
	id := newSandbox(t)
	for line, want := range map[string]int{
		"frobnicate": exitUsage, "files frobnicate": exitUsage, "create --nope": exitUsage, "exec ID": exitUsage,
		"create -t soon": exitUsage, "files mv ID": exitUsage, "run ID nosuchcommand": exitUsage, "connect ID": exitUsage,
		"info local:unknown": exitNotFound, "download ID missing x": exitNotFound, "upload ID missing x": exitNotFound,
		"create --policy missing.json": exitNotFound, "--provider nowhere list": exitNotFound,
		"exec ID -t 0.05 -- sleep 300": exitTimeout, "exec ID -- nosuchprog x": exitNoProgram,
		"--provider docker info ID": exitFailure, "--log-level loud list": exitFailure,
	} {
		args := strings.Fields(strings.ReplaceAll(line, "ID", id))
		if got := abxWithInput(t, "", args...); got.status != want || got.stdout != "" || !strings.Contains(got.stderr, "Suggestion: ") {
			t.Errorf("abx %s: %+v, want status %d", line, got, want)
		}
	}
	got := abxWithInput(t, "", "--json", "info", "local:unknown")
	if reply := decode[map[string]map[string]string](t, got.stderr); reply["error"]["code"] != "E2009" {
		t.Errorf("got %+v", got)
	}
}

func TestFiles(t *testing.T) {
	t.Parallel()
	project := filepath.Join(t.TempDir(), "project")
	if err := os.CopyFS(project, os.DirFS(".")); err != nil {
		t.Fatal(err)
	}
	id, back := newSandbox(t, "--upload", project), t.TempDir()
	abx(t, "upload", id, "main.go", "/tmp")
	abxWithInput(t, "piped", "upload", id, "-", "a/piped")
	abx(t, "files", "mkdir", id, "-p", "a/b")
	abx(t, "files", "mv", id, "-s", "a/piped", "-d", "a/b/moved")
	contains(t, abx(t, "files", "list", "-r", id), "project/go.mod", "a/b/moved")
	contains(t, abx(t, "files", "search", id, "--content", "piped", "--pattern", "mov*"), "/home/user/a/b/moved")
	if entry := decode[fileEntry](t, abx(t, "files", "stat", "--json", id, "a/b/moved")); entry.Size != 5 || abx(t, "download", id, "a/b/moved", "-") != "piped" {
		t.Errorf("got %+v", entry)
	}
	abx(t, "download", id, "/tmp/main.go", back)
	abx(t, "download", id, "project", back, "--exclude", "*.go")
	if found, _ := filepath.Glob(back + "/*.*o*"); len(found) != 2 {
		t.Errorf("downloaded %v, want go.mod and main.go", found)
	}
	abx(t, "files", "rm", "-y", id, "a")
	if got := abxWithInput(t, "", "files", "stat", id, "a"); got.status != exitNotFound {
		t.Errorf("after rm: %+v", got)
	}
}

func TestSystemAndForward(t *testing.T) {
	t.Parallel()
	id := newSandbox(t, "-e", "COLOUR=red")
	contains(t, abx(t, "system", "info", id), "Linux")
	contains(t, abx(t, "system", "metrics", "--json", id), `"memory_total_mb"`)
	contains(t, abx(t, "system", "env", id, "-f", "COLOUR"), "COLOUR=red")
	contains(t, abx(t, "capabilities", id), "file_ops")
	contains(t, abx(t, "command", "list", id), "NAME")

	abx(t, "upload", id, os.Getenv("ABX_SERVER_BINARY"), "web")
	abx(t, "exec", id, "--background", "./web --port 8080 --pty-port -1")
	testbed.Eventually(t, "it listens", func() bool { return strings.Contains(abx(t, "system", "ports", id), "8080") })
	ctx, interrupt := context.WithCancel(t.Context())
	output, printer := io.Pipe()
	status := make(chan int)
	go func() {
		status <- run(ctx, []string{"forward", "--json", id, "8080", "--listen", "127.0.0.1:0"}, nil, printer, printer)
	}()
	var forwarded struct{ URL string }
	if err := json.NewDecoder(output).Decode(&forwarded); err != nil {
		t.Fatal(err)
	}
	response, err := http.Get(forwarded.URL + "/health")
	if err != nil || response.StatusCode != http.StatusOK {
		t.Fatalf("%v, %v", response, err)
	}
	response.Body.Close()
	if interrupt(); <-status != 0 {
		t.Error("an interrupt is no failure")
	}
}

func TestEveryCommandThatTakesASandboxCompletesItsID(t *testing.T) {
	t.Parallel()
	id, other := newSandbox(t), newSandbox(t)
	complete := func(words ...string) string { return abx(t, append([]string{"__complete"}, words...)...) }
	eachCommand(new(app).rootCommand(), func(command *cobra.Command) {
		// The ids under provider and serve are those of plugins and keys.
		path := strings.Fields(command.CommandPath())[1:]
		if strings.Contains(command.Use, "ID") && path[0] != "provider" && path[0] != "serve" {
			if got := complete(append(path, "")...); !strings.Contains(got, id) {
				t.Errorf("%s completes to %q", command.CommandPath(), got)
			}
		}
	})
	if got := complete("kill", id, ""); !strings.Contains(got, other) || strings.Contains(got, id) {
		t.Errorf("a second id completes to %q", got)
	}
	contains(t, complete("cp", "./file", ""), id+":\n")
	for _, words := range [][]string{{"cp", "./"}, {"cp", id + ":file", ""}} {
		if got := complete(words...); got != ":0" {
			t.Errorf("%q completes to %q, not to local files", words, got)
		}
	}
}

func TestAnUnsetSecretIsNamedUnlessItMayBeTheValue(t *testing.T) {
	refused(t, exitUsage, "NO_SUCH_TOKEN is not exported", "create", "--secret", "NO_SUCH_TOKEN=a.test")
	for _, value := range []string{"hunter2", "QWERTYUIOPASDFGHJKL2"} {
		if got := abxWithInput(t, "", "create", "--secret", value+"=a.test"); got.status != exitUsage || strings.Contains(got.stderr, value) {
			t.Errorf("got %+v", got)
		}
	}
}

func TestAnEmptyPolicyFileCreatesNothing(t *testing.T) {
	got := abxWithInput(t, "", "create", "--policy", os.DevNull)
	if got.stdout != "" || got.status != exitFailure || !strings.Contains(got.stderr, "is empty") {
		t.Errorf("got %+v", got)
	}
}

func TestConfig(t *testing.T) {
	home := t.TempDir()
	t.Setenv("ABX_HOME", home)
	t.Chdir(t.TempDir())
	abx(t, "config", "set", "region", "eu-west-1")
	abxWithInput(t, "s3cret\n", "config", "set", "sandbox_api_key")
	if err := os.WriteFile(".env", []byte("ABX_HTTP_TIMEOUT=7\nABX_PROVIDER=e2b\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	got := abxWithInput(t, "", "config")
	contains(t, got.stdout, "api.eu-west-1.", "********", filepath.Join(home, "config.toml"))
	contains(t, got.stderr, "ABX_PROVIDER", "ignored")
	if s := decode[setting](t, abx(t, "config", "get", "http_timeout", "--json")); s.Value != "7" || s.Layer != "dotenv" || strings.Contains(got.stdout, "s3cret") {
		t.Errorf("got %+v", s)
	}
	if abx(t, "config", "delete", "region"); abx(t, "config", "get", "region") != "cn-hangzhou" {
		t.Error("the region was not removed")
	}
}
